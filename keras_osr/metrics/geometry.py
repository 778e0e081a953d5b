"""The feature-space metrics of SpHOR (Bahavan et al., arXiv 2503.08049), as defined there."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from keras_osr._core.vector_ops import normalize_array
from keras_osr.metrics.ranking import auroc
from keras_osr.metrics.validation import UndefinedMetricWarning, validate_features
from keras_osr_runtime.labels import UNKNOWN

_WEIGHT_DECAY = 1e-4


def alignment(features: ArrayLike, labels: ArrayLike) -> float:
    """Computes the mean squared distance between L2-normalized features of the same class.

    Every class has the same weight. Unknown samples are ignored.

    Args:
        features: Shape `(num_samples, num_features)`.
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.

    Returns:
        A value in [0, 2]; lower means more compact classes. NaN, with an `UndefinedMetricWarning`,
        if there is no known sample.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.

    Examples:
        >>> alignment([[2.0, 0.0], [0.0, 3.0]], [0, 0])
        1.0
    """
    groups = _group_normalized_features(features, labels)
    if not groups:
        return _warn_undefined("`alignment` requires a known class", 0)
    return float(np.mean([2 * group.var(axis=0).sum() for group in groups]))


def uniformity(features: ArrayLike, labels: ArrayLike) -> float:
    """Computes the mean squared distance between the mean directions of two classes.

    A mean direction is the L2-normalized mean of L2-normalized features. Unknown samples are
    ignored.

    Args:
        features: Shape `(num_samples, num_features)`.
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.

    Returns:
        At most `2 num_classes / (num_classes - 1)`; higher means better separated classes. NaN,
        with an `UndefinedMetricWarning`, if there are fewer than two known classes.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.

    Examples:
        >>> uniformity([[2.0, 0.0], [-3.0, 0.0]], [0, 1])
        4.0
    """
    groups = _group_normalized_features(features, labels)
    if len(groups) < 2:
        return _warn_undefined("`uniformity` requires two known classes", len(groups))
    centers = normalize_array(np.stack([group.mean(axis=0) for group in groups]))
    return float(2 * centers.var(axis=0, ddof=1).sum())


def norm_index(features: ArrayLike, labels: ArrayLike) -> float:
    """Computes the AUROC of the L2 norm of the features.

    Args:
        features: Shape `(num_samples, num_features)`.
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.

    Returns:
        A value in [0, 1]. NaN, with an `UndefinedMetricWarning`, unless there are
        both known and unknown samples.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    features, labels = validate_features(features, labels)
    norms = np.linalg.norm(features, axis=1)
    return auroc(labels, np.where(np.isfinite(norms), norms, np.nan))


def semantic_index(
    train_features: ArrayLike, train_labels: ArrayLike, features: ArrayLike, labels: ArrayLike
) -> float:
    """Computes the max-logit AUROC of a linear classifier on L2-normalized features.

    The classifier is a logistic regression with an L2 penalty of 1e-4 on the mean loss.

    Args:
        train_features: Shape `(num_train_samples, num_features)`.
        train_labels: Class indices of shape `(num_train_samples,)`. Samples labeled -1 are ignored.
        features: Shape `(num_samples, num_features)`.
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown, or one-hot rows.

    Returns:
        A value in [0, 1]. NaN, with an `UndefinedMetricWarning`, if `train_labels` has fewer than
        two known classes, or `labels` lacks known or unknown samples.

    Raises:
        ValueError: If the lengths differ, or an argument has an invalid shape or value.
    """
    from sklearn.linear_model import LogisticRegression

    train_features, train_labels = validate_features(train_features, train_labels)
    features, labels = validate_features(features, labels)
    is_known = train_labels != UNKNOWN
    if (num_classes := len(np.unique(train_labels[is_known]))) < 2:
        return _warn_undefined("`semantic_index` requires two known training classes", num_classes)
    if features.shape[1] != train_features.shape[1]:
        raise ValueError(
            "`features` and `train_features` must have the same number of columns. Received: "
            f"shapes {features.shape} and {train_features.shape}. Use the same layer for both."
        )
    classifier = LogisticRegression(C=1 / (_WEIGHT_DECAY * is_known.sum()), max_iter=1000)
    classifier.fit(normalize_array(train_features[is_known]), train_labels[is_known])
    logits = normalize_array(features) @ classifier.coef_.T + classifier.intercept_
    # For two classes there is one column: the difference between their logits.
    return auroc(labels, np.abs(logits[:, 0]) if num_classes == 2 else logits.max(axis=1))


def _group_normalized_features(features: ArrayLike, labels: ArrayLike) -> list[np.ndarray]:
    features, labels = validate_features(features, labels)
    indices = np.argsort(labels)[np.count_nonzero(labels == UNKNOWN) :]
    starts = np.flatnonzero(np.diff(labels[indices])) + 1
    return np.split(normalize_array(features[indices]), starts) if len(indices) else []


def _warn_undefined(constraint: str, num_classes: int) -> float:
    message = f"{constraint}. Received: {num_classes}, so it is NaN. Label only unknown samples -1."
    warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
    return np.nan
