"""The rules of published methods, for reproducing their results. None has a coverage guarantee."""

import warnings
from typing import Any

import numpy as np

from keras_osr._core.fitted_layer import State
from keras_osr._core.serialization import serializable
from keras_osr.thresholds.threshold import Threshold, split_by_class, subtract_tolerance
from keras_osr_runtime.conformal import count_accepted
from keras_osr_runtime.validation import build_argument_error, check_fraction


@serializable
class Quantile(Threshold):
    """The highest threshold that accepts `accept_rate` of the known validation scores.

    That is the `ceil(accept_rate * n)`-th largest of the `n` scores, as in CDLoss (Li et al.,
    Electronics 14(1):180, 2025). The accept rate on new data is lower, especially for small `n`.

    Args:
        accept_rate: The fraction of the validation scores to accept, in (0, 1].
        **kwargs: Arguments of `Threshold`.

    Raises:
        ValueError: If `accept_rate` is outside (0, 1].

    Examples:
        >>> threshold = Quantile(0.75)
        >>> threshold.adapt([1.0, 2.0, 3.0, 4.0])
        >>> threshold.decide([1.9, 2.0], predictions=[0, 0])
        array([-1,  0])
    """

    settings = ("accept_rate",)

    def __init__(self, accept_rate: float = 0.95, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.accept_rate = check_fraction("accept_rate", accept_rate, one=True)

    def fit_state(
        self, scores: np.ndarray, predictions: np.ndarray, labels: np.ndarray, num_classes: int
    ) -> State:
        return {
            "cuts": [subtract_tolerance(scores)[-count_accepted(self.accept_rate, len(scores))]]
        }


@serializable
class ClassPercentile(Threshold):
    """For each class, a percentile of the scores of its correctly classified training samples.

    This is the rule of SpHOR (Bahavan et al., arXiv 2503.08049), whose score is the max logit. As
    in the authors' code, the percentile is interpolated and a score equal to it is rejected. A
    class with no correctly classified sample uses the percentile of all classes, with a warning.
    Training samples score higher than new ones, so the accept rate on new data is lower.

    Args:
        percentile: In [0, 100). 5 accepts 95% of the correctly classified training samples.
        **kwargs: Arguments of `Threshold`.

    Raises:
        ValueError: If `percentile` is outside [0, 100).
    """

    per_class = needs_labels = True
    settings = ("percentile",)

    def __init__(self, percentile: float = 5.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(percentile, int | float | np.number) or not 0 <= percentile < 100:
            raise build_argument_error(
                "percentile", "be in [0, 100)", percentile, "For 95%, pass 5."
            )
        self.percentile: float = float(percentile)
        self.accept_rate = (100 - self.percentile) / 100

    def fit_state(
        self, scores: np.ndarray, predictions: np.ndarray, labels: np.ndarray, num_classes: int
    ) -> State:
        """Computes the threshold of each class.

        Args:
            scores: Shape `(num_samples,)`.
            predictions: Predicted class indices, shape `(num_samples,)`.
            labels: True class indices, shape `(num_samples,)`.
            num_classes: The number of known classes.

        Returns:
            The state by attribute name.

        Raises:
            ValueError: If no sample is classified correctly.
        """
        is_correct = predictions == labels
        if not is_correct.any():
            raise ValueError(
                "ClassPercentile requires correctly classified samples. Received: none. "
                "Check that the model is trained, and that `labels` are its class indices."
            )
        scores = scores[is_correct].astype("float64")
        groups = split_by_class(scores, labels[is_correct], num_classes)
        if empty_classes := [index for index, group in enumerate(groups) if not len(group)]:
            warnings.warn(
                f"Classes {empty_classes} have no correctly classified sample, so their threshold "
                "is the percentile of all classes.",
                stacklevel=3,
            )
        pooled = np.percentile(scores, self.percentile)
        values = [
            np.percentile(group, self.percentile) if len(group) else pooled for group in groups
        ]
        thresholds = np.nextafter(np.array(values, "float32"), np.float32(np.inf))
        # Devices flush subnormal numbers to zero, so add the smallest normal one.
        return {"cuts": thresholds + np.finfo("float32").smallest_normal}
