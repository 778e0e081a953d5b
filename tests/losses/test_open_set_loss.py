import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import keras_osr as osr
from keras_osr.losses import ARPL, GCPL, RPL, CDLoss, GvMFSL

LOGITS = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
LABELS = np.array([0, 2, -1, 1, -1])
IS_KNOWN = LABELS >= 0
ONE_HOT = np.eye(3)[LABELS] * IS_KNOWN[:, None]


def compute_cosine_distance(vectors):
    return 1 - (vectors * ONE_HOT).sum(axis=1)[IS_KNOWN] / np.linalg.norm(vectors, axis=1)[IS_KNOWN]


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 2**32 - 1), st.floats(0, 0.9), st.floats(0, 3))
def test_loss_with_soft_labels_matches_numpy(seed, smoothing, weight):
    rng = np.random.default_rng(seed)
    logits, labels = rng.normal(size=(5, 3)) * 5, rng.uniform(0.01, 2, size=(5, 3))
    targets = labels / labels.sum(axis=1, keepdims=True)
    smoothed = (1 - smoothing) * targets + smoothing * (1 - targets) / 2
    cosines = (
        (logits * labels).sum(1) / np.linalg.norm(logits, axis=1) / np.linalg.norm(labels, axis=1)
    )
    expected = -(smoothed * log_softmax(logits, axis=1)).sum(axis=1) + weight * (1 - cosines)
    actual = CDLoss(GvMFSL(smoothing), weight, reduction="none")(labels, logits)
    assert_allclose(keras.ops.convert_to_numpy(actual), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], LABELS.astype(float), ONE_HOT])
@pytest.mark.parametrize("loss", [GvMFSL(0.1), GCPL(), CDLoss()], ids=lambda loss: loss.name)
@pytest.mark.every_backend
def test_loss_masks_unknown_samples_in_each_label_format(loss, labels):
    expected = float(loss(LABELS[IS_KNOWN], LOGITS[IS_KNOWN]))
    assert float(loss(labels, LOGITS)) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("reduction", "divisor"),
    [("sum", 1), ("sum_over_batch_size", 3), ("mean_with_sample_weight", 7)],
)
def test_reduction_weights_known_samples_only(reduction, divisor):
    weights = np.arange(1.0, 6.0)
    actual = CDLoss(reduction=reduction)(LABELS, LOGITS, weights)
    assert float(actual) == pytest.approx(
        compute_cosine_distance(LOGITS) @ weights[IS_KNOWN] / divisor, 1e-5
    )


def test_loss_of_all_unknown_batch_is_zero():
    assert float(GvMFSL()([-1] * 5, LOGITS)) == 0


@pytest.mark.parametrize("labels", [LABELS, ONE_HOT])
@pytest.mark.parametrize(
    ("base", "from_logits"),
    [
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), True),
        (keras.losses.CategoricalCrossentropy(from_logits=True), True),
        (keras.losses.CategoricalFocalCrossentropy(alpha=1, gamma=0), False),
        ("sparse_categorical_crossentropy", False),
        ("categorical_crossentropy", False),
    ],
)
def test_cd_loss_adds_cosine_term_to_keras_loss(base, from_logits, labels):
    probabilities = softmax(LOGITS, axis=1)
    expected = -np.log(probabilities[IS_KNOWN, LABELS[IS_KNOWN]]) + compute_cosine_distance(
        probabilities
    )
    loss = keras.losses.deserialize(keras.losses.serialize(CDLoss(base, on="softmax")))
    actual = loss(labels, LOGITS if from_logits else probabilities)
    assert float(actual) == pytest.approx(expected.mean(), 1e-4)


@pytest.mark.parametrize("label", [3, -2, 0.5])
def test_invalid_label_raises_in_direct_call(label):
    with pytest.raises(ValueError, match=rf"from 0 to 2.*{label}"):
        GvMFSL()(np.array([0, 1, 2, 0, label]), LOGITS)


@pytest.mark.every_backend
def test_invalid_label_in_fit_makes_loss_nan_and_keeps_weights_finite():
    model = keras.Sequential([keras.Input((3,)), osr.layers.ReciprocalPoints(3)])
    model.compile("sgd", CDLoss(ARPL()))
    for label in (3, -2, 0.5):
        model.reset_metrics()
        assert np.isnan(model.train_on_batch(LOGITS, np.array([0, 1, 2, 0, label], "float32")))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize(
    ("trigger_error", "message"),
    [
        (lambda: GvMFSL(label_smoothing=10), "For 10%, pass 0.1"),
        (lambda: ARPL(weight=-1), "at least 0. Received: weight=-1"),
        (lambda: RPL(temperature=0), "above 0. Received: temperature=0"),
        (lambda: GCPL(temprature=1), "temprature"),
        (lambda: CDLoss(on="logit"), "Did you mean 'logits'"),
        (lambda: CDLoss(keras.losses.SparseCategoricalCrossentropy(ignore_class=9)), "Relabel"),
        (lambda: GvMFSL()(np.eye(5), LOGITS), r"\(5, 5\)"),
        (lambda: GvMFSL()(keras.ops.eye(5), LOGITS), r"\(num_samples, 3\).*\(5, 5\)"),
        (lambda: GvMFSL()([0], [[1.0]]), "at least 2 classes"),
        (lambda: ARPL()(LABELS, LOGITS), "ReciprocalPoints"),
    ],
)
def test_invalid_arguments_raise(trigger_error, message):
    with pytest.raises((ValueError, TypeError), match=message):
        trigger_error()
