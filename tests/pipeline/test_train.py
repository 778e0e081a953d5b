import keras
import numpy as np
import pytest
from PIL import Image

import keras_osr as osr
from keras_osr._pipeline import transfer
from keras_osr._pipeline.labeled_dataset import load_labeled_dataset
from keras_osr.methods import registry
from keras_osr.methods.runner import RunOptions

COLORS = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200], [200, 200, 200]])


def make_images(classes, seed=0):
    noise = np.random.default_rng(seed).integers(-40, 41, (len(classes), 8, 8, 3))
    return (COLORS[classes][:, None, None] + noise).astype("uint8")


CLASSES = np.arange(90) % 3
X = make_images(CLASSES)


def make_encoder():
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(12, 4, 4, kernel_initializer=keras.initializers.HeNormal(0)),
        keras.layers.GlobalAveragePooling2D(),
    ]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])


@pytest.fixture(scope="module")
def encoder_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder") / "tiny.keras"
    make_encoder().save(path)
    return path


@pytest.fixture
def embedded_samples(monkeypatch):
    """The samples that training sends through a frozen encoder."""
    samples, predict_all = [], transfer.predict_all

    def spy(model, x, **options):
        samples.extend(sample.tobytes() for sample in x)
        return predict_all(model, x, **options)

    monkeypatch.setattr(transfer, "predict_all", spy)
    return samples


def test_frozen_encoder_embeds_each_sample_once_and_saves(encoder_file, embedded_samples, tmp_path):
    x = np.concatenate([X, X[:30], make_images([3] * 10)])
    y = np.array([42, 3, 7, -1])[[*CLASSES, *CLASSES[:30], *[3] * 10]]
    recognizer = osr.train(x, y, encoder=encoder_file, accept_rate=0.9, verbose=0)
    summary = recognizer.training_summary
    assert [result.name for result in summary.class_results] == recognizer.class_names == [3, 7, 42]
    assert "expect about 90 to be accepted." in str(summary)
    assert len(embedded_samples) == summary.num_trained == 120
    assert recognizer.threshold.calibration_scores.shape == (90,)

    recognizer.save(tmp_path / "model.keras")
    classes = np.arange(200) % 4
    names = (
        keras.saving.load_model(tmp_path / "model.keras").recognize(make_images(classes, 1)).names
    )
    is_correct = names == np.array([42, 3, 7, "unknown"], object)[classes]
    assert is_correct[classes == 3].all()
    assert is_correct[classes < 3].mean() > 0.75


@pytest.mark.every_backend
def test_confidence_calibrates_on_samples_that_the_scorer_has_not_seen():
    x = np.random.default_rng(0).normal(4 * np.eye(16)[CLASSES])
    scorer = osr.scorers.KNN(num_neighbors=1)
    recognizer = osr.train(x, CLASSES, scorer=scorer, accept_rate=0.8, confidence=0.9, verbose=0)
    scores = np.sort(recognizer.recognize(x).scores)
    np.testing.assert_allclose(scores[18:], 0, atol=1e-4)  # Each is its own nearest neighbor.
    calibration = keras.ops.convert_to_numpy(recognizer.threshold.calibration_scores)
    np.testing.assert_allclose(calibration, scores[:18], rtol=1e-3, atol=1e-3)
    assert "at least 80 to be accepted (90% confidence)" in " ".join(
        str(recognizer.training_summary).split()
    )


def test_feature_cache_is_keyed_by_encoder_and_inputs(encoder_file, embedded_samples, tmp_path):
    encoder, dataset = keras.saving.load_model(encoder_file), load_labeled_dataset(X, CLASSES)
    options = RunOptions(0, tmp_path, 0)
    first = transfer.compute_features(encoder, dataset, options)
    embedded_samples.clear()
    np.testing.assert_array_equal(transfer.compute_features(encoder, dataset, options), first)
    assert len(embedded_samples) == 1
    encoder.set_weights([2 * weight for weight in encoder.get_weights()])
    np.testing.assert_allclose(
        transfer.compute_features(encoder, dataset, options), 2 * first, atol=1e-5
    )
    other = load_labeled_dataset(X[::-1], CLASSES)
    np.testing.assert_allclose(
        transfer.compute_features(encoder, other, options), 2 * first[::-1], atol=1e-5
    )


def test_two_classes_get_gaussian_process_and_progress_on_stderr(capsys):
    x = np.random.default_rng(0).normal(8 * np.eye(4)[np.arange(60) % 2])
    recognizer = osr.train(x, ["cat", "dog"] * 30)
    assert recognizer.training_summary.scorer == "gaussian_process"
    assert recognizer.recognize(9 * np.eye(4)[:2]).names.tolist() == ["cat", "dog"]
    out, err = capsys.readouterr()
    assert not out
    assert "Checking" in err


def test_groups_function_receives_each_image_path(tmp_path):
    for name in ("a/1/x", "a/1/y", "a/2/x", "b/1/x", "unknown/1/x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[0]).save(tmp_path / f"{name}.png")
    with pytest.warns(UserWarning, match="Skipped the directory unknown"):
        dataset = load_labeled_dataset(tmp_path, None, lambda path: path.parent)
    assert dataset.groups.tolist() == [0, 0, 1, 2]


def test_arrays_and_datasets_drop_unknown_samples():
    x, y = np.arange(4.0)[:, None], ["b", "Unknown", "a", -1]
    for arguments in [(x, y), (iter([(x, np.asarray(y))]), None)]:
        dataset = load_labeled_dataset(*arguments)
        assert (dataset.labels.tolist(), dataset.class_names) == ([1, 0], ["a", "b"])
        assert dataset.x.tolist() == [[0], [2]]


@pytest.fixture
def fitted_stages(monkeypatch):
    """The `(stage, model)` of each call to `Stage.fit`, which is skipped."""
    calls = []
    monkeypatch.setattr(osr.methods.Stage, "fit", lambda *args: calls.append(args[:2]))
    return calls


def get_schedule(stage, model):
    peak_rate = model.optimizer.get_config()["learning_rate"]["config"]["peak_rate"]
    return stage.epochs, stage.batch_size, peak_rate


@pytest.mark.slow
def test_named_scorer_reads_head_input_and_not_recipe_feature_layer(fitted_stages):
    recognizer = osr.train(X, CLASSES, scorer="vim", verbose=0)
    assert recognizer.scorer.num_features == 4 * 128  # The encoder's output for each rotation.


def test_fine_tuning_applies_cd_loss_once(fitted_stages):
    osr.train(X, CLASSES, encoder=make_encoder(), method="arpl+cd", fine_tune=True, verbose=0)
    (_, head_model), (stage, model) = fitted_stages
    assert (type(model.loss), type(model.loss.base)) == (osr.losses.CDLoss, osr.losses.ARPL)
    assert get_schedule(stage, model) == (5, 32, 2e-5)
    assert model.classifier.layers[-1] is head_model.classifier.layers[-1]
    assert not any(isinstance(layer, osr.augmentation.Flip) for layer in model.augmenter)


def test_fine_tuning_trains_registered_recipe_as_written(fitted_stages, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    osr.methods.register(osr.methods.Recipe("custom", epochs=40, batch_size=8))
    osr.train(X, CLASSES, encoder=make_encoder(), method="custom", fine_tune=True, verbose=0)
    assert get_schedule(*fitted_stages[-1]) == (40, 8, 3e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None}, "requires labels"),
        ({"y": CLASSES[1:]}, "one label for each of 90"),
        ({"y": [None, *CLASSES[1:]]}, "needs a label"),
        ({"y": CLASSES / 2}, "must be integers"),
        ({"y": np.minimum(CLASSES - 1, 0)}, "at least two known classes"),
        ({"x": ["a.jpg"] * 90}, "array of numbers"),
        ({"x": X * np.nan}, "finite"),
        ({"x": X / 255}, "0 to 255"),
        ({"x": X / 255, "encoder": "ResNet50"}, "0 to 255"),
        ({"x": X[:20], "y": CLASSES[:20]}, "requires 19 calibration"),
        ({"groups": CLASSES}, "0 has 1"),
        ({"groups": [1, 2]}, "`groups` must have one value"),
        ({"x": "images"}, "`y` must be None"),
        ({"accept_rate": 95}, "pass 0.95"),
        ({"method": "spore"}, "Did you mean 'sphor'"),
        ({"encoder": "compcat"}, "Did you mean 'compact'"),
        ({"encoder": None}, r"must have shape \(N, D\)"),
        ({"scorer": "nn"}, "Did you mean 'knn'"),
        ({"fine_tune": True}, "requires a pretrained encoder"),
        ({"image_size": 32}, "path of a directory"),
    ],
)
def test_invalid_arguments_raise(changes, message):
    with pytest.raises(ValueError, match=message):
        osr.train(**{"x": X, "y": CLASSES, "verbose": 0, **changes})


@pytest.mark.slow
def test_directory_trains_from_scratch_and_resumes(tmp_path, capsys):
    for index, (pixels, label) in enumerate([*zip(X, CLASSES, strict=True), (X[0], 1)]):
        (tmp_path / f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"images/{label}/{index}.png")
    recipe = osr.methods.get("msp", epochs=12, batch_size=16)
    options = {"encoder": "compact", "image_size": 8, "checkpoint_dir": tmp_path / "state"}
    results = []
    for should_train in (True, False):
        with pytest.warns(UserWarning, match=r"duplicate in another class.*0\.png.*90\.png"):
            recognizer = osr.train(tmp_path / "images", method=recipe, **options)
        assert ("msp" in capsys.readouterr().err) == should_train
        results.append(recognizer.recognize(make_images(CLASSES, 1)))
    assert (results[0].closest == CLASSES).mean() > 0.95
    np.testing.assert_allclose(results[1].scores, results[0].scores, atol=1e-5)
    assert "95% interval" in " ".join(str(recognizer.training_summary).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_trained"),
    [
        ({"fine_tune": True, "epochs": 1}, True),
        ({"fine_tune": True, "epochs": 1, "method": "arpl+cd"}, True),
        ({"fine_tune": False, "method": "gcpl"}, False),
        ({"method": osr.methods.get("sphor", epochs=30, rand_augment=0), "scorer": "knn"}, True),
    ],
)
def test_encoder_copy_is_trained_or_frozen_and_original_is_unchanged(options, is_trained):
    encoder = make_encoder()
    encoder.trainable = options.get("fine_tune") is not True
    before, was_trainable = encoder.get_weights()[0], encoder.trainable
    recognizer = osr.train(X, CLASSES, encoder=encoder, verbose=0, **options)
    np.testing.assert_array_equal(encoder.get_weights()[0], before)
    assert encoder.trainable == was_trainable
    assert np.array_equal(recognizer.network.get_weights()[0], before) != is_trained
    assert (recognizer.training_summary.num_trained < len(X)) == is_trained
    assert (recognizer.recognize(make_images(CLASSES, 1)).closest == CLASSES).mean() > 0.95
    assert recognizer.reject_outliers == ("scorer" not in options)
    if recognizer.reject_outliers:
        assert set(recognizer.recognize(np.concatenate([0 * X, X / 255])).labels) == {osr.UNKNOWN}
