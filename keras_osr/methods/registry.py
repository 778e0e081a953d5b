"""Recipes by name, and the class that implements each recipe."""

from collections.abc import Callable
from typing import Any

from keras_osr.methods import baselines, compass, sphor
from keras_osr.methods.method import Method
from keras_osr.methods.recipe import Recipe
from keras_osr_runtime.validation import check_choice

_RECIPE_BUILDERS: dict[str, Callable[[str | None, object], Recipe]] = {
    **baselines.RECIPE_BUILDERS,
    "sphor": sphor.build_recipe,
    "compass": compass.build_recipe,
}
_REGISTERED: dict[str, Recipe] = {}

NAMES = tuple(_RECIPE_BUILDERS)
"""The names of the built-in methods."""

DEFAULT = "compass"
"""The method that `osr.train` uses by default."""


def get(
    name: str | Recipe,
    dataset: str | None = None,
    encoder: object = "compact",
    epochs: int | None = None,
    **overrides: Any,
) -> Recipe:
    """Looks up the recipe of a method.

    With "vgg32", a paper's recipe has the published settings. With any other encoder it keeps the
    head, loss, stages and scorer, and trains for one short cycle. "compass" is a plain linear head
    on an encoder that does not train from scratch.

    Args:
        name: One of `NAMES`, the name of a registered recipe, or a recipe. The last two do not
            depend on `dataset` or `encoder`.
        dataset: One of `DATASETS`, for the settings that the papers vary by dataset.
        encoder: The encoder that will be trained, as for `run`.
        epochs: The length of the main stage. The schedule is rescaled to it.
        **overrides: Fields of `Recipe`.

    Returns:
        The recipe.

    Raises:
        ValueError: If `name`, `dataset` or an override is not valid.

    Examples:
        >>> recipe = get("arpl+cd", "cifar10", "vgg32", cd_weight=2)
        >>> recipe.epochs, recipe.optimization.learning_rate, recipe.cd_weight
        (100, 0.1, 2)
    """
    if dataset is not None:
        check_choice("dataset", dataset, baselines.DATASETS)
    if not isinstance(name, Recipe):
        check_choice("method", name, [*NAMES, *_REGISTERED])
        name = _REGISTERED.get(name) or _RECIPE_BUILDERS[name](dataset, encoder)
    return name.replace(**overrides, **({} if epochs is None else {"epochs": epochs}))


def register(recipe: Recipe) -> Recipe:
    """Makes a custom recipe available by its name, wherever a method is named.

    Args:
        recipe: It replaces a registered recipe of the same name.

    Returns:
        `recipe`.

    Raises:
        ValueError: If a built-in method has that name.
    """
    if recipe.name in NAMES:
        raise ValueError(
            f"`recipe.name` must not name a built-in method. Received: {recipe.name!r}. Rename it."
        )
    _REGISTERED[recipe.name] = recipe
    return recipe


def get_implementation(recipe: Recipe) -> type[Method]:
    """Returns `recipe.implementation`, or else the class that the recipe's fields require."""
    has_sphor_fields = recipe.linear_stage or recipe.prototype_rate
    default = compass.Compass if recipe.turns else sphor.SpHOR if has_sphor_fields else Method
    return recipe.implementation or default
