"""A training wrapper that augments and mixes inside the compiled step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_osr._core.keras_compat import get_activity_losses
from keras_osr._core.serialization import serializable
from keras_osr._core.targets import is_sparse, replace_unknown_targets, to_targets
from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr.augmentation.base import ImageAugmentation
from keras_osr.augmentation.mixup import MixUp, mix_samples
from keras_osr.augmentation.rand_augment import RandAugment
from keras_osr_runtime.validation import build_argument_error, check_integer, check_pixels

# Layers that would silently train a wrong model. Names match keras-cv's too, without importing it.
_LABEL_MIXING_LAYERS = ("MixUp", "CutMix", "FourierMix", "Mosaic")
_SCALING_LAYERS = ("Rescaling", "Normalization")


@serializable
class AugmentedModel(keras.Model):
    """Trains `classifier` on augmented views of each sample, with Keras' `compile` and `fit`.

    With `mixup`, each view is also mixed with a view of another sample, using one `m ~ Beta(1, 1)`
    and one permutation per batch, as in SpHOR (Bahavan et al., 2025). Unmixed and mixed samples
    pass through the classifier separately, and the loss averages both. The loss of a mixed sample
    is `m L(y) + (1 - m) L(y')`, which for a cross-entropy equals the loss of the mixed label.
    Unknown samples, and mixes that contain one, have weight 0. Metrics use the first unmixed view.

    In inference, this model returns the output of `classifier`, whose weights it shares. With
    `training=True`, it returns a dict whose `"outputs"` entry has shape
    `(views * num_samples, num_outputs)`, followed by as many mixed samples if `mixup` is set.

    Args:
        classifier: Model with one input and one output of shape `(num_samples, num_outputs)`.
        augmenter: A layer, or a list of layers to apply in sequence. It runs in training only.
        views: Number of augmented views of each sample in a step.
        mixup: Whether to add mixed samples.
        seed: Seed of MixUp. The layers of `augmenter` have separate seeds.
        **kwargs: Base model arguments, such as `name`.

    Raises:
        TypeError: If `classifier` or an element of `augmenter` is not a Keras layer.
        ValueError: If `views` or `mixup` is invalid, or `augmenter` mixes or rescales images.

    Examples:
        >>> import numpy as np
        >>> from keras_osr.augmentation import Flip
        >>> layers = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> model = AugmentedModel(keras.Sequential(layers), Flip(), views=2, mixup=True)
        >>> model.compile("sgd", "sparse_categorical_crossentropy")
        >>> history = model.fit(np.ones((3, 4, 4, 1)), np.array([0, 1, -1]), verbose=0)
    """

    def __init__(
        self,
        classifier: keras.Model,
        augmenter: keras.Layer | Sequence[keras.Layer] | None = None,
        views: int = 1,
        mixup: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        if not isinstance(classifier, keras.Layer):
            raise TypeError(f"`classifier` must be a Keras model. Received: {classifier=}.")
        if mixup not in (True, False):
            raise build_argument_error("mixup", "be True or False", mixup)
        self.classifier = classifier
        self.augmenter = _check_augmenter(augmenter)
        self.views = check_integer("views", views)
        self.mixup = bool(mixup)
        self.mixer = MixUp(seed=seed)
        bases = [base for layer in _flatten_layers(self.augmenter) for base in type(layer).__mro__]
        self._has_keras_cv = any(base.__module__.startswith("keras_cv.") for base in bases)
        # keras-cv's layers claim to support XLA, and use operations that it lacks.
        self.supports_jit = not self._has_keras_cv
        if classifier.built and getattr(classifier, "inputs", None):
            self.build(classifier.inputs[0].shape)

    def build(self, input_shape: Shape) -> None:
        # Keras builds with an inference call, which does not build the augmenter.
        inputs = keras.KerasTensor((None, *input_shape[1:]))
        for layer in self.augmenter:
            if not layer.built:
                layer(inputs)
        if not self.classifier.built:
            self.classifier(inputs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor | dict[str, Tensor]:
        """In training, returns "outputs", and with `mixup` also "mix_weight" and "permutation"."""
        if not training:
            return self.classifier(inputs, training=False)
        augment = _wrap_with_autograph(self._augment) if self._has_keras_cv else self._augment
        views = augment(_tile(inputs, self.views))
        outputs = self.classifier(views, training=True)
        if not self.mixup:
            return {"outputs": outputs}
        batch_size = ops.shape(inputs)[0]
        mix_weight, permutation = self.mixer.sample_mixing(batch_size)
        permutation = ops.concatenate([permutation + i * batch_size for i in range(self.views)])
        mixed_outputs = self.classifier(mix_samples(views, mix_weight, permutation), training=True)
        # Both passes added activity losses. Subtracting half of each term averages them.
        for loss in get_activity_losses(self.classifier):
            self.add_loss(-0.5 * loss)
        outputs = ops.concatenate([outputs, mixed_outputs])
        return {"outputs": outputs, "mix_weight": mix_weight, "permutation": permutation}

    def fit(self, x: Tensor = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        if any(isinstance(layer, RandAugment) for layer in _flatten_layers(self.augmenter)):
            check_pixels(x, strict=False)
        return super().fit(x, *args, **kwargs)

    def _augment(self, views: Tensor) -> Tensor:
        for layer in self.augmenter:
            views = views if isinstance(layer, ImageAugmentation) else ops.cast(views, "float32")
            views = layer(views, training=True)
        return views

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        step = y_pred if isinstance(y_pred, dict) else {"outputs": y_pred}
        labels, mask, nan_if_invalid = self._prepare_labels(y, step["outputs"].shape[-1])
        weights = ops.ones_like(mask) if sample_weight is None else sample_weight
        weights = ops.reshape(ops.cast(weights, "float32"), (-1,))
        num_views = self.views if step is y_pred else 1
        labels, mask, weights = (_tile(values, num_views) for values in (labels, mask, weights))
        compute_base_loss = super().compute_loss

        def compute_masked_loss(labels: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
            if getattr(self.loss, "reduction", "mean") in ("mean", "sum_over_batch_size"):
                mask = ops.divide_no_nan(mask, ops.mean(mask))  # Averages over known samples.
            loss = compute_base_loss(x, labels, step["outputs"], weights * mask, training)
            return loss + nan_if_invalid

        if "permutation" not in step:
            return compute_masked_loss(labels, mask, weights)

        def append_permuted(values: Tensor) -> Tensor:
            return ops.concatenate([values, ops.take(values, step["permutation"], axis=0)])

        mask = _tile(mask, 2) * append_permuted(mask)
        loss = compute_masked_loss(_tile(labels, 2), mask, _tile(weights, 2))
        partner_loss = compute_masked_loss(append_permuted(labels), mask, append_permuted(weights))
        # The weights sum to 1, so unmixed samples and regularizers count once in any reduction.
        return step["mix_weight"] * loss + (1.0 - step["mix_weight"]) * partner_loss

    def _prepare_labels(self, y: Tensor, num_outputs: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns labels for the loss, the mask of known samples, and NaN if a label is invalid.

        A compiled step cannot raise. Adding the NaN to the loss does not affect the gradients.
        """
        if y is None:
            raise ValueError("`AugmentedModel` requires labels. Pass `y`, or (x, y) batches.")
        row_sums = ops.sum(to_targets(y, num_outputs if is_sparse(y) else y.shape[-1]), axis=1)
        is_known = row_sums > 0
        if is_sparse(y):  # Keras' sparse losses fail on -1, so masked samples use class 0.
            y = ops.where(is_known, ops.reshape(ops.cast(y, "int32"), (-1,)), 0)
            y = to_targets(y, num_outputs) if _requires_one_hot(self.loss) else y
        else:
            y = replace_unknown_targets(ops.cast(y, "float32"), is_known)
        return y, ops.cast(is_known, "float32"), ops.sum(ops.where(is_known, 0.0, row_sums))

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        if isinstance(y_pred, dict):
            y_pred = y_pred["outputs"][: ops.shape(y)[0]]
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.classifier.compute_output_shape(input_shape)

    def get_config(self) -> KerasConfig:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "classifier": serialize(self.classifier),
            "augmenter": [serialize(layer) for layer in self.augmenter],
            "views": self.views,
            "mixup": self.mixup,
            "seed": self.mixer.seed,
        }

    @classmethod
    def from_config(cls, config: KerasConfig) -> "AugmentedModel":
        deserialize = keras.saving.deserialize_keras_object
        layers = {name: deserialize(config[name]) for name in ("classifier", "augmenter")}
        return cls(**{**config, **layers})


def _tile(values: Tensor, count: int) -> Tensor:
    return values if count == 1 else ops.concatenate([values] * count)


def _wrap_with_autograph(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """keras-cv's layers branch on tensors, which requires the AutoGraph that `fit` disables."""
    import tensorflow as tf

    return function if tf.executing_eagerly() else tf.function(function)


def _requires_one_hot(loss: object) -> bool:
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    classes = (keras.losses.CategoricalCrossentropy, keras.losses.CategoricalFocalCrossentropy)
    functions = (keras.losses.categorical_crossentropy, keras.losses.categorical_focal_crossentropy)
    return isinstance(loss, classes) or loss in functions


def _check_augmenter(augmenter: object) -> list[keras.Layer]:
    layers = list(augmenter) if isinstance(augmenter, list | tuple) else [augmenter]
    layers = [layer for layer in layers if layer is not None]
    for layer in _flatten_layers(layers):
        if not isinstance(layer, keras.Layer):
            raise TypeError(f"`augmenter` must contain Keras layer instances. Received: {layer!r}.")
        if (name := type(layer).__name__) in _LABEL_MIXING_LAYERS:
            hint = "It would not mix the labels. Pass `mixup=True` instead."
            raise build_argument_error("augmenter", "not mix images", name, hint)
        if name in _SCALING_LAYERS:
            hint = "It would not run in inference. Move it into the classifier."
            raise build_argument_error("augmenter", "not rescale images", name, hint)
    return layers


def _flatten_layers(layers: Sequence[object]) -> Iterator[object]:
    for layer in layers:
        yield layer
        yield from _flatten_layers(getattr(layer, "layers", ()))
