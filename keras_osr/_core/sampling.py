"""Reservoir, round-robin and stratified sampling."""

from collections.abc import Callable

import numpy as np

from keras_osr._core.embeddings import Embeddings


class ReservoirSampler:
    """Keeps all samples up to `max_size`, and a uniform random subset past it, in any order.

    It keeps the samples with the smallest random keys, and passes the others to `on_evict`.
    """

    def __init__(
        self, max_size: float = np.inf, on_evict: Callable[[Embeddings], object] | None = None
    ) -> None:
        self.max_size, self._on_evict = max_size, on_evict
        self._rng = np.random.default_rng(0)
        self._chunks: list[tuple[Embeddings, np.ndarray]] = []
        self._sample_count, self._max_key = 0, 1.0

    def update(self, embeddings: Embeddings) -> None:
        self._add(embeddings, self._rng.random(len(embeddings)))
        if self._sample_count > 2 * self.max_size:
            self._trim()

    def get_chunks(self) -> list[Embeddings]:
        """Returns the subset in chunks, which avoids copying a large one."""
        if self._sample_count > self.max_size:
            self._trim()
        return [embeddings for embeddings, _ in self._chunks]

    def get_embeddings(self) -> Embeddings:
        return Embeddings.concatenate(self.get_chunks())

    def _add(self, embeddings: Embeddings, keys: np.ndarray) -> None:
        is_selected = keys < self._max_key
        if is_selected.any():
            self._chunks.append((embeddings[is_selected], keys[is_selected]))
            self._sample_count += int(is_selected.sum())
        if self._on_evict and not is_selected.all():
            self._on_evict(embeddings[~is_selected])

    def _trim(self) -> None:
        chunks, size = self._chunks, int(self.max_size)
        self._max_key = np.partition(np.concatenate([keys for _, keys in chunks]), size)[size]
        self._chunks, self._sample_count = [], 0
        while chunks:
            self._add(*chunks.pop(0))


def rank_within_class(labels: np.ndarray) -> np.ndarray:
    """Returns, for each sample, the number of earlier samples with the same label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def order_round_robin(labels: np.ndarray) -> np.ndarray:
    """Returns sample indices of which every prefix is as balanced over the classes as possible."""
    return np.argsort(rank_within_class(labels), kind="stable")


def shuffle_within_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns sample indices that are sorted by label, and in random order within each label."""
    indices = rng.permutation(len(labels))
    return indices[np.argsort(labels[indices], kind="stable")]


def order_stratified(
    labels: np.ndarray, class_limits: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns up to `class_limits[c]` indices of class c. Each prefix has the class proportions."""
    indices = shuffle_within_class(labels, rng)
    labels = labels[indices]
    ranks, counts = rank_within_class(labels), np.bincount(labels)
    # Spread each class evenly over (0, 1): the smallest keys then form a stratified sample.
    keys = (ranks + rng.random(len(counts))[labels]) / counts[labels]
    is_eligible = ranks < class_limits[labels]
    return indices[is_eligible][np.argsort(keys[is_eligible])]


def sample_with_all_classes(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns up to `size` sorted indices: up to 20 of each class, and the rest at random."""
    order = rng.permutation(len(labels))
    ranks = np.minimum(rank_within_class(labels[order]), 20)
    return np.sort(order[np.argsort(ranks, kind="stable")[:size]])
