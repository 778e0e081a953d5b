"""The decisions of `osr.train` at its defaults, on synthetic features."""

import numpy as np
import pytest

import keras_osr as osr
from keras_osr._core.embeddings import Embeddings
from keras_osr._pipeline.cross_validation import fit_and_cross_validate
from keras_osr._pipeline.labeled_dataset import load_labeled_dataset
from keras_osr._pipeline.plan import TrainingPlan
from keras_osr._pipeline.rare_classes import fit_class_scales, oversample_rare_classes
from keras_osr.methods.runner import RunOptions

DIMENSION = 48
RECIPE = osr.methods.get("gcpl")  # A trained head, which cross-validation does not refit.


def make_features(labels, seed, separation=6):
    return np.random.default_rng(seed).normal(separation * np.eye(DIMENSION)[labels])


def make_labels(*counts):
    return np.repeat(range(len(counts)), counts)


def measure_rates(recognizer):
    """Returns the fraction of each class accepted as that class, and of unknowns rejected."""
    labels = make_labels(*[500] * (recognizer.num_classes + 1))
    decisions = recognizer.recognize(make_features(labels, 99), 4096).labels
    *known, unknown = decisions.reshape(-1, 500)
    return np.mean(known == np.arange(len(known))[:, None], axis=1), np.mean(unknown == osr.UNKNOWN)


def test_small_dataset_fits_every_sample_and_does_not_depend_on_seed():
    y = make_labels(40, 40, 40)
    first, second = (osr.train(make_features(y, 0), y, seed=seed, verbose=0) for seed in (0, 1))
    assert first.training_summary.num_trained == first.scorer.anchors.shape[1] == 120
    assert "on 120 cross-validated scores" in str(first.training_summary).replace("\n ", "")
    assert first.threshold.values == pytest.approx(second.threshold.values)
    known, unknown = measure_rates(first)
    assert known.mean() == pytest.approx(0.95, abs=0.035)
    assert unknown > 0.9
    for factor in (1e6, 1e-3):
        assert set(first.recognize(factor * make_features(y, 1)).labels) == {osr.UNKNOWN}
    with pytest.raises(ValueError, match="must be held-out data"):
        first.calibrate(make_features(y, 0), accept_rate=0.9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run_count", "max_bias"),
    # Leave-one-out is unbiased. A fold has a tenth less data, and thus lowers the threshold.
    [("gaussian_process", 150, 0), ("mahalanobis", 40, 0.05)],
)
def test_cross_validated_accept_rate_holds_on_average(name, run_count, max_bias):
    y, rates = make_labels(20, 20), []
    plan = TrainingPlan("frozen", RECIPE, RECIPE, None, None, RunOptions(0, None, 0))
    scorer, threshold = osr.scorers.get(name), osr.thresholds.Conformal(0.8)
    for seed in range(run_count):
        x, logits = make_features(y, seed), np.zeros((40, 2))
        embeddings = Embeddings.from_arrays(x, logits, y)
        results = fit_and_cross_validate(scorer, embeddings, load_labeled_dataset(x, y), None, plan)
        threshold.adapt(results.scores)
        rates.append(
            np.mean(scorer.predict(logits, make_features(y, 1000 + seed)) >= threshold.values)
        )
    # One run has a standard deviation of 0.09.
    tolerance = 3 * 0.09 / np.sqrt(run_count)
    assert -tolerance < np.mean(rates) - 0.81 < tolerance + max_bias


@pytest.mark.parametrize("confidence", [None, pytest.param(0.5, marks=pytest.mark.slow)])
def test_near_duplicates_do_not_change_the_rates(confidence):
    y = make_labels(60, 60, 60)
    x = make_features(y, 0)
    frames = np.random.default_rng(1).normal(np.repeat(x, 3, axis=0), 0.15)
    clean = osr.train(x, y, confidence=confidence, verbose=0)
    repeated = osr.train(frames, np.repeat(y, 3), confidence=confidence, verbose=0)
    assert repeated.training_summary.num_near_duplicates == 360
    (known, unknown), expected = measure_rates(repeated), measure_rates(clean)
    assert (known.mean(), unknown) == pytest.approx((expected[0].mean(), expected[1]), abs=0.03)


def test_groups_keep_the_accept_rate_for_new_subjects():
    # Samples of one subject share half of their variance, which no gap reveals.
    subjects = np.repeat(range(90), 4)
    x = make_features(np.arange(90) % 3, 0)[subjects]
    centers = 6 * np.eye(DIMENSION)[subjects % 3]
    x = centers + (x - centers + make_features(subjects % 3, 1, 0)) / np.sqrt(2)
    grouped = osr.train(x, subjects % 3, groups=subjects.astype(str), verbose=0)
    ungrouped = osr.train(x, subjects % 3, verbose=0)
    assert measure_rates(grouped)[0].mean() > 0.92 > 0.85 > measure_rates(ungrouped)[0].mean()


@pytest.mark.parametrize("counts", [(100, 8, 100), (80, 3, 80, 80), (60, 6)])
def test_rare_class_is_recognized_and_reported(counts):
    y = make_labels(*counts)
    recognizer = osr.train(make_features(y, 0), y, verbose=0)
    known, unknown = measure_rates(recognizer)
    assert known.min() > 0.8
    assert unknown > 0.6
    summary = recognizer.training_summary
    assert (summary.scorer, summary.atypical_classes) == ("gaussian_process", [1])
    assert f"- 1: {summary.class_results[1].num_accepted} of {counts[1]} accepted" in str(summary)


def test_many_classes_with_one_anchor_each_keep_both_rates():
    rng, y = np.random.default_rng(0), np.repeat(range(60), 7)
    centers = rng.normal(0, 1.5, (90, 64))
    scorer = osr.scorers.GaussianProcess(num_anchors=50)
    recognizer = osr.train(rng.normal(centers[y]), y, scorer=scorer, verbose=0)
    is_accepted = recognizer.recognize(rng.normal(centers.repeat(20, axis=0))).labels != osr.UNKNOWN
    for known in (is_accepted[:1000], is_accepted[1000:1200]):
        assert known.mean() == pytest.approx(0.95, abs=0.04)
    assert is_accepted[1200:].mean() < 0.02


def test_summary_lists_class_that_does_worse():
    y = make_labels(100, 100, 100)
    x = (
        make_features(y, 0)
        + np.random.default_rng(1).normal(size=(300, DIMENSION)) * (y == 2)[:, None]
    )
    assert osr.train(x, y, verbose=0).training_summary.atypical_classes == [2]


def test_class_scale_of_each_score_is_fitted_without_its_sample():
    rng, labels = np.random.default_rng(0), make_labels(40, 7)
    true_means = np.where(labels, rng.uniform(0.2, 0.5, 47), rng.uniform(0.8, 1, 47))
    means, penalties = np.eye(2)[labels] * true_means[:, None], rng.uniform(1, 1.1, 47)
    scales, scores = fit_class_scales(means, penalties, labels)
    assert scales[0] == 1 and scales[1] > 2
    for index in range(40, 47):
        rest = np.arange(47) != index
        scale = fit_class_scales(means[rest], penalties[rest], labels[rest])[0][1]
        assert scores[index] == pytest.approx(scale * true_means[index] - penalties[index])


def test_oversampling_repeats_rare_classes_only():
    labels = make_labels(100, 8, 70)
    assert np.bincount(labels[oversample_rare_classes(labels)]).tolist() == [100, 104, 70]
