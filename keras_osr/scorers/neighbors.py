"""Scorers that run an exact search in a bank of training features."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from keras import ops

from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.score_ops import compute_squared_norm, log_sum_exp, top_k
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr._core.vector_ops import matmul_float32, normalize, normalize_array
from keras_osr.scorers.base import Collector, Scorer, State
from keras_osr_runtime.validation import build_argument_error, check_optional_integer

# A search computes this many inner products at once, or those of `_MIN_QUERIES` queries if more.
_MAX_PRODUCTS = 2**23
_MIN_QUERIES = 256


class _EnergySampler(ReservoirSampler):
    """Stores `logsumexp(logits)` as the only logit of each sample, to save memory."""

    def update(self, chunk: Embeddings) -> None:
        largest = chunk.logits.max(axis=1, keepdims=True)
        energies = largest + np.log(np.exp(chunk.logits - largest).sum(axis=1, keepdims=True))
        super().update(Embeddings(chunk.features, energies, chunk.labels))


class _NeighborScorer(Scorer):
    needs_features = needs_adapt = True
    settings = ("num_neighbors", "max_bank_size")
    _default_k: int

    def __init__(
        self, num_neighbors: int | None = None, max_bank_size: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_neighbors = k = check_optional_integer("num_neighbors", num_neighbors)
        self.max_bank_size = check_optional_integer("max_bank_size", max_bank_size, k or 1)

    def collectors(self) -> list[Collector]:
        return [_EnergySampler(self.max_bank_size or np.inf)]

    def _build_bank(self, chunks: list[Embeddings], vectors: Iterable[np.ndarray]) -> State:
        """Stores `vectors`, one array per chunk, as columns. The last row of the bank is a bias."""
        counts = np.bincount(np.concatenate([chunk.labels for chunk in chunks]))
        size, median_count = int(counts.sum()), int(np.median(counts[counts > 0]))
        # If k exceeded the size of a class, other classes would determine the score.
        default_k = self._default_k if median_count >= self._default_k else (median_count + 1) // 2
        k = self.num_neighbors or default_k
        if k > size:
            constraint = f"be at most the bank size, {size}"
            raise build_argument_error("num_neighbors", constraint, k, "Pass None for the default.")
        # This group size balances the two selections in `_select_top_k`.
        group_size = 2 ** round(math.log2(size / k) / 2) if size >= 32 * k else 1
        bank = np.zeros((chunks[0].features.shape[1] + 1, size + -size % group_size), np.float32)
        bank[-1, size:] = -1e30
        start = 0
        for block in vectors:
            bank[: block.shape[1], start : start + len(block)] = block.T
            start += len(block)
        return {"bank": bank, "k": k, "group_size": group_size}

    def _search_top_k(self, queries: Tensor) -> Tensor:
        """Returns the k largest inner products of each query with the bank, in descending order."""
        queries = ops.concatenate([queries, ops.ones_like(queries[:, :1])], axis=1)
        return search_bank(queries, self.bank, self._select_top_k)

    def _select_top_k(self, products: Tensor) -> Tensor:
        if self.group_size > 1:
            # Max is much faster than top-k. The top k lie in the k groups with the largest maxima.
            num_groups = self.bank.shape[1] // self.group_size
            groups = ops.reshape(products, (-1, self.group_size))
            _, indices = top_k(ops.reshape(ops.max(groups, axis=1), (-1, num_groups)), self.k)
            row_starts = (ops.cumsum(ops.ones_like(indices[:, :1]), axis=0) - 1) * num_groups
            candidates = ops.take(groups, indices + row_starts, axis=0)
            products = ops.reshape(candidates, (-1, self.k * self.group_size))
        return top_k(products, self.k)[0]


def search_bank(queries: Tensor, bank: Tensor, select: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns `select(queries @ bank)`, computed in chunks of queries to bound the memory."""
    query_count, step = queries.shape[0], max(_MIN_QUERIES, _MAX_PRODUCTS // bank.shape[1])
    if not isinstance(query_count, int) or query_count <= step:
        return select(matmul_float32(queries, bank))
    chunks = (queries[start : start + step] for start in range(0, query_count, step))
    return ops.concatenate([select(matmul_float32(chunk, bank)) for chunk in chunks])


@serializable
class KNN(_NeighborScorer):
    """k-nearest-neighbor distance: `-|f - g|^2` (Sun et al., 2022).

    `g` is the `k`-th nearest training feature. Both have shape `(num_features,)`, and are
    L2-normalized. The fitted weights contain the training features.

    Args:
        num_neighbors: `k`. Defaults to 50, or to half the median class size if that size is
            below 50.
        max_bank_size: The maximum size of the random subset of training features that is stored.
            None stores all.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: Unless `1 <= num_neighbors <= max_bank_size`, for those that are not None.
    """

    _default_k = 50

    def fit(self, collectors: list[ReservoirSampler], linear_head: object) -> State:
        chunks = collectors[0].get_chunks()
        # Features with a large offset are nearly parallel. Centering preserves their differences.
        subset = np.concatenate([chunk.features[:: 1 + len(chunk) // 256] for chunk in chunks])
        center = normalize_array(subset).mean(axis=0).astype(np.float32)
        centered = ((normalize_array(c.features) - center).astype(np.float32) for c in chunks)
        vectors = (np.column_stack([block, -0.5 * np.vecdot(block, block)]) for block in centered)
        return self._build_bank(chunks, vectors) | {"center": center}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        queries = normalize(features) - self.center
        similarity = 2.0 * self._search_top_k(queries)[:, self.k - 1]
        return ops.minimum(similarity - compute_squared_norm(queries), 0.0)


@serializable
class NNGuide(_NeighborScorer):
    """Nearest-neighbor guidance: `E(f) mean_top_k(E(g) cos(f, g))` (Park et al., 2023).

    `E` is `logsumexp(l)`, and `g`, of shape `(num_features,)`, ranges over the training features,
    which the fitted weights contain. A negative factor would invert the ranking. So unless every
    `E(g)` is positive, `E` is shifted until the lowest is one standard deviation above zero, and
    the score of a sample with negative factors is their sum.

    Args:
        num_neighbors: `k`. Defaults to 100, or to half the median class size if that size is
            below 100.
        max_bank_size: The maximum size of the random subset of training features that is stored.
            None stores all.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: Unless `1 <= num_neighbors <= max_bank_size`, for those that are not None.
    """

    _default_k = 100

    def __init__(
        self, num_neighbors: int | None = None, max_bank_size: int | None = 10_000, **kwargs: Any
    ) -> None:
        super().__init__(num_neighbors, max_bank_size, **kwargs)

    def fit(self, collectors: list[ReservoirSampler], linear_head: object) -> State:
        chunks = collectors[0].get_chunks()
        energies = np.concatenate([chunk.logits for chunk in chunks], dtype=np.float64)
        shift = 0.0 if energies.min() > 0 else (energies.std() or 1.0) - energies.min()
        vectors = (normalize_array(chunk.features) * (chunk.logits + shift) for chunk in chunks)
        return self._build_bank(chunks, vectors) | {"energy_shift": shift}

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        energy = log_sum_exp(logits) + self.energy_shift
        guidance = ops.mean(self._search_top_k(normalize(features)), axis=-1)
        return ops.relu(energy) * ops.relu(guidance) - ops.relu(-energy) - ops.relu(-guidance)
