"""An ablation of the default method, on images held out of the training set.

    python benchmarks/method_quality.py --data DIR [--out DIR]

`--data` contains `{cifar10,fashion_mnist,mnist}_train.npz`. No test set is read, and no class split
is a published one. Finished runs are saved in `--out`, and concurrent processes divide the runs.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import keras
import numpy as np

import keras_osr as osr
from keras_osr.models.extraction import EmbeddingExtractor
from keras_osr.protocols.result_store import try_lock_directory

NUM_HELD_OUT = 5000
EPOCHS = {"cifar10": 8, "fashion_mnist": 4, "mnist": 3}
KNOWN_CLASSES = ((1, 2, 4, 6, 7, 8), (0, 1, 3, 5, 6, 9))


def build_vmf_overrides(**options):
    """Rotation labels require the linear head, so the baseline of these runs is "no turns"."""

    def build_head(num_classes):
        projection = keras.initializers.VarianceScaling(1 / 3, distribution="uniform", seed=0)
        points = keras.initializers.RandomNormal(stddev=0.1, seed=0)
        return [
            osr.layers.NormalizedProjection(128, initializer=projection),
            osr.layers.VMFPrototypes(num_classes, initializer=points, **options),
        ]

    return {"turns": False, "head": build_head}


# The keys of both dicts are stored in the result files and their names.
VARIANTS = {
    "compass": {},
    "no turns": {"turns": False},
    "AdamW for Muon": {"optimization": osr.methods.Optimization("adam", 0.01, 0.3, "linear")},
    "no label smoothing": {"label_smoothing": 0.0},
    "vMF": build_vmf_overrides(),
    "vMF with CDLoss": build_vmf_overrides() | {"cd_weight": 1.0},
    "vMF with 3 prototypes": build_vmf_overrides(points_per_class=3),
    "vMF with learned concentration": build_vmf_overrides(learn_concentration=True),
    "vMF with orthogonality": build_vmf_overrides(repulsion=0.0, orthogonality=0.05),
}
# Variant -> table row -> another scorer and feature layer for the same model.
EXTRA_SCORERS = {
    "compass": {
        "no neighbours": ("gen", None),
        "neighbours in the last layer": ("gated_neighbor", None),
        "neighbours without the gate": ("gen+knn", "early_map"),
        "max logit": ("max_logit", None),
    },
    "vMF with learned concentration": {"the same, by its log-density": ("energy", None)},
}


def run_variant(dataset, known, variant, seed, data_dir):
    x, labels, _ = osr.data.load_dataset(dataset, "train", data_dir)
    y = osr.data.select_known(labels, known)
    indices = np.flatnonzero(y[:-NUM_HELD_OUT] != osr.UNKNOWN)
    recipe = osr.methods.get("compass", dataset, epochs=EPOCHS[dataset], **VARIANTS[variant])
    start_time = time.perf_counter()
    model = osr.methods.run(recipe, x[indices], y[indices], seed=seed, verbose=0)
    seconds = time.perf_counter() - start_time

    scorers = {variant: (recipe.scorer, recipe.feature_layer)} | EXTRA_SCORERS.get(variant, {})
    subsets, embeddings, aurocs = (indices[:10_000], slice(-NUM_HELD_OUT, None)), {}, {}
    for row, (name, layer) in scorers.items():
        if layer not in embeddings:
            extractor = EmbeddingExtractor(osr.models.find_outputs(model, layer).network)
            embeddings[layer] = [extractor.extract_embeddings(x[s], y[s]) for s in subsets]
        (train, held_out), scorer = embeddings[layer], osr.scorers.get(name)
        scorer.adapt([train])
        auroc = osr.metrics.auroc(held_out.labels, scorer.score_embeddings(held_out))
        aurocs[row] = round(100 * auroc, 3)
    return {"dataset": dataset, "known": known, "seconds": round(seconds), "auroc": aurocs}


def print_table(directory):
    """Prints the AUROC of compass on each split, and each variant's difference from it."""
    aurocs = {}
    for path in directory.glob("*.json"):
        result = json.loads(path.read_text())
        for row, auroc in result["auroc"].items():
            aurocs[row, result["dataset"], tuple(result["known"])] = auroc

    def format_value(row, dataset, known):
        value, baseline = (aurocs.get((name, dataset, known), np.nan) for name in (row, "compass"))
        return f"{value:.2f}" if row == "compass" else f"{value - baseline:+.2f}"

    print("| | CIFAR-10 | Fashion-MNIST | MNIST |\n|---|---|---|---|")
    for row in (row for name in VARIANTS for row in (name, *EXTRA_SCORERS.get(name, ()))):
        cells = (", ".join(format_value(row, name, k) for k in KNOWN_CLASSES) for name in EPOCHS)
        label = row.replace("neighbours", "neighbors").replace("turns", "rotations")
        print(f"| {label} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "ablation")
    args = parser.parse_args()
    runs = itertools.product(VARIANTS, reversed(EPOCHS), enumerate(KNOWN_CLASSES))
    for variant, dataset, (seed, known) in runs:
        path = args.out / f"{dataset}-{seed}-{variant.replace(' ', '_')}.json"
        with try_lock_directory(args.out / f".unfinished-{path.stem}") as is_acquired:
            if is_acquired and not path.exists():
                result = run_variant(dataset, known, variant, seed, args.data)
                path.write_text(json.dumps(result) + "\n")
    print_table(args.out)


if __name__ == "__main__":
    main()
