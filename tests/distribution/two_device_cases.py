"""Training and inference on two logical CPU devices, compared with one device.

Logical devices must be configured before the backend initializes, so `test_data_parallel.py` runs
this module in its own pytest process.
"""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_osr as osr
from keras_osr import augmentation, layers, losses, metrics

IS_JAX = keras.backend.backend() == "jax"
NESTEROV = osr.methods.Optimization("nesterov", 0.05, 1e-4)

RNG = np.random.default_rng(0)
Y = RNG.integers(-1, 3, 45)
X = (2 * np.eye(4)[Y] + RNG.normal(size=(45, 4))).astype("float32")
X_TRAIN, Y_TRAIN = X[Y >= 0][:25], Y[Y >= 0][:25]

HEADS_AND_LOSSES = {
    "arpl+cd": lambda: ([layers.ReciprocalPoints(3)], losses.CDLoss(losses.ARPL())),
    "slcpl": lambda: ([layers.EuclideanPrototypes(3, spread=1.0)], losses.GCPL()),
    "gvmfsl": lambda: (
        [layers.NormalizedProjection(4), layers.VMFPrototypes(3)],
        losses.GvMFSL(0.1),
    ),
}


@pytest.fixture(scope="module", autouse=True)
def two_device_scope():
    if IS_JAX:
        devices = keras.distribution.list_devices("cpu")
        assert len(devices) == 2
        return keras.distribution.DataParallel(devices=devices).scope
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    assert strategy.num_replicas_in_sync == 2
    return strategy.scope


def assert_same_on_one_device(train, two_device_scope):
    """Calls `train(scope)` on one device and on two, and compares the returned arrays."""
    results = []
    for scope in (nullcontext, two_device_scope):
        keras.utils.set_random_seed(0)
        results.append(train(scope))
    for expected, actual in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", HEADS_AND_LOSSES)
def test_fit_with_evaluation_callback_matches_one_device(name, two_device_scope):
    def train(scope):
        with scope():
            head, loss = HEADS_AND_LOSSES[name]()
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), *head])
            model.compile("sgd", loss)
            callbacks = [osr.callbacks.OpenSetEvaluation(X, Y, batch_size=7)]
            history = model.fit(X_TRAIN[:24], Y_TRAIN[:24], 8, 2, 0, callbacks, shuffle=False)
        return [*model.get_weights(), history.history["val_auroc"]]

    assert_same_on_one_device(train, two_device_scope)


def test_run_sphor_matches_one_device(two_device_scope):
    recipe = osr.methods.get("sphor", epochs=2, batch_size=8, mixup=False, optimization=NESTEROV)

    def train(scope):
        encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8)])
        with scope():
            return osr.methods.run(recipe, X_TRAIN, Y_TRAIN, encoder, verbose=0).get_weights()

    assert_same_on_one_device(train, two_device_scope)


def test_run_with_rotations_matches_one_device(two_device_scope):
    # With six samples on each device, a sample gets the same rotation as on one device.
    recipe = osr.methods.get(
        "compass", epochs=1, batch_size=12, crop=0.0, flip=False, optimization=NESTEROV
    )
    images = X_TRAIN.reshape(-1, 2, 2, 1)

    def train(scope):
        convolution = keras.layers.Conv2D(8, 2, use_bias=False)
        encoder = keras.Sequential([keras.Input((2, 2, 1)), convolution, keras.layers.Flatten()])
        with scope():
            return osr.methods.run(recipe, images, Y_TRAIN, encoder, verbose=0).get_weights()

    assert_same_on_one_device(train, two_device_scope)


def test_run_with_odd_batch_size_classifies_training_samples(two_device_scope):
    recipe = osr.methods.get("arpl", epochs=30, batch_size=7)
    with two_device_scope():
        model = osr.methods.run(recipe, X_TRAIN, Y_TRAIN, None, verbose=0)
    logits = keras.ops.convert_to_numpy(model(X_TRAIN))[:, :3]
    assert np.mean(logits.argmax(axis=1) == Y_TRAIN) > 0.7


def test_run_compass_with_muon_returns_finite_weights(two_device_scope):
    recipe = osr.methods.get("compass", epochs=2, batch_size=12)
    images = np.random.default_rng(0).uniform(0, 255, (len(Y_TRAIN), 8, 8, 1))
    with two_device_scope():
        model = osr.methods.run(recipe, images, Y_TRAIN, verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_augmented_model_matches_one_device_unless_it_augments(two_device_scope):
    images = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), dtype="uint8")
    labels = np.arange(12) % 3

    def train(scope, sample_count, augment):
        keras.utils.set_random_seed(0)
        with scope():
            body = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
            classifier = keras.Sequential([*body, layers.VMFPrototypes(3)])
            augmenter = None
            if augment:
                augmenter = [
                    augmentation.RandAugment(),
                    augmentation.PadCrop(),
                    augmentation.Flip(),
                ]
            model = osr.models.AugmentedModel(classifier, augmenter, views=2, mixup=augment)
            model.compile("sgd", losses.GvMFSL(0.1), metrics=["accuracy"])
            x, y = images[:sample_count], labels[:sample_count]
            history = model.fit(x, y, 8, 2, shuffle=False, verbose=0).history
        assert np.isfinite(history["loss"]).all(), history
        return model.get_weights()[0]

    # On TensorFlow, the last batch leaves one replica empty. JAX requires an even batch size.
    augmented = train(two_device_scope, 12 if IS_JAX else 9, augment=True)
    unaugmented = train(two_device_scope, 8, augment=False)
    assert_allclose(unaugmented, train(nullcontext, 8, augment=False), atol=1e-5)
    assert np.isfinite(augmented).all()
    assert np.abs(augmented - unaugmented).max() > 1e-4


def test_streaming_metrics_match_exact_values(two_device_scope):
    sample_count = 1000 if IS_JAX else 1001  # The last batch leaves one replica empty.
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 3, sample_count)
    logits = (rng.normal(size=(sample_count, 3)) + 2 * np.eye(4)[labels, :3]).astype("float32")
    logits = 1000 + logits / 60
    with two_device_scope():
        identity = keras.layers.Dense(3, kernel_initializer="identity")
        model = keras.Sequential([keras.Input((3,)), identity])
        model.compile(
            keras.optimizers.SGD(0.0),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1),
            metrics=[
                metrics.AUROC("max_logit"),
                metrics.OSCR("max_logit"),
                metrics.KnownAccuracy(),
            ],
            jit_compile=IS_JAX,
        )
        history = model.fit(logits, labels, 50, 2, 0, validation_data=(logits, labels)).history
    exact = metrics.evaluate(labels, logits.argmax(axis=1), logits.max(axis=1))
    expected = [exact[name] for name in ("auroc", "oscr", "accuracy")]
    for prefix in ("", "val_"):
        actual = [history[prefix + name][-1] for name in ("auroc", "oscr", "known_accuracy")]
        assert actual == pytest.approx(expected, abs=2e-4)


def test_recognizer_and_calibration_callback_match_one_device(two_device_scope, tmp_path):
    x = np.random.default_rng(0).normal(size=(203, 5)).astype("float32")
    y = np.arange(203) % 3
    train_data, path = (x[:101], y[:101]), tmp_path / "recognizer.keras"

    def build_model_and_recognizer():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(8), keras.layers.Dense(3)])
        recognizer = osr.Recognizer(model, "mahalanobis").adapt(*train_data)
        return model, recognizer.calibrate(x[100:], y[100:])

    def assert_expected_results(recognizer):
        for sample_count in (1, 131):
            result = recognizer.recognize(x[:sample_count])
            assert_allclose(result.scores, expected.scores[:sample_count], rtol=1e-3, atol=1e-4)
            assert_array_equal(result.labels, expected.labels[:sample_count])

    expected = build_model_and_recognizer()[1].recognize(x)
    with two_device_scope():
        model, recognizer = build_model_and_recognizer()
        assert_expected_results(recognizer)
        assert_array_equal(recognizer.predict(x[:64], verbose=0)["label"], expected.labels[:64])
        recognizer.save(path)
        assert_expected_results(keras.saving.load_model(path))
        model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(True))
        callback = osr.callbacks.Calibration(x[100:], scorer="mahalanobis", train_data=train_data)
    # On TensorFlow, a model is built inside the scope and used outside it.
    with two_device_scope() if IS_JAX else nullcontext():
        assert_expected_results(recognizer)
        model.fit(x[:64], y[:64], callbacks=[callback], verbose=0)
        assert_expected_results(callback.recognizer)
    assert_expected_results(keras.saving.load_model(path))
