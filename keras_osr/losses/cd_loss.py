"""The cosine distance loss."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr._core.vector_ops import compute_normalized_dot
from keras_osr.losses.open_set_loss import OpenSetLoss
from keras_osr_runtime.labels import UNKNOWN
from keras_osr_runtime.validation import build_argument_error, check_choice, check_non_negative


@serializable
class CDLoss(OpenSetLoss):
    """The cosine distance loss: `base + weight * (1 - cos(v, label))`.

    `v` is the logits or their softmax. Reference: Li et al., Electronics 14(1):180, 2025, Eq. 1.

    Args:
        base: An `OpenSetLoss`, any Keras loss instance, function or name, or None for the cosine
            term only. A Keras loss receives one-hot or soft labels, unless its name contains
            "sparse".
        weight: Non-negative weight of the cosine term.
        on: `"logits"` or `"softmax"`, which selects `v`. If `base` expects probabilities
            (`from_logits=False`), `v` is the model's output in both cases.
        name: Name of the loss.
        **kwargs: Base loss arguments, such as `reduction`.

    Raises:
        ValueError: If `weight` or `on` is invalid, or `base` has an `ignore_class` other than -1.

    Examples:
        >>> round(float(CDLoss()([0], [[3.0, 4.0]])), 4)
        0.4
    """

    def __init__(
        self,
        base: Callable[..., Tensor] | str | KerasConfig | None = None,
        weight: float = 1.0,
        on: str = "logits",
        name: str = "cd_loss",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.base = None if base is None else keras.losses.get(base)
        self.weight = check_non_negative("weight", weight)
        self.on = check_choice("on", on, ("logits", "softmax"))
        ignore_class = _get_loss_config(self.base).get("ignore_class")
        if ignore_class not in (None, UNKNOWN):
            hint = "Relabel the ignored samples as -1."
            raise build_argument_error("base.ignore_class", "be -1 or None", ignore_class, hint)

    def get_logits(self, outputs: Tensor) -> Tensor:
        return self.base.get_logits(outputs) if isinstance(self.base, OpenSetLoss) else outputs

    def per_sample(self, targets: Tensor, outputs: Tensor) -> Tensor:
        vectors = self.get_logits(outputs)
        if self.on == "softmax" and not expects_probabilities(self.base):
            vectors = ops.softmax(vectors, axis=-1)
        inverse_norms = ops.rsqrt(ops.sum(ops.square(targets), axis=-1))
        distance = 1.0 - compute_normalized_dot(vectors, targets) * inverse_norms
        return self._compute_base_loss(targets, outputs) + self.weight * distance

    def get_config(self) -> KerasConfig:
        base = keras.saving.serialize_keras_object(self.base)
        return {**super().get_config(), "base": base, "weight": self.weight, "on": self.on}

    def _compute_base_loss(self, targets: Tensor, outputs: Tensor) -> Tensor:
        if self.base is None:
            return 0.0
        if isinstance(self.base, OpenSetLoss):
            return self.base.per_sample(targets, outputs)
        is_sparse_class = type(self.base) is keras.losses.SparseCategoricalCrossentropy
        if is_sparse_class or self.base is keras.losses.sparse_categorical_crossentropy:
            # The dense equivalent also accepts soft labels.
            from_logits = not expects_probabilities(self.base)
            return keras.losses.categorical_crossentropy(targets, outputs, from_logits)
        labels = ops.argmax(targets, axis=-1) if "sparse" in _get_loss_name(self.base) else targets
        per_sample = self.base.call if isinstance(self.base, keras.losses.Loss) else self.base
        return per_sample(labels, outputs)


def _get_loss_config(loss: object) -> KerasConfig:
    return loss.get_config() if isinstance(loss, keras.losses.Loss) else {}


def expects_probabilities(loss: object) -> bool:
    """Returns whether `loss` is a Keras cross-entropy without `from_logits=True`."""
    is_cross_entropy = _get_loss_name(loss).endswith("crossentropy")
    is_keras = getattr(loss, "__module__", "").startswith("keras.")
    return is_keras and is_cross_entropy and not _get_loss_config(loss).get("from_logits")


def _get_loss_name(loss: object) -> str:
    """Normalizes class and function names, which also identify user-defined sparse losses."""
    return getattr(loss, "__name__", type(loss).__name__).lower().replace("_", "")
