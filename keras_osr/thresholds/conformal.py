"""The default rule: a threshold with a coverage guarantee on new data."""

from typing import Any

import numpy as np
from keras import ops
from scipy.special import betaincinv

from keras_osr._core.fitted_layer import State
from keras_osr._core.serialization import serializable
from keras_osr.thresholds.threshold import Threshold, split_by_class, subtract_tolerance
from keras_osr_runtime import conformal
from keras_osr_runtime.validation import build_argument_error, format_truncated


@serializable
class Conformal(Threshold):
    """Split-conformal threshold, calibrated on held-out samples of known classes.

    If `m` of the `n` calibration scores are at most `s`, the p-value of `s` is `(m + 1) / (n + 1)`,
    and `s` is accepted if that exceeds `1 - accept_rate`. A new known sample from the same
    distribution is then accepted with probability at least `accept_rate`, averaged over
    calibration sets. Ties, and scores that differ only by rounding error, are accepted.

    Args:
        accept_rate: The fraction of known samples to accept, in (0, 1).
        per_class: Whether each predicted class has a separate threshold and guarantee.
        confidence: The probability that one calibration set achieves `accept_rate` (for each class
            separately, with `per_class`). The p-value is that quantile of `Beta(m + 1, n - m)`.
        **kwargs: Arguments of `Threshold`.

    Raises:
        ValueError: If `accept_rate` or `confidence` is outside (0, 1), or `per_class` is not a
            bool.

    Examples:
        >>> threshold = Conformal(accept_rate=0.95)
        >>> threshold.adapt(np.arange(1.0, 100.0))
        >>> threshold.decide([5.0, 4.5], predictions=[2, 2])
        array([ 2, -1])
        >>> threshold.p_values([5.0, 4.5])
        array([0.06, 0.05])
    """

    settings = ("accept_rate", "per_class", "confidence")

    def __init__(
        self,
        accept_rate: float = 0.95,
        per_class: bool = False,
        confidence: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(per_class, bool | np.bool_):
            raise build_argument_error("per_class", "be True or False", per_class)
        self.accept_rate, self.confidence = conformal.check_guarantee(accept_rate, confidence)
        self.per_class = bool(per_class)

    def check_size(self, sample_count: int, num_classes: int = 1) -> None:
        """Checks the size of a calibration set before its scores are computed.

        Args:
            sample_count: The number of known-class calibration samples.
            num_classes: The number of classes. Used only with `per_class`.

        Raises:
            ValueError: If no calibration set of this size supports the guarantee.
        """
        min_size = conformal.min_calibration_size(self.accept_rate, self.confidence)
        min_size *= num_classes if self.per_class else 1
        if sample_count < min_size:
            raise self._build_size_error(min_size, f"of known classes. Received: {sample_count}")

    def accepted_range(self, sample_count: int) -> tuple[float, float]:
        """Computes how much the achieved accept rate varies between calibration sets.

        Args:
            sample_count: The number of known-class calibration samples.

        Returns:
            The 2.5% and 97.5% quantiles of the fraction of known samples that is accepted.

        Raises:
            ValueError: If `sample_count` is too small for the guarantee.
        """
        self.check_size(sample_count)
        rank = self._compute_rank(sample_count)
        low, high = betaincinv(sample_count - rank, rank + 1, [0.025, 0.975])
        return float(low), float(high)

    def fit_state(
        self, scores: np.ndarray, predictions: np.ndarray, labels: np.ndarray, num_classes: int
    ) -> State:
        if self.per_class:
            groups = split_by_class(scores, predictions, num_classes)
            self._check_class_sizes(groups)
        else:
            groups = [scores]
            self.check_size(len(scores))
        groups = [subtract_tolerance(group) for group in groups]
        thresholds = [group[self._compute_rank(len(group))] for group in groups]
        state = {"cuts": thresholds, "calibration_scores": np.concatenate(groups)}
        return {**state, "calibration_classes": np.sort(predictions)} if self.per_class else state

    def _compute_p_values(self, scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        calibration_scores = ops.convert_to_numpy(self.calibration_scores)
        if not self.per_class:
            return conformal.compute_p_values(scores, calibration_scores, self.confidence)
        all_classes = np.arange(self.cuts.shape[0] + 1, dtype="float32")
        bounds = np.searchsorted(ops.convert_to_numpy(self.calibration_classes), all_classes)
        p_values = np.zeros(len(scores))
        classes, inverse = np.unique(predictions, return_inverse=True)
        groups = split_by_class(np.arange(len(scores)), inverse, len(classes))
        for label, indices in zip(classes, groups, strict=False):
            reference = calibration_scores[bounds[label] : bounds[label + 1]]
            p_values[indices] = conformal.compute_p_values(
                scores[indices], reference, self.confidence
            )
        return p_values

    def _compute_rank(self, size: int) -> int:
        return conformal.compute_threshold_rank(size, self.accept_rate, self.confidence)

    def _check_class_sizes(self, groups: list[np.ndarray]) -> None:
        min_size = conformal.min_calibration_size(self.accept_rate, self.confidence)
        if counts := [(i, len(group)) for i, group in enumerate(groups) if len(group) < min_size]:
            detail = f"per predicted class. Received: (class, count) = {format_truncated(counts)}"
            raise self._build_size_error(min_size, detail)

    def _build_size_error(self, min_size: int, detail: str) -> ValueError:
        return ValueError(
            f"`accept_rate={self.accept_rate}` with `confidence={self.confidence}` requires at "
            f"least {min_size} calibration samples {detail}. Add calibration samples, or lower "
            f"`accept_rate`{', or pass `per_class=False`' if self.per_class else ''}."
        )
