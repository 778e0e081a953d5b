"""A Gaussian process scorer, which combines class confidence and distance from the data."""

from typing import Any

import numpy as np
from keras import ops

from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.score_ops import compute_squared_norm
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import (
    compute_squared_distances,
    matmul_float32,
    normalize,
    normalize_array,
)
from keras_osr.scorers.base import Collector, Scorer, State
from keras_osr.scorers.kernel_posterior import KernelPosterior
from keras_osr_runtime import validation

MAX_SAMPLES = 20_000


@serializable
class GaussianProcess(Scorer):
    """`max_c mean_c(f) - caution * std(f)` of a Gaussian process regression on one-hot labels.

    The predictive mean is low between classes, and the predictive standard deviation is high far
    from the data, so the score detects unknown samples of both kinds. For features `f` and `g` of
    shape `(num_features,)`, the kernel is `exp(-sharpness * |f - g|^2 / s)`, where `s` is the mean
    squared distance between two training samples. The fitted weights contain training features.

    Args:
        sharpness: The RBF kernel's `gamma`, in units of `1 / s`. Higher means a shorter length
            scale.
        noise: The variance of the label noise. The prior variance of the process is 1.
        caution: The weight of the predictive standard deviation in this lower confidence bound.
        num_anchors: The number of inducing points, rounded up so that the classes have equally
            many. The process is exact up to this many samples. Beyond it, up to 20,000 samples are
            projected on the inducing points (Seeger et al., 2003).
        unit_length: Whether to L2-normalize the features. True suits ReLU features, whose norm is
            small for unknown samples. False performs better after layer normalization.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `sharpness`, `noise` or `num_anchors` is not positive, `caution` is negative,
            or `unit_length` is not a bool.
    """

    needs_features = needs_adapt = True
    settings = ("sharpness", "noise", "caution", "num_anchors", "unit_length")

    def __init__(
        self,
        sharpness: float = 2.0,
        noise: float = 0.1,
        caution: float = 2.0,
        num_anchors: int = 1024,
        unit_length: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sharpness = validation.check_positive("sharpness", sharpness)
        self.noise = validation.check_positive("noise", noise)
        self.caution = validation.check_non_negative("caution", caution)
        self.num_anchors = validation.check_integer("num_anchors", num_anchors)
        if unit_length not in (True, False):
            raise validation.build_argument_error("unit_length", "be True or False", unit_length)
        self.unit_length = bool(unit_length)

    def collectors(self) -> list[Collector]:
        return [ReservoirSampler(MAX_SAMPLES)]

    def fit(self, collectors: list[ReservoirSampler], linear_head: object) -> State:
        posterior, state = self.fit_posterior(collectors[0].get_embeddings())
        return state | posterior.get_state()

    def fit_posterior(
        self, embeddings: Embeddings, weights: np.ndarray | None = None
    ) -> tuple[KernelPosterior, State]:
        """Fits the process in NumPy, without changing the scorer.

        Args:
            embeddings: At most 20,000 known samples.
            weights: The weight of each sample, of shape `(num_samples,)`. By default, 1.

        Returns:
            The posterior, and the state that maps features to its input space.
        """
        points = embeddings.features.astype(np.float64)
        points = normalize_array(points) if self.unit_length else points
        center = points.mean(axis=0)
        scale = np.sqrt(self.sharpness / max(2 * points.var(axis=0).sum(), 1e-12))
        points, num_classes = (points - center) * scale, embeddings.logits.shape[1]
        weights = np.ones(len(points)) if weights is None else weights
        posterior = KernelPosterior(
            points, embeddings.labels, num_classes, self.noise, self.num_anchors, weights
        )
        return posterior, {"center": center, "scale": scale}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        points = normalize(features) if self.unit_length else features
        points = (points - self.center) * self.scale
        anchors = ops.transpose(self.anchors)
        kernel = ops.exp(-compute_squared_distances(points, anchors, matmul_float32))
        explained_variance = compute_squared_norm(matmul_float32(kernel, self.root))
        std = ops.sqrt(ops.relu(1.0 - explained_variance) + self.noise)
        return ops.max(matmul_float32(kernel, self.coefficients), axis=-1) - self.caution * std
