import math
from fractions import Fraction

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from keras_osr.thresholds import Conformal, min_calibration_size


def fit_conformal(scores, predictions=None, labels=None, **options):
    threshold = Conformal(**options)
    threshold.adapt(scores, predictions, labels)
    return threshold


def simulate_thresholds(samples, **options):
    """Returns one threshold per row of calibration scores, by treating each row as a class."""
    run_count, size = samples.shape
    return fit_conformal(
        samples.ravel(), np.repeat(np.arange(run_count), size), per_class=True, **options
    ).values


@pytest.mark.parametrize(("confidence", "rank"), [(None, 96), (0.95, 99)])
def test_threshold_of_consecutive_integers_has_the_conformal_rank(confidence, rank):
    threshold = fit_conformal(-np.arange(1, 101), confidence=confidence)
    assert threshold.values == pytest.approx([-rank], abs=0.01)
    scores = np.array([-rank, -rank - 0.5], "float32")
    assert keras.ops.convert_to_numpy(threshold(scores, np.array([3, 3]))).tolist() == [3, -1]


@pytest.mark.parametrize(
    ("rate", "confidence", "min_size"),
    [(0.95, None, 19), (0.95, 0.95, 59), (0.9, None, 9), (0.99, None, 99), (0.99, 0.9, 230)],
)
def test_too_few_samples_error_states_the_minimum(rate, confidence, min_size):
    assert min_calibration_size(rate, confidence) == min_size
    threshold = fit_conformal(np.arange(min_size), accept_rate=rate, confidence=confidence)
    assert threshold.values == pytest.approx([0], abs=0.02)
    with pytest.raises(ValueError, match=f"at least {min_size} .* Received: {min_size - 1}"):
        fit_conformal(np.arange(min_size - 1), accept_rate=rate, confidence=confidence)


def test_per_class_error_lists_the_small_classes():
    with pytest.raises(ValueError, match=r"at least 19 .* \(1, 4\), \(2, 0\)"):
        fit_conformal(np.arange(30), [0] * 26 + [1] * 4, per_class=True, num_classes=3)


@pytest.mark.parametrize("size", [19, 30, 100])
def test_coverage_holds_on_average(size):
    accept_rates = 1 - simulate_thresholds(np.random.default_rng(0).random((2000, size))).astype(
        float
    )
    expected = math.ceil(Fraction(95, 100) * (size + 1)) / (size + 1)
    assert expected >= 0.95
    assert accept_rates.mean() == pytest.approx(
        expected, abs=3 * accept_rates.std() / math.sqrt(len(accept_rates))
    )


def test_coverage_holds_with_ties():
    thresholds = simulate_thresholds(np.random.default_rng(0).poisson(3, (1000, 40)))
    assert stats.poisson.sf(np.ceil(thresholds) - 1, 3).mean() >= 0.95


def test_confidence_holds_for_single_calibration_sets():
    samples = np.random.default_rng(0).random((1000, 200))
    assert np.mean(1 - simulate_thresholds(samples, confidence=0.95) >= 0.95) >= 0.95
    assert np.mean(1 - simulate_thresholds(samples) >= 0.95) < 0.7


def test_per_class_coverage_holds_for_each_predicted_class():
    rng = np.random.default_rng(0)
    predictions = rng.integers(3, size=30_000)
    scores = rng.normal(5.0 * predictions)
    labels = rng.integers(3, size=15_000)
    threshold = fit_conformal(scores[:15_000], predictions[:15_000], labels, per_class=True)
    decisions = threshold.decide(scores[15_000:], predictions[15_000:])
    for index in range(3):
        assert np.mean(decisions[predictions[15_000:] == index] == index) == pytest.approx(
            0.95, abs=0.012
        )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    size=st.sampled_from([99, 119, 150, 199]),
    percent=st.sampled_from([50, 70, 80, 90, 95]),
    confidence=st.sampled_from([None, 0.8, 0.95]),
    per_class=st.booleans(),
    levels=st.sampled_from([1, 4, 10_000]),
)
def test_p_values_call_and_decide_agree(size, percent, confidence, per_class, levels):
    rng = np.random.default_rng(size)
    count = size * (1 + per_class)
    scores, predictions = rng.integers(levels, size=count) * 1.0, np.arange(count) % 2
    threshold = fit_conformal(
        scores, predictions, accept_rate=percent / 100, confidence=confidence, per_class=per_class
    )
    thresholds = threshold.values
    queries = np.concatenate([scores, scores - 0.5, thresholds, np.nextafter(thresholds, -np.inf)])
    queries, classes = queries.astype("float32"), np.arange(len(queries)) % 2
    decisions, p_values = threshold.decide(queries, classes), threshold.p_values(queries, classes)
    np.testing.assert_array_equal(
        keras.ops.convert_to_numpy(threshold(queries, classes)), decisions
    )
    np.testing.assert_array_equal(p_values > 1 - percent / 100, decisions >= 0)
    np.testing.assert_array_equal(p_values > (100 - percent) / 100, decisions >= 0)


def test_p_values_match_the_formulas():
    scores, queries = np.arange(100.0), np.array([-1, 0, 41.5, 99])
    at_most = (scores <= queries[:, None]).sum(axis=1)
    np.testing.assert_allclose(fit_conformal(scores).p_values(queries), (at_most + 1) / 101)
    bounds = fit_conformal(scores, confidence=0.9).p_values(queries)
    np.testing.assert_allclose(stats.binom.sf(at_most[:3], 100, bounds[:3]), 0.9)
    assert bounds[3] == 1


@pytest.mark.parametrize("tied", [0.0, 1.0, -37.25, 1e6])
def test_tolerance_accepts_a_tie_with_rounding_error(tied):
    threshold = fit_conformal(np.full(50, tied))
    perturbed = tied - 5e-5 * (1 + abs(tied))
    assert threshold.decide([perturbed, tied - 1e-3 * (1 + abs(tied))], [0, 0]).tolist() == [0, -1]


def test_tolerance_scales_with_the_score_spread():
    mostly_duplicates = fit_conformal(np.r_[np.zeros(90), -3, 1:10])
    assert mostly_duplicates.decide([-1e-4, -1e-2], [0, 0]).tolist() == [0, -1]
    saturated = fit_conformal(1 - np.random.default_rng(0).exponential(3e-6, 100))
    assert saturated.decide([1 - 1e-5, 1 - 5e-5], [0, 0]).tolist() == [0, -1]


@pytest.mark.every_backend
def test_non_finite_scores_and_invalid_classes_are_rejected():
    threshold = fit_conformal(np.arange(40), np.arange(40) % 2, per_class=True)
    scores = np.array([np.nan, np.inf, -np.inf, 50, 50], "float32")
    decisions = threshold(scores, np.array([0, 0, 0, 2, 1]))
    assert keras.ops.convert_to_numpy(decisions).tolist() == [-1, -1, -1, -1, 1]
    assert threshold.decide(scores[:3], [0, 0, 0]).tolist() == [-1, -1, -1]
    assert threshold.p_values(scores[:3], [0, 0, 0]).tolist() == [0, 0, 0]


def test_adapt_ignores_unknown_and_includes_misclassified_samples():
    scores = np.r_[np.nan, -100, np.arange(19)]
    threshold = fit_conformal(scores, np.zeros(21, int), [-1, -1, 1] + [0] * 18)
    assert threshold.values == pytest.approx([0], abs=0.01)


def test_second_adapt_replaces_the_state_unless_it_raises():
    threshold = fit_conformal(np.arange(19))
    threshold.decide([0], [0])
    threshold.adapt(np.arange(30) + 100)
    with pytest.raises(ValueError, match="at least 19"):
        threshold.adapt([1.0])
    assert threshold.values == pytest.approx([100], abs=0.01)
    assert len(threshold.weights) == 2


@pytest.mark.every_backend
def test_saved_model_restores_the_threshold(tmp_path):
    threshold = fit_conformal(
        np.arange(80), np.arange(80) % 2, accept_rate=0.8, per_class=True, confidence=0.9
    )
    inputs = [keras.Input(()), keras.Input((), dtype="int32")]
    keras.Model(inputs, threshold(*inputs)).save(tmp_path / "threshold.keras")
    loaded = keras.saving.load_model(tmp_path / "threshold.keras").layers[-1]
    assert loaded.get_config() == threshold.get_config()
    np.testing.assert_array_equal(loaded.values, threshold.values)
    np.testing.assert_array_equal(loaded.p_values([9], [1]), threshold.p_values([9], [1]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: Conformal(95), "pass 0.95"),
        (lambda: Conformal(1.0), "accept_rate"),
        (lambda: Conformal(confidence=95), "pass 0.95"),
        (lambda: Conformal(0.9, 0.95), "per_class"),
        (lambda: fit_conformal([]), "Received: none"),
        (lambda: fit_conformal([1, 2], [0, 0], [-1, -1]), "Received: none"),
        (lambda: fit_conformal([1, np.nan]), r"finite.*\[1\]"),
        (lambda: fit_conformal(np.ones((20, 2))), r"shape \(num_samples,\)"),
        (lambda: fit_conformal([1, 2], [0]), "length of `scores`"),
        (lambda: fit_conformal([1, 2], [0, -1]), "before rejection"),
        (lambda: fit_conformal([1, 2], per_class=True), "require `predictions`"),
    ],
)
def test_invalid_arguments_raise_value_error(function, message):
    with pytest.raises(ValueError, match=message):
        function()


def test_call_before_adapt_raises():
    with pytest.raises(RuntimeError, match="adapt"):
        Conformal()(np.ones(1), np.zeros(1, int))


def test_accepted_range_matches_simulated_quantiles():
    # For uniform scores, a threshold t accepts 1 - t. Of 99 scores, t is the fifth lowest.
    accept_rates = 1 - np.sort(np.random.default_rng(0).random((20_000, 99)))[:, 4]
    expected = np.quantile(accept_rates, [0.025, 0.975])
    np.testing.assert_allclose(Conformal(0.95).accepted_range(99), expected, atol=2e-3)
