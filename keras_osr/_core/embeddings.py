"""The outputs of a classifier on labeled data, as one type."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keras_osr_runtime.labels import to_class_indices


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Features, logits and labels of the same samples. Indexing selects samples.

    Attributes:
        features: float32, shape `(num_samples, num_features)`. It has no columns if the model has
            no features, or if they are not needed.
        logits: float32, shape `(num_samples, num_classes)`.
        labels: int64 class indices of shape `(num_samples,)`, with -1 for unknown.
    """

    features: np.ndarray
    logits: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_arrays(cls, features: ArrayLike | None, logits: ArrayLike, labels: ArrayLike) -> Self:
        """Validates the shapes and the labels, and converts the dtypes."""
        logits, labels = np.asarray(logits, np.float32), np.asarray(labels)
        features = logits[..., :0] if features is None else np.asarray(features, np.float32)
        sample_counts = {array.shape[:1] for array in (features, logits, labels)}
        if logits.ndim != 2 or features.ndim != 2 or len(sample_counts) > 1:
            raise ValueError(
                "A batch must hold (N, D) features, (N, C) logits and N labels. Received: shapes "
                f"{features.shape}, {logits.shape} and {labels.shape}."
            )
        return cls(features, logits, to_class_indices(labels, logits.shape[1]))

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        if len(chunks) == 1:
            return chunks[0]
        return cls(*map(np.concatenate, zip(*(vars(c).values() for c in chunks), strict=True)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray | slice) -> "Embeddings":
        return Embeddings(self.features[indices], self.logits[indices], self.labels[indices])

    @property
    def predictions(self) -> np.ndarray:
        """The class index of each sample's largest logit."""
        return self.logits.argmax(axis=1)

    @property
    def dimensions(self) -> dict[str, int]:
        return {"num_features": self.features.shape[1], "num_classes": self.logits.shape[1]}
