import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import log_softmax

import keras_osr as osr
from keras_osr.augmentation import Flip, MixUp, PadCrop, RandAugment
from keras_osr.models import AugmentedModel

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (10, 4, 4, 1), dtype="uint8")
Y = np.array([0, 1, 2, 0, -1, 1, 2, 2, -1, 0])
ONE_HOT = np.eye(4, 3, dtype="float32")[Y]
SOFT = (0.7 * ONE_HOT + 0.1) * (Y >= 0)[:, None]
WEIGHTS = RNG.uniform(0.5, 2, 10).astype("float32")
SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
DENSE = keras.losses.CategoricalCrossentropy(from_logits=True)


def make_classifier(*layers, **arguments):
    initializer = keras.initializers.GlorotUniform(seed=0)
    layers = layers or [keras.layers.Dense(3, kernel_initializer=initializer, **arguments)]
    stem = [keras.Input(X.shape[1:]), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    return keras.Sequential([*stem, *layers])


def compute_training_loss(model, loss, y=Y, sample_weight=None):
    model.compile(loss=loss)
    step = model(X, training=True)
    weights = None if sample_weight is None else ops.convert_to_tensor(sample_weight)
    return ops.convert_to_numpy(model.compute_loss(X, ops.convert_to_tensor(y), step, weights))


def compute_expected_loss(classifier, targets, weights, seed=0):
    """Computes the cross-entropy over unmixed and mixed samples in NumPy."""
    mix_weight, permutation = map(ops.convert_to_numpy, MixUp(seed=seed).sample_mixing(len(X)))
    kernel, bias = classifier.get_weights()

    def append_mixed(values):
        return np.concatenate(
            [values, mix_weight * values + (1 - mix_weight) * values[permutation]]
        )

    logits = append_mixed(X.reshape(10, -1) / 255) @ kernel + bias
    losses = -(append_mixed(targets * weights[:, None]) * log_softmax(logits, axis=1)).sum(axis=1)
    return losses[np.concatenate([Y >= 0, (Y >= 0) & (Y[permutation] >= 0)])].mean()


@pytest.mark.parametrize(
    ("loss", "labels", "targets"),
    [
        (SPARSE, Y, ONE_HOT),
        (SPARSE, Y[:, None].astype("float32"), ONE_HOT),
        (DENSE, Y, ONE_HOT),
        (DENSE, ONE_HOT, ONE_HOT),
        (DENSE, SOFT, SOFT),
        (keras.losses.CategoricalCrossentropy(True, label_smoothing=0.3), Y, SOFT),
        (osr.losses.GvMFSL(label_smoothing=0.2), Y, SOFT),
        (osr.losses.GvMFSL(), SOFT, SOFT),
    ],
)
@pytest.mark.every_backend
def test_mixup_loss_matches_loss_of_mixed_images_and_labels(loss, labels, targets):
    model = AugmentedModel(make_classifier(), views=2, mixup=True, seed=0)
    expected = compute_expected_loss(model.classifier, targets, WEIGHTS)
    np.testing.assert_allclose(
        compute_training_loss(model, loss, labels, WEIGHTS), expected, rtol=1e-3
    )


def test_sum_reduction_sums_over_all_views():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
    model = AugmentedModel(make_classifier(), views=3)
    mean = compute_training_loss(model, SPARSE)
    np.testing.assert_allclose(compute_training_loss(model, loss), 3 * 8 * mean, rtol=1e-5)


def test_views_differ_and_share_one_weight_and_one_permutation():
    model = AugmentedModel(keras.layers.Identity(), PadCrop(seed=0), views=2, mixup=True, seed=0)
    values = ops.convert_to_numpy(model(X, training=True)["outputs"])
    unmixed, mixed = values.reshape(2, 2, *X.shape)
    mix_weight, permutation = map(ops.convert_to_numpy, MixUp(seed=0).sample_mixing(len(X)))
    assert (unmixed[0] != unmixed[1]).any()
    np.testing.assert_allclose(
        mixed, mix_weight * unmixed + (1 - mix_weight) * unmixed[:, permutation], atol=1e-3
    )


def test_unmixed_and_mixed_samples_are_normalized_separately():
    model = AugmentedModel(
        make_classifier(keras.layers.BatchNormalization(epsilon=1e-7)), mixup=True
    )
    halves = ops.convert_to_numpy(model(X, training=True)["outputs"]).reshape(2, 10, -1)
    np.testing.assert_allclose(halves.std(axis=1), 1, atol=1e-3)


@pytest.mark.every_backend
def test_fit_applies_class_weights_and_counts_regularizers_once():
    class Constant(keras.Layer):
        def call(self, inputs):
            self.add_loss(ops.convert_to_tensor(5.0))
            return inputs

    dense = keras.layers.Dense(3, kernel_regularizer=keras.regularizers.L2(1.0))
    model = AugmentedModel(make_classifier(Constant(), dense), views=2, mixup=True, seed=0)
    model.compile(keras.optimizers.SGD(0.0), SPARSE, metrics=["accuracy"])
    logs = model.fit(X, Y, class_weight={0: 3.0, 1: 1.0, 2: 0.5}, shuffle=False, verbose=0).history
    expected = compute_expected_loss(model.classifier, ONE_HOT, np.array([3.0, 1.0, 0.5])[Y])
    penalty = 5 + np.square(dense.get_weights()[0]).sum()
    np.testing.assert_allclose(logs["loss"], expected + penalty, rtol=1e-3)
    predictions = ops.convert_to_numpy(model.classifier(X)).argmax(axis=1)
    np.testing.assert_allclose(logs["accuracy"], (predictions == Y).mean(), rtol=1e-5)


def test_inference_matches_classifier():
    classifier = make_classifier(osr.layers.ReciprocalPoints(3))
    model = AugmentedModel(classifier, PadCrop(), views=2, mixup=True)
    expected = ops.convert_to_numpy(classifier(X))
    np.testing.assert_array_equal(ops.convert_to_numpy(model(X)), expected)
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=1e-3)
    loss = osr.losses.CDLoss(osr.losses.ARPL())
    for labels in (Y, ONE_HOT):
        model.compile(loss=loss)
        actual = model.evaluate(X, labels, verbose=0)
        np.testing.assert_allclose(actual, float(loss(Y, expected)), rtol=1e-3)
        assert np.isfinite(compute_training_loss(model, loss, labels))


@pytest.mark.every_backend
def test_loss_is_nan_for_invalid_label_and_zero_for_unknown_batch():
    model = AugmentedModel(make_classifier(), mixup=True)
    model.compile("sgd", SPARSE)
    assert model.train_on_batch(X, np.full(10, -1)) == 0
    assert np.isnan(model.train_on_batch(X, np.where(Y == 2, 5, Y)))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.every_backend
def test_fit_with_partial_batch_learns_and_resumes_exactly(tmp_path):
    y = np.arange(40) % 2
    x = (RNG.integers(0, 100, (40, 4, 4, 1)) + 150 * y.reshape(-1, 1, 1, 1)).astype("uint8")
    classifier = keras.Sequential(  # Left unbuilt.
        [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    model = AugmentedModel(classifier, [PadCrop(1), Flip()], views=2, mixup=True)
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), SPARSE, metrics=["accuracy"])
    history = model.fit(x, y, 16, epochs=6, validation_data=(x, y), validation_freq=6, verbose=0)
    assert history.history["val_accuracy"] == [1.0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for current_model in (model, loaded):
        current_model.fit(x[:32], y[:32], 16, shuffle=False, verbose=0)
    for actual, expected in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "num_ops"),  # RandAugment ignores the policy and is slow to compile, so once only.
    [
        ("mixed_float16", 0),
        pytest.param("mixed_bfloat16", 1, marks=pytest.mark.every_backend),
    ],
)
def test_compiled_step_samples_new_augmentations(policy, num_ops):
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        classifier = make_classifier(osr.layers.VMFPrototypes(3))
        model = AugmentedModel(
            classifier, [RandAugment(num_ops), PadCrop(1), Flip()], 2, mixup=True
        )
    finally:
        keras.config.set_dtype_policy(previous_policy)
    jit = keras.backend.backend() != "torch"
    model.compile(keras.optimizers.SGD(0.0), osr.losses.GvMFSL(0.1), jit_compile=jit)
    losses = model.fit(X, Y, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert model.jit_compile == jit
    assert np.isfinite(losses).all() and len(set(losses)) == 3


def test_builtin_keras_layers_augment_in_fit():
    builtin = keras.Sequential([keras.layers.RandomTranslation(0.5, 0.5, seed=0)])
    model = AugmentedModel(make_classifier(), [builtin, keras.layers.RandomFlip(seed=0)])
    model.compile(keras.optimizers.SGD(0.0), SPARSE)
    assert len(set(model.fit(X, Y, epochs=2, shuffle=False, verbose=0).history["loss"])) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"views": 0}, "`views` must be an integer"),
        ({"mixup": 0.2}, "True or False"),
        ({"augmenter": Flip}, "layer instances.*Flip"),
        ({"augmenter": keras.layers.MixUp()}, "not mix the labels"),
        ({"augmenter": keras.Sequential([keras.layers.Rescaling(2.0)])}, "into the classifier"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AugmentedModel(make_classifier(), **arguments)


def test_fit_with_rand_augment_rejects_rescaled_arrays():
    with pytest.raises(ValueError, match="pixels from 0 to 255"):
        AugmentedModel(make_classifier(), RandAugment()).fit(X / 255, Y)
