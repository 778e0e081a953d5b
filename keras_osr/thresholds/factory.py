"""Builds a threshold rule from the arguments of `calibrate`."""

from keras_osr.thresholds.conformal import Conformal
from keras_osr.thresholds.threshold import Threshold


def build_threshold(
    threshold: Threshold | None,
    accept_rate: float | None,
    per_class: bool,
    confidence: float | None,
    num_classes: int | None = None,
) -> Threshold:
    """Returns an unfitted copy of `threshold`, or else a `Conformal` with the other arguments."""
    if threshold is None:
        accept_rate = 0.95 if accept_rate is None else accept_rate
        return Conformal(accept_rate, per_class, confidence, num_classes=num_classes)
    if not isinstance(threshold, Threshold):
        raise TypeError(
            "`threshold` must be None or a rule such as `keras_osr.thresholds.Quantile()`. "
            f"Received: {threshold=}."
        )
    if accept_rate is not None or per_class or confidence is not None:
        raise ValueError(
            "`threshold` cannot be combined with the settings of the default rule. Received: "
            f"{accept_rate=}, {per_class=}, {confidence=}. Pass them to the threshold itself."
        )
    return threshold.clone_unfitted(num_classes=num_classes)
