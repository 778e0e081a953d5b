import keras
import numpy as np
import pytest

from keras_osr.callbacks import Calibration

Y = np.arange(120) % 2
X = (3 * np.eye(2)[Y] + np.random.default_rng(0).normal(size=(120, 2))).astype("float32")
TRAIN, HELD_OUT = (X[:64], Y[:64]), (X[64:], Y[64:])


def build_compiled_model():
    head = keras.layers.Dense(2, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((2,)), head])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.parametrize(
    "order",
    [
        pytest.param("calibration stopping", marks=pytest.mark.every_backend),
        "stopping calibration",
        "history first",
    ],
)
def test_calibration_uses_restored_weights_in_any_order(order):
    model, calibration = build_compiled_model(), Calibration(*HELD_OUT, 0.9, scorer="max_logit")
    # The loss decreases, so `mode="max"` selects the first epoch.
    stopping = keras.callbacks.EarlyStopping("loss", 0, 2, mode="max", restore_best_weights=True)
    callbacks = {
        "calibration stopping": [calibration, stopping],
        "stopping calibration": [stopping, calibration],
        "history first": [keras.callbacks.History(), calibration, stopping],
    }[order]
    history = model.fit(*TRAIN, epochs=9, callbacks=callbacks, verbose=0)
    assert (len(history.epoch), stopping.best_epoch) == (3, 0)
    kernel, bias = stopping.best_weights
    expected = (HELD_OUT[0] @ kernel + bias).max(axis=1)
    model.fit(*TRAIN, verbose=0)
    recognizer = calibration.recognizer
    np.testing.assert_allclose(recognizer.recognize(HELD_OUT[0]).scores, expected, atol=1e-5)
    assert recognizer.threshold.values == pytest.approx([np.sort(expected)[4]], abs=1e-3)


def test_calibration_adapts_and_replaces_recognizer_after_each_fit():
    names = np.array(["cat", "dog"])
    calibration = Calibration(
        HELD_OUT[0], names[HELD_OUT[1]], scorer="mahalanobis", train_data=TRAIN, class_names=names
    )
    with pytest.raises(RuntimeError, match="until `fit` has ended"):
        _ = calibration.recognizer
    model = build_compiled_model()
    model.fit(*TRAIN, callbacks=[calibration], verbose=0)
    first = calibration.recognizer
    assert first.recognize([[0.0, 3.0], [-40.0, -40.0]]).names.tolist() == ["dog", "unknown"]
    model.fit(*TRAIN, callbacks=[calibration], verbose=0)
    assert calibration.recognizer is not first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:10], "y": Y[:10]}, "at least 19"),
        ({"x": X[:10]}, "at least 19"),
        ({"x": X[:30], "y": Y[:30], "per_class": True}, "at least 38"),
        ({"x": X[:, :1], "y": Y}, "must have shape"),
        ({"x": X, "y": Y + 5}, "class names"),
        ({"x": X, "class_names": ["a"]}, "2 outputs"),
        ({"x": X, "accept_rate": 95}, "pass 0.95"),
        ({"x": X, "scorer": "knn"}, "train_data"),
    ],
)
def test_invalid_arguments_raise_before_training(arguments, message):
    model = build_compiled_model()
    with pytest.raises(ValueError, match=message):
        model.fit(
            *TRAIN, callbacks=[Calibration(**{"scorer": "max_logit", **arguments})], verbose=0
        )
    assert int(model.optimizer.iterations.numpy()) == 0
