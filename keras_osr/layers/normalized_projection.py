"""A linear projection onto the unit sphere."""

from typing import Any

import keras
from keras import ops

from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr._core.vector_ops import normalize
from keras_osr.layers.base import FeatureLayer, InitializerLike
from keras_osr_runtime.validation import check_integer


@serializable
class NormalizedProjection(FeatureLayer):
    """SpHOR's projection: `z = (Wf + b) / |Wf + b|`.

    Maps `(num_samples, feature_dim)` features to L2-normalized `(num_samples, units)` vectors.

    Args:
        units: Output dimension, at least 2.
        use_bias: Whether to add the bias `b`.
        initializer: Initializer of the kernel `W`.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `units` is not an integer of at least 2.

    Examples:
        >>> import numpy as np
        >>> z = NormalizedProjection(8)(np.ones((1, 20)))
        >>> round(float(keras.ops.norm(z)), 4)
        1.0
    """

    def __init__(
        self,
        units: int = 128,
        use_bias: bool = True,
        initializer: InitializerLike = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = check_integer("units", units, minimum=2, hint="SpHOR uses 128.")
        self.use_bias = use_bias
        self.initializer = keras.initializers.get(initializer)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.kernel = self.add_weight((input_shape[1], self.units), self.initializer, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        projected = ops.matmul(ops.cast(features, "float32"), self.kernel)
        return normalize(projected + self.bias if self.use_bias else projected)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.units)

    def get_config(self) -> KerasConfig:
        return {
            **super().get_config(),
            "units": self.units,
            "use_bias": self.use_bias,
            "initializer": keras.initializers.serialize(self.initializer),
        }
