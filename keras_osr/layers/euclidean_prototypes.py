"""The prototype head of GCPL and SLCPL."""

from typing import Any

from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.layers.base import Head, InitializerLike
from keras_osr.layers.regularizers import compute_spread
from keras_osr_runtime.validation import check_non_negative


@serializable
class EuclideanPrototypes(Head):
    """The head of GCPL and SLCPL: `logit_c = -|f - p_c|² / feature_dim`. Train it with `GCPL`.

    Maps `(num_samples, feature_dim)` features to `(num_samples, num_classes)` logits.

    Args:
        num_classes: Number of known classes, at least 2.
        spread: Weight of SLCPL's regularizer, which keeps the prototypes equidistant from their
            centroid, where unknown samples concentrate. Use 0 for GCPL and 1 for SLCPL.
        initializer: Initializer of the prototypes. Defaults to `RandomNormal(stddev=0.1)`.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `num_classes` is below 2 or `spread` is negative.

    Examples:
        >>> import keras, numpy as np
        >>> head = EuclideanPrototypes(2, initializer="identity")
        >>> keras.ops.convert_to_numpy(head(np.array([[3.0, 0.0]])))
        array([[-2., -5.]], dtype=float32)
    """

    compatible_loss = "keras_osr>GCPL"

    def __init__(
        self,
        num_classes: int,
        spread: float = 0.0,
        initializer: InitializerLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, initializer, **kwargs)
        self.spread = check_non_negative("spread", spread)
        if self.spread:
            self.points_regularizer = lambda points: self.spread * compute_spread(points)

    def call(self, features: Tensor) -> Tensor:
        return -self._compute_distances(features)

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "spread": self.spread}
