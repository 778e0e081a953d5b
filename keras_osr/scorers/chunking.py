"""Validates the batches that `Scorer.adapt` receives, and regroups their known samples."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_osr._core.embeddings import Embeddings
from keras_osr_runtime.labels import UNKNOWN

Batch: TypeAlias = Embeddings | Sequence[Any]
"""`Embeddings`, or the arguments of `Embeddings.from_arrays`."""

# Large enough for fast matrix products, and small enough for the CPU cache.
_CHUNK_SIZE = 2048


def iterate_known_chunks(batches: Iterable[Batch], with_features: bool) -> Iterator[Embeddings]:
    """Iterates over `batches` once, and yields their known samples in order.

    A chunk may share memory with its batch, so a consumer that stores samples must copy them.
    """
    pending: list[Embeddings] = []
    pending_count, dimensions = 0, None
    for batch in batches:
        batch = _to_embeddings(batch, with_features)
        dimensions = dimensions or batch.dimensions
        if batch.dimensions != dimensions:
            raise ValueError(
                f"Every batch must have the dimensions of the first, {dimensions}. "
                f"Received: {batch.dimensions}. Compute all batches with one model."
            )
        known_indices = np.flatnonzero(batch.labels != UNKNOWN)
        for start in range(0, len(known_indices), _CHUNK_SIZE):
            pending.append(_select_samples(batch, known_indices[start : start + _CHUNK_SIZE]))
            pending_count += len(pending[-1])
            if pending_count >= _CHUNK_SIZE:
                yield Embeddings.concatenate(pending)
                pending, pending_count = [], 0
    if pending:
        yield Embeddings.concatenate(pending)


def _to_embeddings(batch: Batch, with_features: bool) -> Embeddings:
    if isinstance(batch, tuple | list) and len(batch) == 3 and batch[2] is not None:
        batch = Embeddings.from_arrays(batch[0] if with_features else None, *batch[1:])
    if not isinstance(batch, Embeddings):
        raise ValueError(
            "Each batch must be (features, logits, labels), with labels. For arrays, call "
            "`adapt([(features, logits, labels)])`."
        )
    if not with_features:
        return Embeddings(batch.features[:, :0], batch.logits, batch.labels)
    if not batch.features.shape[1]:
        raise ValueError("This scorer requires `features`. Received: None.")
    return batch


def _select_samples(batch: Embeddings, indices: np.ndarray) -> Embeddings:
    # Only a full chunk may be a view: it is consumed before the caller can reuse its buffer.
    is_view = len(indices) == indices[-1] + 1 - indices[0] == _CHUNK_SIZE
    chunk = batch[indices[0] : indices[-1] + 1] if is_view else batch[indices]
    if not (np.isfinite(chunk.features).all() and np.isfinite(chunk.logits).all()):
        raise ValueError(
            "`features` and `logits` must be finite to fit a scorer. Received: NaN or infinity. "
            "Check the inputs, and that training did not diverge."
        )
    return chunk
