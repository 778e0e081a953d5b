"""Models that wrap a classifier."""

from keras_osr.models.augmented import AugmentedModel
from keras_osr.models.comparison import ScorerComparison, compare_on_arrays, compare_scorers
from keras_osr.models.estimator import OpenSetClassifier
from keras_osr.models.outputs import ModelOutputs, find_outputs
from keras_osr.models.recognizer import Recognizer
from keras_osr_runtime.recognition import Recognition

__all__ = [
    "AugmentedModel",
    "ModelOutputs",
    "OpenSetClassifier",
    "Recognition",
    "Recognizer",
    "ScorerComparison",
    "compare_on_arrays",
    "compare_scorers",
    "find_outputs",
]
