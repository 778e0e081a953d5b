"""The contract of every head and loss in a standard Keras model."""

import functools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_osr import layers, losses

# Arguments are not the defaults, so that a config that omits one fails a test.
HEADS_AND_LOSSES = {
    "msp": lambda num_classes: (
        [keras.layers.Dense(num_classes, dtype="float32")],
        losses.CDLoss(keras.losses.SparseCategoricalCrossentropy(from_logits=True), 0.5, "softmax"),
    ),
    "gcpl": lambda num_classes: ([layers.EuclideanPrototypes(num_classes)], losses.GCPL(0.2, 0.5)),
    "slcpl": lambda num_classes: (
        [layers.EuclideanPrototypes(num_classes, spread=0.7, initializer="he_normal")],
        losses.CDLoss(losses.GCPL(), weight=2),
    ),
    "rpl": lambda num_classes: (
        [layers.ReciprocalPoints(num_classes, adversarial=False)],
        losses.RPL(0.2),
    ),
    "arpl": lambda num_classes: (
        [layers.ReciprocalPoints(num_classes)],
        losses.CDLoss(losses.ARPL(0.3, 2)),
    ),
    "gvmfsl": lambda num_classes: (
        [
            layers.NormalizedProjection(6, use_bias=False),
            layers.VMFPrototypes(num_classes, 0.2, 0.3),
        ],
        losses.GvMFSL(label_smoothing=0.1),
    ),
    "mixture": lambda num_classes: (
        [
            layers.VMFPrototypes(
                num_classes, points_per_class=2, learn_concentration=True, orthogonality=0.01
            )
        ],
        losses.GvMFSL(),
    ),
}
# "gcpl" and "rpl" use the layers of "slcpl" and "arpl" with fewer terms, so one backend suffices.
MARKS = {
    "gcpl": [pytest.mark.slow],
    "rpl": [pytest.mark.slow],
    "mixture": [pytest.mark.slow, pytest.mark.every_backend],
}
parametrize_methods = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=MARKS.get(name, pytest.mark.every_backend))
        for name in HEADS_AND_LOSSES
    ],
)
RNG = np.random.default_rng(0)
Y = RNG.integers(0, 3, 96)
X = (2 * np.eye(3, 4)[Y] + RNG.normal(0, 0.4, (96, 4))).astype("float32")


def build_model(name, num_classes=3, optimizer=None, functional=False, **compile_options):
    keras.utils.set_random_seed(0)
    head, loss = HEADS_AND_LOSSES[name](num_classes)
    model_layers = [keras.layers.Dense(8), *head]
    if functional:
        outputs = inputs = keras.Input((4,))
        for layer in model_layers:
            outputs = layer(outputs)
        model = keras.Model(inputs, outputs)
    else:
        model = keras.Sequential([keras.Input((4,)), *model_layers])
    model.compile(optimizer or keras.optimizers.Adam(0.03), loss, **compile_options)
    return model


def fit_full_batch(model, x=X, y=Y, **fit_options):
    return model.fit(x, y, batch_size=len(x), shuffle=False, verbose=0, **fit_options).history


def flatten_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@functools.cache
def get_trained_model(name):
    """Returns a trained model and its initial weights. Cached, because compilation is slow."""
    # torch.compile takes many seconds for each model; the last test covers it.
    jit_compile = keras.backend.backend() != "torch"
    model = build_model(name, metrics=["accuracy"], jit_compile=jit_compile)
    initial_weights = model.get_weights()
    model.fit(X, Y, batch_size=8, epochs=5, verbose=0)
    return model, initial_weights


@functools.cache
def get_binary_model(name):
    """Returns a two-class Functional model with plain SGD, and its initial weights."""
    model = build_model(name, num_classes=2, optimizer=keras.optimizers.SGD(1.0), functional=True)
    return model, model.get_weights()


def test_contract_covers_every_exported_layer_and_loss():
    covered_names = set()
    for build_head_and_loss in HEADS_AND_LOSSES.values():
        head, loss = build_head_and_loss(3)
        components = (*head, loss, getattr(loss, "base", None))
        covered_names |= {type(component).__name__ for component in components}
    uncovered_names = {*layers.__all__, *losses.__all__} - covered_names
    assert uncovered_names == {"Head", "OpenSetLoss", "strip_margins"}


@parametrize_methods
def test_fit_updates_every_weight_and_reports_exact_accuracy(name):
    model, initial_weights = get_trained_model(name)
    for initial, trained in zip(initial_weights, model.get_weights(), strict=True):
        assert (initial != trained).any()
    predictions = model.predict_on_batch(X)[:, :3].argmax(axis=1)
    assert np.mean(predictions == Y) > 0.95
    noisy_labels = np.where(np.arange(96) < 20, (Y + 1) % 3, Y)
    _, accuracy = model.evaluate(X, noisy_labels, verbose=0)
    assert accuracy == pytest.approx(np.mean(predictions == noisy_labels))


@parametrize_methods
def test_output_is_independent_of_batch(name):
    model, _ = get_trained_model(name)
    expected = model.predict_on_batch(X)[:1]
    assert_allclose(model.predict_on_batch(X[:1]), expected, rtol=1e-4, atol=1e-4)


@parametrize_methods
def test_loaded_model_keeps_config_and_resumes_training(name, tmp_path):
    model, _ = get_trained_model(name)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    for actual, expected in zip(loaded.layers, model.layers, strict=True):
        assert actual.get_config() == expected.get_config()
    for resumed in (model, loaded):
        fit_full_batch(resumed, X[:8], Y[:8])
    assert_allclose(flatten_weights(loaded), flatten_weights(model), rtol=1e-4, atol=1e-5)


@parametrize_methods
def test_sample_weights_act_as_repeats_and_unknown_labels_as_omissions(name):
    model, initial_weights = get_binary_model(name)

    def train_step(labels, sample_weight=None, class_weight=None):
        model.set_weights(initial_weights)
        sample_weight = sample_weight and np.array(sample_weight, "float32")
        options = {"sample_weight": sample_weight, "class_weight": class_weight}
        fit_full_batch(model, X[:6], np.array(labels), **options)
        return flatten_weights(model)

    # Half of the samples at twice the weight have the same mean as those samples alone.
    expected = train_step([0, 1, 1, -1, -1, -1], [1, 1, 1, 1, 1, 1])
    assert_allclose(train_step([0, 1, 1, 0, 1, 0], [2, 2, 2, 0, 0, 0]), expected, atol=1e-5)
    by_class = train_step([0, 1, 1, 0, 1, -1], class_weight={0: 3.0, 1: 0.5})
    by_sample = train_step([0, 1, 1, 0, 1, -1], [3, 0.5, 0.5, 3, 0.5, 9])
    assert_allclose(by_class, by_sample, atol=1e-5)
    assert not np.allclose(by_class, expected, atol=1e-4)


@parametrize_methods
def test_fit_on_zero_vectors_and_large_inputs_stays_finite(name):
    model, initial_weights = get_binary_model(name)
    model.set_weights(initial_weights)
    initial = flatten_weights(model)
    # The same input signature as in the previous test, so that the step is not compiled again.
    options = {"y": np.arange(6) % 2, "sample_weight": np.ones(6, "float32")}
    assert np.isfinite(fit_full_batch(model, np.zeros_like(X[:6]), **options)["loss"][0])
    assert np.abs(flatten_weights(model) - initial).max() < 50
    assert np.isfinite(fit_full_batch(model, 1e4 * X[:6], **options)["loss"][0])
    assert np.isfinite(flatten_weights(model)).all()


@pytest.mark.parametrize(
    "policy", ["mixed_bfloat16", pytest.param("mixed_float16", marks=pytest.mark.slow)]
)
@parametrize_methods
def test_fit_in_mixed_precision_reduces_loss_and_outputs_float32(name, policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = build_model(name)
    finally:
        keras.config.set_dtype_policy("float32")
    history = model.fit(X, Y, batch_size=8, epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert keras.backend.standardize_dtype(model(X).dtype) == "float32"


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.skipif(keras.backend.backend() == "jax", reason="JAX compiles in every other test")
@pytest.mark.parametrize("name", ["arpl", "gvmfsl"])
def test_jit_compile_does_not_change_loss(name, request):
    if keras.backend.backend() == "torch" and name != "arpl":
        import torch

        # This still traces the model. Generating C++ takes a minute, so one model does that.
        torch.compiler.set_stance(force_backend="aot_eager")
        request.addfinalizer(torch.compiler.set_stance)
    expected = fit_full_batch(build_model(name, jit_compile=False), epochs=3)
    actual = fit_full_batch(build_model(name, jit_compile=True), epochs=3)
    assert_allclose(actual["loss"], expected["loss"], rtol=1e-4)
