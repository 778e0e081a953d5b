"""RandAugment's operations, which reproduce Pillow's arithmetic and use its names.

Images have shape `(num_images, height, width, channels)` and integer values from 0 to 255, stored
as float32 for the color operations. `level` is `magnitude / 30`.
"""

import math

import numpy as np
from keras import ops

from keras_osr._core.types import Tensor
from keras_osr.augmentation.geometric import build_pixel_grid, gather_pixels

_GRAY = 128
WARPS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")

# The number of fractional bits in Pillow's fixed-point arithmetic.
_FRACTION_BITS = 16


def auto_contrast(images: Tensor, level: float) -> Tensor:
    planes = _to_planes(images)
    minimum = ops.min(planes, axis=1, keepdims=True)
    span = ops.max(planes, axis=1, keepdims=True) - minimum
    minimum, span = ops.where(span > 0, minimum, 0.0), ops.where(span > 0, span, 255.0)
    return _from_planes(_floor_divide((planes - minimum) * 255.0, span), images)


def equalize(images: Tensor, level: float) -> Tensor:
    planes = ops.cast(_to_planes(images), "int32")
    num_planes, num_pixels = ops.shape(planes)
    bins = ops.reshape(planes + 256 * ops.arange(num_planes, dtype="int32")[:, None], (-1,))
    counts = ops.segment_sum(ops.ones_like(bins), bins, num_planes * 256)
    counts = ops.reshape(counts, (num_planes, 256))
    counts_below = ops.cumsum(counts, axis=1) - counts
    # The pixels below the maximum value are divided into 255 equal steps.
    step = ops.max(counts_below * ops.minimum(counts, 1), axis=1, keepdims=True) // 255
    table = ops.minimum((counts_below + step // 2) // ops.maximum(step, 1), 255)
    table = ops.cast(ops.where(step > 0, table, np.arange(256, dtype="int32")), "float32")
    planes = ops.take(ops.reshape(table, (-1,)), bins, axis=0)
    return _from_planes(ops.reshape(planes, (num_planes, num_pixels)), images)


def invert(images: Tensor, level: float) -> Tensor:
    return 255.0 - images


def posterize(images: Tensor, level: float) -> Tensor:
    step = 2.0 ** (8 - max(1, int(4 * level)))
    return ops.floor(images * (1 / step)) * step


def solarize(images: Tensor, level: float) -> Tensor:
    return ops.abs(255.0 * ops.cast(images >= 256 * level, "float32") - images)


def solarize_add(images: Tensor, level: float) -> Tensor:
    return solarize(ops.minimum(images + float(int(110 * level)), 255.0), level=0.5)


def adjust_color(images: Tensor, level: float) -> Tensor:
    return _enhance(images, _to_luma(images), level)


def adjust_contrast(images: Tensor, level: float) -> Tensor:
    mean = ops.mean(_to_luma(images), (1, 2), keepdims=True)
    return _enhance(images, ops.floor(mean + 0.5), level)


def adjust_brightness(images: Tensor, level: float) -> Tensor:
    return _enhance(images, 0.0, level)


def adjust_sharpness(images: Tensor, level: float) -> Tensor:
    if min(images.shape[1:3]) < 3:
        return images
    # Pillow's SMOOTH filter: a 3 x 3 box with a center weight of 5. It skips the border.
    rows = images[:, :-2] + images[:, 1:-1] + images[:, 2:]
    box = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
    delta = _floor_divide(box - 9.0 * images[:, 1:-1, 1:-1] + 6.0, 13.0)
    return _enhance(images, images + ops.pad(delta, ((0, 0), (1, 1), (1, 1), (0, 0))), level)


COLOR_OPERATIONS = (
    auto_contrast,
    equalize,
    invert,
    posterize,
    solarize,
    solarize_add,
    adjust_color,
    adjust_contrast,
    adjust_brightness,
    adjust_sharpness,
)


def cutout(images: Tensor, level: float, centers: Tensor) -> Tensor:
    """Fills a square with gray. `centers` is `(2, num_images)`: relative row and column."""
    size = 40 * level

    def build_mask(indices: Tensor, center: Tensor, length: int) -> Tensor:
        start = ops.cast(ops.relu(center[:, None, None] * length - size / 2), "int32")
        return (indices >= start) & (indices <= start + int(size))

    _, height, width, _ = images.shape
    rows, columns = build_pixel_grid(height, width)
    is_covered = build_mask(rows, centers[0], height) & build_mask(columns, centers[1], width)
    return ops.where(is_covered[..., None], ops.full((), _GRAY, images.dtype), images)


def warp(images: Tensor, level: float, warp_indices: Tensor) -> Tensor:
    """Warps all images in one gather. Index `2i` is `WARPS[i]`, and `2i + 1` is its inverse."""
    _, height, width, _ = images.shape
    maps = ops.take(_build_affine_maps(level, height, width), warp_indices, axis=0)
    a, b, c, d, e, f = ops.unstack(maps[:, :, None, None], 6, axis=1)
    rows, columns = build_pixel_grid(height, width)
    source_columns = ops.right_shift(a * columns + (b * rows + c), _FRACTION_BITS)
    source_rows = ops.right_shift(d * columns + (e * rows + f), _FRACTION_BITS)
    return gather_pixels(images, source_rows, source_columns)


def _build_affine_maps(level: float, height: int, width: int) -> np.ndarray:
    """Returns `(10, 6)` fixed-point maps from an output `(column, row, 1)` to its source."""
    center = np.array([width, height]) / 2

    def build_maps(amount: float) -> list[Tensor]:
        cos, sin = math.cos(math.radians(30 * amount)), math.sin(math.radians(30 * amount))
        rotation = np.array([[cos, -sin], [sin, cos]])
        return [
            np.column_stack([rotation, center - rotation @ center]),
            [[1, 0.3 * amount, 0], [0, 1, 0]],
            [[1, 0, 0], [0.3 * amount, 1, 0]],
            [[1, 0, 100 * amount], [0, 1, 0]],
            [[1, 0, 0], [0, 1, 100 * amount]],
        ]

    maps = np.stack([build_maps(level), build_maps(-level)], axis=1)
    maps[..., 2] += maps[..., :2].sum(axis=-1) / 2  # Sample at pixel centers.
    return np.floor(maps.reshape(-1, 6) * 2**_FRACTION_BITS + 0.5).astype("int32")


def _enhance(images: Tensor, baseline: Tensor, level: float) -> Tensor:
    """Interpolates from `baseline` to `images`, and extrapolates if the factor exceeds 1."""
    factor = 0.1 + 1.8 * level
    return ops.floor(ops.clip(baseline + factor * (images - baseline) + 0.5, 0.0, 255.0))


def _to_luma(images: Tensor) -> Tensor:
    if images.shape[-1] == 1:
        return images
    # No matrix product: a GPU would round its inputs.
    red, green, blue = ops.split(images, 3, axis=-1)
    return ops.floor((19595.0 * red + 38470.0 * green + 7471.0 * blue) * 2.0**-_FRACTION_BITS + 0.5)


def _floor_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Floor-divides integer-valued floats. Adding 0.5 compensates for rounding error."""
    return ops.floor((numerator + 0.5) / denominator)


def _to_planes(images: Tensor) -> Tensor:
    """Returns shape `(num_images * channels, height * width)`."""
    return ops.reshape(ops.transpose(images, (0, 3, 1, 2)), (-1, math.prod(images.shape[1:3])))


def _from_planes(planes: Tensor, images: Tensor) -> Tensor:
    _, height, width, channels = images.shape
    return ops.transpose(ops.reshape(planes, (-1, channels, height, width)), (0, 2, 3, 1))
