"""Metrics of final decisions, in which unknown is an additional label."""

import math

import numpy as np
from numpy.typing import ArrayLike

from keras_osr.metrics.validation import validate_classes, validate_scores
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.validation import check_integer, check_optional_integer


def macro_f1(labels: ArrayLike, decisions: ArrayLike) -> float:
    """Computes the mean F1 score over the known classes and the unknown label.

    An accepted unknown sample is a false positive of its predicted class. A label that occurs in
    neither argument is excluded from the mean.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        decisions: Class indices of shape `(num_samples,)`, with -1 where a sample is rejected.

    Returns:
        A value in [0, 1].

    Raises:
        ValueError: If the arguments are empty, differ in length, or are not valid labels.

    Examples:
        >>> round(macro_f1([0, 0, 1, 1, -1, -1], [0, -1, 1, 1, -1, 1]), 4)
        0.6556
    """
    labels = to_class_indices(labels)
    return _compute_f1(labels, validate_classes("decisions", decisions, len(labels)))


def macro_f1_curve(
    labels: ArrayLike, predictions: ArrayLike, scores: ArrayLike, num_thresholds: int = 200
) -> tuple[np.ndarray, np.ndarray]:
    """Computes `macro_f1` at evenly spaced quantiles of the finite scores.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        predictions: Class indices before rejection, shape `(num_samples,)`.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.
        num_thresholds: The number of quantiles, at least 2. Duplicates are removed.

    Returns:
        `(thresholds, f1_scores)`, each of length at most `num_thresholds`. The thresholds ascend.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    levels = np.linspace(0, 1, check_integer("num_thresholds", num_thresholds, minimum=2))
    labels = to_class_indices(labels)
    predictions = validate_classes("predictions", predictions, len(labels))
    scores = validate_scores(scores, len(labels))
    finite = scores[np.isfinite(scores)]
    thresholds = np.unique(np.quantile(finite, levels, method="nearest")) if len(finite) else finite
    values = [_compute_f1(labels, np.where(scores >= t, predictions, UNKNOWN)) for t in thresholds]
    return thresholds, np.array(values)


def confusion_matrix(
    labels: ArrayLike, decisions: ArrayLike, num_classes: int | None = None
) -> np.ndarray:
    """Counts the samples of each pair of label and decision.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        decisions: Class indices of shape `(num_samples,)`, with -1 where a sample is rejected.
        num_classes: The number of known classes. Defaults to the largest class index plus one.

    Returns:
        Counts of shape `(num_classes + 1, num_classes + 1)`, with one row per label and one column
        per decision. Unknown is last.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.

    Examples:
        >>> confusion_matrix([0, 1, -1], [0, -1, 1])
        array([[1, 0, 0],
               [0, 0, 1],
               [0, 1, 0]])
    """
    num_classes = check_optional_integer("num_classes", num_classes)
    labels = to_class_indices(labels, num_classes)
    decisions = validate_classes("decisions", decisions, len(labels), num_classes)
    size = (num_classes or max(labels.max(initial=0), decisions.max(initial=0)) + 1) + 1
    flat_indices = labels % size * size + decisions % size
    return np.bincount(flat_indices, minlength=size * size).reshape(size, size)


def openness(num_known: int, num_unknown: int) -> float:
    """Computes `1 - sqrt(num_known / (num_known + num_unknown))`, as the benchmark papers do.

    Args:
        num_known: The number of known classes, at least 1.
        num_unknown: The number of unknown classes, at least 0.

    Returns:
        A value in [0, 1); 0 for a closed set.

    Raises:
        ValueError: If a count is not an integer in its range.

    Examples:
        >>> round(openness(6, 4), 4)
        0.2254
    """
    num_known = check_integer("num_known", num_known)
    num_unknown = check_integer("num_unknown", num_unknown, minimum=0)
    return 1.0 - math.sqrt(num_known / (num_known + num_unknown))


def _compute_f1(labels: np.ndarray, decisions: np.ndarray) -> float:
    if not len(labels):
        raise ValueError("`labels` must contain at least one label. Received: an empty array.")
    indices = np.concatenate([labels, decisions]) - UNKNOWN
    if indices.max() > len(indices):  # Large, sparse indices must not determine the memory use.
        indices = np.unique(indices, return_inverse=True)[1]
    totals = np.bincount(indices)
    true_positives = np.bincount(indices[: len(labels)][labels == decisions], minlength=len(totals))
    return float(np.mean(2 * true_positives[totals > 0] / totals[totals > 0]))
