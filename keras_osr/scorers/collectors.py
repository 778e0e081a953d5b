"""Statistics of the training samples, accumulated in one pass and in bounded memory."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy.sparse

from keras_osr._core.embeddings import Embeddings


class Collector(Protocol):
    """An accumulator that `Scorer.adapt` updates with each chunk of known samples."""

    def update(self, rows: Embeddings, /) -> None:
        """Accumulates one chunk. Its memory may be reused, so copy any samples that you store.

        Args:
            rows: The chunk, with `features`, `logits` and `labels` of shapes
                `(num_samples, num_features)`, `(num_samples, num_classes)` and `(num_samples,)`.
        """


def update_all(collectors: list[Collector], chunk: Embeddings) -> None:
    for collector in collectors:
        collector.update(chunk)


class Moments:
    """Collects class counts, class means and covariances of the features, in float64.

    Classes without samples are omitted. Covariances are divided by the number of samples.
    """

    _origin: np.ndarray

    def update(self, rows: Embeddings) -> None:
        """Accumulates one chunk.

        Args:
            rows: Known samples, with `features`, `logits` and `labels`.
        """
        num_features, num_classes = rows.features.shape[1], rows.logits.shape[1]
        if not hasattr(self, "_origin"):
            # Sums relative to a data point avoid cancellation if the features have a large offset.
            self._origin = rows.features[0].astype(np.float64)
            self._counts = np.zeros(num_classes, np.int64)
            self._sums = np.zeros((num_classes, num_features))
            self._scatter = np.zeros((num_features, num_features))
        shifted = rows.features - self._origin
        membership = scipy.sparse.csr_array(
            (np.ones(len(rows)), (rows.labels, np.arange(len(rows)))), (num_classes, len(rows))
        )
        self._counts += np.bincount(rows.labels, minlength=num_classes)
        self._sums += membership @ shifted
        self._scatter += shifted.T @ shifted

    @property
    def counts(self) -> np.ndarray:
        """The number of samples in each class, shape `(num_nonempty_classes,)`."""
        return self._counts[self._counts > 0]

    @property
    def mean(self) -> np.ndarray:
        """The mean of all samples, shape `(num_features,)`."""
        return self._origin + self._sums.sum(axis=0) / self.counts.sum()

    @property
    def class_means(self) -> np.ndarray:
        """The mean of each class, shape `(num_nonempty_classes, num_features)`."""
        return self._origin + self._sums[self._counts > 0] / self.counts[:, None]

    @property
    def covariance(self) -> np.ndarray:
        """The covariance of all samples, shape `(num_features, num_features)`."""
        shift = self.mean - self._origin
        return self._scatter / self.counts.sum() - np.outer(shift, shift)

    @property
    def within_class_covariance(self) -> np.ndarray:
        """The pooled covariance about the class means, shape `(num_features, num_features)`."""
        sums = self._sums[self._counts > 0]
        return (self._scatter - sums.T @ (sums / self.counts[:, None])) / self.counts.sum()


class RunningMean:
    """Collects in `value` the mean of `get_values(chunk)` over its first axis, for all chunks."""

    def __init__(self, get_values: Callable[[Embeddings], np.ndarray]) -> None:
        self.value = np.float64(0)
        self._get_values, self._sample_count = get_values, 0

    def update(self, chunk: Embeddings) -> None:
        self._sample_count += len(chunk)
        total = self._get_values(chunk).sum(axis=0)
        self.value = self.value + (total - len(chunk) * self.value) / self._sample_count
