"""Validates inputs against a network's input shapes, and adds missing axes."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_osr._core.batching import Batch, Labels, is_array_data, iterate_batches
from keras_osr._core.types import Data, Shape


def iterate_validated_batches(
    network: keras.Model, x: Data, y: Labels, batch_size: int
) -> Iterator[Batch]:
    """Like `iterate_batches`, but validates each batch and accepts one unbatched sample."""
    input_count, spec = len(network.inputs), network.inputs[0]
    if input_count == 1:
        x = _add_batch_axis(x, spec.shape[1:])
    for inputs, labels in iterate_batches(x, y, batch_size):
        arrays = keras.tree.flatten(inputs)
        if len(arrays) != input_count:
            raise ValueError(
                f"`x` must match the model's {input_count} input(s). Received: {len(arrays)} "
                "arrays. Pass labels as `y`, or use a dataset that yields `(inputs, labels)`."
            )
        if input_count == 1:
            inputs = _validate_batch(arrays[0], spec, is_dataset=not is_array_data(x))
        yield inputs, labels


def require_labels(labels: np.ndarray | None) -> np.ndarray:
    if labels is None:
        raise ValueError(
            "This operation needs labels, with -1 for unknown. Received: None. Pass them with the "
            "inputs, or use a dataset that yields `(inputs, labels)`."
        )
    return labels


def _add_batch_axis(x: Any, expected: Shape) -> Data:
    is_pil_image = hasattr(x, "__array_interface__") and not hasattr(x, "shape")
    if isinstance(x, list) or is_pil_image:
        try:
            x = np.asarray(x)
        except ValueError as error:
            raise ValueError("All inputs in `x` must have the same shape. Resize them.") from error
        # Keras accepts `[batch]` for a model with one input.
        x = x[0] if x.ndim == len(expected) + 2 and len(x) == 1 else x
    if not hasattr(x, "shape"):
        return x
    shape = tuple(x.shape)
    # A batch of images without a channel axis is also compatible with one image of any size.
    is_batched = _is_match(shape[1:], expected) or (
        _is_compatible(shape[1:], expected) and not _is_match(shape, expected)
    )
    if not shape or (shape[0] != 0 and not is_batched and _is_compatible(shape, expected)):
        return x[None] if keras.ops.is_tensor(x) else np.asarray(x)[None]
    return x


def _validate_batch(batch: np.ndarray, spec: keras.KerasTensor, is_dataset: bool) -> np.ndarray:
    if batch.dtype.kind in "SU" and spec.dtype != "string":
        raise ValueError(
            f"`x` must contain numbers. Received: text such as {batch.ravel()[:1].tolist()}. "
            "Load the files first; `keras_osr.data.PhotoFolder` reads images."
        )
    shape, expected = batch.shape[1:], spec.shape[1:]
    is_unbatched = (
        is_dataset and not _is_match(shape, expected) and _is_match(batch.shape, expected)
    )
    if is_unbatched or not batch.ndim or not _is_compatible(shape, expected):
        hint = "Batch the dataset." if is_unbatched else "Resize or reshape them as in training."
        raise ValueError(
            f"Each input must have shape {expected}. Received: batch shape {batch.shape}. {hint}"
        )
    if len(shape) == len(expected):
        return batch
    return batch[..., None] if len(shape) < len(expected) else batch[..., 0]


def _is_match(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        expected_size in (None, size) for size, expected_size in zip(shape, expected, strict=True)
    )


def _is_compatible(shape: Shape, expected: Shape) -> bool:
    """As in Keras, a last axis of size 1 may be omitted or added."""
    return (
        _is_match(shape, expected)
        or (expected[-1:] == (1,) and _is_match(shape, expected[:-1]))
        or _is_match(shape, (*expected, 1))
    )
