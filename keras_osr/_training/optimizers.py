"""The optimizers that recipes name."""

from dataclasses import dataclass

import keras
from keras import ops

from keras_osr._core.devices import get_training_policy
from keras_osr._core.keras_compat import get_optimizer_variable_index
from keras_osr._core.types import Tensor
from keras_osr._training.schedules import SCHEDULES, LookupTableSchedule
from keras_osr_runtime.validation import check_choice, check_non_negative, check_positive

_MOMENTUM = 0.9
_MUON_RATE_FACTOR = 3.0  # Times the learning rate of AdamW.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 4


@dataclass(frozen=True)
class Optimization:
    """The optimizer and the learning-rate schedule of one training stage.

    Args:
        optimizer: "sgd" and "nesterov" have momentum 0.9, and add `decay * weight` to the gradient
            as PyTorch does. "adam" is AdamW. "muon" is AdamW, except that convolution kernels
            take orthogonalized steps.
        learning_rate: The peak learning rate.
        decay: The weight decay; 0 disables it.
        schedule: A key of `SCHEDULES`. It spans the whole stage.

    Raises:
        ValueError: If a name is not known or a number is out of range.
    """

    optimizer: str = "adam"
    learning_rate: float = 3e-3
    decay: float = 0.05
    schedule: str = "one_cycle"

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, ("sgd", "nesterov", "adam", "muon"))
        check_positive("learning_rate", self.learning_rate)
        check_non_negative("decay", self.decay)
        check_choice("schedule", self.schedule, SCHEDULES)

    def build_optimizer(self, total_steps: int) -> keras.Optimizer:
        """Builds the optimizer.

        Args:
            total_steps: The number of steps that the schedule spans.

        Returns:
            A new Keras optimizer.
        """
        rate = LookupTableSchedule(self.schedule, self.learning_rate, total_steps)
        if adam_class := {"adam": keras.optimizers.Adam, "muon": KernelMuon}.get(self.optimizer):
            return adam_class(rate, epsilon=1e-8, weight_decay=self.decay or None)
        return CoupledSGD(rate, self.decay, nesterov=self.optimizer == "nesterov")


class _MomentumOptimizer(keras.Optimizer):
    """Keeps a velocity as PyTorch does: without the learning rate in it."""

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.velocities = self.add_optimizer_variables(variables, "momentum_buffer")

    def update_velocity(self, gradient: Tensor, variable: keras.Variable) -> Tensor:
        buffer = self.velocities[get_optimizer_variable_index(self, variable)]
        velocity = ops.multiply(buffer, _MOMENTUM) + gradient
        self.assign(buffer, velocity)
        return velocity


class CoupledSGD(_MomentumOptimizer):
    """PyTorch's SGD with momentum, which the published settings assume.

    Keras' SGD differs twice: its weight decay bypasses the momentum, which makes it about ten
    times weaker, and its velocity includes the learning rate, which delays each change of rate.
    """

    def __init__(self, learning_rate: LookupTableSchedule, l2: float, nesterov: bool) -> None:
        super().__init__(learning_rate=learning_rate)
        self.l2, self.nesterov = l2, nesterov

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        gradient = ops.add(gradient, ops.multiply(variable, self.l2))
        velocity = self.update_velocity(gradient, variable)
        direction = gradient + _MOMENTUM * velocity if self.nesterov else velocity
        self.assign_sub(variable, learning_rate * direction)


class KernelMuon(_MomentumOptimizer, keras.optimizers.Adam):
    """Muon (Jordan et al., 2024) for convolution kernels, and AdamW for the other weights.

    Keras' Muon takes matrices only, and would leave a convolutional network to AdamW.
    """

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.matmul_dtype = keras.DTypePolicy(get_training_policy()).compute_dtype

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if len(variable.shape) != 4:
            super().update_step(gradient, variable, learning_rate)
            return
        gradient = ops.cast(gradient, variable.dtype)
        direction = gradient + _MOMENTUM * self.update_velocity(gradient, variable)
        matrix = _orthogonalize(ops.reshape(direction, (-1, variable.shape[-1])), self.matmul_dtype)
        step = _MUON_RATE_FACTOR * learning_rate * ops.reshape(matrix, variable.shape)
        self.assign_sub(variable, step)


def _orthogonalize(matrix: Tensor, matmul_dtype: str) -> Tensor:
    """Keeps the singular vectors, and moves the singular values close to 1."""
    first, third, fifth = _NEWTON_SCHULZ_COEFFICIENTS
    values = ops.cast(matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7), matmul_dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = ops.matmul(ops.transpose(values), values)
        values = first * values + ops.matmul(values, third * gram + fifth * ops.matmul(gram, gram))
    return ops.cast(values, matrix.dtype)
