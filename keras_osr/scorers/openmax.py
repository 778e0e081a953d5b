"""OpenMax, which transfers part of the largest logits to an additional unknown logit."""

import warnings
from typing import Any

import numpy as np
import scipy.optimize
from keras import ops

from keras_osr._core import score_ops
from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import normalize, normalize_array
from keras_osr.scorers.base import Collector, Scorer, State
from keras_osr_runtime.validation import check_integer, format_truncated

# Both are constants of the authors' code.
_EUCLIDEAN_WEIGHT = 1 / 200
_TAIL_OFFSET = 10_000.0


class _LogitSampler(ReservoirSampler):
    """Stores 2**22 logits, or 50 samples per class if that is more."""

    def update(self, chunk: Embeddings) -> None:
        num_classes = chunk.logits.shape[1]
        self.max_size = max(2**22 // num_classes, 50 * num_classes)
        super().update(chunk)


@serializable
class OpenMax(Scorer):
    """`1 - p_unknown` of OpenMax (Bendale and Boult, 2016).

    `d_c` is the Euclidean distance divided by 200, plus the cosine distance, from `l`, of shape
    `(num_classes,)`, to the mean logits of the correctly classified training samples of class `c`.
    `F_c` is a Weibull CDF fitted to the largest training distances. The class of rank `r <= alpha`
    has the weight `w_c = F_c(d_c) (alpha + 1 - r) / alpha`. `p` is the softmax over `l_c (1 - w_c)`
    and the unknown logit, `sum_c l_c w_c`.

    A class with no correctly classified sample uses all its samples. A class with no samples has
    `F_c = 1`. A class without two distinct distances uses the Weibull fit of all classes.

    The paper assumes logits centered near zero. If the offset of the training logits would invert
    the ranking or saturate the score, each sample's mean logit is subtracted first.

    Args:
        tail_size: The number of distances that each Weibull distribution is fitted to.
        num_revised: `alpha`, capped at the number of classes.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `tail_size` is below 2, or `num_revised` is below 1.
    """

    needs_adapt = True
    settings = ("tail_size", "num_revised")

    def __init__(self, tail_size: int = 20, num_revised: int = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tail_size = check_integer("tail_size", tail_size, minimum=2)
        self.num_revised = check_integer("num_revised", num_revised)

    def collectors(self) -> list[Collector]:
        return [_LogitSampler()]

    def fit(self, collectors: list[ReservoirSampler], linear_head: object) -> State:
        embeddings = collectors[0].get_embeddings()
        logits, labels = embeddings.logits, embeddings.labels
        num_classes, removes_mean = logits.shape[1], int(self._requires_centering(logits))
        is_correct = embeddings.predictions == labels
        has_correct = np.bincount(labels[is_correct], minlength=num_classes) > 0
        if classes := np.flatnonzero(~has_correct).tolist():
            warnings.warn(
                f"Classes [{format_truncated(classes, 20)}] have no correctly classified sample, "
                "so OpenMax uses their misclassified samples, if any. Train longer or add samples.",
                stacklevel=3,
            )
        is_used = is_correct | ~has_correct[labels]
        means, distances = np.zeros((num_classes, num_classes)), {}
        for label in np.unique(labels):
            class_logits = logits[is_used & (labels == label)].astype(np.float64)
            class_logits -= removes_mean * class_logits.mean(axis=1, keepdims=True)
            means[label] = class_logits.mean(axis=0)
            cosines = normalize_array(class_logits) @ normalize_array(means[label])
            euclidean = np.linalg.norm(class_logits - means[label], axis=1)
            distances[label] = _EUCLIDEAN_WEIGHT * euclidean + 1.0 - cosines

        all_distances = np.concatenate(list(distances.values()))
        pooled = self._fit_tail(all_distances) or (all_distances.max() + 1e-3, 1e4)
        tails = np.tile([-1.0, 1e4], (num_classes, 1))
        for label, class_distances in distances.items():
            tails[label] = self._fit_tail(class_distances) or pooled
        locations, slopes = tails.T
        return dict(means=means, locations=locations, slopes=slopes, removes_mean=removes_mean)

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        if self.removes_mean:
            logits = logits - ops.mean(logits, axis=-1, keepdims=True)
        alpha = min(self.num_revised, self.num_classes)
        top_logits, classes = score_ops.top_k(logits, alpha)
        means = ops.take(self.means, classes, axis=0)
        # Half the squared distance between unit vectors is 1 - cos, without its cancellation.
        differences = normalize(logits)[:, None] - ops.take(normalize(self.means), classes, axis=0)
        distances = _EUCLIDEAN_WEIGHT * score_ops.compute_l2_norm(logits[:, None] - means)
        distances = distances + 0.5 * score_ops.compute_squared_norm(differences)

        # (x / scale)^shape, with log(1 + t) as t / (1 + t / 2): t is too small for a float32 log.
        excess = distances - score_ops.gather_elements(self.locations, classes)
        slopes = score_ops.gather_elements(self.slopes, classes)
        exponent = slopes * excess / (1 + excess / 2 / _TAIL_OFFSET)
        cdf = 1.0 - ops.exp(-ops.exp(ops.minimum(exponent, 20.0)))
        transferred = ops.multiply(top_logits * cdf, _compute_rank_weights(alpha))

        is_class = ops.equal(classes[:, :, None], np.arange(self.num_classes, dtype="int32"))
        revised = logits - ops.sum(ops.where(is_class, transferred[:, :, None], 0.0), axis=1)
        return ops.sigmoid(score_ops.log_sum_exp(revised) - ops.sum(transferred, axis=-1))

    def _requires_centering(self, logits: np.ndarray) -> bool:
        """Returns whether the ranking would be inverted, or every score would round to 0 or 1."""
        weights = _compute_rank_weights(min(self.num_revised, logits.shape[1]))
        top_logits = np.sort(logits[:: 1 + len(logits) // 2048])[:, ::-1][:, : len(weights)]
        unknown_logit = np.median(top_logits @ weights)
        is_inverted = (top_logits[:, 0] <= 0).mean() > 0.05
        return is_inverted or not -5 < unknown_logit < 50 + 2 * np.median(top_logits[:, 0])

    def _fit_tail(self, distances: np.ndarray) -> tuple[float, float] | None:
        """Returns the maximum-likelihood Weibull scale, as a distance, and `shape / scale`."""
        tail = np.sort(distances)[-self.tail_size :]
        if tail[-1] - tail[0] < 1e-6:
            return None
        logs = np.log1p((tail - tail[0]) / _TAIL_OFFSET)
        scaled = logs / logs[-1] - 1.0

        def compute_gradient(shape: float) -> float:
            return 1 / shape + scaled.mean() - np.average(scaled, weights=np.exp(shape * scaled))

        shape = scipy.optimize.brentq(compute_gradient, 0.5, 2.0 * len(tail))
        log_scale = logs[-1] * (1 + np.log(np.exp(shape * scaled).mean()) / shape)
        location = tail[0] + _TAIL_OFFSET * np.expm1(log_scale)
        return location, shape / logs[-1] / (_TAIL_OFFSET * np.exp(log_scale))


def _compute_rank_weights(alpha: int) -> np.ndarray:
    return np.arange(alpha, 0, -1, dtype="float32") / alpha
