"""Callbacks for `fit`."""

from keras_osr.callbacks.calibration import Calibration
from keras_osr.callbacks.evaluation import OpenSetEvaluation

__all__ = ["Calibration", "OpenSetEvaluation"]
