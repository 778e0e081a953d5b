import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from keras_osr import metrics

SCORE = st.one_of(st.integers(-3, 3).map(float), st.floats(-1e6, 1e6))
SAMPLES = st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 2), SCORE), min_size=2, max_size=40)
MIXED_SAMPLES = SAMPLES.filter(lambda samples: len({label < 0 for label, _, _ in samples}) == 2)


def to_columns(samples):
    return (np.array(column) for column in zip(*samples, strict=True))


@pytest.mark.parametrize("index", [0, 1])
def test_evaluate_matches_the_reference_values(reference, index):
    case = reference["ranking"][index]
    result = metrics.evaluate(case["labels"], case["predictions"], case["scores"])
    names = {"auroc": "AUROC", "oscr": "OSCR", "tnr_at_tpr95": "TNR", "dtacc": "DTACC"}
    names |= {"auin": "AP_IN", "auout": "AP_OUT", "accuracy": "accuracy"}
    assert result == pytest.approx({k: case["exact"][v] for k, v in names.items()}, abs=1e-9)
    assert all(type(value) is float for value in result.values())
    assert result["tnr_at_tpr95"] == pytest.approx(case["sphor_code"]["TNR"], abs=1e-9)
    assert 0 <= result["oscr"] - case["arpl_code"]["OSCR"] <= 1 / len(case["labels"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(MIXED_SAMPLES)
def test_metrics_match_pair_counting_and_scikit_learn(samples):
    labels, predictions, scores = to_columns(samples)
    is_known = labels >= 0
    known, unknown = scores[is_known], scores[~is_known]
    wins = (known[:, None] > unknown) + (known[:, None] == unknown) / 2
    is_correct = (labels == predictions)[is_known]
    fpr, tpr, thresholds = sk.roc_curve(is_known, scores, drop_intermediate=False)
    assert metrics.evaluate(labels, predictions, scores) == pytest.approx(
        {
            "accuracy": is_correct.mean(),
            "auroc": sk.roc_auc_score(is_known, scores),
            "oscr": (wins * is_correct[:, None]).mean(),
            "tnr_at_tpr95": 1 - fpr[tpr >= 0.95][0],
            "dtacc": ((tpr + 1 - fpr) / 2).max(),
            "auin": sk.average_precision_score(is_known, scores),
            "auout": sk.average_precision_score(~is_known, -scores),
        }
    )
    assert metrics.auroc(labels, scores) == pytest.approx(wins.mean())
    np.testing.assert_allclose(metrics.roc_curve(labels, scores), (fpr, tpr, thresholds))
    accepted, correct, _ = metrics.oscr_curve(labels, predictions, scores)
    assert np.trapezoid(correct, accepted) == pytest.approx(
        metrics.oscr(labels, predictions, scores)
    )
    rejected, unknown_rejected, _ = sk.roc_curve(~is_known, -scores, drop_intermediate=False)
    assert metrics.known_reject_rate(labels, scores, 0.8) == rejected[unknown_rejected >= 0.8][0]


def test_oscr_curve_ends_at_the_accuracy():
    case = [0, 0, 0, 0, -1, -1], [0, 1, 0, 0, 0, 0], [0.9, 0.8, 0.6, 0.4, 0.7, 0.3]
    accepted, correct, _ = metrics.oscr_curve(*case)
    assert metrics.oscr(*case) == 0.5
    assert (accepted[-1], correct[-1]) == (1.0, 0.75)


def test_both_fpr95_conventions_match_hand_computed_values():
    labels, scores = [0] * 20 + [-1] * 4, -np.array([*range(1, 21), 10.5, 21, 22, 23])
    assert metrics.unknown_accept_rate(labels, scores) == 0.25
    assert metrics.known_reject_rate(labels, scores) == 0.5


def test_unknown_accept_rate_is_unaffected_by_rounding():
    labels, scores = [0] * 100 + [-1], [*range(100), 92.5]
    assert metrics.unknown_accept_rate(labels, scores, 0.07) == 0
    assert metrics.unknown_accept_rate(labels, scores, 0.071) == 1


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, -1, -3, -4], 1.0),
        ([7, 7, 7, 7], 0.5),
        ([1 + 2e-12, 1 + 3e-12, 1, 1 + 1e-12], 1.0),
        ([0.0, 0.0, -0.0, -0.0], 0.5),
        ([np.nan, np.nan, -1e30, 0], 0.0),
        ([-1e30, 0, np.nan, np.nan], 1.0),
        ([np.inf, np.nan, np.inf, np.nan], 0.5),
    ],
)
def test_auroc_handles_ties_close_scores_and_nan(scores, expected):
    assert metrics.auroc([0, 1, -1, -1], scores) == expected


@pytest.mark.parametrize(("labels", "accuracy"), [([0, 1, 2], 2 / 3), ([-1, -1, -1], np.nan)])
def test_evaluate_without_known_or_unknown_samples_returns_nan_and_warns_once(labels, accuracy):
    with pytest.warns(metrics.UndefinedMetricWarning, match="with the label -1") as records:
        result = metrics.evaluate(labels, [0, 1, 1], [1.0, 2.0, 3.0])
    assert [warning.filename for warning in records] == [__file__]
    assert result.pop("accuracy") == pytest.approx(accuracy, nan_ok=True)
    assert np.isnan(list(result.values())).all()


def test_evaluate_on_empty_input_returns_nan():
    with pytest.warns(metrics.UndefinedMetricWarning, match="0 known and 0 unknown"):
        assert np.isnan(list(metrics.evaluate([], [], []).values())).all()


def test_oscr_accepts_one_hot_labels_and_read_only_columns():
    scores = np.array([[3.0], [np.nan], [2.0]], dtype="float32")
    scores.flags.writeable = False
    assert metrics.oscr([[1, 0], [0, 1], [0, 0]], [[0], [1], [1]], scores) == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, -1], [0, 0], [1.0]), "one value for each of the 2 labels"),
        (([0, -1], [0, 0], np.eye(2)), r"logits.max\(axis=1\)"),
        (([0, -1], -np.eye(2), [1, 2]), r"logits.argmax\(axis=1\)"),
        (([0, -1], None, [1, 2]), "`predictions` must have one value"),
        (([0, -1], [0.3, 0.7], [1, 2]), "`predictions` must be valid labels"),
        (([0, -2], [0, 0], [1, 2]), "-1 for unknown"),
        (([0, -1], [0, 0], ["a", "b"]), "real numbers"),
    ],
)
def test_invalid_arguments_raise_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.evaluate(*arguments)


def test_percentage_as_rate_raises_value_error():
    with pytest.raises(ValueError, match=r"pass 0\.95"):
        metrics.unknown_accept_rate([0, -1], [1, 0], 95)
