"""The decisions of `osr.train` at its defaults: small data, near-duplicates and rare classes.

    python benchmarks/decision_quality.py --data DIR --cache DIR [CASE ...]

`--data` has `flowers/` and `pets/`, with one directory per class. Each image is embedded once by
the default encoder, into `--cache`, and `osr.train` runs on those features. 30% of each class are
test images. `--tuning` never evaluates on them: use it to select settings.
"""

import argparse
import itertools
import json
from pathlib import Path

import keras
import numpy as np
from embedding_cache import load_features
from photo_quality import split_by_class
from PIL import Image

import keras_osr as osr

RESULT_DIRECTORY = Path(__file__).parent / "results" / "decisions"
SCENE_COUNT = 56  # Per class: the training images that also exist as three frames.
SOLID_COLORS = np.array(list(itertools.product((0, 128, 255), repeat=3)), "uint8")
SOLID_IMAGES = np.broadcast_to(SOLID_COLORS[:, None, None], (len(SOLID_COLORS), 224, 224, 3))


def crop_frame(path, offset):
    """Returns the image as a later frame of a video: cropped by `offset` pixels on two sides."""
    image = Image.fromarray(osr.data.read_photo(path)[offset:, offset:])
    return np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC))


class Pool:
    """The features of one dataset, from which each run draws its training samples."""

    def __init__(self, name, args):
        directory, self.cache, self.is_tuning = (
            osr.data.PhotoFolder(args.data / name),
            args.cache,
            args.tuning,
        )
        self.paths, self.labels, self.images = directory.paths, directory.labels, directory.images
        self.features = load_features(args.cache / f"{name}.npy", directory.images)
        self.is_test = split_by_class(self.labels, 0.3, np.random.default_rng(0))

    def list_candidates(self, label):
        return np.flatnonzero((self.labels == label) & ~self.is_test)

    def draw_indices(self, known, counts, rng, limit=None):
        pairs = zip(known, counts, strict=True)
        return np.concatenate(
            [rng.permutation(self.list_candidates(c)[:limit])[:n] for c, n in pairs]
        )

    def select_evaluated(self, indices):
        is_unused = ~np.isin(np.arange(len(self.labels)), indices)
        return ~self.is_test & is_unused if self.is_tuning else self.is_test

    def load_frames(self):
        """Returns features of shape (num_images, 3, D), which are NaN past `SCENE_COUNT`."""
        classes = np.unique(self.labels)
        indices = np.concatenate([self.list_candidates(c)[:SCENE_COUNT] for c in classes])
        frames = np.full((len(self.labels), 3, self.features.shape[1]), np.nan, "float32")
        frames[:, 0] = self.features
        for offset in (1, 2):
            images = np.stack([crop_frame(self.paths[index], offset) for index in indices])
            frames[indices, offset] = load_features(self.cache / f"frames_{offset}.npy", images)
        return frames

    def evaluate(self, known, indices, seed, x=None):
        """Trains on `indices`, or on `x` with several rows for each, and returns the rates."""
        x = self.features[indices] if x is None else x
        labels = osr.data.select_known(self.labels, known)
        y = np.repeat(labels[indices], len(x) // len(indices))
        recognizer = osr.train(x, y, seed=seed, verbose=0)
        is_evaluated = self.select_evaluated(indices)
        solids = load_features(self.cache / "solid.npy", SOLID_IMAGES)
        result = recognizer.recognize(np.vstack([self.features[is_evaluated], solids]))
        labels, count = labels[is_evaluated], is_evaluated.sum()
        decisions = result.labels[:count]
        is_accepted = decisions != osr.UNKNOWN
        return {
            "knowns accepted": np.mean(
                [np.mean(is_accepted[labels == c]) for c in range(len(known))]
            ),
            "unknowns rejected": np.mean(~is_accepted[labels == osr.UNKNOWN]),
            "first class accepted and correct": np.mean(decisions[labels == 0] == 0),
            "AUROC": osr.metrics.auroc(labels, result.scores[:count]),
            "a solid color's features accepted": np.any(result.labels[count:] != osr.UNKNOWN),
        }


def evaluate_pixel_check(pool, indices):
    """Measures the outlier check on the pixels, which precedes the features in a real recognizer.

    The classifier is constant, so only that check can reject an image.
    """
    layers = [
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(2, kernel_initializer="zeros"),
    ]
    recognizer = osr.Recognizer(keras.Sequential([keras.Input((224, 224, 3)), *layers]))
    recognizer.calibrate(pool.images[indices])
    known = pool.images[np.flatnonzero(pool.select_evaluated(indices) & (pool.labels < 3))]
    noise = np.random.default_rng(0).integers(0, 256, SOLID_IMAGES.shape, "uint8")
    inputs = {"knowns": known, "solid colors": SOLID_IMAGES, "noise": noise}
    return {
        f"{name} accepted": np.mean(recognizer.recognize(x).labels != osr.UNKNOWN)
        for name, x in inputs.items()
    }


def run_case(case, pool, seed, frames):
    rng = np.random.default_rng(seed)
    known = rng.permutation(pool.labels.max() + 1)[: 20 if case == "pets" else 3].tolist()
    if case in ("small", "pixels"):
        known = [0, 1, 2]  # Daisies, dandelions and roses.
    counts = [8, 100, 100] if case == "rare" else [40] * len(known)
    indices = pool.draw_indices(
        known, counts, rng, SCENE_COUNT if case in ("clean", "frames") else None
    )
    if case == "pixels":
        return evaluate_pixel_check(pool, indices)
    x = np.concatenate(frames[indices]) if case == "frames" else None
    return pool.evaluate(known, indices, seed, x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    cases = ["small", "pixels", "clean", "frames", "rare", "pets"]
    parser.add_argument("cases", nargs="*", default=cases, help=" ".join(cases))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    for case in args.cases:
        pool = Pool("pets" if case == "pets" else "flowers", args)
        frames = pool.load_frames() if case == "frames" else None
        runs = [run_case(case, pool, seed, frames) for seed in range(args.runs)]
        values = {key: [round(float(run[key]), 4) for run in runs] for key in runs[0]}
        print(f"{case}: mean (10th percentile) of {args.runs} runs")
        for key, rates in values.items():
            print(f"  {key}: {np.mean(rates):.1%} ({np.quantile(rates, 0.1):.1%})", flush=True)
        if not args.tuning:
            RESULT_DIRECTORY.mkdir(exist_ok=True)
            (RESULT_DIRECTORY / f"{case}.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
