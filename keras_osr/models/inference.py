"""Compiles functions that read the weights of layers."""

from collections.abc import Callable, Sequence

import keras

from keras_osr._core.types import Tensor


class FunctionModel(keras.Model):
    """Lets Keras compile or export `function`, which uses the weights of `layers`."""

    def __init__(self, function: Callable[[Tensor], Tensor], layers: Sequence[keras.Layer]) -> None:
        super().__init__(dtype="float32", name="recognizer")
        self.function, self.sublayers, self.built = function, list(layers), True

    def call(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)


class FunctionCache:
    """Caches one `FunctionModel`. It is not a layer, so Keras neither tracks nor saves it."""

    _model: FunctionModel | None = None
    _weights: Sequence[keras.Variable] = ()

    def get_model(
        self, function: Callable[[Tensor], Tensor], layers: Sequence[keras.Layer]
    ) -> FunctionModel:
        """A compiled function captures its variables, so it is rebuilt if any was replaced."""
        weights = [weight for layer in layers for weight in layer.weights]
        if self._model is None or [*map(id, self._weights)] != [*map(id, weights)]:
            self._model, self._weights = FunctionModel(function, layers), weights
        return self._model
