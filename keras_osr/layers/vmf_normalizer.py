"""The normalizing constant of the von Mises-Fisher density `C_D(κ) exp(κ cos)`, in float32.

Its Bessel function overflows or underflows in most dimensions, so only ratios are computed.
"""

import math

from keras import ops

from keras_osr._core.types import Tensor

# From this order on, three terms of Debye's expansion are exact to float32.
_MIN_DEBYE_ORDER = 12


def compute_log_uniform_density(dimension: int) -> float:
    """Returns `log C_D(0)`, the log of the inverse area of the unit sphere in D dimensions."""
    return math.lgamma(dimension / 2) - math.log(2) - dimension / 2 * math.log(math.pi)


def compute_log_normalizer(concentration: Tensor, dimension: int) -> Tensor:
    """Returns `log C_D(0) - log C_D(κ)`, the log of the mean of `exp(κ cos)` over the sphere.

    With n = D/2 - 1 that mean is F_n = Γ(n + 1) (2/κ)^n I_n(κ). Low orders are reached from high
    ones by F_(n-1) = F_n + κ² F_(n+1) / (4n(n + 1)), which is stable in this direction.
    """
    num_steps = max(0, math.ceil(_MIN_DEBYE_ORDER - (dimension / 2 - 1)))
    order = dimension / 2 - 1 + num_steps
    value = _evaluate_debye(concentration, order)
    ratio = ops.exp(_evaluate_debye(concentration, order + 1) - value) if num_steps else None
    for n in (order - step for step in range(num_steps)):
        growth = 1.0 + ops.square(concentration) / (4 * n * (n + 1)) * ratio
        value, ratio = value + ops.log(growth), 1.0 / growth
    return value


def _evaluate_debye(concentration: Tensor, order: float) -> Tensor:
    def sum_series(t: Tensor) -> Tensor:
        u = t * t
        first = t * (3 - 5 * u) / 24
        second = u * (81 - u * (462 - 385 * u)) / 1152
        third = t * u * (30375 - u * (369603 - u * (765765 - 425425 * u))) / 414720
        return 1 + (first + (second + third / order) / order) / order

    squared = ops.square(concentration / order)
    root = ops.sqrt(1.0 + squared)
    excess = squared / (1.0 + root)  # root - 1, without the cancellation.
    correction = ops.log(sum_series(1.0 / root) / sum_series(1.0)) - 0.5 * ops.log(root)
    return order * (excess - ops.log(1.0 + excess / 2)) + correction
