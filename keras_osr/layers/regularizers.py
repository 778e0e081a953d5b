"""Regularizers of a head's points."""

import math

from keras import ops

from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import compute_inner_products, normalize


def compute_cosines(points: Tensor) -> Tensor:
    directions = normalize(points)
    return compute_inner_products(directions, directions)


def log_mean_exp_inter_class(values: Tensor, points_per_class: int) -> Tensor:
    """Returns `log mean_j exp(values[i, j])` for each point i, with j in the other classes."""
    classes = ops.arange(values.shape[0], dtype="int32") // points_per_class
    inter_class = ops.where(ops.not_equal(classes[:, None], classes), values, -1e9)
    return ops.logsumexp(inter_class, axis=1) - math.log(values.shape[0] - points_per_class)


def compute_spread(points: Tensor) -> Tensor:
    """Returns the sample standard deviation of the points' mean squared centroid offsets."""
    radii = ops.mean(ops.square(points - ops.mean(points, axis=0)), axis=1)
    variance = ops.sum(ops.square(radii - ops.mean(radii))) / (points.shape[0] - 1)
    # The variance is always 0 for two points, where the gradient of `sqrt` is infinite.
    return ops.sqrt(variance + 1e-12)
