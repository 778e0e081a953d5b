"""A linear head on fixed features, fitted by a convex solver."""

import warnings

import numpy as np

from keras_osr._core.vector_ops import expand_binary_logits

# Divided by the number of features, so that every feature dimension is regularized alike.
_INVERSE_PENALTY = 4.0
# Class weights hardly move the boundary between separable classes, so a class of n samples also
# has this factor times log(n) taken off its logit. From this size on, classes are treated alike.
_SMALL_CLASS_FACTOR, _LARGE_CLASS_SIZE = 0.35, 100


def solve_linear_head(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (D, C) kernel and (C,) bias of a logistic regression, at any feature scale."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    mean, std = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    is_varying = std > 1e-6 * np.abs(mean)
    # A feature that is rarely active must not get a huge weight.
    std = np.maximum(std, 0.1 * np.median(std[is_varying]) if is_varying.any() else 1.0)
    solver = LogisticRegression(
        C=_INVERSE_PENALTY / features.shape[1], max_iter=300, class_weight="balanced"
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        solver.fit(((features - mean) / std).astype(np.float32), labels)
    kernel = (solver.coef_ / std).T
    bias = solver.intercept_ - mean @ kernel
    if len(bias) == 1:
        kernel, bias = expand_binary_logits(kernel), expand_binary_logits(bias)
    log_sizes = np.log(np.minimum(np.bincount(labels), _LARGE_CLASS_SIZE))
    bias += _SMALL_CLASS_FACTOR * (log_sizes.max() - log_sizes)
    return kernel.astype(np.float32), bias.astype(np.float32)
