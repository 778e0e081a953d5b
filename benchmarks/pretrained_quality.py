"""`osr.train` with its default frozen encoder, on the published class splits.

    python benchmarks/pretrained_quality.py --data DIR --cache DIR

`--data` is as for `keras-osr benchmark`. The first images of each class are embedded once, into
`--cache`. On those features, `osr.train` runs the same steps as it does after embedding.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from embedding_cache import load_features

import keras_osr as osr

# Samples per class: training, known test and unknown test.
SAMPLE_COUNTS = {
    "cifar10": (300, 200, 200),
    "cifar+10": (300, 200, 15),
    "cifar+50": (300, 200, 15),
    "tiny_imagenet": (50, 25, 5),
}
load_dataset = functools.cache(osr.data.load_dataset)


def load_class_features(args, dataset, subset, classes, count):
    """Returns the features of the first `count` samples of each class, ordered by class."""
    images, labels, _ = load_dataset(dataset, subset, args.data)
    features = []
    for label in classes:
        x = images[labels == label][:count]
        if len(x) < count:
            raise ValueError(
                f"{dataset} needs {count} images of class {label}. Received: {len(x)}."
            )
        features.append(load_features(args.cache / f"{dataset}-{subset}-{label}-{count}.npy", x))
    return np.concatenate(features)


def evaluate_split(benchmark, index, load):
    split = osr.protocols.get_split(benchmark, index)
    dataset = osr.protocols.BENCHMARKS[benchmark].dataset
    num_train, num_known, num_unknown = SAMPLE_COUNTS[benchmark]
    classes = np.arange(len(split.known))
    x = load(dataset, "train", split.known, num_train)
    recognizer = osr.train(x, classes.repeat(num_train), seed=index, verbose=0)

    known = load(dataset, "test", split.known, num_known)
    unknown = load(split.unknown_dataset or dataset, "test", split.unknown, num_unknown)
    labels = np.concatenate([classes.repeat(num_known), np.full(len(unknown), osr.UNKNOWN)])
    result = recognizer.recognize(np.concatenate([known, unknown]))
    metrics = osr.metrics.evaluate(labels, result.closest, result.scores)
    return [100 * metrics[name] for name in ("auroc", "oscr", "accuracy")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    load = functools.partial(load_class_features, parser.parse_args())
    print("| Benchmark | Splits | AUROC | OSCR | Accuracy |\n|---|---|---|---|---|")
    for benchmark in SAMPLE_COUNTS:
        split_count = 1 if benchmark == "tiny_imagenet" else 5
        results = [evaluate_split(benchmark, index, load) for index in range(split_count)]
        cells = [
            f"{column.mean():.2f}" + (f" ± {column.std(ddof=1):.2f}" if split_count > 1 else "")
            for column in np.transpose(results)
        ]
        print(f"| {benchmark} | {split_count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
