"""Exports every scorer, in one combined model per format and backend."""

import keras
import numpy as np
import pytest

import keras_osr as osr

pytestmark = [pytest.mark.slow, pytest.mark.every_backend]

NAMES = [*osr.scorers.NAMES, "max_logit+mahalanobis"]


def load_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, {session.get_inputs()[0].name: inputs})[0]


def load_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(path).get_signature_runner()
    (input_name,), (output_name,) = runner.get_input_details(), runner.get_output_details()
    return lambda inputs: runner(**{input_name: inputs})[output_name]


def load_saved_model(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.serve(inputs).numpy()


FORMATS = {"onnx": ("scorers.onnx", load_onnx)}
if keras.backend.backend() == "tensorflow":
    FORMATS["litert"] = ("scorers.tflite", load_litert)
    FORMATS["tf_saved_model"] = ("scorers", load_saved_model)


@pytest.fixture(scope="module")
def combined_model(large_scorer_data):
    """Maps concatenated logits and features to one column of scores per name."""
    inputs = keras.Input((28,))
    logits, features = inputs[:, :4], inputs[:, 4:]
    scores = [large_scorer_data.fit_scorer(name)(logits, features) for name in NAMES]
    return keras.Model(inputs, keras.ops.stack(scores, axis=1))


@pytest.mark.parametrize("format", FORMATS)
def test_exported_scores_match_keras(combined_model, large_scorer_data, tmp_path, format):
    inputs = np.hstack([large_scorer_data.test_logits, large_scorer_data.test_features])
    inputs[5, 1], inputs[6, 0], inputs[7, 9] = np.nan, np.inf, -np.inf
    expected = keras.ops.convert_to_numpy(combined_model(inputs))
    assert np.isfinite(expected[:5]).all() and np.isnan(expected[5:7]).all()
    file_name, load = FORMATS[format]
    path = str(tmp_path / file_name)
    signature = [keras.InputSpec(shape=(None, 28), dtype="float32")]
    combined_model.export(path, format=format, verbose=False, input_signature=signature)
    predict = load(path)
    for batch_size in (1, 3, len(inputs)):
        actual = predict(inputs[:batch_size])
        for index, name in enumerate(NAMES):
            np.testing.assert_allclose(
                actual[:, index], expected[:batch_size, index], rtol=1e-4, atol=1e-4, err_msg=name
            )
