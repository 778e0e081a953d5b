"""A scorer that estimates the weight of the nearest-neighbor distance from the training data."""

from typing import Any

import numpy as np
from keras import ops
from sklearn.utils.extmath import randomized_svd

from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import matmul_float32, normalize, normalize_array
from keras_osr.scorers.base import Collector, Scorer, State
from keras_osr.scorers.logits import GEN
from keras_osr.scorers.neighbors import search_bank
from keras_osr_runtime.validation import check_integer

_NUM_QUERIES = 1024
_MAX_COMPONENTS = 128
_MAX_DISTANCE_WEIGHT = 4.0
_MIN_SQUARED_DISTANCE = 1e-5  # Smaller values are float32 rounding error.


@serializable
class GatedNeighbor(Scorer):
    """`GEN(l) / std(GEN) - w d / std(d)`, with `d` the distance to the nearest training sample.

    Features of shape `(num_features,)` are L2-normalized, and projected on the top 128 singular
    vectors of the training features. Distance separates classes of digits well, and classes of
    natural images poorly. `adapt` therefore measures the mean increase `s` of `d`, in standard
    deviations, when a sample's class is removed from the bank, and sets `w = min(s^2 / 4, 4)`.
    This scorer originates in keras_osr, and is designed for `feature_layer="early_map"`.

    Args:
        max_bank_size: The maximum size of the random subset of training features that is stored.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `max_bank_size` is not a positive integer.
    """

    needs_features = needs_adapt = True
    settings = ("max_bank_size",)

    def __init__(self, max_bank_size: int = 20_000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_bank_size = check_integer("max_bank_size", max_bank_size)
        self._compute_gen = GEN().score  # A sublayer would change the layout of saved files.

    def collectors(self) -> list[Collector]:
        return [ReservoirSampler(self.max_bank_size)]

    def fit(self, collectors: list[ReservoirSampler], linear_head: object) -> State:
        embeddings = collectors[0].get_embeddings()
        points = normalize_array(embeddings.features)
        axes = _compute_components(points)
        bank = points @ axes
        # The lower bound prevents amplifying rounding error.
        gen_std = max(GEN().predict(embeddings.logits).astype(float).std(), 1e-3)
        term_weights = [1 / gen_std, _estimate_distance_weight(bank, embeddings.labels)]
        return {"axes": axes, "bank": bank.T, "shares": term_weights}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        queries = matmul_float32(normalize(features), self.axes)
        cosines = search_bank(queries, self.bank, lambda products: ops.max(products, axis=1))
        distances = ops.sqrt(ops.maximum(2.0 - 2.0 * cosines, _MIN_SQUARED_DISTANCE))
        return self.shares[0] * self._compute_gen(logits, None) - self.shares[1] * distances


def _compute_components(points: np.ndarray) -> np.ndarray:
    if points.shape[1] <= _MAX_COMPONENTS:
        return np.eye(points.shape[1])
    return randomized_svd(points, min(_MAX_COMPONENTS, len(points)), random_state=0)[2].T


def _estimate_distance_weight(bank: np.ndarray, labels: np.ndarray) -> float:
    indices = np.random.default_rng(0).permutation(len(bank))[:_NUM_QUERIES]
    products, squared_norms = bank[indices] @ bank.T, np.vecdot(bank, bank)
    squared_distances = np.maximum(2 - 2 * products, _MIN_SQUARED_DISTANCE)
    # Exclude the query and its duplicates, which the bank would not contain for a new sample.
    squared_distances[squared_norms[indices, None] + squared_norms - 2 * products < 1e-10] = np.inf
    nearest = np.sqrt(squared_distances.min(axis=1))
    squared_distances[labels[indices, None] == labels] = np.inf
    nearest_other = np.sqrt(squared_distances.min(axis=1))
    has_other_class = np.isfinite(nearest_other)
    if not has_other_class.any():
        return 0.0
    nearest, nearest_other = nearest[has_other_class], nearest_other[has_other_class]
    std = max(nearest.std(), 1e-3)
    shift = (nearest_other - nearest).mean() / std
    return min(shift**2 / 4, _MAX_DISTANCE_WEIGHT) / std
