"""Base classes of the layers that consume an encoder's features."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import initializers, ops

from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr._core.vector_ops import compute_squared_distances
from keras_osr_runtime.validation import build_argument_error, check_num_classes

InitializerLike: TypeAlias = str | keras.Initializer | KerasConfig | None


class FeatureLayer(keras.layers.Layer):
    """Accepts `(num_samples, feature_dim)` inputs and computes in float32 under any policy."""

    def __init__(self, dtype: object = None, **kwargs: Any) -> None:
        # Squared distances overflow float16, and bfloat16 would round scores into ties.
        super().__init__(dtype="float32", **kwargs)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 2 or input_shape[1] is None:
            hint = f"Add a GlobalAveragePooling or Flatten layer before `{type(self).__name__}`."
            raise build_argument_error("input_shape", "be (None, feature_dim)", input_shape, hint)
        self.input_spec = keras.InputSpec(ndim=2, axes={1: input_shape[1]})


class Head(FeatureLayer):
    """Base class of the heads. A subclass computes logits from `points` in `call`.

    Maps `(num_samples, feature_dim)` features to `(num_samples, num_classes)` logits, in float32
    under any dtype policy.

    Args:
        num_classes: Number of known classes, at least 2.
        initializer: Initializer of `points`. Defaults to `RandomNormal(stddev=0.1)`.
        **kwargs: Base layer arguments, such as `name`.

    Attributes:
        points: Weight of shape `(num_classes * points_per_class, feature_dim)`.
        points_per_class: Number of adjacent rows of `points` for each class.
        points_regularizer: Function from `points` to a loss term, or None.
        compatible_loss: Registered name of the loss designed for this head, such as
            `"keras_osr>ARPL"`, or None.
        requires_compatible_loss: Whether any other Keras or keras_osr loss is an error.

    Raises:
        ValueError: If `num_classes` is not an integer of at least 2.
    """

    points_per_class = 1
    points_regularizer: Callable[[Tensor], Tensor] | None = None
    compatible_loss: str | None = None
    requires_compatible_loss = False

    def __init__(
        self, num_classes: int, initializer: InitializerLike = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = check_num_classes(num_classes)
        self.initializer = initializers.get(initializer or initializers.RandomNormal(stddev=0.1))

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        shape = (self.num_classes * self.points_per_class, input_shape[1])
        self.points = self.add_weight(
            shape, self.initializer, regularizer=self.points_regularizer, name="points"
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_classes)

    def get_config(self) -> KerasConfig:
        initializer = initializers.serialize(self.initializer)
        return {**super().get_config(), "num_classes": self.num_classes, "initializer": initializer}

    def _compute_distances(self, features: Tensor) -> Tensor:
        """Returns squared distances divided by `feature_dim`, as in the reference code."""
        features = ops.cast(features, "float32")
        return compute_squared_distances(features, self.points) / features.shape[-1]
