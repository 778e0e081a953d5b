"""Type aliases that the packages share."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import keras
import numpy as np


class Indexable(Protocol):
    """An array, or a lazy equivalent that returns one for an array of sample indices."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, indices: Any, /) -> np.ndarray: ...


Tensor: TypeAlias = Any
"""A tensor of the active backend, or a symbolic `keras.KerasTensor`. They share no base class."""

Data: TypeAlias = Indexable | Iterable[Any]
"""Arrays, a `tf.data.Dataset`, a `keras.utils.PyDataset` or a torch `DataLoader`."""

Shape: TypeAlias = tuple[Any, ...]
"""A Keras shape. Each entry is an integer, or None for an axis of unknown size."""

KerasConfig: TypeAlias = dict[str, Any]
"""The result of `get_config`, or keyword arguments for a Keras constructor."""

LayerReference: TypeAlias = str | keras.layers.Layer
"""A layer or its name."""
