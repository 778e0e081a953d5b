"""Exact metrics of how well scores rank known samples above unknown ones, over all thresholds.

A sample is accepted if `score >= threshold`. NaN ranks below every number.
"""

import numpy as np
from numpy.typing import ArrayLike

from keras_osr.metrics._threshold_counts import ThresholdCounts
from keras_osr_runtime.validation import check_fraction


def evaluate(labels: ArrayLike, predictions: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    """Computes the standard open-set metrics from one sort.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        predictions: Class indices before rejection, shape `(num_samples,)`.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.

    Returns:
        Fractions by name: `accuracy` on known samples, `auroc`, `oscr`, `tnr_at_tpr95` (the
        unknown reject rate at a known accept rate of 95%), `dtacc` (the maximum mean of those two
        rates), and `auin` and `auout` (step-wise average precision with known, or unknown, samples
        as the positives). Undefined metrics are NaN, with one `UndefinedMetricWarning`.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.

    Examples:
        >>> result = evaluate([0, 1, 1, -1], [0, 1, 0, 1], [0.9, 0.4, 0.8, 0.6])
        >>> round(result["auroc"], 3), round(result["oscr"], 3)
        (0.667, 0.333)
    """
    counts = ThresholdCounts(labels, scores, np.asarray(predictions))
    return {
        "accuracy": counts.num_correct / (counts.num_known or np.nan),
        "auroc": counts.compute_area(counts.known),
        "oscr": counts.compute_area(counts.correct),
        "tnr_at_tpr95": 1.0 - counts.compute_unknown_accept_rate(0.95),
        "dtacc": counts.compute_detection_accuracy(),
        "auin": counts.compute_known_precision(),
        "auout": counts.compute_unknown_precision(),
    }


def auroc(labels: ArrayLike, scores: ArrayLike) -> float:
    """Computes the area under the ROC curve: `P(known score > unknown score) + P(tie) / 2`.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.

    Returns:
        A value in [0, 1]. NaN, with an `UndefinedMetricWarning`, unless there are
        both known and unknown samples.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.

    Examples:
        >>> auroc([0, 1, -1, -1], [3.0, 2.0, 2.0, 1.0])
        0.875
    """
    counts = ThresholdCounts(labels, scores)
    return counts.compute_area(counts.known)


def oscr(labels: ArrayLike, predictions: ArrayLike, scores: ArrayLike) -> float:
    """Computes the open-set classification rate: the area under `oscr_curve`.

    It is the AUROC with every pair of a misclassified known sample counted as 0 (Dhamija et al.,
    "Reducing Network Agnostophobia", 2018). ARPL's code omits vertices of the curve, and returns
    up to `1 / (2 max(num_known, num_unknown))` less.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        predictions: Class indices before rejection, shape `(num_samples,)`.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.

    Returns:
        A value in [0, 1]. NaN, with an `UndefinedMetricWarning`, unless there are
        both known and unknown samples.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    counts = ThresholdCounts(labels, scores, np.asarray(predictions))
    return counts.compute_area(counts.correct)


def unknown_accept_rate(
    labels: ArrayLike, scores: ArrayLike, known_accept_rate: float = 0.95
) -> float:
    """Computes the fraction of unknown samples accepted at a fixed known accept rate.

    By default this is FPR95 with known samples as the positives, or `1 - tnr_at_tpr95`.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.
        known_accept_rate: In (0, 1]. The highest threshold that reaches it is used.

    Returns:
        A value in [0, 1]. NaN, with an `UndefinedMetricWarning`, unless there are
        both known and unknown samples.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    rate = check_fraction("known_accept_rate", known_accept_rate, one=True)
    return ThresholdCounts(labels, scores).compute_unknown_accept_rate(rate)


def known_reject_rate(
    labels: ArrayLike, scores: ArrayLike, unknown_reject_rate: float = 0.95
) -> float:
    """Computes the fraction of known samples rejected at a fixed unknown reject rate.

    By default this is FPR95 with unknown samples as the positives, as in pytorch-ood and oodeel.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.
        unknown_reject_rate: In (0, 1]. The lowest threshold that reaches it is used.

    Returns:
        A value in [0, 1]. NaN, with an `UndefinedMetricWarning`, unless there are
        both known and unknown samples.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    rate = check_fraction("unknown_reject_rate", unknown_reject_rate, one=True)
    return ThresholdCounts(labels, scores).compute_known_reject_rate(rate)


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, ...]:
    """Computes the ROC curve, from (0, 0) to (1, 1), with known samples as the positives.

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.

    Returns:
        `(unknown_accept_rates, known_accept_rates, thresholds)`, each of shape
        `(num_distinct_scores + 1,)`. The thresholds descend from infinity.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    return ThresholdCounts(labels, scores).compute_curve()


def oscr_curve(
    labels: ArrayLike, predictions: ArrayLike, scores: ArrayLike
) -> tuple[np.ndarray, ...]:
    """Computes the open-set classification rate curve, from (0, 0) to (1, accuracy).

    Args:
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.
        predictions: Class indices before rejection, shape `(num_samples,)`.
        scores: Shape `(num_samples,)`; higher means more known. NaN ranks below every number.

    Returns:
        `(unknown_accept_rates, correct_rates, thresholds)`, each of shape
        `(num_distinct_scores + 1,)`. A correct rate is the fraction of known samples that is both
        accepted and correctly classified. The thresholds descend from infinity.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.

    Examples:
        >>> oscr_curve([0, 1, -1], [0, 0, 1], [0.9, 0.8, 0.7])[:2]
        (array([0., 0., 0., 1.]), array([0. , 0.5, 0.5, 0.5]))
    """
    return ThresholdCounts(labels, scores, np.asarray(predictions)).compute_curve()
