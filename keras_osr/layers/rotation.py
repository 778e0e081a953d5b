"""Image rotations, as additional classes in training and as views in inference.

An encoder that also predicts the rotation learns the shapes of the known classes, and has low
confidence on other shapes (Lee et al., "Self-supervised label augmentation", 2020).
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_osr._core.serialization import serializable_as
from keras_osr._core.types import KerasConfig, Shape, Tensor


def get_valid_rotations(image_shape: Shape) -> tuple[int, ...]:
    """Returns the multiples of 90 degrees that preserve a `(height, width, ...)` shape."""
    return (0, 1, 2, 3) if image_shape[0] == image_shape[1] else (0, 2)


class _ShapePreservingLayer(keras.layers.Layer):
    def __init__(self, dtype: object = "float32", **kwargs: Any) -> None:
        super().__init__(dtype=dtype, **kwargs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@serializable_as("Turn")
class Rotate90(_ShapePreservingLayer):
    """Rotates a batch of images counterclockwise by `k * 90` degrees, then optionally flips it."""

    def __init__(self, k: int, flip_horizontal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.k, self.flip_horizontal = k, flip_horizontal

    def call(self, images: Tensor) -> Tensor:
        if self.k in (1, 2):
            images = ops.flip(images, axis=2)
        if self.k in (2, 3):
            images = ops.flip(images, axis=1)
        if self.k % 2:
            images = ops.transpose(images, (0, 2, 1, 3))
        return ops.flip(images, axis=2) if self.flip_horizontal else images

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "quarters": self.k, "mirror": self.flip_horizontal}

    @classmethod
    def from_config(cls, config: KerasConfig) -> "Rotate90":
        config = dict(config)
        return cls(config.pop("quarters"), config.pop("mirror"), **config)


class RotateBatch(_ShapePreservingLayer):
    """Leaves even-indexed images unrotated, and cycles the others through the rotations."""

    def call(self, images: Tensor) -> Tensor:
        batch_size, height, width, channels = ops.shape(images)
        rotations = get_valid_rotations((height, width))
        pixel_indices = np.arange(height * width, dtype="int32").reshape(height, width)
        index_maps = np.stack([np.rot90(pixel_indices, k).ravel() for k in rotations])
        indices = ops.take(index_maps, _assign_rotations(batch_size, len(rotations)), axis=0)
        indices = indices + ops.arange(batch_size, dtype="int32")[:, None] * (height * width)
        rotated = ops.take(ops.reshape(images, (-1, channels)), indices, axis=0)
        return ops.reshape(rotated, (-1, height, width, channels))


class AlignRotationLogits(_ShapePreservingLayer):
    """Moves the logits for the rotation that `RotateBatch` applied to the first columns.

    The original label then indexes the (class, rotation) pair, so any cross-entropy applies.
    """

    def __init__(self, num_rotations: int) -> None:
        super().__init__()
        self.num_rotations = num_rotations

    def call(self, logits: Tensor) -> Tensor:
        batch_size, num_logits = ops.shape(logits)
        num_classes = num_logits // self.num_rotations
        starts = _assign_rotations(batch_size, self.num_rotations) * num_classes
        columns = (starts[:, None] + ops.arange(num_logits, dtype="int32")) % num_logits
        return ops.take_along_axis(logits, columns, axis=1)


def _assign_rotations(batch_size: Tensor, num_rotations: int) -> Tensor:
    indices = ops.arange(batch_size, dtype="int32")
    return (indices % 2) * (1 + (indices // 2) % (num_rotations - 1))
