"""The metrics of `osr.train` with its default frozen encoder, and of its scorer selection.

    python benchmarks/photo_quality.py --data DIR --cache DIR

`--data` has `flowers/` (one directory per class) and `{cifar10,fashion_mnist}_{train,test}.npz`
(with `images` and `labels`). Each image is embedded once, into `--cache`; on those features
`osr.train` runs the same steps as it does after embedding. `--tuning` never evaluates on the test
samples: use it to select settings.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from embedding_cache import load_features

import keras_osr as osr
from keras_osr.models.extraction import EmbeddingExtractor

DATASETS = ("flowers", "cifar10", "fashion_mnist")
NUM_SPLITS = 10
SCORERS = (
    *(name for name in osr.scorers.NAMES if name != "gated_neighbor"),  # It is for feature maps.
    "max_logit+knn",
    "max_logit+mahalanobis",
)


def split_by_class(labels: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        indices = rng.permutation(np.flatnonzero(labels == label))
        is_test[indices[: round(fraction * len(indices))]] = True
    return is_test


def load_images(name: str, data_dir: Path) -> tuple:
    """Returns the images, the labels and a mask of the test samples."""
    rng = np.random.default_rng(0)
    if name == "flowers":
        dataset = osr.data.PhotoFolder(data_dir / name)
        return dataset.images, dataset.labels, split_by_class(dataset.labels, 0.3, rng)
    images, labels = [], []
    for subset, count in (("train", 100), ("test", 50)):
        with np.load(data_dir / f"{name}_{subset}.npz") as file:
            y = file["labels"]
            indices = np.concatenate(
                [rng.permutation(np.flatnonzero(y == c))[:count] for c in range(10)]
            )
            images.append(file["images"][indices])
            labels.append(y[indices])
    return np.concatenate(images), np.concatenate(labels), np.arange(1500) >= 1000


def list_known_classes(name: str) -> list[list[int]]:
    """Returns every combination of 3 flower classes, or 10 random ones of 6 classes in 10."""
    if name == "flowers":
        return [list(known) for known in itertools.combinations(range(5), 3)]
    class_sets = list(itertools.combinations(range(10), 6))
    return np.random.default_rng(0).choice(class_sets, NUM_SPLITS, replace=False).tolist()


def evaluate_split(
    features: np.ndarray, labels: np.ndarray, is_test: np.ndarray, known: list, seed: int
) -> dict:
    labels = osr.data.select_known(labels, known)
    x, y = features[~is_test], labels[~is_test]
    recognizer = osr.train(x, y, seed=seed, verbose=0)
    report = osr.report.summarize(recognizer, features[is_test], labels[is_test])
    summary = recognizer.training_summary

    # The other scorers get the same head and the same training samples.
    extractor = EmbeddingExtractor(recognizer.network)
    train = extractor.extract_embeddings(x, y)
    test = extractor.extract_embeddings(features[is_test], labels[is_test])
    aurocs = {summary.scorer + " (auto)": report.metrics["auroc"]}
    nearest, raw = osr.scorers.KNN(num_neighbors=1), osr.scorers.GaussianProcess(unit_length=False)
    for spec in (*SCORERS, raw, nearest, ["max_logit", nearest], ["fdbd", nearest]):
        scorer = osr.scorers.get(spec)
        scorer.adapt([train], recognizer.network.get_weights())
        name = spec if isinstance(spec, str) else osr.scorers.get_name(scorer) + " (variant)"
        aurocs[name] = osr.metrics.auroc(test.labels, scorer.score_embeddings(test))
    return {
        "scorer": summary.scorer,
        "best scorer": max(aurocs, key=aurocs.__getitem__),
        "accuracy": report.metrics["accuracy"],
        "AUROC": report.metrics["auroc"],
        "best AUROC": max(aurocs.values()),
        "max_logit AUROC": aurocs["max_logit"],
        "known accept rate": report.known["kept"].rate,
        "unknown reject rate": report.unknown["rejected"].rate,
    }


def print_means(title: str, results: list[dict]) -> None:
    keys = [key for key, value in results[0].items() if not isinstance(value, str)]
    means = (f"{key} {100 * np.mean([result[key] for result in results]):.2f}" for key in keys)
    print(f"{title}: {', '.join(means)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS, help=" ".join(DATASETS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    for name in args.datasets:
        images, labels, is_test = load_images(name, args.data)
        features = load_features(args.cache / f"{name}.npy", images)
        if args.tuning:
            features, labels = features[~is_test], labels[~is_test]
            is_test = split_by_class(labels, 0.25, np.random.default_rng(1))
        results = []
        for seed, known in enumerate(list_known_classes(name)):
            results.append(result := evaluate_split(features, labels, is_test, known, seed))
            print_means(f"  {known} {result['scorer']} (best: {result['best scorer']})", [result])
        print_means(f"{name}, mean", results)


if __name__ == "__main__":
    main()
