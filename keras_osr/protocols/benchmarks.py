"""The benchmarks of the CDLoss and SpHOR papers, and their published metrics."""

import json
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

from keras_osr.protocols.splits import CLASS_LISTS, NUM_SPLITS, get_split

Overrides = dict[str, Any]
"""New values for fields of a `Recipe`."""

PUBLISHED = json.loads(resources.files(__package__).joinpath("published.json").read_text())
"""Benchmark -> method -> its `source`, and its `metrics` in percent for each test set."""


@dataclass(frozen=True)
class Benchmark:
    """The training data, the test data and the reported metrics of one protocol.

    Attributes:
        title: The heading of its table.
        dataset: The dataset of the known classes.
        reported: The metrics that its table shows.
        splits: The benchmark whose class splits it uses, if any.
        num_classes: Without `splits`, the first `num_classes` classes are known.
        outliers: Without `splits`, the datasets of unknown samples, evaluated one at a time.
        default_method: The method that runs if none is specified.
        variants: Overrides of the recipe. Each is a separate run and table row.
        caveat: A note on comparing its results with the published ones.
    """

    title: str
    dataset: str
    reported: tuple[str, ...]
    splits: str | None = None
    num_classes: int = 10
    outliers: tuple[str, ...] = ()
    default_method: str = "sphor"
    variants: tuple[Overrides, ...] = ({},)
    caveat: str | None = None

    @property
    def num_splits(self) -> int:
        """5, or 1 for a benchmark without class splits."""
        return NUM_SPLITS if self.splits else 1

    def get_known_classes(self, index: int) -> tuple[int, ...]:
        """Returns the known classes of a split.

        Args:
            index: From 0 to `num_splits - 1`.

        Returns:
            Class labels of `dataset`, in the order of the model's outputs.
        """
        return (
            get_split(self.splits, index).known if self.splits else tuple(range(self.num_classes))
        )


_TITLES = {
    "mnist": "MNIST",
    "svhn": "SVHN",
    "cifar10": "CIFAR-10",
    "cifar+10": "CIFAR+10",
    "cifar+50": "CIFAR+50",
    "tiny_imagenet": "Tiny-ImageNet",
    "fashion_mnist": "Fashion-MNIST",
}
_NO_SMOOTHING, _NO_MIXUP, _NO_REPULSION = {"label_smoothing": 0}, {"mixup": False}, {"repulsion": 0}
_TABLE_9: tuple[Overrides, ...] = ({}, _NO_MIXUP, _NO_SMOOTHING, _NO_SMOOTHING | _NO_MIXUP)
_TABLE_5 = (*_TABLE_9, _NO_REPULSION, _NO_SMOOTHING | _NO_MIXUP | _NO_REPULSION)


def _build_detection_benchmark(name: str) -> Benchmark:
    return Benchmark(
        f"{_TITLES[name]}: unknown detection",
        "cifar10" if name.startswith("cifar") else name,
        ("auroc", "oscr", "accuracy"),
        splits=name,
        caveat="The class splits are not published ones." if name == "fashion_mnist" else None,
    )


def _build_ablation_benchmark(name: str) -> Benchmark:
    return replace(
        _build_detection_benchmark(name),
        title=f"{_TITLES[name]}: ablation of SpHOR",
        reported=("alignment", "uniformity", "auroc", "semantic_index", "norm_index"),
        variants=_TABLE_5,
        caveat="Alignment and uniformity follow the paper's formulas. Its published values do not "
        "(its uniformity exceeds the formula's bound), so they are omitted.",
    )


BENCHMARKS = {name: _build_detection_benchmark(name) for name in CLASS_LISTS} | {
    "cifar10_ood": Benchmark(
        "CIFAR-10: out-of-distribution detection",
        "cifar10",
        ("tnr_at_tpr95", "dtacc", "auroc", "auin", "auout"),
        outliers=("cifar100", "svhn"),
        caveat="The published baselines are quoted from ARPL's benchmark, whose script uses "
        "ResNet-34. SpHOR's AUIN and AUOUT weight both sets equally; these use sample counts.",
    ),
    "mnist_f1": Benchmark(
        "MNIST: macro-F1", "mnist", ("macro_f1",), outliers=("omniglot", "mnist_noise", "noise")
    ),
    "cifar10_f1": Benchmark(
        "CIFAR-10: macro-F1",
        "cifar10",
        ("macro_f1",),
        outliers=("tiny_imagenet_crop", "tiny_imagenet_resize", "lsun_crop", "lsun_resize"),
    ),
    "cifar10_closed": Benchmark(
        "CIFAR-10: closed-set accuracy",
        "cifar10",
        ("accuracy",),
        caveat="The published value for ARPL is for ResNet-34.",
    ),
    "tiny_imagenet_closed": Benchmark(
        "Tiny-ImageNet, first 100 classes: closed-set accuracy",
        "tiny_imagenet",
        ("accuracy",),
        num_classes=100,
        caveat="The published value for ARPL is for ResNet-34.",
    ),
    "cifar10_ablation": _build_ablation_benchmark("cifar10"),
    "tiny_imagenet_ablation": _build_ablation_benchmark("tiny_imagenet"),
    "cifar10_ood_ablation": Benchmark(
        "CIFAR-10, out of distribution: ablation of SpHOR",
        "cifar10",
        ("auroc", "semantic_index", "norm_index"),
        outliers=("cifar100", "svhn"),
        variants=_TABLE_9,
    ),
    "tiny_imagenet_ratios": replace(
        _build_detection_benchmark("tiny_imagenet"),
        title="Tiny-ImageNet: weight of CDLoss",
        default_method="arpl+cd",
        variants=({"cd_weight": 1}, {"cd_weight": 0.5}, {"cd_weight": 2}),
        caveat="The ratios of ARPL to CDLoss 1:1, 2:1 and 1:2 are cd_weight 1, 0.5 and 2.",
    ),
}
"""Name -> `Benchmark`, for every protocol that `run_benchmark` accepts."""


def format_method_label(method: str, overrides: Overrides) -> str:
    """Returns the label of a table row, such as "sphor mixup=False"."""
    return " ".join([method, *(f"{key}={value}" for key, value in sorted(overrides.items()))])
