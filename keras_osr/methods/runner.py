"""Executes a recipe. It knows no method's name."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_osr import encoders
from keras_osr._core.devices import get_training_policy
from keras_osr._core.seeds import generate_seeds
from keras_osr._core.types import Indexable
from keras_osr._graph import copy_model
from keras_osr._training.stage import Stage, get_default_epochs
from keras_osr.methods.method import Method, stack_layers
from keras_osr.methods.recipe import Recipe
from keras_osr.methods.recipe_hash import describe_recipe, hash_json
from keras_osr.methods.registry import get_implementation
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import check_choice, check_integer, check_pixels

_SUBSET_VALUE_COUNT = 2**24  # Enough pixels to estimate a channel's mean within a gray level.


class RunOptions(NamedTuple):
    seed: int
    checkpoint_dir: StrPath | None
    verbose: int


def run(
    recipe: Recipe,
    x: Indexable,
    y: ArrayLike,
    encoder: str | keras.Model | None = "compact",
    seed: int = 0,
    checkpoint_dir: StrPath | None = None,
    verbose: int = 1,
) -> keras.Model:
    """Trains a classifier as `recipe` specifies.

    Args:
        recipe: A result of `get`, or a custom recipe.
        x: An array of shape `(num_samples, ...)`, or any object with `shape` that takes an array
            of sample indices. Images are `(num_samples, height, width, channels)`, from 0 to 255.
        y: Class indices of shape `(num_samples,)`, from 0, without gaps and without unknowns.
        encoder: "compact", "vgg32", a Keras model (a copy of it is trained), or None if `x` holds
            feature vectors.
        seed: Seeds the initial weights, the batches and the augmentation.
        checkpoint_dir: A rerun with the same data and settings resumes from this directory.
        verbose: 0 hides the progress bars, which go to stderr.

    Returns:
        An uncompiled classifier from raw inputs to the output of the head.

    Raises:
        ValueError: If the labels or the pixel range are invalid, the head and the loss do not
            match, or the training loss is not finite.
    """
    options = RunOptions(check_integer("seed", seed, minimum=0), checkpoint_dir, verbose)
    return fit_method(recipe, x, _validate_labels(x, y), encoder, options).build_inference_model()


def fit_method(
    recipe: Recipe,
    x: Indexable,
    y: np.ndarray,
    encoder: str | keras.Model | None,
    options: RunOptions,
    head: Sequence[keras.Layer] = (),
) -> Method:
    """Fits every stage of `recipe`, starting from `head` if there is one."""
    seed, checkpoint_dir, verbose = options
    subset_size = min(len(y), max(1, _SUBSET_VALUE_COUNT // math.prod(x.shape[1:])))
    subset, seeds = x[np.linspace(0, len(y) - 1, subset_size).astype(int)], generate_seeds(seed)
    network = build_encoder(encoder, recipe, np.asarray(subset), next(seeds), get_training_policy())
    epochs = recipe.epochs or get_default_epochs(len(y), recipe.batch_size)
    stage = Stage(recipe.name, x, y.astype("int32"), epochs, recipe.batch_size, seed, verbose)
    method = get_implementation(recipe)(recipe, network, list(head), stage, seeds)
    stem = None if checkpoint_dir is None else Path(checkpoint_dir) / _hash_run(method)
    for index, (stage, model) in enumerate(method.build_stages()):
        stage.fit(model, stem and stem.with_suffix(f".{index}.npz"))
    if isinstance(encoder, str):  # Scores in bfloat16 would be coarse, and often tied.
        method.encoder = build_encoder(encoder, recipe, np.asarray(subset), seed, "float32")
        method.encoder.set_weights(network.get_weights())
    return method


def build_encoder(
    encoder: str | keras.Model | None,
    recipe: Recipe,
    subset: np.ndarray,
    seed: int | None,
    dtype: str,
) -> keras.Model:
    """`subset` holds training inputs, for their shape, range and channel statistics."""
    if encoder is None:
        model = stack_layers(subset.shape, keras.layers.Identity(dtype="float32"), name="features")
    elif isinstance(encoder, keras.Model):
        model = copy_model(stack_layers(subset.shape, encoder, name="encoder"))
    elif check_choice("encoder", encoder, encoders.FROM_SCRATCH) == "compact":
        model = encoders.compact(subset.shape[1:], seed=seed, dtype=dtype)
    else:
        mean = std = None
        if recipe.standardize:
            mean = subset.mean(axis=(0, 1, 2), dtype=float).tolist()
            std = np.maximum(subset.std(axis=(0, 1, 2), dtype=float), 1.0).tolist()
        model = encoders.vgg32(subset.shape[1:], recipe.variant, mean, std, seed, dtype)
    if len(model.outputs) != 1 or len(model.outputs[0].shape) != 2:
        raise ValueError(
            f"`encoder` must output features of shape (N, D). Received: {model.output_shape}. "
            "End it in a GlobalAveragePooling or Flatten layer."
        )
    needs_pixels = isinstance(encoder, str) or (recipe.rand_augment and not recipe.augmenter)
    if needs_pixels and subset.ndim == 4:
        check_pixels(subset)
    return model


def _validate_labels(x: Indexable, y: ArrayLike) -> np.ndarray:
    y = to_class_indices(y)
    classes = np.unique(y)
    if len(classes) < 2 or classes[0] == UNKNOWN or classes[-1] != len(classes) - 1:
        raise ValueError(
            "`y` must hold 0, 1, ... without gaps, for two classes or more. Received: "
            f"{classes[:10].tolist()}. `osr.train` takes any labels."
        )
    if x.shape[0] != len(y):
        raise ValueError(
            f"`y` must have one label for each of {x.shape[0]} inputs. Received: {len(y)}."
        )
    return y


def _hash_run(method: Method) -> str:
    """Names the checkpoints, so that a run never resumes from other data, weights or settings."""
    stage = method.stage
    digest = hashlib.sha256(hash_json([describe_recipe(method.recipe), stage.seed]).encode())
    weights = [w for layer in (method.encoder, *method.head) for w in layer.get_weights()]
    index_batches = np.array_split(np.arange(len(stage.y)), stage.steps_per_epoch)
    for array in itertools.chain([stage.y], weights, (stage.x[i] for i in index_batches)):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]
