"""Rules that map a score and a predicted class to that class, or to -1 for unknown."""

from keras_osr.thresholds.conformal import Conformal
from keras_osr.thresholds.published import ClassPercentile, Quantile
from keras_osr.thresholds.threshold import Threshold
from keras_osr_runtime.conformal import min_calibration_size

__all__ = ["ClassPercentile", "Conformal", "Quantile", "Threshold", "min_calibration_size"]
