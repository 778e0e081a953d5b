"""Selects a scorer without unknown samples, by leave-classes-out cross-validation."""

from statistics import fmean

import numpy as np

from keras_osr import metrics, scorers
from keras_osr._core.sampling import rank_within_class, sample_with_all_classes
from keras_osr._pipeline.cross_validation import Fold
from keras_osr._pipeline.rare_classes import find_rare_classes

_MIN_CLASS_COUNT = 3
_MIN_CLASS_SIZE = 5
_FOLD_COUNT = 5
_MAX_SAMPLE_COUNT = 4000
_MIN_RELU_FEATURE_COUNT = 128


def select_scorer(
    features: np.ndarray, labels: np.ndarray, is_linear_probe: bool, seed: int
) -> scorers.Scorer:
    """Returns the candidate that best detects held-out classes. The samples are independent."""
    # The norm of ReLU features is mostly noise. That of other features is informative.
    is_relu = bool(features.shape[1] >= _MIN_RELU_FEATURE_COUNT and features.min() >= 0)
    default = scorers.GaussianProcess(unit_length=is_relu)
    # Multipliers of 1 - AUROC. A few classes are weak evidence about all others, and the default is
    # seldom far from the best, so another scorer must win by a margin.
    multipliers = {
        default: 1.0,
        scorers.GaussianProcess(unit_length=not is_relu): 1.25,
        scorers.get("mahalanobis"): 1.5,
    }
    # The folds have linear probes, and the logits of a rare class are low.
    if is_linear_probe and not find_rare_classes(labels).any():
        multipliers[scorers.get("max_logit+mahalanobis")] = 1.25
    folds = _build_folds(features, labels, np.random.default_rng(seed))

    def compute_error(scorer: scorers.Scorer) -> float:
        auroc = fmean(metrics.auroc(fold.labels, fold.compute_scores(scorer)) for fold in folds)
        return multipliers[scorer] * (1 - auroc)

    return min(multipliers, key=compute_error) if folds else default


def _build_folds(features: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> list[Fold]:
    """Each fold holds out some classes as unknown, and 20% of the other samples as known."""
    indices = rng.permutation(sample_with_all_classes(labels, _MAX_SAMPLE_COUNT, rng))
    classes = np.flatnonzero(np.bincount(labels[indices]) >= _MIN_CLASS_SIZE)
    if len(classes) < _MIN_CLASS_COUNT:
        return []
    indices = indices[np.isin(labels[indices], classes)]
    features, labels = features[indices], labels[indices]
    class_sets = np.array_split(rng.permutation(classes), min(len(classes), 2 * _FOLD_COUNT))
    # With few classes, each is held out more than once, so that every sample is tested as known.
    class_sets *= -(-_FOLD_COUNT // len(class_sets))
    fold_indices = rank_within_class(labels) % _FOLD_COUNT
    return [
        Fold(features, labels, (fold_indices != index % _FOLD_COUNT) & ~np.isin(labels, unknowns))
        for index, unknowns in enumerate(class_sets)
    ]
