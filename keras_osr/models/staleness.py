"""Detects weights that changed after a scorer or a threshold was fitted."""

import hashlib
import math

import keras
import numpy as np
from keras import ops

from keras_osr._core.batching import predict_batch
from keras_osr._core.types import Tensor
from keras_osr.models.inference import FunctionCache

# Saved files store fingerprints, so neither these constants nor the hash may change.
_SAMPLE_COUNT = 256
_PRIME_STRIDE = 2654435761


class StalenessTracker:
    """Compares the current weights with their fingerprints at `adapt` and `calibrate`.

    Attributes:
        adapt_fingerprint: Of the network, when the scorer was fitted.
        calibration_fingerprint: Of the network, scorer and threshold, after calibration.
        is_stale: The result of the last `refresh`, for compiled code, which cannot hash weights.
    """

    def __init__(self, network: keras.Model) -> None:
        self.adapt_fingerprint: str | None = None
        self.calibration_fingerprint: str | None = None
        self.is_stale = False
        self._network = network
        self._adapt_cache, self._calibration_cache = FunctionCache(), FunctionCache()

    def record_adapt(self) -> None:
        self.adapt_fingerprint = _compute_fingerprint([self._network], self._adapt_cache)

    def check_adapt(self) -> None:
        fingerprint = _compute_fingerprint([self._network], self._adapt_cache)
        if self.adapt_fingerprint not in (None, fingerprint):
            raise RuntimeError(
                "The network's weights changed after `adapt`. Call `adapt` again, then `calibrate`."
            )

    def record_calibration(self, layers: list[keras.Layer]) -> None:
        self.calibration_fingerprint = _compute_fingerprint(layers, self._calibration_cache)

    def refresh(self, layers: list[keras.Layer]) -> None:
        fingerprint = _compute_fingerprint(layers, self._calibration_cache)
        self.is_stale = fingerprint != self.calibration_fingerprint


def _compute_fingerprint(layers: list[keras.Layer], cache: FunctionCache) -> str:
    """Hashes 256 values of each weight, independently of the backend and of the weight order."""

    def sample_weights(_: Tensor) -> Tensor:
        samples = [ops.zeros(_SAMPLE_COUNT, "float32")]
        # A prime stride visits every row and column; a regular one might stay in one column.
        offsets = np.arange(_SAMPLE_COUNT, dtype="int64") * _PRIME_STRIDE
        for weight in (weight for layer in layers for weight in layer.weights):
            if size := math.prod(weight.shape):
                values = ops.take(ops.reshape(weight, (-1,)), (offsets % size).astype("int32"))
                samples.append(ops.cast(values, "float32"))
        return ops.stack(samples)[None]

    (samples,) = predict_batch(cache.get_model(sample_weights, layers), np.zeros((1, 1), "float32"))
    return hashlib.sha256(b"".join(sorted(x.astype("<f4").tobytes() for x in samples))).hexdigest()
