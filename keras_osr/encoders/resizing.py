"""In-model resizing that matches the resizing of decoded image files."""

from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_osr._core.serialization import serializable
from keras_osr._core.types import Shape, Tensor


@serializable
class BicubicResizing(keras.layers.Layer):
    """Applies Pillow's bicubic filter, as two matrix products, to images with a static size.

    Bilinear upsampling makes DINOv2's features much less discriminative. Keras' bicubic filter
    differs between backends, and LiteRT does not support it.
    """

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = height, width

    def call(self, images: Tensor) -> Tensor:
        _, height, width, channels = images.shape
        values = ops.transpose(ops.cast(images, self.compute_dtype), (0, 3, 1, 2))
        values = self._resize_last_axis(values, width, self.width)
        values = ops.transpose(ops.reshape(values, (-1, height, self.width)), (0, 2, 1))
        values = self._resize_last_axis(values, height, self.height)
        values = ops.reshape(values, (-1, channels, self.width, self.height))
        return ops.transpose(values, (0, 3, 2, 1))

    def _resize_last_axis(self, values: Tensor, input_size: int, output_size: int) -> Tensor:
        # The filter is linear, so applying it to the identity returns its matrix.
        identity = Image.fromarray(np.eye(input_size, dtype="float32"))
        matrix = np.array(identity.resize((output_size, input_size), Image.Resampling.BICUBIC))
        matrix = ops.cast(matrix, self.compute_dtype)
        return ops.matmul(ops.reshape(values, (-1, input_size)), matrix)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.height, self.width, input_shape[3])
