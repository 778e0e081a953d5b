"""Scorers that fit one Gaussian per class, with a shared covariance."""

from typing import Any

import numpy as np
from keras import ops

from keras_osr._core.keras_compat import compute_argmax
from keras_osr._core.score_ops import compute_squared_norm
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import matmul_float32
from keras_osr.scorers.base import Collector, Scorer, State
from keras_osr.scorers.collectors import Moments
from keras_osr_runtime.validation import check_fraction

# The minimum variance in any direction, after each feature is scaled to variance 1.
_MIN_VARIANCE = 1e-5


@serializable
class Mahalanobis(Scorer):
    """Mahalanobis distance: `-min_c M_c`, `M_c = (f - m_c)' inv(S) (f - m_c)` (Lee et al., 2018).

    `m_c` is the mean of class `c`, and `S` the pooled within-class covariance, of shape
    `(num_features, num_features)`. The paper's pseudo-inverse ignores directions in which the
    training data has zero variance. Here they have a small variance, so that a displacement in
    such a direction lowers the score.

    Args:
        shrinkage: The weight, in [0, 1], of a scaled identity matrix mixed into `S`. By default it
            is estimated if there are fewer than two samples per feature, and 0 otherwise.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `shrinkage` is outside [0, 1].
    """

    needs_features = needs_adapt = True
    settings = ("shrinkage",)

    def __init__(self, shrinkage: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if shrinkage is not None:
            shrinkage = check_fraction("shrinkage", shrinkage, zero=True, one=True)
        self.shrinkage = shrinkage

    def collectors(self) -> list[Collector]:
        return [Moments()]

    def fit(self, collectors: list[Moments], linear_head: object) -> State:
        moments = collectors[0]
        center = moments.mean.astype(np.float32)
        whitening = _compute_whitening(moments, self.shrinkage)
        means = (moments.class_means - center) @ whitening
        return {"center": center, "whitening": whitening, "means": means}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        return -self._compute_min_distance(matmul_float32(features - self.center, self.whitening))

    def _compute_min_distance(self, whitened: Tensor) -> Tensor:
        half_squares = 0.5 * compute_squared_norm(self.means)
        nearest = compute_argmax(matmul_float32(whitened, ops.transpose(self.means)) - half_squares)
        # Inner products select the class. A direct difference then avoids their cancellation.
        return compute_squared_norm(whitened - ops.take(self.means, nearest, axis=0))


@serializable
class RelativeMahalanobis(Mahalanobis):
    """Relative Mahalanobis distance: `-min_c (M_c - M_0)` (Ren et al., 2021).

    `M_c` is as in `Mahalanobis`, and `M_0` uses the mean and covariance of all training samples.
    The two are equal outside the span of the class means, so features of shape `(num_features,)`
    are projected on that span.

    Args:
        shrinkage: See `Mahalanobis`.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `shrinkage` is outside [0, 1].
    """

    def fit(self, collectors: list[Moments], linear_head: object) -> State:
        state = super().fit(collectors, linear_head)
        priors = collectors[0].counts / collectors[0].counts.sum()
        overall_mean = priors @ state["means"]
        between_class = (state["means"] - overall_mean) * np.sqrt(priors)[:, None]
        _, singular_values, axes = np.linalg.svd(between_class, full_matrices=False)
        return state | {
            "whitening": state["whitening"] @ axes.T,
            "means": state["means"] @ axes.T,
            "overall_mean": overall_mean @ axes.T,
            "overall_precision": 1.0 / (1.0 + singular_values**2),
        }

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        whitened = matmul_float32(features - self.center, self.whitening)
        terms = ops.square(whitened - self.overall_mean) * self.overall_precision
        return ops.sum(terms, axis=-1) - self._compute_min_distance(whitened)


def _compute_whitening(moments: Moments, shrinkage: float | None) -> np.ndarray:
    """Returns the square matrix that maps Mahalanobis distance to Euclidean distance."""
    covariance = moments.within_class_covariance
    dimension, degrees_of_freedom = len(covariance), (moments.counts - 1).sum()
    # A smaller fraction of the total variance is rounding error.
    has_variance = np.diag(covariance) > 1e-10 * np.diag(moments.covariance)
    if not has_variance.any():
        return np.eye(dimension)
    mean_variance = np.trace(covariance) / dimension
    if shrinkage is None:
        shrinkage = _estimate_shrinkage(covariance, degrees_of_freedom)
    covariance = (1.0 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(dimension)
    stds = np.sqrt(np.where(has_variance, np.diag(covariance), mean_variance))
    variances, axes = np.linalg.eigh(covariance / np.outer(stds, stds))
    return axes / np.sqrt(np.maximum(variances, _MIN_VARIANCE)) / stds[:, None]


def _estimate_shrinkage(covariance: np.ndarray, degrees_of_freedom: int) -> float:
    """Returns the oracle approximating shrinkage (Chen et al., 2010), at most 0.5."""
    if degrees_of_freedom >= 2 * len(covariance):
        return 0.0
    sum_of_squares, squared_trace = np.square(covariance).sum(), np.trace(covariance) ** 2
    numerator = sum_of_squares + squared_trace
    denominator = (degrees_of_freedom + 1) * (sum_of_squares - squared_trace / len(covariance))
    return float(numerator / max(denominator, 2 * numerator))
