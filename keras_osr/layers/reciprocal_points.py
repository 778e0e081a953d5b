"""The reciprocal point head of RPL and ARPL."""

from typing import Any

from keras import ops

from keras_osr._core.margins import append_margins
from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr._core.vector_ops import compute_inner_products
from keras_osr.layers.base import Head, InitializerLike


@serializable
class ReciprocalPoints(Head):
    """The head of ARPL and RPL, with a learned radius `R`. Train it with `ARPL` or `RPL`.

    With `d_c = |f - p_c|² / feature_dim`:

    | `adversarial` | Logit           | Margin penalty        | Loss   |
    |---------------|-----------------|-----------------------|--------|
    | True          | `d_c - f · p_c` | `max(0, d_c - R + 1)` | `ARPL` |
    | False         | `d_c`           | `(d_c - R)²`          | `RPL`  |

    Maps `(num_samples, feature_dim)` features to `(num_samples, 2 * num_classes)` outputs: the
    logits, then the penalties, shifted below the minimum logit. Argmax, max, softmax and
    `metrics=["accuracy"]` therefore work on the output. `strip_margins` returns the logits only.

    Args:
        num_classes: Number of known classes, at least 2.
        adversarial: True for ARPL, False for RPL.
        initializer: Initializer of the reciprocal points. Defaults to `RandomNormal(stddev=0.1)`.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `num_classes` is not an integer of at least 2.

    Examples:
        >>> import numpy as np
        >>> tuple(ReciprocalPoints(6)(np.ones((4, 128))).shape)
        (4, 12)
    """

    requires_compatible_loss = True  # Any other loss would read the penalties as logits.

    def __init__(
        self,
        num_classes: int,
        adversarial: bool = True,
        initializer: InitializerLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, initializer, **kwargs)
        self.adversarial = bool(adversarial)
        self.compatible_loss = "keras_osr>ARPL" if adversarial else "keras_osr>RPL"

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.radius = self.add_weight((), "zeros", name="radius")

    def call(self, features: Tensor) -> Tensor:
        features = ops.cast(features, "float32")
        distances = self._compute_distances(features)
        excess = ops.subtract(distances, self.radius)
        if not self.adversarial:
            return append_margins(distances, ops.square(excess))
        logits = distances - compute_inner_products(features, self.points)
        return append_margins(logits, ops.relu(excess + 1.0))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 2 * self.num_classes)

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "adversarial": self.adversarial}
