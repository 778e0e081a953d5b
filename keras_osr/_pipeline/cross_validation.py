"""Scores every sample of a frozen encoder with a model that was fitted without its group."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from keras_osr._core.duplicates import find_representatives, label_groups
from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import sample_with_all_classes, shuffle_within_class
from keras_osr._pipeline.calibration_split import MAX_CALIBRATION_SIZE
from keras_osr._pipeline.labeled_dataset import LabeledDataset
from keras_osr._pipeline.linear_probe import solve_linear_head
from keras_osr._pipeline.plan import FEATURE_SCORERS, TrainingPlan
from keras_osr._pipeline.rare_classes import fit_class_scales
from keras_osr.scorers import GaussianProcess, Scorer
from keras_osr.scorers.base import LinearHead
from keras_osr.scorers.kernel import MAX_SAMPLES
from keras_osr_runtime.labels import UNKNOWN


class HeldOutResults(NamedTuple):
    """One entry per independent sample. NaN marks what was not computed for that sample."""

    labels: np.ndarray
    scores: np.ndarray
    is_correct: np.ndarray


class Fold:
    """A linear probe fitted on some samples and tested on the others. Unseen classes become -1."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, is_training: np.ndarray) -> None:
        classes = np.unique(labels[is_training])
        labels = np.where(np.isin(labels, classes), np.searchsorted(classes, labels), UNKNOWN)
        self._embeddings = Embeddings(
            features, np.zeros((len(labels), len(classes)), "float32"), labels
        )
        self._is_training, self.labels = is_training, labels[~is_training]

    def compute_scores(self, scorer: Scorer) -> np.ndarray:
        head, embeddings = (
            (None, self._embeddings) if isinstance(scorer, FEATURE_SCORERS) else self._probe
        )
        scorer = scorer.clone_unfitted()
        scorer.adapt([embeddings[self._is_training]], head)
        return scorer.score_embeddings(embeddings[~self._is_training])

    def check_predictions(self) -> np.ndarray:
        return self._probe[1].predictions[~self._is_training] == self.labels

    @cached_property
    def _probe(self) -> tuple[LinearHead, Embeddings]:
        features, labels = self._embeddings.features, self._embeddings.labels
        kernel, bias = solve_linear_head(features[self._is_training], labels[self._is_training])
        return (kernel, bias), Embeddings(features, features @ kernel + bias, labels)


def fit_and_cross_validate(
    scorer: Scorer,
    embeddings: Embeddings,
    dataset: LabeledDataset,
    linear_head: LinearHead | None,
    plan: TrainingPlan,
) -> HeldOutResults:
    """Fits `scorer` on all samples, and returns the held-out result of each representative.

    `embeddings` has the samples of `dataset` that are not copies.
    """
    labels, rng = embeddings.labels, np.random.default_rng(plan.options.seed)
    groups, duplicates = (a[~dataset.is_copy] for a in (dataset.groups, dataset.duplicate_groups))
    scores, is_correct = np.full((2, len(labels)), np.nan)
    if has_closed_form := type(scorer) is GaussianProcess:
        indices = sample_with_all_classes(labels, MAX_SAMPLES, rng)
        # Near-duplicates together weigh as much as one sample.
        weights = 1 / np.bincount(duplicates[indices])[duplicates[indices]]
        # A scorer that the user names gets no class scales.
        arguments = embeddings[indices], groups[indices], weights, plan.scorer is None
        scores[indices] = _fit_process(scorer, *arguments)
    else:
        scorer.adapt([embeddings], linear_head)
    indices = find_representatives(groups, labels)
    # A fold's model has less data than the final one, which matters most where data is scarce.
    fold_count = 10 if len(labels) <= 1000 and not has_closed_form else 5
    fold_indices = _assign_folds(groups, labels, fold_count, rng)
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        fold = Fold(embeddings.features, labels, ~is_test)
        if not has_closed_form:
            scores[is_test] = fold.compute_scores(scorer)
        if plan.head_recipe is None:
            is_correct[is_test] = fold.check_predictions()
        if np.sum(fold_indices[indices] <= fold_index) >= MAX_CALIBRATION_SIZE:
            break
    return HeldOutResults(labels[indices], scores[indices], is_correct[indices])


def _fit_process(
    scorer: GaussianProcess,
    embeddings: Embeddings,
    groups: np.ndarray,
    weights: np.ndarray,
    scales_classes: bool,
) -> np.ndarray:
    posterior, state = scorer.fit_posterior(embeddings, weights)
    means, stds = posterior.predict_held_out(groups)
    penalties, scales = scorer.caution * stds, np.ones(means.shape[1])
    scores = means.max(axis=1) - penalties
    scores[posterior.find_essential_samples(groups)] = np.nan
    if scales_classes:
        indices = find_representatives(groups, embeddings.labels)
        indices = indices[~np.isnan(scores[indices])]
        labels = embeddings.labels[indices]
        scales, scores[indices] = fit_class_scales(means[indices], penalties[indices], labels)
    scorer.set_state(state | posterior.get_state(scales) | embeddings.dimensions)
    return scores


def _assign_folds(
    groups: np.ndarray, labels: np.ndarray, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    distinct_groups, group_labels = label_groups(groups, labels)
    fold_indices = np.argsort(shuffle_within_class(group_labels, rng)) % fold_count
    return fold_indices[np.searchsorted(distinct_groups, groups)]
