"""All code that inspects or copies a Keras graph. Import from here, not from the submodules."""

from keras_osr._graph.copying import GraphCopy, copy_model
from keras_osr._graph.feature_maps import EARLY_MAP, build_early_map_features, find_last_feature_map
from keras_osr._graph.tracing import GraphTrace, Node

__all__ = [
    "EARLY_MAP",
    "GraphCopy",
    "GraphTrace",
    "Node",
    "build_early_map_features",
    "copy_model",
    "find_last_feature_map",
]
