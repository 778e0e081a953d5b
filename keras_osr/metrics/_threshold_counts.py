"""The sample counts at every threshold, from which each exact ranking metric is computed."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from keras_osr.metrics.validation import UndefinedMetricWarning, validate_classes, validate_scores
from keras_osr_runtime.conformal import count_accepted
from keras_osr_runtime.labels import UNKNOWN, to_class_indices


class ThresholdCounts:
    """Counts the samples with `score >= threshold`, for each distinct score in descending order.

    `known`, `correct` and `unknown` hold the counts at each of `thresholds`. They start at 0, for
    an infinite threshold. Without `predictions`, every known sample counts as correct. Every metric
    is NaN unless there are both known and unknown samples.
    """

    def __init__(
        self, labels: ArrayLike, scores: ArrayLike, predictions: ArrayLike | None = None
    ) -> None:
        labels = to_class_indices(labels)
        scores = validate_scores(scores, len(labels))
        is_unknown = labels == UNKNOWN
        is_correct = ~is_unknown
        if predictions is not None:
            is_correct &= validate_classes("predictions", predictions, len(labels)) == labels
        masks = (is_unknown, ~(is_unknown | is_correct), is_correct)
        groups = [scores.compress(mask) for mask in masks]
        self.num_unknown, num_misclassified, self.num_correct = map(len, groups)
        self.num_known = num_misclassified + self.num_correct
        self._num_pairs = self.num_known * self.num_unknown
        if not self._num_pairs:
            warnings.warn(
                "AUROC, OSCR and the other open-set metrics are undefined (NaN): `labels` contain "
                f"{self.num_known} known and {self.num_unknown} unknown samples, and both are "
                "required. Mark the samples of classes outside the training set with the label -1.",
                UndefinedMetricWarning,
                stacklevel=3,
            )

        # `sort` is vectorized, and a stable argsort of sorted runs only merges them.
        # Together they are several times faster than one argsort.
        for group in groups:
            group.sort()
        runs = np.concatenate(groups)
        order = runs.argsort(kind="stable")[::-1]
        self._sorted_scores = descending = runs[order]
        is_boundary = np.ones(len(runs) + 1, bool)
        is_boundary[1:-1] = descending[1:] != descending[:-1]
        self._accepted = np.flatnonzero(is_boundary)
        self.unknown = self._count_members(order < self.num_unknown)
        self.correct = self._count_members(order >= self.num_unknown + num_misclassified)
        self.known = self._accepted - self.unknown

    def compute_curve(self) -> tuple[np.ndarray, ...]:
        """Returns the unknown accept rates, the rates of `correct`, and the thresholds."""
        thresholds = np.concatenate([[np.inf], self._sorted_scores[self._accepted[1:] - 1]])
        with np.errstate(invalid="ignore"):  # The constructor has warned of an empty group.
            return self.unknown / self.num_unknown, self.correct / self.num_known, thresholds

    def compute_area(self, positives: np.ndarray) -> float:
        """Returns the trapezoidal area under the rate of `positives` over that of `unknown`."""
        return self._divide(
            np.diff(self.unknown) @ (positives[1:] + positives[:-1]), 2 * self._num_pairs
        )

    def compute_unknown_accept_rate(self, known_accept_rate: float) -> float:
        index = np.searchsorted(self.known, count_accepted(known_accept_rate, self.num_known))
        return self._divide(self.unknown[index], self.num_unknown)

    def compute_known_reject_rate(self, unknown_reject_rate: float) -> float:
        max_unknown = self.num_unknown - count_accepted(unknown_reject_rate, self.num_unknown)
        index = np.searchsorted(self.unknown, max_unknown, side="right") - 1
        return self._divide(self.num_known - self.known[index], self.num_known)

    def compute_detection_accuracy(self) -> float:
        differences = self.known * self.num_unknown - self.unknown * self.num_known
        return 0.5 + self._divide(differences.max(), 2 * self._num_pairs)

    def compute_known_precision(self) -> float:
        """Returns the average precision of accepting, with known samples as the positives."""
        precisions = self.known[1:] / self._accepted[1:]
        return self._divide((np.diff(self.known) * precisions).sum(), self.num_known)

    def compute_unknown_precision(self) -> float:
        """Returns the average precision of rejecting, with unknown samples as the positives."""
        rejected = self._accepted[-1] - self._accepted[:-1]
        precisions = (self.num_unknown - self.unknown[:-1]) / rejected
        return self._divide((np.diff(self.unknown) * precisions).sum(), self.num_unknown)

    def _divide(self, numerator: np.ndarray, denominator: int) -> float:
        return numerator.item() / denominator if self._num_pairs else np.nan

    def _count_members(self, is_member: np.ndarray) -> np.ndarray:
        totals = np.zeros(len(is_member) + 1, np.int64)
        totals[1:] = is_member
        return totals.cumsum(out=totals)[self._accepted]
