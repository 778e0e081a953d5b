"""Copies a model together with its weights."""

import tempfile
from typing import Any

import keras

from keras_osr._core.keras_compat import flatten_layers
from keras_osr._graph.tracing import GraphTrace

_HALF_PRECISIONS = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


class GraphCopy(GraphTrace):
    """A trace on copies of the layers, which own their weights. `float32` drops half precision."""

    def __init__(self, model: keras.Model, float32: bool) -> None:
        self._float32 = float32
        super().__init__(model)
        layers = [layer for layer in self._replacements if isinstance(layer, keras.Layer)]
        copies = [*map(self.get_traced_layer, layers)]
        # Unlike `set_weights`, a file also restores the derived state of layers like Normalization.
        with tempfile.TemporaryDirectory() as directory:
            path = f"{directory}/state.weights.h5"
            _LayerContainer(layers).save_weights(path)
            _LayerContainer(copies).load_weights(path)
        for layer in layers:
            _copy_trainable_flags(layer, self.get_traced_layer(layer))
            if hasattr(layer, "get_vocabulary"):
                self.get_traced_layer(layer).set_vocabulary(layer.get_vocabulary())

    def get_traced_layer(self, layer: keras.Layer) -> keras.Layer:
        return self._replacements[layer]

    def _convert_dtypes(self, config: Any) -> Any:
        if not self._float32:
            return config
        if isinstance(config, dict):
            return {key: self._convert_dtypes(value) for key, value in config.items()}
        if type(config) is list:
            return [*map(self._convert_dtypes, config)]
        return "float32" if isinstance(config, str) and config in _HALF_PRECISIONS else config

    def _is_shared(self, operation: keras.Operation) -> bool:
        # A Lambda has no weights, and its copy would lose the globals of its function.
        return isinstance(operation, keras.layers.Lambda)


def copy_model(model: keras.Model, float32: bool = False) -> keras.Model:
    """Returns an uncompiled Functional copy. `float32` drops half precision."""
    trace = GraphCopy(model, float32)
    return keras.Model(trace.inputs, trace.outputs, name=model.name)


def _copy_trainable_flags(source: keras.Layer, target: keras.Layer) -> None:
    """A config has no flags for single weights, or for the sublayers that a layer creates."""
    # Layers come first, because their setter overwrites the flags of their sublayers and weights.
    originals, copies = (
        [*(sublayer for sublayer in flatten_layers(layer) if sublayer.weights), *layer.weights]
        for layer in (source, target)
    )
    for original, copy in zip(originals, copies, strict=False):
        if copy.trainable != original.trainable:
            copy.trainable = original.trainable


class _LayerContainer(keras.Model):
    def __init__(self, layers: list[keras.Layer]) -> None:
        super().__init__()
        self.sublayers, self.built = layers, True
