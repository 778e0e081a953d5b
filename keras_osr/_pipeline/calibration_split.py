"""Splits the samples into a training set and a calibration set."""

import math

import numpy as np

from keras_osr._core.duplicates import label_groups
from keras_osr._core.sampling import order_stratified
from keras_osr._pipeline.labeled_dataset import LabeledDataset
from keras_osr.thresholds import Conformal, min_calibration_size

_CALIBRATION_FRACTION = 0.2
# Past this size, the accept rate varies by less than half a point.
MAX_CALIBRATION_SIZE = 2000
_MIN_CLASS_SIZE = 2
_GROUP_NOTE = "Near-duplicates, and samples of one group, count once"


def split_calibration_set(
    dataset: LabeledDataset, threshold: Conformal, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training indices and the stratified calibration indices.

    A fifth of the groups is held out, or up to half if `threshold` requires that many. Only their
    representatives calibrate: the other samples would be counted as independent.
    """
    indices = dataset.representatives
    groups, labels = label_groups(dataset.groups[indices], dataset.labels[indices])
    counts = np.bincount(labels)
    class_limits = np.minimum(counts // 2, counts - _MIN_CLASS_SIZE)
    groups = groups[order_stratified(labels, class_limits, np.random.default_rng(seed))]
    sizes = np.cumsum(np.bincount(dataset.groups[indices])[groups])
    min_size = check_sample_count(dataset, threshold, int(sizes.max(initial=0)))
    size = max(min_size, min(round(_CALIBRATION_FRACTION * len(indices)), MAX_CALIBRATION_SIZE))
    is_held_out = np.isin(dataset.groups, groups[: np.searchsorted(sizes, size) + 1])
    _check_class_sizes(dataset, dataset.labels[~is_held_out], 1, "outside the held-out groups")
    return np.flatnonzero(~is_held_out), indices[is_held_out[indices]]


def check_sample_count(
    dataset: LabeledDataset, threshold: Conformal, available_count: int | None = None
) -> int:
    """Returns the number of calibration samples that `threshold` requires."""
    labels = dataset.labels[dataset.representatives]
    _check_class_sizes(dataset, labels, _MIN_CLASS_SIZE, "that are distinct")
    count = len(labels) if available_count is None else available_count
    rate, confidence = threshold.accept_rate, threshold.confidence
    required_count = min_calibration_size(rate, confidence)
    if count >= required_count:
        return required_count
    rates = (percent / 100 for percent in range(math.ceil(100 * rate) - 1, 0, -1))
    max_rate = next((r for r in rates if min_calibration_size(r, confidence) <= count), 0)
    missing_count = (required_count - count) * (1 if available_count is None else 2)
    raise ValueError(
        f"`accept_rate={rate:g}` with `confidence={confidence}` requires {required_count} "
        f"calibration samples. Received: {len(labels)} distinct samples, of which {count} can "
        f"calibrate. {_GROUP_NOTE}. Add about {missing_count} more"
        + (f", or lower `accept_rate` to {max_rate:g}." if max_rate else ".")
    )


def _check_class_sizes(dataset: LabeledDataset, labels: np.ndarray, size: int, kind: str) -> None:
    names = dataset.class_names
    counts = np.bincount(labels, minlength=len(names))
    if small := [f"{names[c]!r} has {counts[c]}" for c in np.flatnonzero(counts < size)]:
        raise ValueError(
            f"Each class requires at least {size} sample(s) {kind}. Received: "
            f"{', '.join(small[:10])}. {_GROUP_NOTE}. Add samples, or remove the class."
        )
