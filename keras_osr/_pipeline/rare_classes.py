"""Keeps a class from being rejected or misclassified for having few samples."""

import numpy as np

_MAX_OVERSAMPLED_SIZE = 200
_MAX_SCALE = 8.0
# A few samples understate the spread of a class, so this quantile is raised to the others' median.
_QUANTILE = 0.2


def find_rare_classes(labels: np.ndarray) -> np.ndarray:
    """Returns a mask of the classes with under half the size of a typical sample's class."""
    counts = np.bincount(labels)
    return counts < np.median(counts[labels]) / 2


def oversample_rare_classes(labels: np.ndarray) -> np.ndarray:
    """Returns every sample index, with those of rare classes repeated, for gradient descent."""
    counts = np.bincount(labels)
    size = min(np.median(counts[labels]), _MAX_OVERSAMPLED_SIZE)
    repeats = np.where(find_rare_classes(labels), np.ceil(size / counts), 1).astype(int)
    return np.repeat(np.arange(len(labels)), repeats[labels])


def fit_class_scales(
    means: np.ndarray, penalties: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Scales a rare class's predictive mean until it scores like the other classes.

    An offset would also raise the score of inputs far from all data, where every mean is 0.

    Args:
        means: Held-out predictive means, of shape `(num_samples, num_classes)`.
        penalties: What the score subtracts from the largest mean, of shape `(num_samples,)`.
        labels: Class indices of shape `(num_samples,)`.

    Returns:
        The scale of each class, and the scores. A score uses a scale fitted without its sample.
    """
    is_rare, indices = find_rare_classes(labels), np.arange(len(labels))
    true_means = means[indices, labels]
    target = np.median((true_means - penalties)[~is_rare[labels]])
    ratios = np.clip((target + penalties) / np.maximum(true_means, 1e-6), 1, _MAX_SCALE)
    scales, held_out_scales = np.ones(means.shape[1]), np.ones(len(labels))
    for label in np.flatnonzero(is_rare):
        members = indices[labels == label]
        members = members[np.argsort(ratios[members])]
        values, ranks = ratios[members], np.arange(len(members))
        scales[label] = np.quantile(values, 1 - _QUANTILE)
        # Without the sample of rank r, the sorted values from index r on move down by one.
        position = (1 - _QUANTILE) * max(len(members) - 2, 0)
        lower, upper = np.interp([position, position + 1], ranks, values)
        held_out_scales[members] = lower + (upper - lower) * np.clip(position + 1 - ranks, 0, 1)
    scaled_means = means * scales
    scaled_means[indices, labels] = true_means * held_out_scales
    return scales, scaled_means.max(axis=1) - penalties
