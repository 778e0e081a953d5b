"""Models and data that violate a scorer's assumptions."""

import warnings

import numpy as np
import pytest

import keras_osr as osr
from keras_osr.scorers import KNN, NAMES, OpenMax, UnsupportedModelError, get


def fit_on_points(scorer, points, labels):
    scorer = osr.scorers.get(scorer)
    scorer.adapt([(np.array(points), np.eye(2)[labels], np.array(labels))])
    return lambda queries: scorer.predict(np.zeros((len(queries), 2)), queries)


@pytest.mark.parametrize("name", ["max_softmax", "max_logit", "energy", "gen"])
def test_logit_scorers_rank_peaked_logits_above_uniform_logits(name):
    confident, flat = osr.scorers.get(name).predict([[10, 0, 0], [0, 0, 0]])
    assert confident > flat


def test_default_scorer_does_not_saturate():
    scorer = osr.scorers.get(osr.scorers.DEFAULT)
    low, high = scorer.predict([[30, 0], [60, 0]])
    assert low < high


def test_mahalanobis_rejects_a_point_far_from_every_class():
    labels = np.arange(200) % 2
    points = np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.1, (200, 2))
    score = fit_on_points("mahalanobis", points[:100], labels[:100])
    threshold = osr.thresholds.Conformal()
    threshold.adapt(score(points[100:]))
    assert threshold.decide(score([[1, 0], [100, 0]]), [0, 0]).tolist() == [0, -1]


@pytest.mark.parametrize("repeat_count", [1, 50])
def test_mahalanobis_penalizes_directions_of_zero_variance(repeat_count):
    points, labels = [(-1, 0), (1, 0), (9, 0), (11, 0)] * repeat_count, [0, 0, 1, 1] * repeat_count
    off_span, in_span = fit_on_points("mahalanobis", points, labels)([(0, 1), (1, 0)])
    assert -np.inf < off_span < in_span < 0


@pytest.mark.parametrize("name", [name for name in NAMES if get(name).needs_features])
def test_scorers_support_fewer_samples_than_features(name):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(4, 128)) * [[1], [1], [1], [0.2]]
    labels = np.array([0, 1, 2] * 30 + [-1] * 30)
    features = np.maximum(centers[labels] + rng.normal(0, 0.5, (120, 128)), 0)
    kernel = (centers[:3] - centers[:3].mean(axis=0)).T / 10
    scorer, logits = osr.scorers.get(name), features @ kernel
    scorer.adapt([(features[:60], logits[:60], labels[:60])], (kernel, np.zeros(3)))
    scores = scorer.predict(logits[60:], features[60:])
    assert osr.metrics.auroc(labels[60:], scores) > 0.9
    assert name != "mahalanobis" or (scores < 0).all()


def test_scorers_support_classes_with_one_or_no_sample(scorer_data, name):
    indices = np.flatnonzero((scorer_data.labels < 2) | (np.arange(480) == 2))
    sparse = scorer_data.replace(
        features=scorer_data.features[indices], labels=scorer_data.labels[indices]
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        scores = sparse.compute_scores(name)
    is_evaluated = scorer_data.test_labels < 2
    assert np.isfinite(scores).all()
    assert osr.metrics.auroc(scorer_data.test_labels[is_evaluated], scores[is_evaluated]) > 0.9


@pytest.mark.parametrize("name", ["mahalanobis", "relative_mahalanobis", "knn", "nnguide"])
def test_scorers_support_one_sample_in_every_class(name):
    at_sample, between = fit_on_points(name, [(1, 0), (0, 1)], [0, 1])([(1, 0), (0.5, 0.5)])
    assert at_sample > between


def test_openmax_warns_for_a_class_with_no_correct_sample():
    logits = 5 * np.eye(3)[[0, 0, 1, 1, 0, 1]] + np.random.default_rng(0).normal(0, 0.3, (6, 3))
    scorer = OpenMax(tail_size=20)
    with pytest.warns(UserWarning, match=r"Classes \[2\]"):
        scorer.adapt([(None, logits, np.array([0, 0, 1, 1, 2, 2]))])
    scores = scorer.predict([logits[:2].mean(axis=0), [0, 0, 5]])
    assert 1 >= scores[0] > scores[1] >= 0


@pytest.mark.parametrize("offset", [-50, -4, 100])
def test_logit_offset_does_not_invert_the_ranking(scorer_data, name, offset):
    assert scorer_data.replace(bias=scorer_data.bias + offset).compute_auroc(name) > 0.9


@pytest.mark.parametrize("name", sorted(set(osr.scorers.NAMES) - {"feature_norm"}))
def test_negative_features_do_not_invert_the_ranking(scorer_data, name):
    shifted = scorer_data.replace(
        features=scorer_data.features - 1.2, test_features=scorer_data.test_features - 1.2
    )
    assert shifted.features.sum(axis=1).max() < 0
    assert shifted.compute_auroc(name) > 0.9


def test_nnguide_with_two_negative_factors_scores_lowest(scorer_data):
    scorer = scorer_data.fit_scorer("nnguide")
    opposite = scorer.predict(scorer_data.logits - 100, -scorer_data.features)
    assert opposite.max() < scorer_data.compute_scores("nnguide").min()


def test_knn_default_k_is_half_of_a_small_class_size(scorer_data):
    small = scorer_data.replace(features=scorer_data.features[:40], labels=scorer_data.labels[:40])
    np.testing.assert_array_equal(small.compute_scores("knn"), small.compute_scores(KNN(5)))


@pytest.mark.parametrize("name", ["vim", "react", "scale", "fdbd", "energy+vim"])
def test_adapt_without_linear_head_raises_before_reading_batches(name):
    with pytest.raises(UnsupportedModelError, match="linear function"):
        osr.scorers.get(name).adapt(1 / 0 for _ in range(1))


def test_adapt_on_unsupported_features_raises(scorer_data):
    with pytest.raises(UnsupportedModelError, match="inverts the ranking"):
        scorer_data.replace(kernel=scorer_data.kernel - 1).fit_scorer("scale")
    with pytest.raises(UnsupportedModelError, match="sparse features"):
        scorer_data.replace(features=np.maximum(scorer_data.features - 4.5, 0)).fit_scorer("react")
    with pytest.raises(UnsupportedModelError, match="training features, 24"):
        scorer_data.fit_scorer(osr.scorers.ViM(24))


def test_combination_with_a_constant_member_is_finite(scorer_data):
    assert (
        scorer_data.replace(kernel=100 * scorer_data.kernel).compute_auroc("max_softmax+knn") > 0.9
    )
