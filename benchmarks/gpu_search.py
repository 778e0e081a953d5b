"""Search for a long VGG32 recipe with `turns`, and benchmark the best one.

    python benchmarks/gpu_search.py --data DIR train CANDIDATE
    python benchmarks/gpu_search.py --data DIR select
    python benchmarks/gpu_search.py --data DIR test cifar10 --split 0

`train` and `select` read only the CIFAR-10 training fold, on a class split that is not a published
one. Only `test` reads a test fold. `gpu_queue.py` runs the three steps in order.
"""

import argparse
import hashlib
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import keras_osr as osr

KNOWN_CLASSES = (1, 2, 4, 6, 7, 8)
VALIDATION_SIZE = 5000
BASE_RECIPE = osr.methods.Recipe(
    "compass-vgg32",
    turns=True,
    variant="sphor",
    standardize=True,
    rand_augment=6,
    label_smoothing=0.1,
    epochs=150,
    batch_size=384,
    optimization=osr.methods.Optimization("muon", 0.01, 0.3, "linear"),
)
# Each candidate changes one factor of BASE_RECIPE, at equal training arithmetic.
CANDIDATES: dict[str, dict[str, Any]] = {
    "base": {},
    "no_label_smoothing": {"label_smoothing": 0.0},
    # A MixUp step has two forward passes. Rows are blended first and rotated afterwards, so both
    # images of a blend have the same rotation.
    "mixup": {"mixup": True, "epochs": 75},
    "low_weight_decay": {"optimization": osr.methods.Optimization("muon", 0.01, 0.05, "linear")},
    "no_rand_augment": {"rand_augment": 0},
}
FEATURE_LAYERS = {
    "max_logit": None,
    "energy": None,
    "gen": None,
    "nnguide": None,
    "gated_neighbor": "early_map",
}


def build_recipe(candidate: str, epochs: int | None) -> osr.methods.Recipe:
    return osr.methods.get(BASE_RECIPE.replace(**CANDIDATES[candidate]), epochs=epochs)


def get_settings(candidate: str, options: argparse.Namespace) -> dict[str, Any]:
    """Return the values that determine a candidate's result."""
    recipe = build_recipe(candidate, options.epochs).to_dict()
    return {
        "candidate": candidate,
        "known": KNOWN_CLASSES,
        "validation_size": VALIDATION_SIZE,
        "limit": options.limit,
        # Only the searched fields, so that a new `Recipe` field does not repeat the search.
        "recipe": {
            field: value
            for field, value in recipe.items()
            if value != osr.methods.Recipe("").to_dict()[field]
        },
    }


def get_result_path(candidate: str, options: argparse.Namespace) -> Path:
    settings = json.dumps(get_settings(candidate, options), sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:12]
    return options.out / "search" / f"{candidate}-{digest}.json"


def get_selection_path(options: argparse.Namespace) -> Path:
    return options.out / "search" / "selection.json"


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(json.dumps(content) + "\n")
    temporary_path.replace(path)


def train_candidate(options: argparse.Namespace) -> None:
    """Train one candidate and save the validation metrics of each scorer."""
    result_path = get_result_path(options.candidate, options)
    if result_path.exists():
        return
    images, labels, _ = osr.data.load_dataset("cifar10", "train", options.data)
    labels = osr.data.select_known(labels, KNOWN_CLASSES)
    train_indices = np.flatnonzero(labels[:-VALIDATION_SIZE] != osr.UNKNOWN)[: options.limit]
    validation_indices = np.arange(len(labels))[-VALIDATION_SIZE:][: options.limit]
    x_train, y_train = images[train_indices], labels[train_indices]
    recipe = build_recipe(options.candidate, options.epochs)
    start_time = time.perf_counter()
    model = osr.methods.run(recipe, x_train, y_train, encoder="vgg32")
    training_seconds = time.perf_counter() - start_time

    metrics = {}
    for feature_layer in dict.fromkeys(FEATURE_LAYERS.values()):
        metrics |= osr.compare_scorers(
            model,
            x_train,
            y_train,
            images[validation_indices],
            labels[validation_indices],
            scorers=[name for name, layer in FEATURE_LAYERS.items() if layer == feature_layer],
            feature_layer=feature_layer,
        ).results
    write_json(
        result_path,
        {
            "settings": get_settings(options.candidate, options),
            "metrics": {
                scorer: {name: round(values[name], 6) for name in ("auroc", "oscr", "accuracy")}
                for scorer, values in metrics.items()
            },
            "training_seconds": round(training_seconds, 1),
            "notes": options.note,
        },
    )


def select_candidate(options: argparse.Namespace) -> None:
    """Save the finished candidate and the scorer with the highest validation AUROC.

    An existing selection is reused, so that the test folds evaluate one recipe only.
    """
    if get_selection_path(options).exists():
        return
    aurocs = {
        (candidate, scorer): values["auroc"]
        for candidate in CANDIDATES
        if (path := get_result_path(candidate, options)).exists()
        for scorer, values in json.loads(path.read_text())["metrics"].items()
    }
    if not aurocs:
        raise SystemExit(f"No candidate has a result in --out={options.out}. Run `train` first.")
    candidate, scorer = max(aurocs, key=aurocs.__getitem__)
    write_json(get_selection_path(options), {"candidate": candidate, "scorer": scorer})


def benchmark_selection(options: argparse.Namespace) -> None:
    """Run the selected recipe on one published split."""
    selection = json.loads(get_selection_path(options).read_text())
    recipe = build_recipe(selection["candidate"], options.epochs)
    recipe = recipe.replace(
        epochs=round(recipe.epochs * options.epoch_factor),
        scorer=selection["scorer"],
        feature_layer=FEATURE_LAYERS[selection["scorer"]],
    )
    osr.protocols.run_benchmark(
        options.benchmarks,
        recipe,
        out=options.out / "papers",
        encoder="vgg32",
        splits=[options.split],
        limit=options.limit,
        data_dir=options.data,
        notes=options.note,
    )


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="directory of .npz data sets")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--epochs", type=int, help="replaces every recipe's epochs, for a trial")
    parser.add_argument("--limit", type=int, help="number of training images, for a trial")
    parser.add_argument("--note", action="append", default=[], help="added to each result")
    parser.add_argument(
        "--epoch-factor",
        type=float,
        default=1.0,
        help="multiplies the selected recipe's epochs on the published splits",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_common_arguments(parser)
    commands = parser.add_subparsers(required=True)
    train_parser = commands.add_parser("train")
    train_parser.add_argument("candidate", choices=CANDIDATES)
    train_parser.set_defaults(run_command=train_candidate)
    commands.add_parser("select").set_defaults(run_command=select_candidate)
    test_parser = commands.add_parser("test")
    test_parser.add_argument("benchmarks", nargs="+")
    test_parser.add_argument("--split", type=int, required=True)
    test_parser.set_defaults(run_command=benchmark_selection)
    options = parser.parse_args()
    options.run_command(options)


if __name__ == "__main__":
    main()
