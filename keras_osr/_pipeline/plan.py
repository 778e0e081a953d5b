"""Resolves and validates the arguments of `train`, once and before any slow work."""

import os
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_osr import methods, scorers
from keras_osr._core.types import Data, Shape
from keras_osr._graph import copy_model
from keras_osr._pipeline.labeled_dataset import Groups, LabeledDataset, load_labeled_dataset
from keras_osr.data import LazyImageArray
from keras_osr.encoders import DEFAULT_PRETRAINED, FROM_SCRATCH, load_pretrained
from keras_osr.methods import Optimization, Recipe
from keras_osr.methods.registry import get_implementation
from keras_osr.methods.runner import RunOptions
from keras_osr.scorers.registry import ScorerLike
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import check_integer, check_pixels

EncoderLike: TypeAlias = StrPath | keras.Model | None
Mode: TypeAlias = Literal["from_scratch", "fine_tune", "frozen"]

FEATURE_SCORERS = (scorers.GaussianProcess, scorers.KNN, scorers.Mahalanobis)
"""The scorers that ignore the logits."""

_SCRATCH_IMAGE_SIZES = {"compact": 64, "vgg32": 32}


@dataclass(frozen=True)
class TrainingPlan:
    """What `train` executes.

    Attributes:
        recipe: Trains the encoder, or the head in the "frozen" mode.
        head_recipe: Trains the head on fixed features. None solves a linear probe.
        encoder: A name in `FROM_SCRATCH`, a private copy of a model, or None for vectors.
        scorer: None selects one.
    """

    mode: Mode
    recipe: Recipe
    head_recipe: Recipe | None
    encoder: str | keras.Model | None
    scorer: scorers.Scorer | None
    options: RunOptions

    @property
    def supports_cross_validation(self) -> bool:
        """Whether held-out scores need no gradient descent, and no features fitted on labels."""
        if self.mode != "frozen" or self.head_recipe is None:
            return self.mode == "frozen"
        is_custom = callable(self.head_recipe.head) or self.head_recipe.implementation
        return not is_custom and (self.scorer is None or isinstance(self.scorer, FEATURE_SCORERS))


def resolve_plan(
    x: Data | StrPath,
    y: ArrayLike | None,
    groups: Groups,
    method: str | Recipe | None,
    encoder: EncoderLike,
    fine_tune: bool | None,
    scorer: ScorerLike,
    epochs: int | None,
    image_size: int | None,
    options: RunOptions,
) -> tuple[LabeledDataset, TrainingPlan]:
    selected_scorer = None if scorer == "auto" else scorers.get(scorer)
    dataset = load_labeled_dataset(x, y, groups)
    if encoder == "auto":
        encoder = "compact" if len(dataset.x.shape) > 2 else None
        encoder = DEFAULT_PRETRAINED if isinstance(dataset.x, LazyImageArray) else encoder
    mode = _resolve_mode(encoder, fine_tune)
    recipes = _resolve_recipes(methods.DEFAULT if method is None else method, encoder, mode, epochs)
    dataset, encoder = _load_encoder(dataset, encoder, image_size, isinstance(x, str | os.PathLike))
    return dataset, TrainingPlan(mode, *recipes, encoder, selected_scorer, options)


def _resolve_mode(encoder: EncoderLike, fine_tune: bool | None) -> Mode:
    if fine_tune and (encoder is None or encoder in FROM_SCRATCH):
        raise ValueError(
            f"`fine_tune` requires a pretrained encoder. Received: encoder={encoder!r}. Omit it."
        )
    is_trainable = isinstance(encoder, keras.Model) and bool(encoder.trainable_weights)
    if encoder in FROM_SCRATCH or (is_trainable and fine_tune is None):
        return "from_scratch"
    return "fine_tune" if fine_tune else "frozen"


def _resolve_recipes(
    method: str | Recipe, encoder: EncoderLike, mode: Mode, epochs: int | None
) -> tuple[Recipe, Recipe | None]:
    """Returns the plan's `recipe` and `head_recipe`. A custom recipe trains as it is written."""
    recipe = methods.get(method, encoder=encoder, epochs=epochs)
    implementation = get_implementation(recipe)
    if mode != "from_scratch" and not implementation.supports_pretrained_encoder:
        raise ValueError(
            f"The recipe {recipe.name!r} ({implementation.__name__}) requires an encoder that "
            f"trains from scratch. Received: encoder={encoder!r}. Pass `encoder='compact'`, or "
            "another `method`."
        )
    head_recipe = recipe.replace(epochs=None) if mode == "fine_tune" else recipe
    if method not in methods.NAMES:
        return recipe, head_recipe
    # A flipped image may belong to another class, as with b and d.
    recipe = recipe.replace(flip=False)
    if mode == "fine_tune":
        optimization = Optimization(learning_rate=2e-5)
        recipe = recipe.replace(optimization=optimization, batch_size=32, epochs=epochs or 5)
    return recipe, None if implementation.is_linear_probe(recipe) else head_recipe


def _load_encoder(
    dataset: LabeledDataset, encoder: EncoderLike, image_size: int | None, is_directory: bool
) -> tuple[LabeledDataset, str | keras.Model | None]:
    """Returns the dataset at its final input shape, and the plan's `encoder`."""
    x = dataset.x
    if image_size is not None and not is_directory:
        raise ValueError(
            f"`image_size` applies only to the path of a directory. Received: {image_size=} with "
            "other data, which keeps its size. Omit it."
        )
    if encoder is None:
        if len(x.shape) != 2:
            raise ValueError(
                f"With `encoder=None`, `x` must have shape (N, D). Received: {x.shape}. "
                "Pass an encoder."
            )
        return dataset, None
    size = _SCRATCH_IMAGE_SIZES.get(str(encoder)) if image_size is None else image_size
    shape: Shape | None = x.shape[1:]
    if is_directory:  # With no size, a pretrained encoder uses its native one.
        shape = None if size is None else (check_integer("image_size", size), size, 3)
    if encoder in FROM_SCRATCH:
        network = os.fspath(encoder)
        x = x[..., None] if isinstance(x, np.ndarray) and x.ndim == 3 else x
    else:
        if (
            isinstance(encoder, str)
            and not encoder.endswith(".keras")
            and isinstance(x, np.ndarray)
        ):
            check_pixels(x)
        # In a recognizer's precision, so that the same features serve training and inference.
        network = copy_model(load_pretrained(encoder, shape), float32=True)
        shape = network.input_shape[1:]
    x = LazyImageArray(x.paths, shape) if shape and isinstance(x, LazyImageArray) else x
    return replace(dataset, x=x), network
