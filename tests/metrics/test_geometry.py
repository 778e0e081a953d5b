import numpy as np
import pytest

from keras_osr import metrics


def test_metrics_match_the_paper_formulas_and_ignore_unknown_samples(reference):
    case = reference["geometry"]
    features, labels = [[9.0] * 5, *case["features"]], [-1, *case["labels"]]
    for name, expected in case["paper_formula"].items():
        assert getattr(metrics, name)(features, labels) == pytest.approx(expected, abs=1e-9)


def test_alignment_with_a_zero_vector_is_the_mean_over_pairs():
    normalized = np.array([[1.0, 0.0], [0.6, 0.8], [0.0, 0.0]])
    expected = ((normalized[:, None] - normalized) ** 2).sum(axis=-1).mean()
    assert metrics.alignment(normalized * [[3], [50], [1]], [7, 7, 7]) == pytest.approx(expected)


@pytest.mark.parametrize("num_classes", [2, 3])
def test_norm_and_semantic_index_separate_norm_from_direction(num_classes):
    rng = np.random.default_rng(0)
    labels = np.tile(np.arange(-1, num_classes), 100)
    directions = np.eye(4)[labels] + rng.normal(0, 0.05, (len(labels), 4))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    by_direction = directions * rng.uniform(1, 9, (len(labels), 1))
    by_norm = rng.permutation(directions) * np.where(labels < 0, 1, 5)[:, None]
    assert metrics.semantic_index(directions, labels, by_direction, labels) > 0.99
    assert metrics.semantic_index(directions, labels, by_norm, labels) < 0.6
    assert metrics.norm_index(by_norm, labels) == 1
    assert metrics.norm_index(by_direction, labels) < 0.6


def test_norm_index_ranks_non_finite_features_lowest():
    assert metrics.norm_index([[1.0], [np.inf], [np.nan]], [0, -1, -1]) == 1


def test_too_few_classes_return_nan_with_a_warning():
    features = np.eye(2)
    with pytest.warns(metrics.UndefinedMetricWarning) as records:
        assert np.isnan(metrics.alignment(features, [-1, -1]))
        assert np.isnan(metrics.uniformity(features, [0, -1]))
        assert np.isnan(metrics.semantic_index(features, [0, 0], features, [0, -1]))
    assert len(records) == 3


def test_invalid_shapes_raise_value_error():
    with pytest.raises(ValueError, match=r"shape \(2, num_features\)"):
        metrics.alignment(np.zeros((2, 3, 3)), [0, 1])
    with pytest.raises(ValueError, match="same number of columns"):
        metrics.semantic_index(np.eye(2), [0, 1], np.eye(3), [0, 1, -1])
