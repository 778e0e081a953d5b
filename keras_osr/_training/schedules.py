"""Learning-rate schedules, as tables of factors that are rescaled to a run of any length."""

import keras
import numpy as np
from keras import ops

from keras_osr._core.types import KerasConfig, Tensor


def _build_cosine(length: int, min_factor: float = 0.0) -> np.ndarray:
    return min_factor + (1 - min_factor) * (1 + np.cos(np.pi * np.arange(length) / length)) / 2


_CYCLES = np.tile(_build_cosine(200, min_factor=1e-3), 3)
_DOUBLING_CYCLES = np.concatenate([_build_cosine(10 * 2**index, 1e-3) for index in range(6)])

# At the published length, a published schedule has one entry for each epoch.
SCHEDULES = {
    "constant": np.ones(1),
    "one_cycle": np.concatenate([np.linspace(0.02, 1.0, 100), _build_cosine(900)]),
    "linear": np.concatenate([np.linspace(0.02, 1.0, 50), np.linspace(1.0, 0.0, 951)[:-1]]),
    "cosine": _build_cosine(20),  # SpHOR's second stage.
    "steps": 0.1 ** (np.arange(100) // 30),  # ARPL and its baselines.
    "cycles": np.concatenate([np.linspace(1e-3, 1.0, 10), _CYCLES[10:]]),  # MLS.
    # SpHOR's first stage.
    "doubling_cycles": np.append(np.linspace(0.01, 1.0, 5, endpoint=False), _DOUBLING_CYCLES[:595]),
}
"""Each schedule's factors on the peak learning rate, spread evenly over the steps of a stage."""


class LookupTableSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """`peak_rate` times the entry of `SCHEDULES[name]` at the fraction `step / total_steps`."""

    def __init__(self, name: str, peak_rate: float, total_steps: int) -> None:
        self.name, self.peak_rate, self.total_steps = name, peak_rate, total_steps

    def __call__(self, step: Tensor) -> Tensor:
        rates = (self.peak_rate * SCHEDULES[self.name]).astype("float32")
        first_steps = -(-np.arange(1, len(rates)) * self.total_steps // len(rates))
        has_started = ops.greater_equal(ops.cast(step, "int32"), first_steps.astype("int32"))
        return ops.take(rates, ops.sum(ops.cast(has_started, "int32")))

    def get_config(self) -> KerasConfig:
        return dict(vars(self))
