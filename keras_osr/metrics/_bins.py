"""A fixed number of ordered histogram bins for scores of any scale and offset.

Uniform bins require the range in advance. These bins widen with the distance from a center, as
floats do from 0. There are three centers: 0, 1 (where probabilities concentrate) and an anchor
computed from the scores. The sum of the three bin indices is monotonic in the score, and separates
any two scores that one of them separates.
"""

from typing import NamedTuple

from keras import ops

from keras_osr._core.types import Tensor

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


class _LogBinning(NamedTuple):
    """`2**bits` bins per doubling of a distance, from `2**min_exponent` to `2**max_exponent`."""

    min_exponent: int
    max_exponent: int
    bits: int

    @property
    def max_index(self) -> int:
        return (self.max_exponent - self.min_exponent) << self.bits

    def compute_bin_index(self, offsets: Tensor) -> Tensor:
        """Reads the signed index from the float's bit pattern, which is exact on any device."""
        # On TensorFlow, `view` requires a last axis of known size.
        pattern = ops.view(ops.abs(offsets)[:, None], "int32")[:, 0]
        indices = ops.right_shift(pattern, _MANTISSA_BITS - self.bits)
        first_index = (self.min_exponent + _EXPONENT_BIAS) << self.bits
        indices = ops.clip(indices - first_index, 0, self.max_index)
        return ops.where(offsets < 0, -indices, indices)


_FROM_ZERO = _LogBinning(-64, 64, bits=4)
_FROM_ONE = _LogBinning(-25, 0, bits=5)
_FROM_ANCHOR = _LogBinning(-20, 20, bits=7)
_CENTER_BIN = 1 + _FROM_ZERO.max_index + _FROM_ONE.max_index + _FROM_ANCHOR.max_index
NUM_BINS = 2 * _CENTER_BIN


def compute_bins(scores: Tensor, anchor: Tensor) -> Tensor:
    """Maps float32 scores to int32 bins. Bin 0 is reserved for NaN and negative infinity."""
    bins = _CENTER_BIN + _FROM_ZERO.compute_bin_index(scores)
    bins += _FROM_ONE.compute_bin_index(scores - 1.0)
    bins += _FROM_ANCHOR.compute_bin_index(scores - anchor)
    return ops.where(scores > float("-inf"), bins, 0)
