"""Validation of the arrays that metrics, plots and reports receive."""

import numpy as np
from numpy.typing import ArrayLike

from keras_osr_runtime.labels import to_class_indices


class UndefinedMetricWarning(UserWarning):
    """The labels lack a group of samples that the metric compares, so its value is NaN."""


def validate_scores(scores: ArrayLike, sample_count: int) -> np.ndarray:
    """Returns floats of shape `(sample_count,)`, with negative infinity for NaN."""
    scores = _validate_column("scores", scores, sample_count, "max")
    if scores.dtype.kind in "OSUc":
        raise ValueError(
            f"`scores` must be real numbers. Received: {scores.dtype} values {scores[:3].tolist()}."
        )
    scores = scores if scores.dtype == np.float32 else scores.astype(np.float64, copy=False)
    return np.fmax(scores, -np.inf)


def validate_classes(
    name: str, classes: ArrayLike, sample_count: int, num_classes: int | None = None
) -> np.ndarray:
    """Returns class indices. Raises for a matrix, since logits would be parsed as soft labels."""
    column = _validate_column(name, classes, sample_count, "argmax")
    try:
        return to_class_indices(column, num_classes)
    except ValueError as error:
        raise ValueError(f"`{name}` must be valid labels. {error}") from None


def validate_features(features: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns float64 features of shape `(num_samples, num_features)`, and class indices."""
    features, labels = np.asarray(features, np.float64), to_class_indices(labels)
    if features.ndim != 2 or len(features) != len(labels):
        raise ValueError(
            f"`features` must have shape ({len(labels)}, num_features), one row per label. "
            f"Received: {features.shape}. Pass the encoder's pooled output for the same samples."
        )
    return features, labels


def _validate_column(name: str, values: ArrayLike, sample_count: int, reduction: str) -> np.ndarray:
    values = np.asarray(values)
    if values.shape not in ((sample_count,), (sample_count, 1)):
        hint = f" For logits, pass `logits.{reduction}(axis=1)`." if values.ndim > 1 else ""
        raise ValueError(
            f"`{name}` must have one value for each of the {sample_count} labels. "
            f"Received: shape {values.shape}.{hint}"
        )
    return values.reshape(sample_count)
