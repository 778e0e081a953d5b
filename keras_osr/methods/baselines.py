"""The single-stage methods of the CDLoss paper, each with and without CDLoss."""

from dataclasses import replace
from functools import partial

from keras_osr._training.optimizers import Optimization
from keras_osr.methods.recipe import Recipe

SHORT_EPOCHS = {"mnist": 8, "fashion_mnist": 12, "svhn": 24, "cifar10": 32, "tiny_imagenet": 48}
DATASETS = tuple(SHORT_EPOCHS)
"""The datasets that `get` has settings for."""

COMPACT_ADAMW = Optimization("adam", 0.01, 0.3)
"""Batch normalization lets the compact encoder take a high learning rate and a strong decay."""

_ARPL = Recipe("arpl", "arpl", epochs=100, optimization=Optimization("sgd", 0.1, 1e-4, "steps"))
_MLS = Recipe("mls", epochs=600, optimization=Optimization("sgd", 0.1, 1e-4, "cycles"))
_DISTANCE_HEADS = ("gcpl", "slcpl", "rpl")
_PUBLISHED = [
    _ARPL.replace(name="msp", head="linear", scorer="max_softmax"),
    _MLS,
    *(_ARPL.replace(name=head, head=head, scorer="max_softmax") for head in _DISTANCE_HEADS),
    _ARPL,
]


def shorten_recipe(
    recipe: Recipe, dataset: str | None, encoder: object, compact_optimization: Optimization
) -> Recipe:
    """Returns the published `recipe` for VGG32, and one short cycle for any other encoder."""
    if encoder == "vgg32":
        return recipe
    # Equal work: a step with two views and MixUp processes each image four times.
    pass_count = recipe.views * (2 if recipe.mixup else 1)
    return recipe.replace(
        epochs=None if dataset is None else SHORT_EPOCHS[dataset] // pass_count,
        optimization=compact_optimization if encoder == "compact" else Optimization(),
        crop=recipe.crop or 2 / 28,  # The papers do not crop MNIST.
    )


def _build_recipe(recipe: Recipe, dataset: str | None, encoder: object) -> Recipe:
    is_mls = recipe.name.removesuffix("+cd") == _MLS.name
    if dataset == "tiny_imagenet":
        rate = 0.01 if is_mls else 1e-3
        adam = replace(recipe.optimization, optimizer="adam", learning_rate=rate, decay=0.0)
        recipe = recipe.replace(crop=4 / 64, optimization=adam)
    if is_mls:
        recipe = recipe.replace(
            rand_augment={"mnist": 8, "svhn": 18, "tiny_imagenet": 9}.get(dataset or "", 6),
            label_smoothing=0.9 if dataset == "tiny_imagenet" else 0.0,
        )
    if dataset == "mnist":
        recipe = recipe.replace(crop=recipe.crop if is_mls else 0.0, flip=False)
    optimization = Optimization("sgd", 0.1, 3e-3) if dataset == "mnist" else COMPACT_ADAMW
    if recipe.head in _DISTANCE_HEADS:  # Their logits need features with a large norm.
        optimization = Optimization("sgd", 0.1, 1e-4)
    return shorten_recipe(recipe, dataset, encoder, optimization)


RECIPE_BUILDERS = {
    recipe.name: partial(_build_recipe, recipe)
    for base in _PUBLISHED
    for recipe in (base, base.replace(name=f"{base.name}+cd", cd_weight=1.0))
}
