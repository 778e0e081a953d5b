import keras
import numpy as np
import pytest

from keras_osr._core.batching import iterate_batches, predict_all
from keras_osr_runtime.labels import to_class_indices


def test_predict_all_aligns_multiple_inputs_with_labels():
    inputs = {name: keras.Input((1,), name=name) for name in "ab"}
    model = keras.Model(inputs, inputs["a"] - inputs["b"])
    values = np.arange(7.0)[:, None]
    outputs, labels = predict_all(model, {"a": 3 * values, "b": values}, np.arange(7), batch_size=3)
    assert outputs.ravel().tolist() == (2 * labels).tolist() == list(range(0, 14, 2))


def test_iterate_batches_invalid_data_raises():
    tf = pytest.importorskip("tensorflow")
    infinite = tf.data.Dataset.range(4).batch(2).repeat()
    for arguments, message in [
        ((infinite,), "must be finite"),
        ((infinite, [0]), "`y` must be None"),
        ((iter([np.zeros((0, 2))]),), "at least one input"),
        (("images/",), "Load the inputs first"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            next(iterate_batches(*arguments))


def test_to_class_indices_accepts_integer_and_one_hot_labels():
    one_hot = [[0, 0, 1], [0, 0, 0], [0.8, 0.1, 0.1]]
    for labels in ([2, -1, 0], [[2], [-1], [0]], [2.0, -1.0, 0.0], one_hot):
        assert to_class_indices(labels, 3).tolist() == [2, -1, 0]
    for labels in ([3], [-2], [0.5], [np.nan], ["cat"], np.eye(4)):
        with pytest.raises(ValueError, match="Labels must"):
            to_class_indices(labels, 3)
