"""The heads that a recipe can name, each with its layers and its loss."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import keras

from keras_osr import layers, losses

Seeds: TypeAlias = Iterator[int | None]


class HeadSpec(NamedTuple):
    """`build` takes the number of classes, the repulsion and the seeds."""

    build: Callable[[int, float, Seeds], keras.Layer | list[keras.Layer]]
    # None is cross-entropy with the papers' label smoothing, which GvMFSL is on any logits.
    loss: Callable[[], keras.Loss] | None = None


def build_linear_head(num_classes: int, seeds: Seeds, use_bias: bool) -> keras.layers.Dense:
    return keras.layers.Dense(
        num_classes, use_bias=use_bias, kernel_initializer=_build_uniform(seeds), dtype="float32"
    )


def _build_vmf_head(num_classes: int, repulsion: float, seeds: Seeds) -> list[keras.Layer]:
    head = layers.VMFPrototypes(num_classes, repulsion=repulsion, initializer=_build_normal(seeds))
    return [layers.NormalizedProjection(128, initializer=_build_uniform(seeds)), head]


def _specify_point_head(layer: type, option: float, loss: type) -> HeadSpec:
    return HeadSpec(lambda count, _, seeds: layer(count, option, _build_normal(seeds)), loss)


def _build_normal(seeds: Seeds) -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=0.1, seed=next(seeds))


def _build_uniform(seeds: Seeds) -> keras.Initializer:
    """U(±1 / sqrt(fan_in)), the initialization of a PyTorch linear layer."""
    return keras.initializers.VarianceScaling(1 / 3, distribution="uniform", seed=next(seeds))


HEAD_SPECS = {
    "linear": HeadSpec(lambda count, _, seeds: build_linear_head(count, seeds, use_bias=False)),
    "gcpl": _specify_point_head(layers.EuclideanPrototypes, 0.0, losses.GCPL),
    "slcpl": _specify_point_head(layers.EuclideanPrototypes, 1.0, losses.GCPL),
    "rpl": _specify_point_head(layers.ReciprocalPoints, False, losses.RPL),
    "arpl": _specify_point_head(layers.ReciprocalPoints, True, losses.ARPL),
    "vmf": HeadSpec(_build_vmf_head),
}
HEADS = tuple(HEAD_SPECS)
"""The names that `Recipe.head` takes."""
