"""Compass: rotation label augmentation under Muon, and prediction from every rotation."""

import keras
import numpy as np

from keras_osr import scorers
from keras_osr._graph import EARLY_MAP
from keras_osr._training.optimizers import Optimization
from keras_osr.encoders import FROM_SCRATCH
from keras_osr.layers.rotation import (
    AlignRotationLogits,
    Rotate90,
    RotateBatch,
    get_valid_rotations,
)
from keras_osr.methods import baselines
from keras_osr.methods.method import Method, stack_layers
from keras_osr.methods.recipe import Recipe


def build_recipe(dataset: str | None, encoder: object) -> Recipe:
    if encoder not in FROM_SCRATCH:  # Such an encoder may be frozen, or not take images at all.
        recipe = baselines.RECIPE_BUILDERS["mls"](dataset, encoder)
        return recipe.replace(name="compass", scorer=scorers.DEFAULT)
    return Recipe(
        "compass",
        label_smoothing=0.1,
        crop=1 / 16,
        flip=dataset not in ("mnist", "svhn"),
        epochs=None if dataset is None else baselines.SHORT_EPOCHS[dataset],
        optimization=Optimization("muon", 0.01, 0.3, "linear"),
        scorer="gated_neighbor",
        turns=True,
        feature_layer=EARLY_MAP,
    )


class Compass(Method):
    """Implements `Recipe.turns`: the head has a logit for each class at each rotation."""

    supports_pretrained_encoder = False

    def build_classifier(self) -> keras.Model:
        shape = self.stage.x.shape
        if len(shape) != 4:
            raise ValueError(
                f"`turns` requires images of shape (N, height, width, channels). Received: shape "
                f"{shape}. Set `turns=False`."
            )
        rotation_count = len(get_valid_rotations(shape[1:]))
        self.head = self.build_head(rotation_count * self.num_classes)
        layers = [RotateBatch(), self.encoder, *self.head, AlignRotationLogits(rotation_count)]
        return stack_layers(shape, *layers)

    def build_inference_model(self) -> keras.Model:
        return build_multi_view_classifier(self.encoder, self.head[0], self.recipe.flip)


def build_multi_view_classifier(
    encoder: keras.Model, trained_head: keras.layers.Dense, flip: bool
) -> keras.Model:
    """A class's logit is the mean, over views of the image, of its logit at each view's rotation.

    Unrotated views have half of the weight, as in training. The mean is one linear layer on the
    concatenated features, so every scorer applies.
    """
    images = keras.Input(encoder.input_shape[1:], name="inputs")
    unrotated = [images, Rotate90(0, True)(images)] if flip else [images]
    rotated = [Rotate90(k)(images) for k in get_valid_rotations(images.shape[1:])[1:]]
    features = keras.layers.Concatenate(dtype="float32")([encoder(v) for v in unrotated + rotated])
    first, *others = np.split(trained_head.get_weights()[0], 1 + len(rotated), axis=1)
    blocks = [first / len(unrotated)] * len(unrotated) + [block / len(rotated) for block in others]
    head = keras.layers.Dense(
        first.shape[1], use_bias=False, kernel_initializer="zeros", dtype="float32"
    )
    logits = head(features)
    head.set_weights([np.concatenate(blocks) / 2])
    return keras.Model(images, logits, name="classifier")
