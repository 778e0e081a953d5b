"""Open-set recognition for Keras 3: classifiers that can also say "unknown"."""

from keras_osr import (
    augmentation,
    callbacks,
    data,
    encoders,
    layers,
    losses,
    methods,
    metrics,
    models,
    plots,
    protocols,
    report,
    scorers,
    thresholds,
)
from keras_osr._core.version import __version__
from keras_osr._pipeline.train import train
from keras_osr.models import Recognizer, compare_scorers
from keras_osr_runtime.labels import UNKNOWN

__all__ = [
    "UNKNOWN",
    "Recognizer",
    "__version__",
    "augmentation",
    "callbacks",
    "compare_scorers",
    "data",
    "encoders",
    "layers",
    "losses",
    "methods",
    "metrics",
    "models",
    "plots",
    "protocols",
    "report",
    "scorers",
    "thresholds",
    "train",
]
