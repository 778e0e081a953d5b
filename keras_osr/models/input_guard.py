"""Rejects inputs whose raw values are far from the calibration data.

A ReLU network maps such inputs to large logits or to ordinary features, so no scorer of its outputs
detects them reliably. Each input is reduced to three statistics instead:

- Contrast: the log of the mean absolute deviation from the sample's mean in each channel. Blank
  and wrongly scaled inputs are outside its limits.
- Roughness: the squared ratio of the mean difference between neighbors to that deviation. It is
  about 2 for white noise.
- Distance: the mean of `log(1 + |z|)` over the z-scores of a subset of the coordinates. It is high
  for inverted or shifted inputs, and hardly affected by a few heavy-tailed coordinates.

Saved weights depend on these definitions, so changing one requires a new file format.
"""

import math
from collections.abc import Sequence
from types import ModuleType

import keras
import numpy as np
from keras import ops

from keras_osr._core.embeddings import Embeddings
from keras_osr._core.fitted_layer import FittedLayer, State
from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.types import Shape, Tensor
from keras_osr.models.extraction import find_finite_samples

_MAX_COORDINATES = 256
_PRIME_STRIDE = 2654435761
_MIN_SIGNAL_SIZE = 32  # A shorter vector is not centered: equal entries are not a blank signal.
_EPSILON = 1e-30
_ZERO_CONTRAST = math.log(2 * _EPSILON)
_FLOAT32_MAX = float(np.finfo("float32").max)

_MAX_FIT_SAMPLES = 8192
_VARIANCE_FLOOR = 0.01  # Relative to the mean variance, for constant coordinates.
_SPREAD_FACTOR = 3.0


class InputGuard(FittedLayer):
    """Replaces the score of each outlier with one finite score below all calibration scores.

    The shapes of its weights depend only on `specs`, so fitting it causes no recompilation.

    Args:
        specs: The network's symbolic inputs. Strings and integer IDs have no scale and are ignored.
    """

    def __init__(self, specs: Tensor) -> None:
        descriptors = [
            _Descriptor(index, spec.shape[1:])
            for index, spec in enumerate(keras.tree.flatten(specs))
            if keras.backend.is_float_dtype(spec.dtype) or spec.dtype == "uint8" or spec.ndim > 3
        ]
        state: State = {"outlier_score": np.zeros(1)}
        for descriptor in descriptors:
            state |= descriptor.build_default_state()
        super().__init__(state, name="input_guard")
        self._descriptors = descriptors
        self._names = [] if isinstance(specs, dict) else [x.name for x in keras.tree.flatten(specs)]

    def create_samplers(self) -> list[ReservoirSampler]:
        return [ReservoirSampler(_MAX_FIT_SAMPLES) for _ in self._descriptors]

    def update_samplers(self, samplers: Sequence[ReservoirSampler], inputs: Tensor) -> None:
        """Adds the descriptors of a NumPy batch of known samples."""
        arrays = self._flatten(inputs)
        for descriptor, sampler in zip(self._descriptors, samplers, strict=True):
            values = arrays[descriptor.index].astype("float32", copy=False)
            with np.errstate(all="ignore"):
                coordinates, statistics = descriptor.describe(np, values)
            # The `logits` field carries the statistics.
            batch = Embeddings(coordinates, np.stack(statistics, 1), np.zeros(len(values), "int64"))
            sampler.update(batch[np.isfinite(statistics[0])])

    def adapt(self, samplers: Sequence[ReservoirSampler], scores: np.ndarray) -> None:
        """Fits the limits. `scores` are the finite calibration scores and thresholds."""
        lowest, highest = float(scores.min()), float(scores.max())
        outlier_score = max(lowest - max(highest - lowest, abs(lowest), 1), -_FLOAT32_MAX)
        state: State = {"outlier_score": [outlier_score]}
        for descriptor, sampler in zip(self._descriptors, samplers, strict=True):
            state |= descriptor.fit_state(sampler)
        self.set_state(state)

    def replace_outlier_scores(self, inputs: Tensor, scores: Tensor) -> Tensor:
        """Not `call`, so that Keras does not convert the inputs, which may be strings."""
        tensors, guarded_scores = self._flatten(inputs), scores
        for descriptor in self._descriptors:
            mean, scale, limits = (
                ops.convert_to_tensor(getattr(self, name)) for name in descriptor.weight_names
            )
            values = ops.cast(tensors[descriptor.index], "float32")
            coordinates, (contrast, roughness) = descriptor.describe(ops, values)
            distance = _compute_distance(ops, (coordinates - mean) / scale)
            # An input of zeros has no scale, so it has a separate limit.
            is_zero = ops.cast(contrast < _ZERO_CONTRAST, "float32")
            smallness = -contrast - is_zero * 1e6
            statistics = ops.stack([is_zero, smallness, contrast, roughness, distance], axis=1)
            is_outlier = ops.sum(ops.cast(statistics > limits, "float32"), axis=1) > 0
            outlier_score = ops.convert_to_tensor(self.outlier_score)
            guarded_scores = ops.where(is_outlier, outlier_score, guarded_scores)
        for is_finite in find_finite_samples(inputs):  # The other samples keep their NaN.
            guarded_scores = ops.where(is_finite, guarded_scores, scores)
        return guarded_scores

    def _flatten(self, inputs: Tensor) -> list[Tensor]:
        if isinstance(inputs, dict) and self._names and set(self._names) <= set(inputs):
            return [inputs[name] for name in self._names]  # Keras matches such a dict by name.
        return keras.tree.flatten(inputs)


class _Descriptor:
    """Computes and fits the statistics of the input at `index`, whose samples have `shape`."""

    def __init__(self, index: int, shape: Shape) -> None:
        self.index, self._shape = index, tuple(shape) or (1,)
        self._is_vector = len(shape) < 2
        if len(shape) == 1 and shape[0] and shape[0] == 3 * math.isqrt(shape[0] // 3) ** 2 > 100:
            self._shape = (shape[0] // 3, 3)  # Possibly a flattened RGB image.
        self.weight_names = [f"{name}_{index}" for name in ("mean", "scale", "limits")]
        axes = range(1, len(self._shape) + 1)
        sizes = [size or _MAX_COORDINATES for size in self._shape]
        self._size = math.prod(sizes)
        self._dynamic_axes = tuple(axis for axis in axes if self._shape[axis - 1] is None)
        # A short axis, first or last, holds channels.
        self._signal_axes = tuple(axis for axis in axes if sizes[axis - 1] > 4)
        if math.prod(sizes[axis - 1] for axis in self._signal_axes) < _MIN_SIGNAL_SIZE:
            self._signal_axes = ()
        self._static_size = math.prod(size or 1 for size in self._shape)
        # A prime stride visits every row, column and channel.
        offsets = np.arange(min(self._static_size, _MAX_COORDINATES), dtype="int64") * _PRIME_STRIDE
        self._coordinates = np.sort(offsets % self._static_size).astype("int32")

    def describe(self, xp: ModuleType, values: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the coordinate subset, the contrast and the roughness. `xp` is NumPy or `ops`."""
        if not self._dynamic_axes:
            values = xp.reshape(values, (-1, *self._shape))
        elif (
            len(values.shape) != len(self._shape) + 1
        ):  # Keras adds or drops a last axis of size 1.
            values = values[..., None] if len(values.shape) <= len(self._shape) else values[..., 0]
        axes = tuple(range(1, len(values.shape)))

        def average_magnitude(tensor: Tensor) -> Tensor:
            return xp.mean(xp.abs(tensor), axis=axes)

        if self._signal_axes:
            center = xp.mean(values, axis=self._signal_axes, keepdims=True)
            # The second term exceeds the rounding error of `center`, which varies by backend.
            deviation = average_magnitude(values - center) + 1e-4 * average_magnitude(center)
            leading = (slice(None),) * self._signal_axes[0]
            steps = values[(*leading, slice(1, None))] - values[(*leading, slice(None, -1))]
            roughness = xp.square(average_magnitude(steps) / (deviation + _EPSILON))
        else:
            deviation = average_magnitude(values)
            roughness = deviation * 0.0
        if self._dynamic_axes:
            values = xp.mean(values, axis=self._dynamic_axes)
        coordinates = xp.reshape(values, (-1, self._static_size))
        if self._static_size > _MAX_COORDINATES:
            # On torch, only `take` from the first axis of a matrix exports to ONNX.
            coordinates = xp.transpose(xp.take(xp.transpose(coordinates), self._coordinates, 0))
        return coordinates, [xp.log(deviation + _EPSILON), roughness]

    def build_default_state(self) -> State:
        """Returns a state that accepts every input."""
        ones = np.ones(len(self._coordinates))
        return dict(zip(self.weight_names, [0 * ones, ones, np.full(5, _FLOAT32_MAX)], strict=True))

    def fit_state(self, sampler: ReservoirSampler) -> State:
        if sum(map(len, sampler.get_chunks())) < 3:
            return self.build_default_state()
        samples = sampler.get_embeddings()
        coordinates = np.asarray(samples.features, "float64")
        contrast, roughness = samples.logits.astype("float64").T
        mean, scale, distance = _fit_distance(coordinates)
        # The statistics of fewer values vary more, so their minimal margins are wider.
        contrast_margin = math.log(5 if self._signal_axes else 20) + 8 / self._size
        is_zero = contrast < _ZERO_CONTRAST
        # Among sparse vectors, a zero vector is ordinary even if calibration contains none.
        counts = np.count_nonzero(coordinates, axis=1)
        is_sparse = self._is_vector and counts.min() < min(4, counts.max())
        # A zero-padded sequence of IDs can be much shorter than those of the calibration set.
        transitions = np.diff(coordinates != 0).sum(axis=1)
        is_padded = self._is_vector and np.ptp(counts) > 4 and transitions.max() == 1
        limits = [
            1.0 if is_sparse or is_padded or is_zero.any() else 0.0,
            _FLOAT32_MAX if is_padded else _fit_limit(-contrast[~is_zero], contrast_margin),
            _fit_limit(contrast[~is_zero], max(contrast_margin, math.log(20))),
            _fit_limit(roughness, 0.4 + 8 / math.sqrt(self._size)),
            _fit_limit(distance, 0.4 + 4 / len(mean)),
        ]
        return dict(zip(self.weight_names, [mean, scale, np.array(limits)], strict=True))


def _compute_distance(xp: ModuleType, z_scores: Tensor) -> Tensor:
    return xp.mean(xp.log(1.0 + xp.abs(z_scores)), axis=1)


def _fit_distance(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each coordinate's mean and scale, and each sample's leave-one-out distance."""
    count, mean, variance = len(coordinates), coordinates.mean(axis=0), coordinates.var(axis=0)
    floor = _VARIANCE_FLOOR * variance.mean() + 1e-12 * mean**2 + _EPSILON**2
    residuals = (coordinates - mean) * count / (count - 1)
    variances = np.maximum(variance * count / (count - 1) - residuals**2 / count, 0)
    distance = _compute_distance(np, residuals / np.sqrt(variances + floor))
    # Constant data does not define a scale, and so gets no limit.
    is_constant = not np.ptp(coordinates, axis=0).any()
    return mean, np.sqrt(variance + floor), distance[:0] if is_constant else distance


def _fit_limit(values: np.ndarray, min_margin: float) -> float:
    """Returns an upper limit that exceeds the maximum by a margin that grows with the spread."""
    values = values[np.isfinite(values)]
    if not len(values):
        return _FLOAT32_MAX
    median, upper_decile, maximum = np.quantile(values, [0.5, 0.9, 1])
    return float(maximum + max(_SPREAD_FACTOR * (upper_decile - median), min_margin))
