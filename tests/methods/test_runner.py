import json

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_osr as osr
from keras_osr import methods
from keras_osr._training import checkpoint
from keras_osr.methods import registry


def compute_accuracy(model, x, y):
    return np.mean(keras.ops.convert_to_numpy(model(x.astype("float32"))).argmax(axis=1) == y)


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# Each head once, and CDLoss on each kind of loss. test_registry.py checks the other pairs.
@pytest.mark.parametrize(
    "name", ["arpl+cd", *map(mark_slow, ["sphor", "msp+cd", "gcpl", "slcpl+cd", "rpl"])]
)
def test_recipe_learns_and_leaves_encoder_unchanged(name, make_fast_recipe, dense_encoder, digits):
    before, recipe = dense_encoder.get_weights(), make_fast_recipe(name, batch_size=8)
    model = methods.run(recipe, digits.x_train, digits.y_train, dense_encoder, verbose=0)
    assert compute_accuracy(model, digits.x_held_out, digits.y_held_out) > 0.85
    for expected, actual in zip(before, dense_encoder.get_weights(), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.slow
def test_published_optimizer_and_augmentation_learn(dense_encoder, digits):
    recipe = methods.get("mls", "mnist", "vgg32", epochs=30, batch_size=64)
    assert (recipe.optimization.optimizer, recipe.rand_augment, recipe.crop) == ("sgd", 8, 0.125)
    model = methods.run(recipe, digits.x_train, digits.y_train, dense_encoder, verbose=0)
    assert compute_accuracy(model, digits.x_held_out, digits.y_held_out) > 0.8


@pytest.mark.slow
@pytest.mark.every_backend
def test_published_sphor_runs_both_stages_on_vgg32(digits, capsys):
    recipe = methods.get("sphor", "cifar10", "vgg32", epochs=1, batch_size=4)
    x, y = digits.x_train[:4], np.arange(4) % 2
    outputs = osr.models.find_outputs(methods.run(recipe, x, y, "vgg32"))
    assert outputs.linear_head[0].shape == (128, 2)
    assert outputs.network.predict_on_batch(x)["features"].min() >= 0
    printed = capsys.readouterr()
    assert "linear classifier" in printed.err and not printed.out


@pytest.mark.every_backend
def test_interrupted_run_resumes_to_same_weights(
    make_fast_recipe, dense_encoder, digits, tmp_path, monkeypatch
):
    recipe = make_fast_recipe("arpl", flip=True, mixup=True, prototype_rate=0.01)
    save, epochs = checkpoint.Checkpoint.on_epoch_end, []

    def run(directory):
        x, y = digits.x_train[:64], digits.y_train[:64]
        return methods.run(recipe, x, y, dense_encoder, 0, directory, verbose=0).get_weights()

    def save_and_interrupt(self, epoch, logs):
        save(self, epoch, logs)
        epochs.append(epoch)
        if epoch == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "on_epoch_end", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    for actual, expected in zip(run(tmp_path), run(None), strict=True):
        assert_allclose(actual, expected, atol=1e-6)
    assert epochs == [0, 1, 2, 3]


def test_checkpoint_of_other_loss_or_data_is_not_reused(tmp_path, monkeypatch):
    paths = []
    monkeypatch.setattr(methods.Stage, "fit", lambda self, model, path: paths.append(path))
    monkeypatch.setattr("keras_osr.methods.runner._SUBSET_VALUE_COUNT", 4)
    x, y, strong = np.zeros((40, 2)), np.arange(40) % 2, osr.losses.GvMFSL(0.9)
    changed = np.where(np.arange(40)[:, None] == 17, 1.0, x)

    def run(loss, inputs=x):
        methods.run(methods.Recipe("custom", loss=loss), inputs, y, None, 0, tmp_path)

    def close_over(loss):
        return lambda: loss

    for smoothing in (0.0, 0.0, 0.9):
        run(lambda smoothing=smoothing: osr.losses.GvMFSL(smoothing))
    run(close_over(osr.losses.GvMFSL(0.0)))
    run(close_over(strong))
    run(close_over(strong), changed)
    assert paths[0] == paths[1]
    assert len(set(paths)) == 5


def test_registered_recipe_with_custom_head_learns(digits, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    recipe = methods.Recipe("custom", head=osr.layers.VMFPrototypes, batch_size=8, epochs=3)
    methods.register(recipe)
    x = digits.x_train.reshape(-1, 64) / 255
    model = methods.run(methods.get("custom"), x, digits.y_train, None, verbose=0)
    assert compute_accuracy(model, x, digits.y_train) > 0.85
    assert json.loads(json.dumps(recipe.to_dict()))["head"] == "VMFPrototypes"


def test_custom_method_controls_training_step_and_inference_model(digits):
    class NegatedModel(keras.Model):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return keras.ops.mean(keras.losses.sparse_categorical_crossentropy(y, -y_pred, True))

    class Negated(methods.Method):
        def build_stages(self):
            classifier = self.build_classifier()
            model = NegatedModel(classifier.input, classifier.output)
            self.stage.compile(model, self.build_optimizer(), None)
            yield self.stage, model

        def build_inference_model(self):
            model = super().build_inference_model()
            return keras.Model(model.input, -model.output)

    recipe = methods.Recipe("negated", implementation=Negated, batch_size=8, epochs=4)
    x = digits.x_train.reshape(-1, 64)
    recognizer = osr.train(x, digits.y_train, method=recipe, scorer="max_logit", verbose=0)
    closest = recognizer.recognize(digits.x_held_out.reshape(-1, 64)).closest
    assert np.mean(closest == digits.y_held_out) > 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x / 255, y), "from 0 to 255"),
        (lambda x, y: (x, y * 2), "without gaps"),
        (lambda x, y: (x, y * 0), "two classes or more"),
        (lambda x, y: (x[1:], y), "one label"),
    ],
)
def test_invalid_data_raises(change, message, digits):
    with pytest.raises(ValueError, match=message):
        methods.run(methods.get("msp"), *change(digits.x_train, digits.y_train))


def test_incompatible_loss_raises(make_fast_recipe, dense_encoder, digits):
    recipe = make_fast_recipe("arpl", loss=osr.losses.GCPL)
    with pytest.raises(ValueError, match="Use ARPL"):
        methods.run(recipe, digits.x_train, digits.y_train, dense_encoder)
