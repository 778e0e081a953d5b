"""Whether `keras-osr predict` overlaps decoding with the model, on 12-megapixel JPEGs.

    python benchmarks/speed/image_files.py MODEL.keras

The command runs in this process, on a few images and on many. The difference excludes start-up.
"""

import argparse
import contextlib
import io
import os
import tempfile
from pathlib import Path

import harness
import keras
import numpy as np
from PIL import Image

import keras_osr as osr
import keras_osr_cli

BATCH_SIZE = 32


def write_images(directory, count):
    """Writes smooth color with noise, which compresses to the file size of a camera's JPEG."""
    rng = np.random.default_rng(0)
    colors = Image.fromarray(rng.integers(20, 235, (30, 40, 3), "uint8")).resize((4000, 3000))
    noise = rng.integers(-8, 9, (3000, 4000, 1))
    Image.fromarray((colors + noise).clip(0, 255).astype("uint8")).save(
        directory / "0.jpg", quality=92
    )
    for index in range(1, count):
        os.link(directory / "0.jpg", directory / f"{index}.jpg")
    return [directory / f"{index}.jpg" for index in range(count)]


def run_predict(model, paths):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output:
        keras_osr_cli.main(["predict", "-q", model, *map(str, paths)], standalone_mode=False)
        output.flush()
        assert output.buffer.getvalue().count(b"\n") == 1 + len(paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--count", type=int, default=320)
    args = parser.parse_args()
    recognizer = keras.saving.load_model(args.model)
    shape = recognizer.input_shape[1:]
    with tempfile.TemporaryDirectory() as directory:
        paths = write_images(Path(directory), BATCH_SIZE + args.count)
        pixels = np.stack([osr.data.read_photo(paths[0], shape)] * args.count)
        recognizer.recognize(pixels[:BATCH_SIZE], batch_size=BATCH_SIZE)
        run_predict(args.model, paths[:BATCH_SIZE])
        seconds = {
            "decoding": harness.measure_seconds(
                lambda: osr.data.LazyImageArray(paths[BATCH_SIZE:], shape)[:]
            ),
            "model": harness.measure_seconds(
                lambda: recognizer.recognize(pixels, batch_size=BATCH_SIZE)
            ),
            "command": harness.measure_seconds(lambda: run_predict(args.model, paths))
            - harness.measure_seconds(lambda: run_predict(args.model, paths[:BATCH_SIZE])),
        }
    rates = ", ".join(f"{name} {args.count / value:.3g}" for name, value in seconds.items())
    ratio = max(seconds["decoding"], seconds["model"]) / seconds["command"]
    print(f"Images per second: {rates}. The command reaches {ratio:.0%} of the slower stage.")


if __name__ == "__main__":
    main()
