"""Vector operations in float32, with finite gradients everywhere."""

import functools
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_osr._core.devices import get_accelerator
from keras_osr._core.types import Tensor

# Smaller vectors are treated as zero, because dividing by their norm makes the gradient explode.
_MIN_NORM = 1e-6


def normalize(vectors: Tensor) -> Tensor:
    """L2-normalizes the last axis. A zero vector stays zero and has zero gradient."""
    scaled, inverse_norm = _rescale_with_inverse_norm(vectors)
    return scaled * inverse_norm


def compute_normalized_dot(vectors: Tensor, directions: Tensor) -> Tensor:
    """Returns the row-wise dot product of `normalize(vectors)` and `directions`, fused."""
    scaled, inverse_norm = _rescale_with_inverse_norm(vectors)
    return ops.sum(scaled * directions, axis=-1) * inverse_norm[:, 0]


def _rescale_with_inverse_norm(vectors: Tensor) -> tuple[Tensor, Tensor]:
    vectors = ops.cast(vectors, "float32")
    max_abs = ops.stop_gradient(ops.max(ops.abs(vectors), axis=-1, keepdims=True))
    is_zero = max_abs < _MIN_NORM
    # Dividing by `max_abs` first prevents overflow in the squares.
    scaled = vectors / ops.where(is_zero, 1.0, max_abs)
    squared_norm = ops.sum(ops.square(scaled), axis=-1, keepdims=True)
    return scaled, ops.where(is_zero, 0.0, ops.rsqrt(ops.maximum(squared_norm, 0.5)))


def matmul_float32(left: Tensor, right: Tensor) -> Tensor:
    """`ops.matmul` that stays accurate where the device rounds its inputs to TF32 or bfloat16."""
    if get_accelerator() is None:
        return ops.matmul(left, right)
    left_terms, right_terms = _split_mantissa(left), _split_mantissa(right)
    # In ascending magnitude. The three omitted products are below the resolution of float32.
    indices = (2, 0), (1, 1), (0, 2), (1, 0), (0, 1), (0, 0)
    products = (ops.matmul(left_terms[i], right_terms[j]) for i, j in indices)
    return functools.reduce(ops.add, products)


def _split_mantissa(values: Tensor) -> list[Tensor]:
    """Returns three terms of 8 significant bits, as in bfloat16, whose sum is `values`."""
    terms = []
    for _ in range(2):
        shifted = values * 65536.0  # XLA would remove a cast to bfloat16 and back.
        terms.append((shifted + values) - shifted)
        values = values - terms[-1]
    return [*terms, values]


def compute_inner_products(vectors: Tensor, points: Tensor) -> Tensor:
    """Maps shapes `(num_vectors, dim)` and `(num_points, dim)` to `(num_vectors, num_points)`."""
    return ops.matmul(vectors, ops.transpose(points))


def compute_squared_distances(
    vectors: Tensor, points: Tensor, matmul: Callable[[Tensor, Tensor], Tensor] = ops.matmul
) -> Tensor:
    """Returns `(num_vectors, num_points)` squared distances without a rank-3 intermediate."""
    vector_squares = ops.sum(ops.square(vectors), axis=-1, keepdims=True)
    point_squares = ops.sum(ops.square(points), axis=-1)
    return ops.relu(vector_squares - 2.0 * matmul(vectors, ops.transpose(points)) + point_squares)


def normalize_array(vectors: np.ndarray) -> np.ndarray:
    """The NumPy equivalent of `normalize`. Returns float64."""
    vectors = np.asarray(vectors, dtype=np.float64)
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms < _MIN_NORM, np.inf, norms)


def expand_binary_logits(margins: np.ndarray) -> np.ndarray:
    """Converts scikit-learn's binary decision values to two logits with the same probabilities."""
    return margins * np.array([-0.5, 0.5])
