"""The feature norm, and the scorers that require a linear head, `l = W f + b`."""

from typing import Any

import numpy as np
from keras import ops
from scipy.spatial.distance import pdist, squareform

from keras_osr._core.keras_compat import compute_argmax
from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.score_ops import compute_l2_norm, log_sum_exp, top_k
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import matmul_float32
from keras_osr.scorers.base import Collector, LinearHead, Scorer, State, UnsupportedModelError
from keras_osr.scorers.collectors import Moments, RunningMean
from keras_osr_runtime.validation import check_fraction, check_optional_integer

# Means and quantiles are exact up to this many samples, and use a random subset beyond it.
_RESERVOIR_SIZE = 8192


@serializable
class FeatureNorm(Scorer):
    """The L2 norm `|f|` of the features, for `f` of shape `(num_features,)`.

    It suits models that are trained to produce large feature norms for known samples.
    """

    needs_features = True

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        return compute_l2_norm(features)


class _HeadScorer(Scorer):
    needs_features = needs_adapt = needs_linear_head = True


@serializable
class ViM(_HeadScorer):
    """Virtual-logit matching: `logsumexp(l) - alpha r(f)` (Wang et al., 2022).

    It requires a linear head, `l = W f + b`, with `W` of shape `(num_classes, num_features)`.
    `r(f)` is the norm of `f - o` outside its top `K` principal components, with `o = -pinv(W) b`.
    `alpha` is `mean(max l) / mean(r)` on the training data. If `mean(max l)` is not positive, which
    would invert the ranking, `mean(max l) - mean(l)` replaces it.

    Args:
        num_components: `K`. Defaults to half the rank of the training features, at most 256.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `num_components` is not None or a positive integer.
    """

    settings = ("num_components",)

    def __init__(self, num_components: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_components = check_optional_integer("num_components", num_components)

    def collectors(self) -> list[Collector]:
        max_logit = RunningMean(lambda chunk: chunk.logits.max(axis=1))
        logits = RunningMean(lambda chunk: chunk.logits)
        return [Moments(), max_logit, logits, ReservoirSampler(_RESERVOIR_SIZE)]

    def fit(self, collectors: list[Any], linear_head: LinearHead) -> State:
        """Computes the residual subspace and its scale.

        Args:
            collectors: The result of `collectors()`, updated with every known sample.
            linear_head: float64 `(kernel, bias)`.

        Returns:
            The state by attribute name.

        Raises:
            UnsupportedModelError: If `num_components` is not below the rank of the features.
        """
        (moments, max_logit, logits, sampler), (kernel, bias) = collectors, linear_head
        # A smaller singular value of float32 weights is rounding error, which would dominate o.
        origin = -bias @ np.linalg.pinv(kernel, rcond=1e-6)
        shift = moments.mean - origin
        variances, axes = np.linalg.eigh(moments.covariance + np.outer(shift, shift))
        rank = int((variances > 1e-13 * variances[-1]).sum())
        num_components = self.num_components or min(256, rank // 2)
        if num_components >= rank:
            raise UnsupportedModelError(
                f"ViM requires `num_components` below the rank of the training features, {rank}. "
                f"Received: {num_components=}. Lower it, or fit on more varied data."
            )
        residual_axes = axes[:, : len(axes) - num_components]
        center = moments.mean.astype(np.float32)
        offset = (center - origin) @ residual_axes
        residuals = (sampler.get_embeddings().features - center) @ residual_axes.astype(np.float32)
        squares = np.square(residuals + offset.astype(np.float32)).sum(axis=1)
        # The exact mean square over all samples corrects most of the subset's sampling error.
        mean_square = variances[: len(axes) - num_components].sum()
        mean_residual = np.sqrt(squares * (mean_square / max(squares.mean(), 1e-30))).mean()
        scale = max_logit.value if max_logit.value > 0 else max_logit.value - logits.value.mean()
        alpha = scale / max(mean_residual, 1e-12)
        return {"center": center, "residual_axes": residual_axes, "offset": offset, "alpha": alpha}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        residuals = matmul_float32(features - self.center, self.residual_axes) + self.offset
        return log_sum_exp(logits) - compute_l2_norm(residuals) * self.alpha


@serializable
class ReAct(_HeadScorer):
    """Rectified activations: `logsumexp(W min(f, c) + b)` (Sun et al., 2021).

    It requires a linear head, `l = W f + b`, with `W` of shape `(num_classes, num_features)`.

    Args:
        quantile: The clip value `c` is this quantile of all training activations, pooled.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `quantile` is outside (0, 1].
    """

    settings = ("quantile",)

    def __init__(self, quantile: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.quantile = check_fraction("quantile", quantile, one=True)

    def collectors(self) -> list[Collector]:
        return [ReservoirSampler(_RESERVOIR_SIZE)]

    def fit(self, collectors: list[ReservoirSampler], linear_head: LinearHead) -> State:
        """Computes the clip value.

        Args:
            collectors: The result of `collectors()`, updated with every known sample.
            linear_head: float64 `(kernel, bias)`.

        Returns:
            The state by attribute name.

        Raises:
            UnsupportedModelError: If the clip value is not above the minimum activation.
        """
        features, (kernel, bias) = collectors[0].get_embeddings().features, linear_head
        clip_value = np.quantile(features, self.quantile)
        if clip_value <= features.min():
            raise UnsupportedModelError(
                "ReAct requires a clip value above the minimum activation. Received: sparse "
                f"features whose {self.quantile:g} quantile is {clip_value:g}. Increase `quantile`."
            )
        center = np.minimum(features.mean(axis=0), clip_value)
        bias = bias + center @ kernel
        return {"ceiling": clip_value, "center": center, "kernel": kernel, "bias": bias}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        clipped = ops.minimum(features, self.ceiling) - self.center
        return log_sum_exp(matmul_float32(clipped, self.kernel) + self.bias)


@serializable
class SCALE(_HeadScorer):
    """Scaled activations: `logsumexp(exp(s1 / s2) W f + b)` (Xu et al., 2024).

    It requires a linear head, `l = W f + b`, with `W` of shape `(num_classes, num_features)`.
    `s1` is the sum of a sample's activations, and `s2` the sum of those above its `quantile`. The
    paper assumes `f >= 0`; here both sums count negative activations as 0.

    Args:
        quantile: The fraction of a sample's smallest activations that `s2` excludes.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `quantile` is outside [0, 1).
    """

    settings = ("quantile",)

    def __init__(self, quantile: float = 0.85, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.quantile = check_fraction("quantile", quantile, zero=True)

    def collectors(self) -> list[Collector]:
        return [ReservoirSampler(_RESERVOIR_SIZE // 8)]

    def fit(self, collectors: list[ReservoirSampler], linear_head: LinearHead) -> State:
        """Computes how many of the largest activations to sum.

        Args:
            collectors: The result of `collectors()`, updated with every known sample.
            linear_head: float64 `(kernel, bias)`.

        Returns:
            The state by attribute name.

        Raises:
            UnsupportedModelError: If the mean of `max(logits - bias)` is not positive.
        """
        kernel, bias = linear_head
        mean_max_logit = (collectors[0].get_embeddings().logits - bias).max(axis=1).mean()
        if mean_max_logit <= 0:
            raise UnsupportedModelError(
                "SCALE inverts the ranking unless the mean of `max(logits - bias)` is positive. "
                f"Received: {mean_max_logit:.3g}. Use 'energy' or 'react'."
            )
        num_largest = max(1, len(kernel) - round(len(kernel) * self.quantile))
        return {"bias": bias, "num_largest": num_largest}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        activations = ops.relu(features)
        largest, _ = top_k(activations, self.num_largest, sorted=False)
        ratio = ops.sum(activations, axis=-1) / ops.maximum(ops.sum(largest, axis=-1), 1e-30)
        return log_sum_exp((logits - self.bias) * ops.exp(ratio)[:, None] + self.bias)


@serializable
class FDBD(_HeadScorer):
    """Decision boundary distance: `sum_c (l_y - l_c) / |w_y - w_c| / |f - m|` (Liu and Qin, 2024).

    It requires a linear head, `l_c = w_c f + b_c`, with `w_c` of shape `(num_features,)`. `y` is
    the predicted class, and `m` the mean of the training features.
    """

    def collectors(self) -> list[Collector]:
        return [RunningMean(lambda chunk: chunk.features)]

    def fit(self, collectors: list[RunningMean], linear_head: LinearHead) -> State:
        distances = squareform(pdist(linear_head[0].T))
        inverse_distances = 1 / np.where(distances > 0, distances, np.inf)
        return {"center": collectors[0].value, "inverse_gaps": inverse_distances}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        margins = ops.max(logits, axis=-1, keepdims=True) - logits
        distances = margins * ops.take(self.inverse_gaps, compute_argmax(logits), axis=0)
        norms = ops.maximum(compute_l2_norm(features - self.center), 1e-12)
        return ops.sum(distances, axis=-1) / norms
