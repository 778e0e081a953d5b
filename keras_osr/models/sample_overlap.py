"""Detects calibration samples that were also passed to `adapt`."""

import math
import zlib
from collections.abc import Iterable, Iterator

import keras
import numpy as np

from keras_osr._core.batching import Batch
from keras_osr._core.types import Tensor


class SampleHashes:
    """A 32-bit hash of each sample. Collisions are far too rare to affect `check_disjoint`."""

    def __init__(self) -> None:
        self._chunks: list[np.ndarray] = []

    def update(self, inputs: Tensor) -> None:
        arrays = keras.tree.flatten(inputs)
        hashes = [0] * len(arrays[0])
        for array in arrays:
            hashes = [*map(zlib.crc32, _serialize_samples(array), hashes)]
        self._chunks.append(np.array(hashes, "uint32"))

    def record_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.update(batch[0])
            yield batch

    def check_disjoint(self, calibration: "SampleHashes") -> None:
        """Raises if more `calibration` samples occur here than the duplicate rate explains."""
        hashes, calibration_hashes = map(np.concatenate, (self._chunks, calibration._chunks))
        distinct, counts = np.unique(hashes, return_counts=True)
        overlap = np.isin(calibration_hashes, distinct)
        # Discrete data repeats: a new sample has a duplicate here as often as one of these has.
        expected = (counts[counts > 1].sum() + 2) / (len(hashes) + 2)
        variance = expected * (1 - expected) * (1 / len(overlap) + 1 / len(hashes))
        if overlap.mean() > expected + 0.05 + 4 * math.sqrt(variance):
            raise ValueError(
                f"`x` must be held-out data. Received: {overlap.sum()} of {len(overlap)} samples "
                "that were also passed to `adapt` or `train`. Training samples score higher than "
                "new ones, so `accept_rate` would not hold. Calibrate on new samples."
            )


def _serialize_samples(array: np.ndarray) -> Iterator[bytes]:
    if array.dtype.kind in "OSU":
        return (repr(sample).encode() for sample in array.tolist())
    with np.errstate(over="ignore"):  # The cast makes the hash independent of the dtype.
        return (sample.tobytes() for sample in array.astype("float32", copy=False))
