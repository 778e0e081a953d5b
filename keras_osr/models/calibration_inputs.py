"""Collects what calibration needs from the raw inputs, in the same pass as their scores."""

import keras
import numpy as np

from keras_osr._core.types import Tensor
from keras_osr.models.input_guard import InputGuard
from keras_osr.models.sample_overlap import SampleHashes
from keras_osr_runtime.labels import UNKNOWN, to_class_indices


class CalibrationInputs:
    """Summarizes the known samples of each batch.

    Attributes:
        samplers: The argument of `guard.adapt`.
        hashes: Updated with each sample, unless it is None.
        value_range: The minimum and maximum of a single numeric input, otherwise None.
    """

    def __init__(self, guard: InputGuard | None, hashes: SampleHashes | None = None) -> None:
        self._guard, self.hashes = guard, hashes
        self.samplers = guard.create_samplers() if guard else []
        self.value_range: tuple[float, float] | None = None

    def update(self, inputs: Tensor, labels: np.ndarray | None = None) -> None:
        if labels is not None and not (is_known := to_class_indices(labels) != UNKNOWN).all():
            if not is_known.any():
                return
            inputs = keras.tree.map_structure(lambda array: array[is_known], inputs)
        if self._guard:
            self._guard.update_samplers(self.samplers, inputs)
        if self.hashes:
            self.hashes.update(inputs)
        if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf" and inputs.size:
            bounds = [float(inputs.min()), float(inputs.max()), *(self.value_range or ())]
            self.value_range = min(bounds), max(bounds)
