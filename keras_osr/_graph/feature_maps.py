"""Locates the feature maps of a convolutional classifier."""

import math

import keras

from keras_osr._core.types import KerasConfig, Tensor
from keras_osr._graph.tracing import GraphTrace, Node
from keras_osr.layers.rotation import Rotate90

EARLY_MAP = "early_map"


def find_last_feature_map(trace: GraphTrace) -> Node | None:
    """Returns the last feature map after a convolution, ignoring rotated views of the image."""
    rotated_ids: set[int] = set()
    last_node, has_convolution = None, False
    for node in trace.nodes:
        input_ids = map(id, keras.tree.flatten(node.input))
        if isinstance(node.operation, Rotate90) or not rotated_ids.isdisjoint(input_ids):
            rotated_ids.update(map(id, keras.tree.flatten(node.output)))
            continue
        has_convolution |= _is_convolution(node)
        if has_convolution and node.outputs_feature_map:
            last_node = node
    return last_node


def build_early_map_features(trace: GraphTrace) -> Tensor:
    """Returns each channel's maximum in each quadrant of the input of the last, smallest stage.

    The last stage maps an unknown input onto the nearest class; its input still separates them.
    If the encoder processes several views of the image, their features are concatenated.
    """
    # A nested model has a node in addition to those of its layers.
    nodes = [node for node in trace.nodes if not isinstance(node.operation, keras.Model)]
    nodes = [n for n in nodes if _is_convolution(n) and len(getattr(n.input, "shape", ())) == 4]
    sizes = [node.input.shape[1:3] for node in nodes]
    nodes = [node for node in nodes if node.input.shape[1:3] != sizes[-1]]
    if not nodes or None in (size := nodes[-1].input.shape[1:3]):
        raise ValueError(
            f"`feature_layer={EARLY_MAP!r}` requires convolutions at two fixed sizes or more. "
            f"Received: sizes {list(dict.fromkeys(sizes))}. Fix the input shape, or name a layer."
        )
    maps = [node.input for node in nodes if node.operation is nodes[-1].operation]

    def make_config(name: str) -> KerasConfig:
        return {"name": trace.reserve_name(name), "dtype": "float32"}

    pool_size, strides = [math.ceil(n / 2) for n in size], [max(n // 2, 1) for n in size]
    pooling = keras.layers.MaxPooling2D(pool_size, strides, **make_config("early_peaks"))
    maxima = keras.layers.Concatenate(**make_config("early_views"))([*map(pooling, maps)])
    return keras.layers.Flatten(**make_config(EARLY_MAP))(maxima)


def _is_convolution(node: Node) -> bool:
    return any(weight.ndim == 4 for weight in getattr(node.operation, "weights", ()))
