import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from keras_osr import metrics


def test_macro_f1_counts_an_accepted_unknown_as_a_false_positive():
    value = metrics.macro_f1([0, 0, 1, 1, -1, -1], [0, -1, 1, 1, -1, 1])
    assert value == pytest.approx((2 / 3 + 0.8 + 0.5) / 3)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(-1, 4)), min_size=1, max_size=30))
def test_macro_f1_and_confusion_matrix_match_scikit_learn(samples):
    labels, decisions = np.array(samples).T
    expected = sk.f1_score(labels, decisions, average="macro")
    assert metrics.macro_f1(labels, decisions) == pytest.approx(expected)
    np.testing.assert_array_equal(
        metrics.confusion_matrix(labels, decisions, 5),
        sk.confusion_matrix(labels, decisions, labels=[0, 1, 2, 3, 4, -1]),
    )


def test_macro_f1_supports_large_class_indices():
    assert metrics.macro_f1([10**15, -1], [10**15, -1]) == 1


def test_macro_f1_curve_accepts_at_the_threshold_and_rejects_nan():
    thresholds, values = metrics.macro_f1_curve([0, 1, -1, -1], [0, 1, 1, 0], [3, 2, 1, np.nan])
    assert thresholds.tolist() == [1, 2, 3]
    assert values == pytest.approx([(1 + 2 / 3 + 2 / 3) / 3, 1, (1 + 0 + 0.8) / 3])


@pytest.mark.parametrize(
    ("known", "unknown", "percent"),
    [(6, 4, 22.54), (4, 10, 46.55), (4, 50, 72.78), (20, 180, 68.38)],
)
def test_openness_matches_the_published_benchmarks(known, unknown, percent):
    assert 100 * metrics.openness(known, unknown) == pytest.approx(percent, abs=0.005)


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="at least one label"):
        metrics.macro_f1([], [])
    with pytest.raises(ValueError, match="from 0 to 1"):
        metrics.confusion_matrix([0, 1], [0, 2], num_classes=2)
    with pytest.raises(ValueError, match="num_known"):
        metrics.openness(0, 3)
