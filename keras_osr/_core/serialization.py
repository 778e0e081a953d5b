"""Registration of keras_osr's classes with Keras' loader."""

from collections.abc import Callable
from typing import TypeVar

import keras

T = TypeVar("T", bound=type)


def serializable_as(name: str) -> Callable[[T], T]:
    """Registers a class under `name`, which `.keras` files store and which must never change."""
    return keras.saving.register_keras_serializable("keras_osr", name)


def serializable(cls: T) -> T:
    """Registers `cls` under its class name.

    The class name of a layer with weights is also their path in a `.keras` file, so only a class
    without weights can be renamed, with `serializable_as`.
    """
    return serializable_as(cls.__name__)(cls)
