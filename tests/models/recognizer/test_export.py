import json
import sys

import keras
import numpy as np
import pytest

import keras_osr as osr
from keras_osr._core.keras_compat import compute_argmax
from keras_osr._export.formats import export_model
from keras_osr.models.extraction import call_network, extract_embeddings
from keras_osr.models.inference import FunctionModel

SCORERS = [*osr.scorers.NAMES, "max_logit+mahalanobis"]
PATHS = {"tf_saved_model": "served", "onnx": "model.onnx", "litert": "model.tflite"}
IS_TENSORFLOW = keras.backend.backend() == "tensorflow"
FORMATS = list(PATHS) if IS_TENSORFLOW else ["onnx"]
needs_tensorflow = pytest.mark.skipif(not IS_TENSORFLOW, reason="requires TensorFlow")


def load_in_runtime(path, format, input_name="image"):
    if format == "onnx":
        import onnxruntime

        session, names = onnxruntime.InferenceSession(path), ["label", "score"]
        return lambda x: dict(zip(names, session.run(names, {input_name: x}), strict=True))
    if format == "litert":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(str(path)).get_signature_runner("serving_default")
        return lambda x: runner(**{input_name: x})
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))
    return lambda x: loaded.serve(x)


def add_non_finite_values(x):
    x = np.array(x, "float32")
    x[1, 0, 0], x[2, 3, 3], x[3, 1, 1] = np.nan, -np.inf, np.inf
    return x


def assert_runtime_outputs(path, format, x, labels, scores, input_name="image"):
    predict = load_in_runtime(path, format, input_name)
    for batch_size in (1, 3, len(x)):
        outputs = predict(x[:batch_size])
        np.testing.assert_allclose(outputs["score"], scores[:batch_size], rtol=2e-4, atol=2e-5)
        np.testing.assert_array_equal(outputs["label"], labels[:batch_size])


def assert_export_matches_recognize(recognizer, format, x, directory):
    x, path = add_non_finite_values(x), directory / PATHS[format]
    expected = recognizer.recognize(x)
    assert set(expected.labels[4:] == -1) == {True, False}  # Finite inputs get both decisions.
    recognizer.export(path, format=format)
    input_name = recognizer.network.input.name
    assert_runtime_outputs(path, format, x, expected.labels, expected.scores, input_name)


@pytest.fixture(scope="module")
def per_class_recognizer(make_recognizer):
    return make_recognizer("max_logit", per_class=True)


@pytest.mark.every_backend
@pytest.mark.parametrize("format", FORMATS)
def test_export_matches_recognize(per_class_recognizer, image_splits, format, tmp_path):
    x = image_splits.test[0]
    assert set(per_class_recognizer.recognize(x).labels) == {-1, 0, 1, 2}
    assert_export_matches_recognize(per_class_recognizer, format, x, tmp_path)


@pytest.mark.every_backend
@pytest.mark.parametrize("format", FORMATS)
def test_export_rejects_outliers(format, tmp_path):
    model = keras.Sequential(
        [keras.Input((18, 18, 1), name="image"), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (50, 3, 3, 1)).repeat(6, axis=1).repeat(6, axis=2).astype("float32")
    recognizer = osr.Recognizer(model).calibrate(x[:40])
    outliers = [x[0] * 255, x[0] / 255, x[0] * 1e30, x[0] * 0 + 0.3, rng.random(x[0].shape)]
    x = np.concatenate([x[40:], outliers], dtype="float32")
    scores = recognizer.recognize(x).scores
    assert (scores == scores.min()).tolist() == [False] * 10 + [True] * 5
    assert_export_matches_recognize(recognizer, format, x, tmp_path)


@pytest.mark.slow
@pytest.mark.every_backend
def test_export_supports_every_scorer(classifier, image_splits, tmp_path):
    outputs = osr.models.find_outputs(classifier, snapshot=True)
    outputs.network.trainable = False  # As in a Recognizer; the torch exporter requires it.
    embeddings = extract_embeddings(outputs.network, *image_splits.train)
    scorers = [*map(osr.scorers.get, SCORERS)]
    for scorer in scorers:
        scorer.adapt([embeddings], outputs.linear_head)

    def compute_scores(inputs):
        tensors = call_network(outputs.network, inputs)
        scores = [scorer(tensors["logits"], tensors["features"]) for scorer in scorers]
        return {"label": compute_argmax(tensors["logits"]), "score": keras.ops.stack(scores, 1)}

    model = FunctionModel(compute_scores, [outputs.network, *scorers])
    x = add_non_finite_values(image_splits.test[0])
    expected = model.predict_on_batch(x)
    for format in FORMATS:
        path = tmp_path / PATHS[format]
        export_model(model, outputs.network.input, path, format)
        assert_runtime_outputs(path, format, x, expected["label"], expected["score"])


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.parametrize("name", ["default_compass", "default_frozen_encoder"])
def test_export_supports_default_models(name, pytestconfig, tmp_path):
    if (name, keras.backend.backend()) == ("default_compass", "jax"):
        pytest.skip("jax2onnx lacks max pooling")
    directory = pytestconfig.rootpath / "tests/compatibility/format_1"
    recognizer = keras.saving.load_model(directory / f"{name}.keras")
    x = json.loads((directory / "expected.json").read_text())["x"]
    for format in FORMATS:
        assert_export_matches_recognize(recognizer, format, x, tmp_path)


@pytest.mark.every_backend
def test_onnx_with_dynamic_size_and_normalization_has_one_input(image_splits, tmp_path):
    model = keras.Sequential(
        [
            keras.Input((None, None, 1), name="image"),
            keras.layers.Resizing(12, 12),
            keras.layers.Normalization(mean=100.0, variance=900.0),
            keras.layers.Flatten(),
            keras.layers.Normalization(mean=np.linspace(-1, 1, 144), variance=np.ones(144)),
            keras.layers.Dense(3),
        ]
    )
    x = image_splits.test[0]
    recognizer = osr.Recognizer(model, "max_logit", reject_outliers=True).calibrate(x)
    recognizer.export(tmp_path / "model.onnx")
    scores = load_in_runtime(tmp_path / "model.onnx", "onnx")(x)["score"]
    np.testing.assert_allclose(scores, recognizer.recognize(x).scores, atol=1e-4)


@needs_tensorflow
def test_saved_model_export_preserves_other_content(recognizer, tmp_path):
    recognizer.export(tmp_path / "served")
    recognizer.export(tmp_path / "served")
    (tmp_path / "served" / "notes.txt").write_text("user data")
    for path in (tmp_path, tmp_path / "served", tmp_path / "served" / "notes.txt"):
        with pytest.raises(ValueError, match="has other content"):
            recognizer.export(path)
    assert (tmp_path / "served" / "notes.txt").read_text() == "user data"
    assert [path.name for path in tmp_path.iterdir()] == ["served"]


@needs_tensorflow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_unsupported_op_raises_and_preserves_file(format, tmp_path, image_splits):
    inputs = keras.Input((4, 4, 1))
    triangle, _ = keras.ops.qr(keras.layers.Reshape((4, 4))(inputs))
    model = keras.Model(inputs, keras.layers.Dense(3)(keras.layers.Flatten()(triangle)))
    recognizer = osr.Recognizer(model, "max_logit").calibrate(*image_splits.held_out)
    (tmp_path / PATHS[format]).write_text("previous")
    with pytest.raises(ValueError, match=f"(?s)cannot be exported to {format}.*Qr"):
        recognizer.export(tmp_path / PATHS[format])
    assert (tmp_path / PATHS[format]).read_text() == "previous"


@pytest.mark.every_backend
@pytest.mark.skipif(IS_TENSORFLOW, reason="TensorFlow writes every format")
def test_litert_on_other_backend_raises(recognizer, tmp_path):
    with pytest.raises(ValueError, match="KERAS_BACKEND=tensorflow"):
        recognizer.export(tmp_path / "model.tflite")


def test_missing_converter_raises_import_error(recognizer, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        recognizer.export(tmp_path / "model.onnx")


@needs_tensorflow
@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("a.onnx", "onx", "Did you mean 'onnx'"),
        ("a.bin", "litert", r"end in \.tflite"),
        ("a.keras", "onnx", "Use `save`"),
        ("", "onnx", "must be a file"),
    ],
)
def test_export_invalid_arguments_raise(recognizer, tmp_path, name, format, message):
    with pytest.raises(ValueError, match=message):
        recognizer.export(tmp_path / name, format=format)


def test_export_before_calibrate_raises(classifier, tmp_path):
    with pytest.raises(RuntimeError, match="calibrate"):
        osr.Recognizer(classifier, "max_logit").export(tmp_path / "a.onnx")
