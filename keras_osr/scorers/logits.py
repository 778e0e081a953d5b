"""Scorers that use only the logits. They have no fitted state, and support every head."""

from typing import Any

from keras_osr._core import score_ops
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Tensor
from keras_osr.scorers.base import Scorer
from keras_osr_runtime.validation import check_integer, check_positive


@serializable
class MaxSoftmax(Scorer):
    """Maximum softmax probability: `max_c softmax(l)_c` (Hendrycks and Gimpel, 2017).

    `l` has shape `(num_classes,)`. In float32, the score saturates at 1 once the largest logit
    exceeds the others by 17.
    """

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        return score_ops.compute_max_softmax(logits)


@serializable
class MaxLogit(Scorer):
    """Maximum logit: `max_c l_c`, for `l` of shape `(num_classes,)` (Vaze et al., 2022).

    Examples:
        >>> MaxLogit().predict([[30.0, 0.0], [60.0, 0.0]])
        array([30., 60.], dtype=float32)
    """

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        return score_ops.compute_max_logit(logits)


@serializable
class Energy(Scorer):
    """Negative energy: `T logsumexp(l / T)`, for `l` of shape `(num_classes,)` (Liu et al., 2020).

    Args:
        temperature: `T`.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `temperature` is not positive.
    """

    settings = ("temperature",)

    def __init__(self, temperature: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = check_positive("temperature", temperature)

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        return self.temperature * score_ops.log_sum_exp(logits / self.temperature)


@serializable
class GEN(Scorer):
    """Negative generalized entropy: `-sum_c (p_c (1 - p_c))^gamma` (Liu et al., 2023).

    `p = softmax(l)` has shape `(num_classes,)`. The terms are computed in log space, because
    `1 - p_c` rounds to 0 in float32 while its tenth root is still 0.2.

    Args:
        gamma: The exponent.
        max_classes: The sum includes only this many of the largest probabilities.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `gamma` is not positive, or `max_classes` is not a positive integer.
    """

    settings = ("gamma", "max_classes")

    def __init__(self, gamma: float = 0.1, max_classes: int = 100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gamma = check_positive("gamma", gamma)
        self.max_classes = check_integer("max_classes", max_classes)

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        return score_ops.compute_gen(logits, self.gamma, self.max_classes)
