"""Layers that map logits and features to a score. A higher score means more known."""

from keras_osr.scorers.base import Scorer, UnsupportedModelError
from keras_osr.scorers.combination import Combination
from keras_osr.scorers.features import FDBD, SCALE, FeatureNorm, ReAct, ViM
from keras_osr.scorers.gated import GatedNeighbor
from keras_osr.scorers.gaussian import Mahalanobis, RelativeMahalanobis
from keras_osr.scorers.kernel import GaussianProcess
from keras_osr.scorers.logits import GEN, Energy, MaxLogit, MaxSoftmax
from keras_osr.scorers.neighbors import KNN, NNGuide
from keras_osr.scorers.openmax import OpenMax
from keras_osr.scorers.registry import DEFAULT, NAMES, get, get_name

__all__ = [
    "DEFAULT",
    "FDBD",
    "GEN",
    "KNN",
    "NAMES",
    "SCALE",
    "Combination",
    "Energy",
    "FeatureNorm",
    "GatedNeighbor",
    "GaussianProcess",
    "Mahalanobis",
    "MaxLogit",
    "MaxSoftmax",
    "NNGuide",
    "OpenMax",
    "ReAct",
    "RelativeMahalanobis",
    "Scorer",
    "UnsupportedModelError",
    "ViM",
    "get",
    "get_name",
]
