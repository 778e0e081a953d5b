"""MixUp of inputs and their labels."""

from typing import Any

import keras
from keras import ops

from keras_osr._core.serialization import serializable
from keras_osr._core.targets import is_sparse, to_targets
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.augmentation.base import RandomLayer
from keras_osr_runtime.validation import build_argument_error, check_num_classes


@serializable
class MixUp(RandomLayer):
    """Mixes each sample with another in its batch: `m x + (1 - m) x'`, and likewise the labels.

    Each batch uses one `m ~ Beta(1, 1)` and one permutation, as in SpHOR (Bahavan et al., 2025).
    A sample is unchanged if it or its partner is unknown, or unless `training=True`. This layer is
    for data pipelines; inside `fit`, use `AugmentedModel(mixup=True)`.

    Call it on `(num_samples, ...)` inputs and integer, one-hot or soft labels. It returns the mixed
    inputs and `(num_samples, num_classes)` soft labels.

    Args:
        num_classes: Number of known classes. Required for integer labels.
        seed: Non-negative seed of the layer's random stream, or None for a random seed.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `num_classes` is below 2 or `seed` is negative.

    Examples:
        >>> import numpy as np
        >>> _, labels = MixUp(num_classes=3)(np.ones((2, 8, 8, 1)), np.array([0, 2]), training=True)
        >>> tuple(labels.shape)
        (2, 3)
    """

    def __init__(
        self, num_classes: int | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.num_classes = None if num_classes is None else check_num_classes(num_classes)

    def sample_mixing(self, batch_size: Tensor) -> tuple[Tensor, Tensor]:
        """Samples the mixing parameters of one batch.

        Args:
            batch_size: Number of samples, as an integer or a scalar tensor.

        Returns:
            The scalar weight `m`, and a permutation of shape `(batch_size,)`.
        """
        noise = keras.random.uniform((batch_size + 1,), dtype="float32", seed=self.generator)
        return noise[0], ops.argsort(noise[1:])  # Beta(1, 1) is the uniform distribution.

    def call(self, inputs: Tensor, labels: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        targets = to_targets(labels, self._get_num_classes(labels))
        if training:
            mix_weight, indices = self.sample_mixing(ops.shape(inputs)[0])
            is_known = ops.sum(targets, axis=1) > 0
            identity = ops.arange(ops.shape(inputs)[0], dtype="int32")
            indices = ops.where(is_known & ops.take(is_known, indices, axis=0), indices, identity)
            inputs, targets = (mix_samples(x, mix_weight, indices) for x in (inputs, targets))
        return ops.cast(inputs, self.compute_dtype), targets

    def compute_output_spec(
        self, inputs: Tensor, labels: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        label_shape = (labels.shape[0], self._get_num_classes(labels))
        return keras.KerasTensor(inputs.shape, self.compute_dtype), keras.KerasTensor(label_shape)

    def _get_num_classes(self, labels: Tensor) -> int:
        if self.num_classes is None and is_sparse(labels):
            raise build_argument_error("num_classes", "be set to mix integer labels", None)
        return self.num_classes or labels.shape[-1]

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "num_classes": self.num_classes}


def mix_samples(samples: Tensor, mix_weight: Tensor, indices: Tensor) -> Tensor:
    """Returns `mix_weight * samples + (1 - mix_weight) * samples[indices]` in float32."""
    samples = ops.cast(samples, "float32")
    partners = ops.take(samples, indices, axis=0)
    return partners + mix_weight * (samples - partners)
