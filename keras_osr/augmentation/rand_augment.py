"""The RandAugment policy of SpHOR and MLS."""

from typing import Any

import keras
from keras import ops

from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr.augmentation.base import ImageAugmentation
from keras_osr.augmentation.operations import COLOR_OPERATIONS, WARPS, cutout, warp
from keras_osr_runtime.validation import (
    build_argument_error,
    check_integer,
    check_non_negative,
    check_pixels,
)

_MAX_MAGNITUDE = 30
_CUTOUT_INDEX = len(COLOR_OPERATIONS)
_NUM_OPERATIONS = _CUTOUT_INDEX + 1 + len(WARPS)


@serializable
class RandAugment(ImageAugmentation):
    """Applies `num_ops` operations to each image, each sampled uniformly from 16.

    This is RandAugment (Cubuk et al., 2020) with the operations and ranges of SpHOR, which differ
    from those of `keras.layers.RandAugment`. Images must have 1 or 3 channels and values from 0 to
    255, which are rounded to integers.

    Accepts `(num_samples, height, width, channels)` images or one unbatched image, and preserves
    shape and dtype. It is the identity unless `training=True`.

    Args:
        num_ops: Number of operations to apply in sequence.
        magnitude: Strength of the operations, from 0 to 30.
        seed: Non-negative seed of the layer's random stream, or None for a random seed.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `num_ops` or `seed` is negative, or `magnitude` is not in `[0, 30]`.

    Examples:
        >>> import numpy as np
        >>> images = np.zeros((4, 32, 32, 3), "uint8")
        >>> tuple(RandAugment(num_ops=1, magnitude=5, seed=0)(images, training=True).shape)
        (4, 32, 32, 3)
    """

    def __init__(
        self, num_ops: int = 1, magnitude: float = 5, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.num_ops = check_integer("num_ops", num_ops, minimum=0)
        self.magnitude = check_non_negative("magnitude", magnitude)
        if self.magnitude > _MAX_MAGNITUDE:
            raise build_argument_error("magnitude", f"be at most {_MAX_MAGNITUDE}", magnitude)

    def __call__(self, images: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if kwargs.get("training"):
            check_pixels(images, strict=False)
        return super().__call__(images, *args, **kwargs)

    def augment(self, images: Tensor) -> Tensor:
        dtype = keras.backend.standardize_dtype(images.dtype)
        if dtype != "uint8":
            images = ops.cast(ops.clip(ops.cast(images, "float32"), 0.0, 255.0) + 0.5, "uint8")
        for _ in range(self.num_ops):
            images = self._apply_one_operation(images)
        return ops.cast(images, dtype)

    def _apply_one_operation(self, images: Tensor) -> Tensor:
        """Shuffles the images into one equal group per operation, so each is processed once."""
        batch_size = ops.shape(images)[0]
        group_size = (batch_size + _NUM_OPERATIONS - 1) // _NUM_OPERATIONS
        padded_size = _NUM_OPERATIONS * group_size
        noise = keras.random.uniform((3, padded_size), dtype="float32", seed=self.generator)
        order = ops.argsort(noise[0])
        # Padding repeats the last image. Shuffling it too keeps small batches uniform.
        groups = ops.reshape(ops.minimum(order, batch_size - 1), (_NUM_OPERATIONS, group_size))

        def gather_images(group: int | slice) -> Tensor:
            return ops.take(images, ops.reshape(groups[group], (-1,)), axis=0)

        level = self.magnitude / _MAX_MAGNITUDE
        results = [
            ops.cast(operation(ops.cast(gather_images(index), "float32"), level), "uint8")
            for index, operation in enumerate(COLOR_OPERATIONS)
        ]
        results.append(cutout(gather_images(_CUTOUT_INDEX), level, noise[1:, :group_size]))
        is_inverse = ops.cast(noise[1, -len(WARPS) * group_size :] < 0.5, "int32")
        is_inverse = ops.reshape(is_inverse, (len(WARPS), group_size))
        warp_indices = 2 * ops.arange(len(WARPS), dtype="int32")[:, None] + is_inverse
        warp_inputs = gather_images(slice(_CUTOUT_INDEX + 1, None))
        results.append(warp(warp_inputs, level, ops.reshape(warp_indices, (-1,))))
        return ops.take(ops.concatenate(results), ops.argsort(order)[:batch_size], axis=0)

    def _check_shape(self, shape: Shape) -> None:
        super()._check_shape(shape)
        if shape[-1] not in (1, 3):
            raise build_argument_error("images.shape", "end in 1 or 3 channels", shape)

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "num_ops": self.num_ops, "magnitude": self.magnitude}
