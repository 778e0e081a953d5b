import numpy as np
import pytest

from keras_osr import metrics, scorers
from keras_osr._pipeline.cross_validation import Fold
from keras_osr._pipeline.linear_probe import solve_linear_head
from keras_osr._pipeline.scorer_selection import select_scorer

LABELS = np.arange(160) % 4


def make_blobs(separation):
    return np.random.default_rng(0).normal(separation * np.eye(16)[LABELS]).astype("float32")


@pytest.mark.parametrize("is_linear_probe", [True, False])
def test_selection_prefers_mahalanobis_for_noisy_axes(is_linear_probe):
    features = make_blobs(0)
    features[:, 0] += 10 * LABELS
    features[:, 1:] *= 30
    name = scorers.get_name(select_scorer(features, LABELS, is_linear_probe, 0))
    assert name in ["mahalanobis", *["max_logit+mahalanobis"] * is_linear_probe]


@pytest.mark.parametrize("norms_are_noise", [True, False])
def test_selection_normalizes_features_only_if_norms_are_noise(norms_are_noise):
    if norms_are_noise:
        features = make_blobs(6) * np.random.default_rng(1).lognormal(size=(160, 1))
    else:
        features = make_blobs(0) + 2 * (1 + LABELS[:, None])
    assert select_scorer(features, LABELS, False, 0).unit_length == norms_are_noise


def test_two_classes_get_gaussian_process_that_suits_the_features():
    features = np.random.default_rng(0).normal(size=(160, 128))
    assert not select_scorer(features, LABELS % 2, True, 0).unit_length
    assert select_scorer(np.maximum(features, 0), LABELS % 2, True, 0).unit_length


def test_fold_does_not_test_on_its_training_samples():
    fold = Fold(make_blobs(0), LABELS, (np.arange(160) < 100) & (LABELS > 0))
    assert metrics.auroc(fold.labels, fold.compute_scores(scorers.KNN(1))) == pytest.approx(
        0.5, abs=0.12
    )
    assert fold.check_predictions()[fold.labels >= 0].mean() == pytest.approx(1 / 3, abs=0.15)


@pytest.mark.parametrize("labels", [LABELS, LABELS % 2])
@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (50, 1000)])
def test_linear_probe_is_invariant_to_feature_scale(labels, scale, offset):
    features = np.column_stack([make_blobs(8), np.ones(160, "float32")])
    kernel, bias = solve_linear_head(features, labels)
    logits = features @ kernel + bias
    assert (logits.argmax(axis=1) == labels).all()
    rescaled = scale * features + offset
    kernel, bias = solve_linear_head(rescaled, labels)
    np.testing.assert_allclose(rescaled @ kernel + bias, logits, atol=0.05)
