"""Random crops and flips."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.augmentation.base import ImageAugmentation
from keras_osr_runtime.validation import check_integer


@serializable
class PadCrop(ImageAugmentation):
    """Pads each image with zeros, and crops a random window of the original size.

    Accepts `(num_samples, height, width, channels)` images or one unbatched image, and preserves
    shape and dtype. It is the identity unless `training=True`.

    Args:
        padding: Number of pixels to add on each side.
        seed: Non-negative seed of the layer's random stream, or None for a random seed.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `padding` or `seed` is not a non-negative integer.

    Examples:
        >>> PadCrop(padding=4, seed=0)(np.ones((2, 32, 32, 3)), training=True).shape[1]
        32
    """

    def __init__(self, padding: int = 4, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.padding = check_integer("padding", padding, minimum=0)

    def augment(self, images: Tensor) -> Tensor:
        num_images, height, width, channels = ops.shape(images)
        pad = self.padding
        shifts = keras.random.randint((2, num_images, 1, 1), -pad, pad + 1, seed=self.generator)
        # Explicit padding avoids a bounds check, so each index costs one addition.
        rows = ops.reshape(images, (-1, height, width * channels))
        padded = ops.pad(rows, ((0, 0), (pad, pad), (pad * channels, pad * channels)))
        rows, columns = build_pixel_grid(height, width)
        tops = ops.arange(num_images, dtype="int32")[:, None, None] * (height + 2 * pad) + pad
        starts = (tops + shifts[0] + rows) * (width + 2 * pad) + pad + shifts[1]
        return ops.take(ops.reshape(padded, (-1, channels)), starts + columns, axis=0)

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "padding": self.padding}


@serializable
class Flip(ImageAugmentation):
    """Flips each image horizontally with probability 1/2.

    Accepts `(num_samples, height, width, channels)` images or one unbatched image, and preserves
    shape and dtype. It is the identity unless `training=True`.

    Args:
        seed: Non-negative seed of the layer's random stream, or None for a random seed.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `seed` is not a non-negative integer.
    """

    def augment(self, images: Tensor) -> Tensor:
        num_images, height, width, channels = ops.shape(images)
        is_flipped = keras.random.randint((num_images,), 0, 2, seed=self.generator)
        # TensorFlow has a fast kernel for the middle axis of three.
        flipped = ops.flip(ops.reshape(images, (-1, width, channels)), axis=1)
        # Copying whole images is much faster on a CPU than a `where` over their pixels.
        candidates = ops.concatenate([images, ops.reshape(flipped, (-1, height, width, channels))])
        indices = ops.arange(num_images, dtype="int32") + num_images * is_flipped
        return ops.take(candidates, indices, axis=0)


def build_pixel_grid(height: int, width: int) -> tuple[Tensor, Tensor]:
    """Returns int32 row indices of shape `(height, 1)` and column indices of `(1, width)`."""
    rows, columns = np.ogrid[:height, :width]
    return ops.convert_to_tensor(rows, "int32"), ops.convert_to_tensor(columns, "int32")


def gather_pixels(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Gathers at indices that broadcast to `(num_images, height, width)`; 0 if out of bounds."""
    num_images, height, width, channels = ops.shape(images)
    black = ops.zeros((1, channels), images.dtype)
    pixels = ops.concatenate([black, ops.reshape(images, (-1, channels))])
    first_rows = ops.arange(num_images, dtype="int32")[:, None, None] * height
    indices = ((first_rows + rows) * width + 1) + columns
    is_inside = ((rows >= 0) & (rows < height)) & ((columns >= 0) & (columns < width))
    return ops.take(pixels, indices * ops.cast(is_inside, "int32"), axis=0)
