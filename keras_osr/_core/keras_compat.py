"""All uses of non-public Keras behavior, and all backend workarounds.

Each function has a test in tests/_core/test_keras_compat.py that fails if Keras changes.
"""

import inspect
import traceback
from collections.abc import Callable

import keras
import numpy as np
from keras import ops
from keras.callbacks import Callback, CallbackList

from keras_osr._core.types import Tensor


def get_optimizer_variable_index(optimizer: keras.Optimizer, variable: keras.Variable) -> int:
    """Returns the index of `variable` in the lists that `add_optimizer_variables` created."""
    return optimizer._get_variable_index(variable)


def get_activity_losses(layer: keras.Layer) -> list[Tensor]:
    """Returns the terms of `add_loss` and of activity regularizers.

    Keras lists them before the terms of the weight regularizers in `layer.losses`.
    """
    losses = layer.losses
    num_weight_losses = sum(weight.regularizer is not None for weight in layer.trainable_weights)
    return losses[: len(losses) - num_weight_losses]


def compute_argmax(values: Tensor) -> Tensor:
    """Returns the int32 index of the first maximum on the last axis.

    `ops.argmax` cannot be exported to ONNX or LiteRT.
    """
    size = values.shape[-1]
    is_maximum = values >= ops.max(values, axis=-1, keepdims=True)
    # A row of NaN has no maximum, and maps to the last index.
    indices = ops.where(is_maximum, np.arange(size, dtype="int32"), np.int32(size - 1))
    return ops.cast(ops.min(indices, axis=-1), "int32")


def compute_gradient(function: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    """Returns the gradient of a scalar `function` at `point`. Keras 3.15 has no `ops.grad`."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(function)(point)
    if keras.backend.backend() == "torch":
        import torch

        with torch.enable_grad():
            point = point.detach().requires_grad_()
            return torch.autograd.grad(function(point), point)[0]
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        value = function(point)
    return tape.gradient(value, point)


def flatten_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns `layer` and its sublayers at any depth. A parent precedes its sublayers."""
    return layer._flatten_layers()


def sort_callbacks(callback: Callback, key: Callable[[Callback], int]) -> None:
    """From `callback.on_train_begin`, stably sorts the callbacks that run together with it.

    Keras gives a callback no reference to its `CallbackList`, so this searches the call stack.
    """
    frames = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_locals.get("self") for frame, _ in frames)
    lists = [c for c in callers if isinstance(c, CallbackList) and _contains_callback(c, callback)]
    if not lists:
        raise RuntimeError(
            f"{type(callback).__name__} must be run by a `keras.callbacks.CallbackList`. Pass it "
            "in `fit(callbacks=...)`, or in a custom loop use `CallbackList([...], model=model)`."
        )
    # The result is a new list, because Keras is iterating over the current one.
    lists[-1].callbacks = sorted(_inline_nested_lists(lists[-1], callback), key=key)


def _contains_callback(parent: object, callback: Callback) -> bool:
    children = parent.callbacks if isinstance(parent, CallbackList) else []
    return any(child is callback or _contains_callback(child, callback) for child in children)


def _inline_nested_lists(parent: Callback, callback: Callback) -> list[Callback]:
    """A nested list copies the logs, which would hide the keys that `callback` adds."""
    if not _contains_callback(parent, callback):
        return [parent]
    return [item for child in parent.callbacks for item in _inline_nested_lists(child, callback)]
