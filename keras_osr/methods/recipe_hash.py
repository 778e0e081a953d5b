"""Identifies a recipe by its content, for result files and checkpoints."""

import hashlib
import inspect
import json
from functools import partial
from types import CodeType

import keras
import numpy as np

from keras_osr.methods.recipe import Recipe

_LIBRARIES = ("builtins", "keras", "keras_osr", "numpy")
# The hashes of format-1 results cover these fields only where they are set.
_RECORDED_IF_SET = ("turns", "feature_layer", "implementation")


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def describe_recipe(recipe: Recipe) -> dict[str, object]:
    """Returns `to_dict()` with a checksum after each callable's name, which lambdas share."""
    settings = recipe.to_dict()
    for field, value in vars(recipe).items():
        if callable(value):
            settings[field] = f"{settings[field]}#{hash_json(_describe(value))}"
        elif field in _RECORDED_IF_SET and not value:
            del settings[field]
    return settings


def _describe(value: object, parent_ids: tuple[int, ...] = ()) -> object:
    """Returns the code of a callable and the values that it uses, the same in every process.

    Bytecode is what runs: a function may have no source, or its file may have changed since import.
    """
    if id(value) in parent_ids:
        return "itself"
    describe = partial(_describe, parent_ids=(*parent_ids, id(value)))
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist())
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, describe(value.co_consts)]
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, keras.losses.Loss | keras.Layer):
        # Keras numbers default names by order of creation.
        return describe([type(value), {**value.get_config(), "name": None}])
    is_library = str(getattr(value, "__module__", "")).partition(".")[0] in _LIBRARIES
    if inspect.isfunction(value) and not is_library:
        closure = inspect.getclosurevars(value)
        defaults = [value.__defaults__, value.__kwdefaults__]
        return describe([value.__code__, defaults, closure.nonlocals, closure.globals])
    if inspect.isclass(value) and not is_library:
        members = {k: v for k, v in vars(value).items() if k[:2] != "__" or inspect.isfunction(v)}
        return describe([value.__bases__, members])
    return getattr(value, "__name__", type(value).__name__)
