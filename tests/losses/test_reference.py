"""Logits, losses and gradients against the authors' code."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_osr as osr

pytestmark = pytest.mark.every_backend

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
FEATURES, POINTS, LABELS = (
    np.array(REFERENCE["inputs"][k]) for k in ("features", "points", "labels")
)
PAIRS = {
    "gcpl": (lambda: osr.layers.EuclideanPrototypes(4), osr.losses.GCPL),
    "slcpl": (lambda: osr.layers.EuclideanPrototypes(4, spread=1.0), osr.losses.GCPL),
    "rpl": (lambda: osr.layers.ReciprocalPoints(4, adversarial=False), osr.losses.RPL),
    "arpl": (lambda: osr.layers.ReciprocalPoints(4), osr.losses.ARPL),
}


def compute_loss_and_gradients(head, loss, labels=LABELS, radius=0.0):
    """Stores the features as a weight, so one SGD step at rate 1 equals each gradient."""
    source = keras.layers.Dense(FEATURES.shape[1], use_bias=False)
    model = keras.Sequential([keras.Input((len(FEATURES),)), source, head])
    initial_weights = [FEATURES, POINTS, np.array(radius)][: len(model.weights)]
    model.set_weights(initial_weights)
    inputs = np.eye(len(FEATURES), dtype="float32")
    actual = {"logits": keras.ops.convert_to_numpy(model(inputs))[:, :4]}
    model.compile(
        keras.optimizers.SGD(1.0), loss, run_eagerly=True
    )  # Faster than tracing for one step.
    actual["loss"] = model.train_on_batch(inputs, np.array(labels))
    names = ("grad_features", "grad_points", "grad_radius")
    steps = zip(names, initial_weights, model.get_weights(), strict=False)
    return actual | {name: old - new for name, old, new in steps}


def assert_matches(actual, expected):
    common_keys = actual.keys() & expected.keys()
    assert {"loss", "grad_features", "grad_points"} <= common_keys
    for key in common_keys:
        assert_allclose(actual[key], expected[key], rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("method", PAIRS)
def test_point_loss_matches_reference(method, index):
    case, (head, loss) = REFERENCE[method][index], PAIRS[method]
    actual = compute_loss_and_gradients(
        head(), loss(case["weight"], case["temperature"]), radius=case.get("radius", 0)
    )
    assert_matches(actual, case)


@pytest.mark.parametrize("case", REFERENCE["sphor"], ids=lambda case: case["kind"])
def test_gvmfsl_matches_reference(case):
    head = osr.layers.VMFPrototypes(4, case["temperature"], repulsion=case["beta"])
    assert_matches(compute_loss_and_gradients(head, osr.losses.GvMFSL(), case["targets"]), case)


def test_orthogonality_regularizer_matches_reference():
    case, targets = REFERENCE["sphor_later"], REFERENCE["label_smoothing"]["mixed"]
    head = osr.layers.VMFPrototypes(4, case["temperature"], 0, orthogonality=case["beta"])
    assert_matches(compute_loss_and_gradients(head, osr.losses.GvMFSL(), targets), case)


def test_label_smoothing_matches_reference():
    case, logits = REFERENCE["label_smoothing"], np.array(REFERENCE["sphor"][0]["logits"])
    log_softmax = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    expected = -(np.array(case["smoothed"]) * log_softmax).sum(axis=1).mean()
    assert float(osr.losses.GvMFSL(case["sigma"])(LABELS, logits)) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("method", PAIRS)
def test_cd_loss_adds_cosine_term_to_base(method):
    base, term = REFERENCE[method][0], REFERENCE["cdloss_from_formula"][method]
    head, loss = PAIRS[method]
    expected = {k: np.array(base[k]) + 2 * np.array(v) for k, v in term["on_logits"].items()}
    layer = head()
    assert_matches(compute_loss_and_gradients(layer, osr.losses.CDLoss(loss(), weight=2)), expected)

    layer.points.assign(POINTS)
    outputs = layer(FEATURES)
    cosine_term = osr.losses.CDLoss(loss(), on="softmax")(LABELS, outputs) - loss()(LABELS, outputs)
    assert float(cosine_term) == pytest.approx(term["on_softmax"]["loss"], abs=1e-4)


def test_cd_loss_without_base_matches_formula():
    case = REFERENCE["cdloss_from_formula"]["plain"]
    assert float(osr.losses.CDLoss()(LABELS, case["logits"])) == pytest.approx(case["loss"], 1e-5)
