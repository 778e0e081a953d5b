"""Time and memory of each interface, at a typical input count and at ten times that count.

python benchmarks/speed/scaling.py
"""

import functools
import tempfile
import time
from pathlib import Path

import harness
import image_files
import interfaces
import numpy as np
from PIL import Image

import keras_osr as osr

RNG = np.random.default_rng(0)


def generate_labels(count, lowest=0):
    return RNG.integers(lowest, 6, count)


@functools.cache
def get_recognizer():
    return osr.Recognizer(interfaces.build_classifier()).calibrate(interfaces.generate_images(200))


def prepare_vector_training(count, directory):
    y = generate_labels(count)
    x = RNG.standard_normal((count, 384), np.float32) + 3 * np.eye(6, 384, dtype="float32")[y]
    return lambda: osr.train(x, y, verbose=0)


def prepare_image_training(count, directory):
    x, y = interfaces.generate_images(count), generate_labels(count)
    return lambda: osr.train(x, y, epochs=1, verbose=0)


def prepare_recognition(count, directory):
    x, y = interfaces.generate_images(count), generate_labels(count)
    recognizer = osr.Recognizer(interfaces.build_classifier(), "mahalanobis")
    held_out = 255 - x  # `calibrate` raises for the samples of `adapt`.
    return lambda: recognizer.adapt(x, y).calibrate(held_out).recognize(x)


def prepare_report(count, directory):
    x, y = interfaces.generate_images(count), generate_labels(count, lowest=-1)
    return lambda: osr.report.write_html(
        osr.report.summarize(get_recognizer(), x, y), directory / "r.html"
    )


def prepare_predict_command(count, directory):
    get_recognizer().save(directory / "model.keras")
    paths = [directory / f"{index}.jpg" for index in range(count)]
    for path, pixels in zip(paths, interfaces.generate_images(count), strict=True):
        Image.fromarray(pixels).save(path)
    return lambda: image_files.run_predict(str(directory / "model.keras"), paths)


CASES = {
    "`osr.train` on vectors": (prepare_vector_training, 2000),
    "`osr.train`, one epoch from scratch": (prepare_image_training, 3000),
    "`adapt`, `calibrate`, `recognize`": (prepare_recognition, 2000),
    "`summarize`, `write_html`": (prepare_report, 1000),
    "`keras-osr predict`": (prepare_predict_command, 1000),
}


def measure_case(prepare, count):
    with tempfile.TemporaryDirectory() as directory:
        function = prepare(count, Path(directory))
        start_time = time.perf_counter()
        _, megabytes = harness.measure_memory(function)
        return time.perf_counter() - start_time, megabytes


if __name__ == "__main__":
    print("| Case | Inputs | s | s at 10x | Memory increase (MB) | At 10x |\n|---|" + "---:|" * 5)
    for title, (prepare, count) in CASES.items():
        measure_case(prepare, 200)  # A warm-up, to exclude imports and first calls.
        seconds, memory = zip(*(measure_case(prepare, n) for n in (count, 10 * count)), strict=True)
        cells = [f"{value:.1f}" for value in seconds] + [f"{value:.0f}" for value in memory]
        print(f"| {title} | {count:,} | {' | '.join(cells)} |")
