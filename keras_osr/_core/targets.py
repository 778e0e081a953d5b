"""Label conversion and masking on tensors, for use inside a compiled step."""

import numpy as np
from keras import ops

from keras_osr._core.types import Tensor
from keras_osr_runtime.labels import UNKNOWN
from keras_osr_runtime.validation import build_argument_error


def is_sparse(labels: Tensor) -> bool:
    """Returns whether `labels` contains class indices rather than one-hot or soft labels."""
    return len(labels.shape) == 1 or (len(labels.shape) == 2 and labels.shape[1] == 1)


def to_targets(labels: Tensor, num_classes: int) -> Tensor:
    """Converts integer, one-hot or soft labels to `(num_samples, num_classes)` float32 targets.

    A row sums to 1 for a known class and to 0 for an unknown. It is NaN for an invalid label,
    because a compiled step cannot raise.
    """
    labels = ops.cast(labels, "float32")
    if is_sparse(labels):
        column = ops.reshape(labels, (-1, 1))
        targets = ops.cast(ops.equal(column, np.arange(num_classes, dtype="float32")), "float32")
        is_known = ops.sum(targets, axis=1, keepdims=True) > 0
        return ops.where(is_known | ops.equal(column, UNKNOWN), targets, np.nan)
    if len(labels.shape) != 2 or labels.shape[1] not in (None, num_classes):
        constraint = f"be (num_samples,), or (num_samples, {num_classes}) to match the head"
        raise build_argument_error("labels.shape", constraint, tuple(labels.shape))
    row_sums = ops.sum(labels, axis=1, keepdims=True)
    is_valid = ops.min(labels, axis=1, keepdims=True) >= 0
    return ops.where(is_valid, labels / ops.where(row_sums > 0, row_sums, 1.0), np.nan)


def replace_unknown_targets(targets: Tensor, is_known: Tensor) -> Tensor:
    """Substitutes class 0 where `is_known` is False, so that a masked loss has no NaN gradient."""
    return ops.where(is_known[:, None], targets, np.eye(1, targets.shape[1], dtype="float32"))


def smooth_labels(targets: Tensor, smoothing: float) -> Tensor:
    """Keeps `1 - smoothing` on the true class and divides the rest among the other classes."""
    row_sums = ops.sum(targets, axis=-1, keepdims=True)
    return (1.0 - smoothing) * targets + smoothing / (targets.shape[-1] - 1) * (row_sums - targets)
