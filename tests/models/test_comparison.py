import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_osr as osr
from keras_osr.models import compare_on_arrays

CENTERS = np.vstack([4 * np.eye(3, 8), np.full(8, 0.5)])
Y_TRAIN, Y_TEST = np.arange(90) % 3, np.arange(60) % 4 - 1
X_TRAIN, X_TEST = (
    np.abs(CENTERS[y] + np.random.default_rng(len(y)).normal(size=(len(y), 8))).astype("float32")
    for y in (Y_TRAIN, Y_TEST)
)


def build_classifier(head):
    return keras.Sequential([keras.Input((8,)), keras.layers.ReLU(), head])


@pytest.fixture(scope="module")
def model():
    model = build_classifier(keras.layers.Dense(3, activation="softmax"))
    model.set_weights([np.eye(8, 3), np.zeros(3)])
    return model


class CountingDataset:
    """Counts how often it is iterated."""

    def __init__(self, x, y):
        self.batches, self.pass_count = [(x[:32], y[:32]), (x[32:], y[32:])], 0

    def __iter__(self):
        self.pass_count += 1
        return iter(self.batches)


def test_compare_scorers_ranks_every_scorer_in_one_pass(model):
    train, test = CountingDataset(X_TRAIN, Y_TRAIN), CountingDataset(X_TEST, Y_TEST)
    comparison = osr.compare_scorers(model, train, x_test=test)
    assert (train.pass_count, test.pass_count) == (1, 1)
    assert set(comparison.results) > set(osr.scorers.NAMES) and not comparison.unsupported
    aurocs = [result["auroc"] for result in comparison.results.values()]
    assert aurocs == sorted(aurocs, reverse=True)
    expected = roc_auc_score(Y_TEST >= 0, X_TEST[:, :3].max(axis=1))
    assert comparison.results["max_logit"]["auroc"] == pytest.approx(expected)
    lines = str(comparison).splitlines()
    assert len({len(line) for line in lines}) == 1
    assert lines[2].split()[1:4] == [comparison.best, "|", f"{aurocs[0]:.4f}"]


def test_prototype_head_warns_and_lists_unsupported_scorers():
    model = build_classifier(osr.layers.EuclideanPrototypes(3))
    model.set_weights([CENTERS[:3]])
    with pytest.warns(UserWarning, match="rank in reverse"):
        comparison = osr.compare_scorers(model, X_TRAIN, Y_TRAIN, X_TEST, Y_TEST)
    assert set(comparison.unsupported) == {"vim", "react", "scale", "fdbd"}
    assert "- vim: ViM " in str(comparison)
    assert min(result["auroc"] for result in comparison.results.values()) > 0.5


def test_compare_on_arrays_without_features_skips_feature_scorers():
    train, test = (None, X_TRAIN[:, :3], Y_TRAIN), (None, X_TEST[:, :3], Y_TEST)
    scorers = ["energy", osr.scorers.Energy(9.0), "knn"]
    comparison = compare_on_arrays(train, test, scorers=scorers)
    assert set(comparison.results) == {"energy", "energy [1]"}
    assert "needs features" in comparison.unsupported["knn"]
    assert compare_on_arrays(train, test, scorers={"custom": "gen"}).best == "custom"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_test": np.abs(Y_TEST)}, "Received: 0 unknown of 60"),
        ({"y_train": None}, "needs labels"),
        ({"x_test": X_TEST[:, :7]}, "must have shape"),
        ({"x_test": None}, "`x_test` must"),
        ({"scorers": "knn"}, "list or dict"),
        ({"scorers": ["kn"]}, "Did you mean 'knn'"),
    ],
)
def test_compare_scorers_invalid_arguments_raise(model, arguments, message):
    valid_arguments = {"y_train": Y_TRAIN, "x_test": X_TEST, "y_test": Y_TEST}
    with pytest.raises(ValueError, match=message):
        osr.compare_scorers(model, X_TRAIN, **valid_arguments | arguments)
