import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image
from scipy.special import logsumexp

import keras_osr as osr


def assert_same_result(result, expected, indices=slice(None)):
    np.testing.assert_allclose(result.scores, expected.scores[indices], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(result.labels, expected.labels[indices])


def build_identity_classifier():
    head = layers.Dense(2, kernel_initializer="identity")
    return keras.Sequential([keras.Input((2,)), head])


@pytest.mark.every_backend
def test_recognize_matches_numpy(recognizer, classifier, image_splits):
    x, y = image_splits.test
    logits = classifier.predict_on_batch(x)
    held_out = np.sort(classifier.predict_on_batch(image_splits.held_out[0]).max(axis=1))
    threshold = held_out[int(0.05 * 121) - 1]
    result = recognizer.recognize(x)
    np.testing.assert_allclose(result.scores, logits.max(axis=1), rtol=1e-5)
    np.testing.assert_array_equal(result.closest, logits.argmax(axis=1))
    np.testing.assert_array_equal(
        result.labels, np.where(result.scores >= threshold, result.closest, -1)
    )
    np.testing.assert_array_equal(result.p_values > 0.05, result.labels >= 0)
    assert set(result.names[y == -1]) == {"unknown"}
    assert np.mean(result.names[y == 1] == "upper") > 0.8
    assert recognizer.threshold.values == pytest.approx([threshold], rel=1e-3)
    assert (recognizer.accept_rate, recognizer.input_shape) == (0.95, (None, 4, 4, 1))
    np.testing.assert_array_equal(recognizer.predict(x, verbose=0)["label"], result.labels)


def test_analyze_returns_features_and_class_indices(recognizer, classifier, image_splits):
    x, y = image_splits.test
    result, labels = recognizer.analyze(x, np.array(["top", "upper", "lower", "unknown"])[y])
    encoder = keras.Model(classifier.inputs[0], classifier.get_layer("embedding").output)
    np.testing.assert_allclose(result.features, encoder(x), rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(labels, y)
    assert_same_result(result, recognizer.recognize(x))


def test_analyze_batches_matches_analyze_with_one_staleness_check(
    recognizer, image_splits, monkeypatch
):
    x, y = image_splits.test
    expected, checks = recognizer.analyze(x)[0], []
    monkeypatch.setattr(recognizer._staleness, "refresh", checks.append)
    names = np.array([*recognizer.class_names, "unknown"])[y]
    inputs, results, labels = zip(*recognizer.analyze_batches(x, names, batch_size=60), strict=True)
    assert (len(results), len(checks)) == (2, 1)
    np.testing.assert_array_equal(np.concatenate(inputs), x)
    np.testing.assert_array_equal(np.concatenate(labels), y)
    assert_same_result(results[1], expected, slice(60, None))
    np.testing.assert_allclose(results[1].features, expected.features[60:], rtol=1e-5, atol=1e-6)


def test_default_scorer_does_not_saturate():
    x = np.random.default_rng(0).uniform(1, 5, (80, 2))
    recognizer = osr.Recognizer(build_identity_classifier(), reject_outliers=False).calibrate(x)
    assert type(recognizer.scorer) is type(osr.scorers.get(osr.scorers.DEFAULT))
    scores = recognizer.recognize([[30.0, 0.0], [60.0, 0.0]]).scores
    assert scores[0] != scores[1]


def test_mahalanobis_rejects_distant_input_with_saturated_softmax():
    y = np.arange(200) % 2
    x = np.eye(2)[y] + np.random.default_rng(0).normal(0, 0.05, (200, 2))
    scorer = osr.scorers.get("mahalanobis")
    recognizer = osr.Recognizer(build_identity_classifier(), scorer).adapt(x[:100], y[:100])
    result = recognizer.calibrate(x[100:]).recognize([[100.0, 0.0], [1.0, 0.0]])
    assert result.labels.tolist() == [-1, 0]
    assert not scorer.is_adapted


@pytest.mark.parametrize("form", ["activation", "nested"])
def test_softmax_head_scores_equal_linear_head_scores(
    form, make_classifier, recognizer, image_splits, tmp_path
):
    model = make_classifier("softmax")
    if form == "nested":
        model = keras.Sequential([keras.Input((4, 4, 1)), model])
    x = image_splits.test[0]
    before = model(x)
    result = osr.Recognizer(model, "max_logit").calibrate(*image_splits.held_out).recognize(x)
    assert_same_result(result, recognizer.recognize(x))
    assert model.trainable_weights == model.weights
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), before)


def test_reciprocal_points_margins_are_stripped():
    model = keras.Sequential([keras.Input((2,)), osr.layers.ReciprocalPoints(3)])
    x = np.random.default_rng(0).normal(size=(30, 2)).astype("float32")
    recognizer = osr.Recognizer(model, "energy", class_names=["a", "b", "c"]).calibrate(x)
    expected = logsumexp(np.asarray(model(x))[:, :3], axis=1)
    np.testing.assert_allclose(recognizer.recognize(x).scores, expected, rtol=1e-5)


@pytest.mark.every_backend
def test_non_finite_input_is_rejected_even_if_cropped():
    model = keras.Sequential(
        [keras.Input((3, 1)), layers.Cropping1D((0, 1)), layers.Flatten(), layers.Dense(2)]
    )
    recognizer = osr.Recognizer(model, "max_logit").calibrate(np.ones((20, 3, 1)))
    x = np.ones((4, 3, 1), "float32")
    x[1:, 2, 0] = np.nan, np.inf, -np.inf
    assert np.isfinite(model.predict_on_batch(x)).all()
    result = recognizer.recognize(x)
    assert (result.labels == -1).tolist() == [False, True, True, True]
    assert result.p_values.tolist() == [1, 0, 0, 0]
    np.testing.assert_array_equal(recognizer.predict_on_batch(x)["label"], result.labels)
    with pytest.raises(ValueError, match="finite"):
        recognizer.calibrate(x.repeat(10, axis=0))


@pytest.mark.every_backend
@pytest.mark.parametrize("scorer", ["knn", "relative_mahalanobis"])
def test_duplicates_are_accepted_at_any_batch_size(classifier, image_splits, scorer):
    copies = image_splits.held_out[0][:1].repeat(40, axis=0)
    recognizer = osr.Recognizer(classifier, scorer).adapt(*image_splits.train).calibrate(copies)
    assert (recognizer.recognize(copies[:8], batch_size=7).labels == 0).all()


def test_recognize_accepts_unbatched_and_list_inputs(recognizer, image_splits):
    x = image_splits.test[0]
    expected, image = recognizer.recognize(x), x[0]
    pil_image = Image.fromarray(image[..., 0].astype("uint8"))
    tensor = keras.ops.convert_to_tensor(image)
    for form in (image, image[..., 0], image.tolist(), [image], image[None], pil_image, tensor):
        assert_same_result(recognizer.recognize(form), expected, slice(1))
    for form in (x[:4, ..., 0], list(x[:4]), [x[:4]], x[:4].astype("float64")):
        assert_same_result(recognizer.recognize(form), expected, slice(4))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 5, 5, 1)), r"shape \(4, 4, 1\)\. Received: batch shape \(2, 5, 5, 1\)"),
        (np.zeros((4, 4, 3)), r"shape \(4, 4, 1\)"),
        (np.zeros(16), r"shape \(4, 4, 1\)"),
        (np.float32(1), r"shape \(4, 4, 1\)"),
        (np.zeros((0, 4, 4, 1)), "at least one input"),
        ([], "at least one input"),
        (["cat.jpg"], "must contain numbers"),
        ([np.zeros((4, 4, 1)), np.zeros((5, 5, 1))], "same shape"),
        ((np.zeros((2, 4, 4, 1)), np.zeros(2)), "Pass labels as `y`"),
        (iter([np.zeros((4, 4, 1))]), "Batch the dataset"),
    ],
)
def test_recognize_invalid_input_raises(recognizer, x, message):
    with pytest.raises(ValueError, match=message):
        recognizer.recognize(x)


class SlicedPyDataset(keras.utils.PyDataset):
    num_batches = 3

    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __getitem__(self, index):
        return self.x[50 * index :][:50], self.y[50 * index :][:50]


def make_native_dataset(x, y):
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((x, y)).batch(50)
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(list(zip(x, y, strict=True)), batch_size=50)


@pytest.fixture(scope="module")
def array_result(make_recognizer, image_splits):
    return make_recognizer("mahalanobis").recognize(image_splits.test[0])


@pytest.mark.every_backend
def test_dataset_labels_are_class_indices(classifier, image_splits, array_result):
    recognizer = osr.Recognizer(classifier, "mahalanobis", class_names=[2, 0, 1])
    recognizer.adapt(make_native_dataset(*image_splits.train))
    recognizer.calibrate(SlicedPyDataset(*image_splits.held_out))
    result, labels = recognizer.analyze(make_native_dataset(*image_splits.test))
    np.testing.assert_allclose(result.scores, array_result.scores, rtol=1e-3)
    np.testing.assert_array_equal(result.labels, array_result.labels)
    np.testing.assert_array_equal(labels, image_splits.test[1])


def test_multi_input_model_rejects_non_finite_sample():
    inputs = {"left": keras.Input((1,), name="left"), "right": keras.Input((2,), name="right")}
    model = keras.Model(inputs, layers.Dense(2)(layers.Concatenate()([*inputs.values()])))
    x = {"right": np.ones((20, 2)), "left": np.ones((20, 1))}
    recognizer = osr.Recognizer(model, "max_logit").calibrate(x)
    x["right"][3] = np.nan
    assert np.flatnonzero(recognizer.recognize(x).labels == -1).tolist() == [3]


def test_calibrate_accepts_threshold_and_ignores_unknown_samples(classifier, image_splits):
    recognizer = osr.Recognizer(classifier, "max_logit")
    x, y = image_splits.test
    max_logits = classifier.predict_on_batch(x).max(axis=1)
    threshold = osr.thresholds.ClassPercentile(10)
    recognizer.calibrate(x, y, threshold=threshold)
    expected = [np.percentile(max_logits[y == index], 10) for index in range(3)]
    np.testing.assert_allclose(recognizer.threshold.values, expected, rtol=1e-5)
    assert not threshold.is_adapted
    assert recognizer.calibrate(x, y).threshold.values > max_logits[y == -1].max()
    with pytest.raises(ValueError, match="accept_rate"):
        recognizer.calibrate(x, y, accept_rate=0.9, threshold=threshold)
    with pytest.raises(ValueError, match="at least 59"):
        recognizer.calibrate(x, y, 0.95, per_class=True, confidence=0.95)
    assert recognizer.threshold.values.shape == (1,)


def test_methods_out_of_order_raise(classifier, image_splits):
    recognizer, (x, y) = osr.Recognizer(classifier, "knn"), image_splits.train
    for method in (recognizer.recognize, recognizer.calibrate, recognizer.predict):
        with pytest.raises(RuntimeError, match="Call `adapt"):
            method(x)
    with pytest.raises(ValueError, match="needs labels"):
        recognizer.adapt(x)
    with pytest.raises(RuntimeError, match="Call `calibrate"):
        recognizer.adapt(x, y).recognize(x)
    with pytest.raises(RuntimeError, match="Fit the classifier and wrap it again"):
        recognizer.fit(x, y)


def test_feature_scorer_without_features_raises():
    model = keras.Sequential([keras.Input((3, 2)), layers.GlobalAveragePooling1D()])
    with pytest.raises(ValueError, match="feature_layer="):
        osr.Recognizer(model, "knn")


def test_snapshot_ignores_later_classifier_weights(make_classifier, recognizer, image_splits):
    model, x = make_classifier(), image_splits.test[0]
    wrapped = osr.Recognizer(model, "max_logit").calibrate(*image_splits.held_out)
    model.set_weights([weight * 2 for weight in model.get_weights()])
    assert_same_result(wrapped.recognize(x), recognizer.recognize(x))


@pytest.mark.every_backend
def test_recalibration_updates_predict(classifier, image_splits):
    recognizer, (x, y) = osr.Recognizer(classifier, "max_logit"), image_splits.held_out
    for rate in (0.95, 0.5):
        labels = recognizer.calibrate(x, y, rate).predict_on_batch(x)["label"]
        assert np.mean(labels >= 0) == pytest.approx(rate, abs=0.02)
    assert len(recognizer.layers) == 3


def test_second_adapt_removes_threshold(make_recognizer, image_splits):
    recognizer, (x, y) = make_recognizer("knn"), image_splits.train
    before = recognizer.recognize(x).scores
    recognizer.adapt(x[:90], y[:90])
    assert recognizer.threshold is None
    with pytest.raises(RuntimeError, match="Call `calibrate"):
        recognizer.recognize(x)
    assert not np.allclose(recognizer.calibrate(*image_splits.held_out).recognize(x).scores, before)


@pytest.mark.every_backend
def test_changed_weights_raise_stale_error(make_recognizer, image_splits, tmp_path):
    recognizer, x = make_recognizer("react"), image_splits.test[0]
    weights, before = recognizer.get_weights(), recognizer.recognize(x)
    recognizer.network.set_weights([weight * 2 for weight in recognizer.network.get_weights()])
    for method in (recognizer.recognize, recognizer.predict, recognizer):
        with pytest.raises(RuntimeError, match="stale"):
            method(x)
    for method in (recognizer.save, recognizer.export):
        with pytest.raises(RuntimeError, match="stale"):
            method(tmp_path / "a.keras")
    with pytest.raises(RuntimeError, match="`adapt` again"):
        recognizer.calibrate(*image_splits.held_out)
    recognizer.save_weights(tmp_path / "other.weights.h5")

    recognizer.set_weights(weights)
    assert_same_result(recognizer.recognize(x), before)
    recognizer.load_weights(tmp_path / "other.weights.h5")
    with pytest.raises(RuntimeError, match="stale"):
        recognizer(x)

    recognizer.set_weights(weights)
    head = recognizer.network.get_weights()[-2:]
    recognizer.scorer.adapt([(np.arange(24).reshape(3, 8), np.eye(3), np.arange(3))], head)
    with pytest.raises(RuntimeError, match="stale"):
        recognizer.recognize(x)


def test_ambiguous_integer_labels_raise_only_if_classes_are_used(classifier, image_splits):
    x, y = image_splits.train
    with pytest.raises(ValueError, match="labels_are"):
        osr.Recognizer(classifier, "mahalanobis", [2, 0, 1]).adapt(x, y)
    recognizer = osr.Recognizer(classifier, "max_logit", [2, 0, 1]).adapt(x, y)
    assert recognizer.calibrate(*image_splits.held_out).accept_rate == 0.95
