"""Iterates over arrays and datasets in batches, and runs a model on them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_osr._core.types import Data, Tensor
from keras_osr_runtime.validation import check_integer

BATCH_SIZE = 128

Labels: TypeAlias = ArrayLike | None
"""The `y` argument: None if the data has no labels, or if a dataset yields them."""

Batch: TypeAlias = tuple[Any, np.ndarray | None]
"""One NumPy array or a nested structure of them, and the labels if there are any."""


def is_array_data(x: Data) -> bool:
    """Returns whether `x` is an array, or a list or dict of arrays, rather than a dataset."""
    return hasattr(x, "shape") or isinstance(x, list | tuple | dict)


def iterate_batches(x: Data, y: Labels = None, batch_size: int = BATCH_SIZE) -> Iterator[Batch]:
    """Yields each non-empty batch, and raises `ValueError` if there is none.

    A dataset keeps its batch size and is read once, so shuffling cannot misalign the labels.
    """
    is_empty = True
    for batch in _slice_arrays(x, y, batch_size) if is_array_data(x) else _read_dataset(x, y):
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
        inputs = keras.tree.map_structure(to_numpy, inputs)
        if keras.tree.flatten(inputs)[0].shape[:1] != (0,):
            is_empty = False
            yield inputs, None if labels is None else to_numpy(labels)
    if is_empty:
        raise ValueError("`x` must contain at least one input. Received: none. Check the split.")


def concatenate_batches(batches: Iterable[Batch]) -> Batch:
    values, labels = zip(*batches, strict=True)
    values = keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *values)
    return values, None if labels[0] is None else np.concatenate(labels)


def predict_batch(model: keras.Model, inputs: Tensor) -> Tensor:
    """Runs `predict_on_batch` on a batch of any size, under any distribution."""
    size = len(keras.tree.flatten(inputs)[0])
    distribution = keras.distribution.distribution()
    if distribution and distribution.num_processes > 1:
        # `predict_on_batch` would treat the inputs as one process's shard of a larger batch.
        return keras.tree.map_structure(to_numpy, model(inputs, training=False))
    # DataParallel requires a batch size that is a multiple of the device count.
    if distribution and (padding := -size % distribution.device_mesh.devices.size):
        inputs = keras.tree.map_structure(lambda x: x[[*range(size), *[-1] * padding]], inputs)
    return keras.tree.map_structure(lambda x: x[:size], model.predict_on_batch(inputs))


def predict_batches(
    model: keras.Model, x: Data, y: Labels = None, batch_size: int = BATCH_SIZE
) -> Iterator[Batch]:
    """Yields the outputs and labels of each batch. For a classifier, see `models.extraction`."""
    for inputs, labels in iterate_batches(x, y, batch_size):
        yield predict_batch(model, inputs), labels


def predict_all(
    model: keras.Model, x: Data, y: Labels = None, batch_size: int = BATCH_SIZE
) -> Batch:
    return concatenate_batches(predict_batches(model, x, y, batch_size))


def make_random_batch(specs: Tensor, max_value: float) -> Tensor:
    """Returns two seeded uniform samples for each input. An axis of unknown size gets size 64."""

    def make_array(spec: Tensor) -> np.ndarray:
        shape = (2, *(size or 64 for size in spec.shape[1:]))
        return np.random.default_rng(0).uniform(0, max_value, shape).astype(spec.dtype)

    return keras.tree.map_structure(make_array, specs)


def to_numpy(values: Tensor) -> np.ndarray:
    return keras.ops.convert_to_numpy(values) if keras.ops.is_tensor(values) else np.asarray(values)


def _slice_arrays(x: Data, y: Labels, batch_size: int) -> Iterator[Batch]:
    check_integer("batch_size", batch_size)
    if not all(hasattr(array, "shape") for array in keras.tree.flatten(x)):
        x = np.asarray(x)  # Nested lists of numbers.
    labels = None if y is None else to_numpy(y)
    sizes = [array.shape[0] for array in keras.tree.flatten([x, labels]) if array is not None]
    if len(set(sizes)) > 1:
        raise ValueError(f"`x` and `y` must have the same number of samples. Received: {sizes}.")
    for start in range(0, max(sizes, default=0), batch_size):
        indices = slice(start, start + batch_size)
        inputs = keras.tree.map_structure(lambda array, indices=indices: array[indices], x)
        yield inputs, None if labels is None else labels[indices]


def _read_dataset(x: Data, y: Labels) -> Iterable[Any]:
    if y is not None:
        raise ValueError(
            f"`y` must be None if `x` is a {type(x).__name__}. Yield `(inputs, labels)` from `x`."
        )
    if isinstance(x, keras.utils.PyDataset):
        if x.num_batches is None:
            raise ValueError("`x` must be finite. Received: a PyDataset without `num_batches`.")
        return (x[index] for index in range(x.num_batches))
    if isinstance(x, str | bytes) or not isinstance(x, Iterable):
        raise TypeError(
            "`x` must be arrays, a tf.data.Dataset, a PyDataset or a torch DataLoader. "
            f"Received: x={x!r}. Load the inputs first."
        )
    if hasattr(x, "cardinality") and x.cardinality() == -1:
        raise ValueError("`x` must be finite. Received: an infinite dataset. Remove `repeat()`.")
    return x
