import keras
import numpy as np
import pytest

from keras_osr.models import extraction, find_outputs

X = np.random.default_rng(0).normal(size=(6, 3, 1)).astype("float32")
Y = np.array([0, 1, -1, 1, 0, -1])


@pytest.fixture
def model():
    head = keras.layers.Dense(2, kernel_initializer=keras.initializers.Constant([[1, 2], [3, 4]]))
    cropping = keras.layers.Cropping1D((0, 1))
    return keras.Sequential([keras.Input((3, 1)), cropping, keras.layers.Flatten(), head])


def test_extract_embeddings_matches_numpy_and_masks_non_finite_inputs(model):
    x, expected = X.copy(), X[:, :2, 0] @ [[1, 2], [3, 4]]
    x[4, 2] = expected[4] = np.nan
    one_hot = np.eye(3, 2)[Y]
    embeddings = extraction.extract_embeddings(find_outputs(model).network, x, one_hot, 3)
    np.testing.assert_allclose(embeddings.logits, expected, rtol=1e-5)
    np.testing.assert_array_equal(embeddings.features, X[:, :2, 0])
    np.testing.assert_array_equal(embeddings.labels, Y)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [(X[:, :2], Y, "must have shape"), (X, None, "needs labels"), (X, Y + 1, "from 0 to 1")],
)
def test_extract_embeddings_invalid_data_raises(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        extraction.extract_embeddings(find_outputs(model).network, x, y)


def test_extractor_reads_new_weights_without_retracing(model, monkeypatch):
    calls, call_network = [], extraction.call_network

    def record_call(network, inputs):
        calls.append(inputs)
        return call_network(network, inputs)

    monkeypatch.setattr(extraction, "call_network", record_call)
    extractor = extraction.EmbeddingExtractor(find_outputs(model).network)
    expected, trace_count = 2 * extractor.extract_embeddings(X, Y).logits, len(calls)
    model.set_weights([2 * weight for weight in model.get_weights()])
    np.testing.assert_allclose(extractor.extract_embeddings(X, Y).logits, expected)
    assert len(calls) == trace_count or keras.backend.backend() == "torch"  # torch is eager.
