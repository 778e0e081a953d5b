"""Heads that map features to open-set logits."""

from keras_osr._core.margins import strip_margins
from keras_osr.layers.base import Head
from keras_osr.layers.euclidean_prototypes import EuclideanPrototypes
from keras_osr.layers.normalized_projection import NormalizedProjection
from keras_osr.layers.reciprocal_points import ReciprocalPoints
from keras_osr.layers.vmf_prototypes import VMFPrototypes

__all__ = [
    "EuclideanPrototypes",
    "Head",
    "NormalizedProjection",
    "ReciprocalPoints",
    "VMFPrototypes",
    "strip_margins",
]
