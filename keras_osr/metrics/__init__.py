"""Open-set metrics: exact functions of arrays, and streaming classes for `compile`."""

from keras_osr.metrics.decisions import confusion_matrix, macro_f1, macro_f1_curve, openness
from keras_osr.metrics.geometry import alignment, norm_index, semantic_index, uniformity
from keras_osr.metrics.ranking import (
    auroc,
    evaluate,
    known_reject_rate,
    oscr,
    oscr_curve,
    roc_curve,
    unknown_accept_rate,
)
from keras_osr.metrics.streaming import AUROC, OSCR, KnownAccuracy
from keras_osr.metrics.validation import UndefinedMetricWarning

__all__ = [
    "AUROC",
    "OSCR",
    "KnownAccuracy",
    "UndefinedMetricWarning",
    "alignment",
    "auroc",
    "confusion_matrix",
    "evaluate",
    "known_reject_rate",
    "macro_f1",
    "macro_f1_curve",
    "norm_index",
    "openness",
    "oscr",
    "oscr_curve",
    "roc_curve",
    "semantic_index",
    "uniformity",
    "unknown_accept_rate",
]
