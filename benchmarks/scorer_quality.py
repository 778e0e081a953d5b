"""Compares every scorer on softmax classifiers of MNIST, Fashion-MNIST and CIFAR-10.

    python benchmarks/scorer_quality.py train cifar10 --split 0 --data-dir DIR --out results/
    python benchmarks/scorer_quality.py table results/

The training set is split at random into three subsets. The known classes of the first train the
model and fit the scorers. The second, with its unknown classes, ranks the scorers and so selects
the default. The known classes of the third calibrate the thresholds. The test set selects nothing.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np

import keras_osr as osr
from keras_osr.models.extraction import EmbeddingExtractor
from keras_osr_runtime.atomic_write import write_atomically

TITLES = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
EPOCHS = {"mnist": 6, "fashion_mnist": 12, "cifar10": 30}
SCORERS = (
    *osr.scorers.NAMES,
    "max_logit+knn",
    "max_logit+mahalanobis",
    "max_logit+relative_mahalanobis",
    "gen+knn",
)
ACCEPT_RATE = 0.95
ADAMW = osr.methods.Optimization("adam", 0.01, 0.3)


def train_and_evaluate(dataset, split, data_dir, out, epochs, limit):
    known = osr.protocols.get_split(dataset, split).known
    rng = np.random.default_rng(split)

    def load_shuffled(subset):
        images, labels, _ = osr.data.load_dataset(dataset, subset, data_dir)
        indices = rng.permutation(len(labels))[:limit]
        return images[indices], osr.data.select_known(labels[indices], known)

    x, y = load_shuffled("train")
    folds = np.arange(len(y)) % 10
    masks = {
        "training": (folds < 8) & (y >= 0),
        "held_out": folds == 8,
        "calibration": (folds == 9) & (y >= 0),
    }
    data = {name: (x[mask], y[mask]) for name, mask in masks.items()}
    data["test"] = load_shuffled("test")
    recipe = osr.methods.get("msp", dataset, epochs=epochs or EPOCHS[dataset])
    recipe = recipe.replace(optimization=ADAMW, crop=0.0 if dataset == "mnist" else recipe.crop)
    model = osr.methods.run(recipe, *data["training"], "compact", seed=split, verbose=0)
    outputs = osr.models.find_outputs(model)
    extractor = EmbeddingExtractor(outputs.network)
    subsets = {name: extractor.extract_embeddings(*data[name], batch_size=500) for name in data}
    result = {
        "dataset": dataset,
        "split": split,
        "recipe": recipe.to_dict(),
        "limit": limit,
        "backend": keras.backend.backend(),
        "sizes": {name: len(subset) for name, subset in subsets.items()},
        "scorers": {},
        "unsupported": {},
    }
    train = subsets.pop("training")
    for name in SCORERS:
        scorer = osr.scorers.get(name)
        try:
            scorer.adapt([train], outputs.linear_head)
            result["scorers"][name] = evaluate_scorer(scorer, **subsets)
        except osr.scorers.UnsupportedModelError as error:
            result["unsupported"][name] = str(error)
    with write_atomically(out / f"{dataset}_{split}.json") as temporary_path:
        temporary_path.write_text(json.dumps(result, indent=1))
    print(f"{dataset} {split}: accuracy {result['scorers']['max_logit']['accuracy']:.4f}")


def evaluate_scorer(scorer, held_out, calibration, test):
    threshold = osr.thresholds.Conformal(ACCEPT_RATE)
    threshold.adapt(scorer.score_embeddings(calibration))
    scores, is_known = scorer.score_embeddings(test), test.labels >= 0
    is_accepted = threshold.decide(scores, test.predictions) != osr.UNKNOWN
    return {
        "held_out_auroc": osr.metrics.auroc(held_out.labels, scorer.score_embeddings(held_out)),
        "auroc": osr.metrics.auroc(test.labels, scores),
        # The stored keys of the known accept rate and the unknown reject rate.
        "kept": is_accepted[is_known].mean(),
        "caught": 1 - is_accepted[~is_known].mean(),
        "accuracy": (test.predictions == test.labels)[is_known].mean(),
    }


def print_results(directory):
    results = [json.loads(path.read_text()) for path in sorted(directory.glob("*_[0-9].json"))]
    groups = {
        name: runs for name in TITLES if (runs := [r for r in results if r["dataset"] == name])
    }
    if not groups:
        raise SystemExit(f"{directory} has no results. Run `train` first.")

    def get_percent(scorer, dataset, key):
        """Returns the mean over splits, or NaN unless the scorer ran on all of them."""
        return 100 * np.mean(
            [r["scorers"].get(scorer, {key: np.nan})[key] for r in groups[dataset]]
        )

    for dataset, runs in groups.items():
        if len({json.dumps([run["recipe"], run["limit"]]) for run in runs}) > 1:
            raise SystemExit(f"The runs of {dataset} must have the same recipe and limit.")
        limit = f", only {runs[0]['limit']} images of each subset" if runs[0]["limit"] else ""
        print(
            f"- {TITLES[dataset]}: splits {', '.join(str(run['split']) for run in runs)}, "
            f"{runs[0]['recipe']['epochs']} epochs{limit}; test accuracy on known classes "
            f"{get_percent('max_logit', dataset, 'accuracy'):.1f}%."
        )
    names = [s for s in SCORERS if all(s in r["scorers"] | r["unsupported"] for r in results)]
    held_out = {name: [get_percent(name, d, "held_out_auroc") for d in groups] for name in names}
    names.sort(key=lambda name: -np.nan_to_num(np.mean(held_out[name])))
    print("\nAUROC (%) on images held out of the training set:")
    print_table(
        [*map(TITLES.get, groups), "Mean"],
        {name: [*held_out[name], np.mean(held_out[name])] for name in names},
    )
    print(f"\nOn the test set (%), with thresholds calibrated for `accept_rate={ACCEPT_RATE}`:")
    columns = {"auroc": "AUROC", "kept": "known accept rate"}
    print_table(
        [f"{TITLES[dataset]} {title}" for dataset in groups for title in columns.values()],
        {name: [get_percent(name, d, key) for d in groups for key in columns] for name in names},
    )


def print_table(titles, rows):
    print(f"\n| Scorer | {' | '.join(titles)} |\n|---|{'---:|' * len(titles)}")
    for name, values in rows.items():
        cells = ("unsupported" if np.isnan(value) else f"{value:.1f}" for value in values)
        print(f"| `{name}` | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    train = commands.add_parser("train", help="train one model, and evaluate every scorer on it")
    train.add_argument("dataset", choices=TITLES)
    train.add_argument("--split", type=int, choices=range(5), default=0)
    train.add_argument("--data-dir", type=Path, required=True)
    train.add_argument("--out", type=Path, required=True)
    train.add_argument("--epochs", type=int, help=f"default: {EPOCHS}")
    train.add_argument("--limit", type=int, help="maximum number of training and of test images")
    train.set_defaults(command=train_and_evaluate)
    table = commands.add_parser("table", help="print the results in a directory as Markdown")
    table.add_argument("directory", type=Path)
    table.set_defaults(command=print_results)
    args = vars(parser.parse_args())
    args.pop("command")(**args)


if __name__ == "__main__":
    main()
