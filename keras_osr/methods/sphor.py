"""SpHOR (Bahavan et al., 2025): vMF prototypes, then a linear classifier on frozen features."""

from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np

from keras_osr._core.batching import predict_all, predict_batches
from keras_osr._core.vector_ops import normalize_array
from keras_osr._graph import copy_model
from keras_osr._training.optimizers import Optimization
from keras_osr._training.stage import Stage, get_default_epochs
from keras_osr.losses import GvMFSL
from keras_osr.methods.baselines import COMPACT_ADAMW, shorten_recipe
from keras_osr.methods.heads import build_linear_head
from keras_osr.methods.method import Method, stack_layers
from keras_osr.methods.recipe import Recipe
from keras_osr.models import AugmentedModel

_LINEAR_EPOCHS = 20
_LINEAR_TEMPERATURE = 2.0


def build_recipe(dataset: str | None, encoder: object) -> Recipe:
    # The authors sum this stage's loss over 128 samples at rate 0.01; this is the same for a mean.
    linear_stage = Optimization("nesterov", 1.28, decay=1e-4 / 128, schedule="cosine")
    if encoder != "vgg32":
        linear_stage = Optimization("adam", 0.01, 0.0, "cosine")
    recipe = Recipe(
        "sphor",
        "vmf",
        label_smoothing=0.1,
        rand_augment=5,
        crop=4 / 64 if dataset == "tiny_imagenet" else 4 / 32,
        flip=dataset != "mnist",
        views=2,
        mixup=True,
        epochs=600,
        optimization=Optimization("nesterov", 0.5, decay=1e-4, schedule="doubling_cycles"),
        prototype_rate=1e-3,
        linear_stage=linear_stage,
        linear_augment=encoder == "vgg32",
        variant="sphor",
        standardize=dataset not in ("mnist", "svhn"),
        threshold="class_percentile",
    )
    muon = Optimization("muon", 0.01, 1.5, "linear")
    return shorten_recipe(recipe, dataset, encoder, muon if dataset == "mnist" else COMPACT_ADAMW)


class SpHOR(Method):
    """Implements `Recipe.prototype_rate` and `Recipe.linear_stage`."""

    @staticmethod
    def is_linear_probe(recipe: Recipe) -> bool:
        return bool(recipe.linear_stage)

    def build_stages(self) -> Iterator[tuple[Stage, keras.Model]]:
        if self.recipe.linear_stage:
            self.head = []  # A trained head is the linear classifier, not the prototypes.
        if self.encoder.trainable_weights or not self.recipe.linear_stage:
            yield from super().build_stages()
        if self.recipe.linear_stage:
            yield self._build_linear_stage(self.recipe.linear_stage)

    def build_optimizer(self) -> keras.Optimizer:
        optimizer = super().build_optimizer()
        if not self.recipe.prototype_rate:
            return optimizer
        points = self.head[-1].points
        points.assign(self._compute_mean_directions(points.shape))
        adam = keras.optimizers.Adam(self.recipe.prototype_rate, epsilon=1e-8)
        return keras.optimizers.MultiOptimizer(lambda w: adam if w is points else optimizer)

    def _compute_mean_directions(self, shape: tuple[int, int]) -> np.ndarray:
        if shape[0] != self.num_classes:
            raise ValueError(
                f"`prototype_rate` requires a head with one point per class. Received: {shape[0]} "
                f"points for {self.num_classes} classes. Set `prototype_rate=None`."
            )
        projector = stack_layers(self.stage.x.shape, self.encoder, *self.head[:-1])
        sums = np.zeros(shape)
        for projections, labels in predict_batches(projector, self.stage.x, self.stage.y):
            np.add.at(sums, np.asarray(labels), projections)
        return normalize_array(sums).astype("float32")

    def _build_linear_stage(self, optimization: Optimization) -> tuple[Stage, keras.Model]:
        self.head = [build_linear_head(self.num_classes, self.seeds, use_bias=True)]
        layers = [*self.head, keras.layers.Rescaling(1 / _LINEAR_TEMPERATURE, dtype="float32")]
        stage = replace(self.stage, title="linear classifier")
        if self.recipe.linear_augment:
            stage = replace(stage, epochs=min(stage.epochs, _LINEAR_EPOCHS))
            frozen_encoder = copy_model(self.encoder)
            frozen_encoder.trainable = False
            augmenter = self.build_augmenter(self.recipe.replace(rand_augment=0, augmenter=None))
            model = AugmentedModel(stack_layers(stage.x.shape, frozen_encoder, *layers), augmenter)
        else:
            features = predict_all(self.encoder, stage.x)[0].astype("float32")
            epochs = max(_LINEAR_EPOCHS, get_default_epochs(len(features), stage.batch_size))
            stage = replace(stage, x=features, epochs=epochs)
            model = stack_layers(features.shape, *layers)
        stage.compile(model, optimization.build_optimizer(stage.total_steps), GvMFSL())
        return stage, model
