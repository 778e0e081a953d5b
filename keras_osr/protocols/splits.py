"""The known and unknown classes in each split of each benchmark.

The lists are those of ARPL (Chen et al., TPAMI 2021; iCGY96/ARPL, MIT license), which SpHOR's code
uses too. Tiny-ImageNet's classes are indexed by sorted WordNet id. Fashion-MNIST's lists are
unpublished: the first five distinct sets from `numpy.random.default_rng(0).permutation(10)[:6]`.
"""

import json
from dataclasses import dataclass
from importlib import resources

from keras_osr_runtime.validation import check_choice, check_integer

NUM_SPLITS = 5
CLASS_LISTS = json.loads(resources.files(__package__).joinpath("splits.json").read_text())


@dataclass(frozen=True)
class Split:
    """The known and unknown classes of one experiment.

    Attributes:
        known: Class labels of the dataset. A class is trained under its index in this tuple.
        unknown: Class labels of the same dataset, or of `unknown_dataset`.
        unknown_dataset: The dataset of the unknown classes, if it is another one.

    Raises:
        ValueError: If `known` or `unknown` is empty or has duplicates, or if they overlap.
    """

    known: tuple[int, ...]
    unknown: tuple[int, ...]
    unknown_dataset: str | None = None

    def __post_init__(self) -> None:
        for name, classes in (("known", self.known), ("unknown", self.unknown)):
            if not len(classes) or len(set(classes)) < len(classes):
                raise ValueError(f"`{name}` must be nonempty and unique. Received: {classes}.")
        overlap = sorted(set(self.known) & set(self.unknown))
        if overlap and self.unknown_dataset is None:
            raise ValueError(
                f"`known` and `unknown` must be disjoint. Received: {overlap} in both."
            )


def get_split(benchmark: str, index: int) -> Split:
    """Returns one class split of an unknown-detection benchmark.

    Args:
        benchmark: "mnist", "fashion_mnist", "svhn", "cifar10", "cifar+10", "cifar+50" or
            "tiny_imagenet".
        index: From 0 to 4.

    Returns:
        The known and unknown classes.

    Raises:
        ValueError: If `benchmark` has no class splits, or `index` is out of range.

    Examples:
        >>> get_split("cifar10", 0)
        Split(known=(0, 6, 4, 9, 1, 7), unknown=(2, 3, 5, 8), unknown_dataset=None)
    """
    class_lists = CLASS_LISTS[check_choice("benchmark", benchmark, CLASS_LISTS)]
    if check_integer("index", index, minimum=0) >= NUM_SPLITS:
        raise ValueError(f"`index` must be from 0 to {NUM_SPLITS - 1}. Received: index={index}.")
    known = tuple(class_lists["known"][index])
    if "unknown" in class_lists:
        return Split(known, tuple(class_lists["unknown"][index]), "cifar100")
    classes = range(200 if benchmark == "tiny_imagenet" else 10)
    return Split(known, tuple(label for label in classes if label not in known))


def find_repeated_splits(benchmark: str) -> list[tuple[int, int]]:
    """Finds the splits that have the same known classes as an earlier one.

    Args:
        benchmark: As for `get_split`.

    Returns:
        Pairs of split indices, the earlier one first.

    Raises:
        ValueError: If `benchmark` has no class splits.

    Examples:
        >>> find_repeated_splits("cifar10")
        [(0, 1)]
    """
    known_sets = [set(get_split(benchmark, index).known) for index in range(NUM_SPLITS)]
    first_indices = map(known_sets.index, known_sets)
    return [(first, index) for index, first in enumerate(first_indices) if first < index]
