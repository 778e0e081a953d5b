"""The output format that passes the margin penalties of `ReciprocalPoints` to its loss.

The penalties are appended to the logits as extra columns. They are shifted far enough below the
minimum logit that the argmax, max and softmax of a row equal those of its logits.
"""

import numpy as np
from keras import ops

from keras_osr._core.types import Tensor
from keras_osr_runtime.validation import build_argument_error

_LOGIT_GAP = 20.0


def append_margins(logits: Tensor, penalties: Tensor) -> Tensor:
    return ops.concatenate([logits, _compute_offset(logits) - penalties], axis=-1)


def strip_margins(outputs: Tensor) -> Tensor:
    """Removes the margin columns from the output of `ReciprocalPoints`.

    Args:
        outputs: Array or tensor of shape `(num_samples, 2 * num_classes)`.

    Returns:
        Logits of shape `(num_samples, num_classes)`, of the same type as `outputs`.

    Raises:
        ValueError: If `outputs` has an odd number of columns.

    Examples:
        >>> strip_margins(np.array([[3.0, 1.0, -19.5, -21.0]]))
        array([[3., 1.]])
    """
    if outputs.shape[-1] % 2:
        hint = "RPL, ARPL and `strip_margins` require the output of `ReciprocalPoints`."
        raise build_argument_error("outputs.shape[-1]", "be even", outputs.shape[-1], hint)
    # The gradient of a split is much faster than that of a slice.
    return (np if isinstance(outputs, np.ndarray) else ops).split(outputs, 2, axis=-1)[0]


def mask_margins(outputs: Tensor) -> Tensor:
    """Sets the margin columns to -1e30, if every row of the batch has their format."""
    if outputs.shape[-1] % 2 or outputs.shape[-1] < 4:
        return outputs
    has_margins = ~ops.any(get_margin_penalties(outputs) < -1.0)  # Allows for rounding error.
    is_margin = np.arange(outputs.shape[-1]) >= outputs.shape[-1] // 2
    return ops.where(ops.logical_and(has_margins, is_margin), -1e30, outputs)


def get_margin_penalties(outputs: Tensor) -> Tensor:
    logits, shifted_penalties = ops.split(outputs, 2, axis=-1)
    return _compute_offset(logits) - shifted_penalties


def _compute_offset(logits: Tensor) -> Tensor:
    return ops.stop_gradient(ops.min(logits, axis=-1, keepdims=True)) - _LOGIT_GAP
