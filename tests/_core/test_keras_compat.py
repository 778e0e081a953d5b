import keras
import numpy as np
import pytest
from keras import ops

from keras_osr._core import keras_compat

pytestmark = pytest.mark.every_backend


def test_optimizer_variable_index_matches_optimizer_variables():
    variables = [keras.Variable(np.zeros(size, "float32")) for size in (3, 1, 2)]
    optimizer = keras.optimizers.SGD()
    optimizer.build(variables)
    velocities = optimizer.add_optimizer_variables(variables, "velocity")
    indices = [keras_compat.get_optimizer_variable_index(optimizer, v) for v in variables]
    assert [tuple(velocities[index].shape) for index in indices] == [(3,), (1,), (2,)]


def test_activity_losses_exclude_weight_regularizers():
    def make_dense(**kwargs):
        l1 = keras.regularizers.L1(100.0)
        return keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer=l1, **kwargs)

    activity = keras.layers.ActivityRegularization(l1=1.0)
    layers = [make_dense(), make_dense(trainable=False), activity, make_dense()]
    model = keras.Sequential([keras.Input((1,)), *layers])
    model(np.array([[3.0]], "float32"))
    assert [float(loss) for loss in keras_compat.get_activity_losses(model)] == [3.0]
    assert len(model.losses) == 3


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="inspects a TensorFlow graph")
def test_keras_argmax_still_requires_workaround():
    """Bitcast has no ONNX or LiteRT equivalent. If this fails, try `ops.argmax` in the exports."""
    import tensorflow as tf

    def list_operations(function):
        graph = tf.function(function).get_concrete_function(tf.TensorSpec((None, 3))).graph
        return {operation.type for operation in graph.get_operations()}

    assert "Bitcast" in list_operations(lambda values: ops.argmax(values, axis=-1))
    assert "Bitcast" not in list_operations(keras_compat.compute_argmax)


def test_argmax_returns_first_maximum_and_last_index_for_nan():
    values = np.array([[1, 3, 3], [2, 0, 1], [-np.inf] * 3, [np.nan] * 3], "float32")
    indices = ops.convert_to_numpy(keras_compat.compute_argmax(ops.convert_to_tensor(values)))
    assert indices.dtype == "int32"
    assert indices.tolist() == [1, 0, 0, 2]


def test_gradient_matches_derivative():
    gradient = keras_compat.compute_gradient(lambda x: ops.sum(x**3), ops.array([1.0, -2.0]))
    np.testing.assert_allclose(ops.convert_to_numpy(gradient), [3, 12])


def test_flatten_layers_lists_parents_before_nested_sublayers():
    dense = keras.layers.Dense(1)
    wrapper = keras.layers.TimeDistributed(dense)
    model = keras.Sequential([wrapper])
    assert keras_compat.flatten_layers(model) == [model, wrapper, dense]


@pytest.mark.parametrize("structure", ["list", "callback_list", "nested"])
def test_sort_callbacks_reorders_running_list(structure):
    model, events = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), []
    model.compile("sgd", "mse", run_eagerly=True)

    def make_callback(name):
        return keras.callbacks.LambdaCallback(
            on_train_begin=lambda logs: events.append(name),
            on_epoch_end=lambda epoch, logs: events.append(name),
        )

    first, second, moved = map(make_callback, "abc")
    moved.on_train_begin = lambda logs: keras_compat.sort_callbacks(moved, lambda c: c is not moved)
    callbacks = [first, moved, second]
    if structure == "callback_list":
        callbacks = keras.callbacks.CallbackList(callbacks, add_history=True, model=model)
    elif structure == "nested":
        callbacks = [first, keras.callbacks.CallbackList([moved, second])]
    model.fit(np.ones((1, 1)), np.ones(1), callbacks=callbacks, verbose=0)
    assert "".join(events) == "ab" + "cab"
    with pytest.raises(RuntimeError, match=r"must be run by a .*CallbackList"):
        moved.on_train_begin({})
