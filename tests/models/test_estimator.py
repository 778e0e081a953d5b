import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_classifiers_train, check_estimator

import keras_osr as osr
from keras_osr.models import OpenSetClassifier


def generate_data(sample_count, classes=(0, 1, 2), seed=0):
    labels = np.resize(classes, sample_count)
    return 8 * np.eye(4, 6)[labels] + np.random.default_rng(seed).normal(
        size=(sample_count, 6)
    ), labels


@pytest.mark.slow
def test_estimator_passes_scikit_learn_checks():
    # The checks fit on as few as ten samples, which support only a low accept rate.
    classifier = OpenSetClassifier(accept_rate=0.75, unknown_label=-99)
    results = check_estimator(classifier, on_fail=None, on_skip=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert len(results) > 50
    assert failed == {"check_classifiers_train"}
    # That check requires an accuracy of 83%, and thus the default accept rate.
    check_classifiers_train("OpenSetClassifier", OpenSetClassifier())


@pytest.mark.parametrize(
    ("names", "unknown_label", "expected"),
    [
        (["a", "b", "c"], None, "unknown"),
        (np.array([3, 7, 42], "uint8"), None, -1),
        ([-1, 0, 1], 99, 99),
        (["Unknown", "a", "b"], "other", "other"),
        (["a", "b", "c"], -1, -1),
        ([3, 7, 42], "other", "other"),
    ],
)
def test_predict_returns_original_labels(names, unknown_label, expected):
    X, y = generate_data(120)
    classifier = OpenSetClassifier(unknown_label=unknown_label).fit(X, np.array(names)[y])
    assert classifier.predict(8 * np.eye(4, 6)).tolist() == [*names, expected]
    assert classifier.predict_closest(80 * np.eye(3, 6)).tolist() == list(names)


@pytest.mark.parametrize(
    "names", [[0, 1, -1], ["a", "b", "unknown"], ["a", "b", "Unknown"], ["a", "b", -1]]
)
def test_fit_skips_unknown_samples(names):
    X, y = generate_data(120, (0, 1, -1))
    classifier = OpenSetClassifier().fit(X, [names[label] for label in y])
    reference = OpenSetClassifier().fit(X[y >= 0], y[y >= 0])
    assert classifier.classes_.tolist() == names[:2]
    np.testing.assert_array_equal(classifier.p_values(X), reference.p_values(X))
    expected = np.mean(reference.predict(X) == y)
    assert classifier.score(X, [names[label] for label in y]) == expected > 0.85


def test_accept_rate_holds_for_nearest_neighbor_scorer():
    # 1-NN scores 0 on its training samples, so a threshold fitted there would reject all.
    classifier = OpenSetClassifier(scorer=osr.scorers.KNN(1), accept_rate=0.9, calibration_size=0.5)
    X_new, _ = generate_data(3000, seed=1)
    is_accepted = classifier.fit(*generate_data(3000)).predict(X_new) != -1
    assert is_accepted.mean() == pytest.approx(0.9, abs=0.025)
    np.testing.assert_array_equal(is_accepted, classifier.p_values(X_new) > 0.1)
    assert not classifier.scorer.is_adapted

    noisier = X_new + np.random.default_rng(2).normal(size=X_new.shape)
    accept_rate = np.mean(classifier.calibrate(noisier[:1500]).predict(noisier[1500:]) != -1)
    assert accept_rate == pytest.approx(0.9, abs=0.035)


def test_threshold_receives_per_class_and_confidence():
    classifier = OpenSetClassifier(per_class=True, confidence=0.9).fit(*generate_data(600))
    assert classifier.threshold_.values.shape == (3,) and classifier.threshold_.confidence == 0.9


def test_estimator_supports_pipeline_grid_search_and_pickle():
    X, y = generate_data(240, (0, 1, 2, -1))
    # Unknowns far beyond class 0 have the largest logits of all.
    X[y == -1] += 40 * np.eye(6)[0]
    pipeline = make_pipeline(StandardScaler(), OpenSetClassifier())
    grid = {"opensetclassifier__scorer": ["max_logit", ["max_logit", "mahalanobis"]]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert clone(OpenSetClassifier(scorer=osr.scorers.KNN(3))).scorer.num_neighbors == 3


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 2)])
@pytest.mark.parametrize(
    ("estimator", "scorer"),
    [(LogisticRegression(), "fdbd"), (RidgeClassifier(), "vim"), (GaussianNB(), "knn")],
)
def test_custom_estimator_detects_unknown_samples(estimator, scorer, classes):
    classifier = OpenSetClassifier(estimator, scorer=scorer).fit(*generate_data(300, classes))
    X, y = generate_data(200, (*classes, -1), seed=1)
    assert osr.metrics.auroc(y, classifier.score_samples(X)) > 0.9
    np.testing.assert_array_equal(classifier.predict_closest(X), classifier.estimator_.predict(X))
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, generate_data(30), "requires 19 calibration samples, and thus 38"),
        ({}, generate_data(90, (-1, 1)), "set `unknown_label`"),
        ({"accept_rate": 95}, generate_data(90), "pass 0.95"),
        ({"calibration_size": 20}, generate_data(90), "pass 0.2"),
        ({"estimator": SVC(kernel="linear"), "scorer": "vim"}, generate_data(90), "linear"),
        ({"estimator": SVC(decision_function_shape="ovo")}, generate_data(90), "Received: 'ovo'"),
    ],
)
def test_fit_invalid_parameters_or_data_raise(settings, data, message):
    with pytest.raises(ValueError, match=message):
        OpenSetClassifier(**settings).fit(*data)


def test_near_duplicates_and_groups_stay_out_of_calibration():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    sources, new = (rng.normal(6 * np.eye(32)[labels]) for _ in range(2))
    groups = np.repeat(range(200), 3)
    for noise, arguments in [(0.05, ()), (0.7, (groups,))]:
        x = rng.normal(sources[groups], noise)
        classifier = OpenSetClassifier(scorer=osr.scorers.KNN(1)).fit(x, labels[groups], *arguments)
        assert classifier.threshold_.calibration_scores.shape == (40,)
        assert np.mean(classifier.predict(rng.normal(new, noise)) == labels) > 0.88


@pytest.mark.parametrize("time_span", [10.0, 1e7])
def test_timestamp_column_is_classified_and_scored_at_full_resolution(time_span):
    rng, labels = np.random.default_rng(0), np.arange(900) % 3
    timestamps = 1.7e9 + rng.uniform(0, time_span, 900)
    features = np.column_stack([6 * np.eye(3)[labels] + rng.normal(size=(900, 3)), timestamps])
    classifier = OpenSetClassifier().fit(features[:600], labels[:600])
    assert np.mean(classifier.predict_closest(features[600:]) == labels[600:]) > 0.99
    assert classifier.score(features[600:], labels[600:]) > 0.88  # 0.95 minus 3 standard errors.
    late_features = features[600:] + np.array([0, 0, 0, 2 * time_span])
    assert (classifier.predict(late_features) == -1).all()
