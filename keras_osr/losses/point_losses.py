"""Cross-entropy plus a penalty on the distance to the point of the true class."""

from typing import Any

from keras import ops

from keras_osr._core.margins import get_margin_penalties, strip_margins
from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.losses.open_set_loss import OpenSetLoss, compute_cross_entropy
from keras_osr_runtime.validation import check_non_negative, check_positive


class PointLoss(OpenSetLoss):
    """Computes `CE(logits / temperature) + weight * penalty_y`."""

    def __init__(self, weight: float = 0.1, temperature: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight = check_non_negative("weight", weight)
        self.temperature = check_positive("temperature", temperature)

    def _get_penalties(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def per_sample(self, targets: Tensor, outputs: Tensor) -> Tensor:
        penalty = ops.sum(targets * self._get_penalties(outputs), axis=-1)
        logits = self.get_logits(outputs) / self.temperature
        return compute_cross_entropy(targets, logits) + self.weight * penalty

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "weight": self.weight, "temperature": self.temperature}


@serializable
class GCPL(PointLoss):
    """The loss of `EuclideanPrototypes`: `CE(-d / temperature) + weight * d_y / 2`.

    `d` is the distances to the prototypes. This form follows the ARPL authors' code, which produced
    the published benchmark results.

    Args:
        weight: Non-negative weight of the penalty.
        temperature: Positive divisor of the logits.
        **kwargs: Base loss arguments, such as `reduction`.

    Raises:
        ValueError: If `weight` is negative or `temperature` is not positive.

    Examples:
        >>> round(float(GCPL(weight=0.1)([0], [[-2.0, -2.0]])), 4)  # log 2 + 0.1
        0.7931
    """

    required_head = "EuclideanPrototypes"

    def _get_penalties(self, outputs: Tensor) -> Tensor:
        return -0.5 * outputs


class ReciprocalLoss(PointLoss):
    """Reads the penalties that `ReciprocalPoints` appends to its logits."""

    def get_logits(self, outputs: Tensor) -> Tensor:
        return strip_margins(outputs)

    def _get_penalties(self, outputs: Tensor) -> Tensor:
        return get_margin_penalties(outputs)


@serializable
class RPL(ReciprocalLoss):
    """The loss of `ReciprocalPoints(adversarial=False)`.

    Computes `CE(d / temperature) + weight * (d_y - R)²`.

    Args:
        weight: Non-negative weight of the penalty.
        temperature: Positive divisor of the logits.
        **kwargs: Base loss arguments, such as `reduction`.

    Raises:
        ValueError: If `weight` is negative or `temperature` is not positive.
    """

    required_head = "ReciprocalPoints(adversarial=False)"


@serializable
class ARPL(ReciprocalLoss):
    """The loss of `ReciprocalPoints(adversarial=True)`.

    Computes `CE(logits / temperature) + weight * max(0, d_y - R + 1)`. The hinge margin of 1
    follows the authors' code.

    Args:
        weight: Non-negative weight of the penalty.
        temperature: Positive divisor of the logits.
        **kwargs: Base loss arguments, such as `reduction`.

    Raises:
        ValueError: If `weight` is negative or `temperature` is not positive.
    """

    required_head = "ReciprocalPoints(adversarial=True)"
