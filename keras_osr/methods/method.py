"""The interface between a method and the runner."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import keras

from keras_osr import augmentation, losses
from keras_osr._training.stage import Stage
from keras_osr.methods.heads import HEAD_SPECS, Seeds
from keras_osr.methods.recipe import Recipe
from keras_osr.models import AugmentedModel
from keras_osr.models.loss_compatibility import check_loss_compatibility


@dataclass
class Method:
    """Builds the training stages and the inference model of a recipe.

    This class trains an augmenter, an encoder and a head in one stage. For other stages or another
    training step, subclass it and pass the subclass as `Recipe.implementation`.

    Attributes:
        recipe: The settings.
        encoder: Maps inputs to features of shape `(num_samples, num_features)`.
        head: The layers after the encoder. If it is empty, `build_classifier` fills it.
        stage: The data and the length of the main stage.
        seeds: An endless iterator of seeds, one for each random layer or initializer.
    """

    recipe: Recipe
    encoder: keras.Model
    head: list[keras.Layer]
    stage: Stage
    seeds: Seeds

    supports_pretrained_encoder = True
    """Whether `osr.train` may freeze or fine-tune an encoder, which trains the head on features."""

    @staticmethod
    def is_linear_probe(recipe: Recipe) -> bool:
        """Tells whether training on fixed features is equivalent to logistic regression.

        Args:
            recipe: The recipe of a built-in method.

        Returns:
            True if `osr.train` may solve for the head in place of training it.
        """
        has_extras = recipe.loss or recipe.cd_weight or recipe.label_smoothing or recipe.mixup
        return recipe.head == "linear" and not (has_extras or recipe.implementation)

    @property
    def num_classes(self) -> int:
        """The number of classes in the training labels."""
        return int(self.stage.y.max()) + 1

    def build_stages(self) -> Iterator[tuple[Stage, keras.Model]]:
        """Builds the stages. The runner fits each one before it asks for the next.

        Yields:
            A stage, and a model that `Stage.compile` has prepared.
        """
        recipe, classifier, loss = self.recipe, self.build_classifier(), self.build_loss()
        check_loss_compatibility(self.head[-1], loss)
        optimizer, augmenter = self.build_optimizer(), self.build_augmenter(recipe)
        model = AugmentedModel(classifier, augmenter, recipe.views, recipe.mixup, next(self.seeds))
        self.stage.compile(model, optimizer, loss)
        yield self.stage, model

    def build_inference_model(self) -> keras.Model:
        """Builds the result of training.

        Returns:
            An uncompiled model from raw inputs to the head's output.
        """
        return stack_layers(self.stage.x.shape, self.encoder, *self.head)

    def build_classifier(self) -> keras.Model:
        """Builds the model that the main stage trains, and sets `head`.

        Returns:
            A model from augmented inputs to the output that the loss reads.
        """
        self.head = self.head or self.build_head(self.num_classes)
        return stack_layers(self.stage.x.shape, self.encoder, *self.head)

    def build_head(self, num_outputs: int) -> list[keras.Layer]:
        """Builds the recipe's head.

        Args:
            num_outputs: The number of logits.

        Returns:
            New layers, in order.
        """
        head, repulsion = self.recipe.head, self.recipe.repulsion
        if callable(head):
            return keras.tree.flatten(head(num_outputs))
        return keras.tree.flatten(HEAD_SPECS[head].build(num_outputs, repulsion, self.seeds))

    def build_loss(self) -> keras.Loss:
        """Builds the recipe's loss.

        Returns:
            The loss, wrapped in CDLoss if `cd_weight` is not 0.
        """
        recipe = self.recipe
        build = recipe.loss or (None if callable(recipe.head) else HEAD_SPECS[recipe.head].loss)
        loss = build() if build else losses.GvMFSL(recipe.label_smoothing)
        return losses.CDLoss(loss, recipe.cd_weight, recipe.cd_on) if recipe.cd_weight else loss

    def build_optimizer(self) -> keras.Optimizer:
        """Builds the optimizer of the main stage, after `build_classifier`.

        Returns:
            A new Keras optimizer.
        """
        return self.recipe.optimization.build_optimizer(self.stage.total_steps)

    def build_augmenter(self, recipe: Recipe) -> list[keras.Layer]:
        """Builds the augmentation layers.

        Args:
            recipe: Supplies `augmenter`, or else `rand_augment`, `crop` and `flip`.

        Returns:
            New layers, in order. Only a custom `augmenter` applies to inputs other than images.
        """
        if recipe.augmenter is not None:
            return keras.tree.flatten(recipe.augmenter())
        shape, seeds, layers = self.stage.x.shape, self.seeds, list[keras.Layer]()
        if len(shape) != 4:
            return layers
        if recipe.rand_augment:
            layers.append(augmentation.RandAugment(magnitude=recipe.rand_augment, seed=next(seeds)))
        if recipe.crop:
            padding = math.ceil(recipe.crop * min(shape[1:3]))
            layers.append(augmentation.PadCrop(padding, seed=next(seeds)))
        if recipe.flip:
            layers.append(augmentation.Flip(seed=next(seeds)))
        return layers


def stack_layers(
    batch_shape: tuple[int, ...], *layers: keras.Layer, name: str = "classifier"
) -> keras.Model:
    """Returns a Functional model that applies `layers` in order."""
    outputs = inputs = keras.Input(batch_shape[1:], name="inputs")
    for layer in layers:
        outputs = layer(outputs)
    return keras.Model(inputs, outputs, name=name)
