"""Small convolutional encoders to train from scratch, on unscaled pixels from 0 to 255."""

from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
from keras import layers

from keras_osr._core.seeds import generate_seeds
from keras_osr._core.types import Tensor
from keras_osr_runtime.validation import build_argument_error, check_choice, check_integer

FROM_SCRATCH = ("compact", "vgg32")

_Conv2D = partial(layers.Conv2D, use_bias=False)
# The published recipes depend on PyTorch's constants.
_BatchNorm = partial(layers.BatchNormalization, momentum=0.9, epsilon=1e-5)


def compact(
    input_shape: Sequence[int] = (32, 32, 3),
    width: int = 32,
    seed: int | None = None,
    dtype: str | keras.DTypePolicy | None = None,
) -> keras.Model:
    """Builds a residual network of seven convolutions, with about a ninth of VGG32's operations.

    Args:
        input_shape: `(height, width, channels)`. Each doubling above 32 px adds a convolution.
        width: Number of channels of the first convolution.
        seed: Seed of the initial weights.
        dtype: Dtype policy, such as `"mixed_bfloat16"`. Defaults to the global policy.

    Returns:
        A model from pixels in `[0, 255]` to float32 features of shape `(num_samples, 4 * width)`.

    Raises:
        ValueError: If `input_shape` is not three integers, or `width` is not a positive integer.

    Examples:
        >>> compact((28, 28, 1)).output_shape
        (None, 128)
    """
    width = check_integer("width", width)
    seeds = generate_seeds(seed)

    def add_block(
        x: Tensor, filters: int, size: int = 3, stride: int = 1, pool: bool = False
    ) -> Tensor:
        initializer = keras.initializers.VarianceScaling(1 / 3, seed=next(seeds))
        x = _Conv2D(filters, size, stride, "same", kernel_initializer=initializer, dtype=dtype)(x)
        if pool:  # Pooling first reduces the cost of the normalization to a quarter.
            x = layers.MaxPooling2D(padding="same", dtype=dtype)(x)
        return layers.ReLU(dtype=dtype)(_BatchNorm(dtype=dtype)(x))

    images = _build_image_input(input_shape)
    x = layers.Rescaling(1 / 127.5, offset=-1.0, dtype=dtype)(images)
    x = add_block(x, width, size=4, stride=2) if min(input_shape[:2]) > 16 else add_block(x, width)
    while min(x.shape[1:3]) >= 32:
        x = add_block(x, width, pool=True)
    for filters in (2 * width, 4 * width):
        x = add_block(x, filters, pool=True)
        x = layers.Add(dtype=dtype)([x, add_block(add_block(x, filters), filters)])
    return keras.Model(images, layers.GlobalAveragePooling2D(dtype="float32")(x), name="compact")


def vgg32(
    input_shape: Sequence[int] = (32, 32, 3),
    variant: str = "arpl",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    seed: int | None = None,
    dtype: str | keras.DTypePolicy | None = None,
) -> keras.Model:
    """Builds the nine-convolution encoder of the open-set benchmarks.

    As in the reference code, images below 32 px are resized to 32 px, and grayscale images are
    repeated to three channels.

    Args:
        input_shape: `(height, width, channels)`.
        variant: `"arpl"` for LeakyReLU and channel dropout, or `"sphor"` for ReLU and no dropout.
        mean: Mean of each channel in pixel units, for standardization. Without `mean` and `std`,
            pixels are scaled to `[0, 1]`.
        std: Standard deviation of each channel in pixel units.
        seed: Seed of the initial weights and of the dropout.
        dtype: Dtype policy, such as `"mixed_bfloat16"`. Defaults to the global policy.

    Returns:
        A model from pixels in `[0, 255]` to float32 features of shape `(num_samples, 128)`.

    Raises:
        ValueError: If `input_shape` or `variant` is invalid, or only one of `mean` and `std` is
            passed.

    Examples:
        >>> sum(int(np.prod(weight.shape)) for weight in vgg32().trainable_weights)
        999104
    """
    is_arpl = check_choice("variant", variant, ("arpl", "sphor")) == "arpl"
    if (mean is None) != (std is None):
        raise ValueError(f"`mean` and `std` must be passed together. Received: {mean=}, {std=}.")
    seeds = generate_seeds(seed)
    images = _build_image_input(input_shape)
    scale = 1 / np.asarray(255.0 if std is None else std, dtype=float)
    offset = -scale * np.asarray(0.0 if mean is None else mean)
    x = layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")(images)
    if max(input_shape[:2]) < 32:
        x = layers.Resizing(32, 32, dtype="float32")(x)
    if input_shape[2] == 1:
        x = layers.Concatenate(dtype="float32")([x, x, x])
    for index, filters in enumerate((64, 64, 128, 128, 128, 128, 128, 128, 128)):
        if is_arpl and index % 3 == 0:
            x = layers.SpatialDropout2D(0.2, seed=next(seeds), dtype=dtype)(x)
        stride, padding = (2, "valid") if index % 3 == 2 else (1, "same")
        if stride == 2:  # "same" would pad one side only, where PyTorch pads both.
            x = layers.ZeroPadding2D(1, dtype=dtype)(x)
        initializer = keras.initializers.RandomNormal(stddev=0.05, seed=next(seeds))
        x = _Conv2D(filters, 3, stride, padding, kernel_initializer=initializer, dtype=dtype)(x)
        initializer = keras.initializers.RandomNormal(1.0, 0.02, seed=next(seeds))
        x = _BatchNorm(gamma_initializer=initializer, dtype=dtype)(x)
        x = layers.LeakyReLU(0.2, dtype=dtype)(x) if is_arpl else layers.ReLU(dtype=dtype)(x)
    return keras.Model(images, layers.GlobalAveragePooling2D(dtype="float32")(x), name="vgg32")


def _build_image_input(shape: Sequence[int]) -> Tensor:
    if len(shape) != 3 or None in shape:
        hint = "Add a last axis of 1 to grayscale images."
        raise build_argument_error("input_shape", "be (height, width, channels)", shape, hint)
    return keras.Input(tuple(shape), name="images")
