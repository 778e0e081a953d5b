"""Resolves the `methods` and `overrides` arguments of `run_benchmark` to recipes."""

import importlib
import runpy

from keras_osr import methods, scorers
from keras_osr.methods import Recipe
from keras_osr.protocols.benchmarks import Overrides


def load_method(method: str | Recipe) -> str | Recipe:
    """Loads the recipe that "file.py:variable" or "module:variable" names."""
    if not isinstance(method, str) or ":" not in method:
        return method
    source, _, variable = method.rpartition(":")
    is_file = source.endswith(".py")
    namespace = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    recipes = {name: value for name, value in namespace.items() if isinstance(value, Recipe)}
    if variable not in recipes:
        raise ValueError(
            f"`methods` must name a Recipe in {source}, which defines {list(recipes)}. "
            f"Received: {variable!r}. Create one with `keras_osr.methods.get`."
        )
    return recipes[variable]


def build_recipe(
    method: str | Recipe, dataset: str, encoder: str, epochs: int | None, overrides: Overrides
) -> Recipe:
    recipe = methods.get(method, dataset, encoder, epochs)
    for field, value in overrides.items():
        # A string from the command line, such as "no", would be truthy.
        if isinstance(value, str) and not isinstance(getattr(recipe, field, ""), str):
            raise ValueError(
                f"`{field}` must not be overridden with a string. Received: {value!r}. Pass a "
                "number, true or false, or set it in a custom recipe."
            )
    recipe = recipe.replace(**overrides)
    scorers.get(recipe.scorer)  # Raises for a misspelled name now, not after training.
    return recipe
