"""A method's settings, as data."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import keras

from keras_osr._training.optimizers import Optimization
from keras_osr.methods.heads import HEAD_SPECS
from keras_osr_runtime import validation

if TYPE_CHECKING:
    from keras_osr.methods.method import Method


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings of a method. `run` and `osr.train` execute it.

    Args:
        name: Names the method in commands and results.
        head: One of `HEADS`, or a function from the number of classes to a layer or a list of
            layers.
        loss: A function that returns the loss. By default, the loss of the named head.
        cd_weight: The weight of CDLoss; 0 disables it.
        cd_on: "logits" or "softmax"; see `osr.losses.CDLoss`.
        label_smoothing: For the default loss of the "linear" and "vmf" heads.
        repulsion: The weight of the prototype repulsion of the "vmf" head.
        rand_augment: RandAugment's magnitude; 0 disables it.
        crop: The padding of the random crop, as a fraction of the image size; 0 disables it.
        flip: Whether to flip images horizontally at random.
        views: How many augmented views of each image a step trains on.
        mixup: Whether a step also trains on MixUp blends of its views.
        augmenter: A function that returns a layer to use in place of RandAugment, crop and flip.
        epochs: The length of the main stage. None is 10, or more where that would make fewer
            than 1,500 steps.
        batch_size: Samples per step, before `views` and `mixup`.
        optimization: The optimizer and the schedule of the main stage.
        prototype_rate: If set, the head's points start at their classes' mean projections, and
            have a separate Adam optimizer with this constant learning rate.
        linear_stage: If set, the head is dropped after the main stage, the encoder is frozen, and
            a linear classifier is trained on its features with this optimization.
        linear_augment: Whether that stage crops and flips. If not, it embeds each image once.
        variant: The VGG32 variant, "arpl" or "sphor", if that is the encoder.
        standardize: Whether VGG32 standardizes each channel with the training set's statistics.
        scorer: A name from `osr.scorers.NAMES`.
        threshold: The paper's threshold rule, "quantile" or "class_percentile". Only benchmarks
            use it.
        turns: Rotation label augmentation: whether to learn each class at each multiple of 90
            degrees (180 for images that are not square), and to predict from all rotations. It
            requires the "linear" head.
        feature_layer: The scorer's features, as for `osr.models.find_outputs`.
        implementation: A subclass of `Method`, for custom stages or a custom training step.

    Raises:
        ValueError: If a value is out of range, or two settings conflict.
    """

    name: str
    head: str | Callable[[int], keras.Layer | list[keras.Layer]] = "linear"
    loss: Callable[[], keras.Loss] | None = None
    cd_weight: float = 0.0
    cd_on: str = "logits"
    label_smoothing: float = 0.0
    repulsion: float = 0.1
    rand_augment: float = 0
    crop: float = 0.125
    flip: bool = True
    views: int = 1
    mixup: bool = False
    augmenter: Callable[[], keras.Layer | list[keras.Layer]] | None = None
    epochs: int | None = None
    batch_size: int = 128
    optimization: Optimization = dataclasses.field(default_factory=Optimization)
    prototype_rate: float | None = None
    linear_stage: Optimization | None = None
    linear_augment: bool = False
    variant: str = "arpl"
    standardize: bool = False
    scorer: str = "max_logit"
    threshold: str = "quantile"
    turns: bool = False
    feature_layer: str | None = None
    implementation: "type[Method] | None" = None

    def __post_init__(self) -> None:
        for name in ("cd_weight", "repulsion", "rand_augment"):
            validation.check_non_negative(name, getattr(self, name))
        for name in ("label_smoothing", "crop"):
            validation.check_fraction(name, getattr(self, name), zero=True)
        validation.check_integer("views", self.views)
        validation.check_integer("batch_size", self.batch_size)
        validation.check_optional_integer("epochs", self.epochs)
        validation.check_choice("cd_on", self.cd_on, ("logits", "softmax"))
        validation.check_choice("threshold", self.threshold, ("quantile", "class_percentile"))
        if not callable(self.head):
            spec = HEAD_SPECS[validation.check_choice("head", self.head, HEAD_SPECS)]
            if self.label_smoothing and spec.loss:
                raise ValueError(
                    f"`label_smoothing` must be 0 with head={self.head!r}, whose loss has none. "
                    f"Received: label_smoothing={self.label_smoothing}."
                )
        if self.turns and (self.head != "linear" or self.linear_stage or self.prototype_rate):
            raise ValueError(
                "`turns` requires head='linear', and no `linear_stage` or `prototype_rate`. "
                f"Received: head={self.head!r}, linear_stage={self.linear_stage}, "
                f"prototype_rate={self.prototype_rate}. Set `turns=False`."
            )

    def replace(self, **changes: Any) -> "Recipe":
        """Copies the recipe.

        Args:
            **changes: New values of fields.

        Returns:
            The copy, with `changes` applied.

        Raises:
            ValueError: If a name is no field, or a value is invalid.
        """
        for name in changes:
            validation.check_choice("setting", name, vars(self))
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, object]:
        """Converts the recipe to JSON values.

        Returns:
            The fields by name. A callable is represented by its name.
        """
        return {
            name: getattr(value, "__qualname__", type(value).__name__) if callable(value) else value
            for name, value in dataclasses.asdict(self).items()
        }
