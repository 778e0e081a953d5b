"""The operations that scores are built from, in forms that export to ONNX and LiteRT."""

import inspect

import keras
import numpy as np
from keras import ops

from keras_osr._core.keras_compat import compute_argmax
from keras_osr._core.types import Tensor


def top_k(values: Tensor, k: int, **options: bool) -> tuple[Tensor, Tensor]:
    """`ops.top_k`. On torch, Keras 3.16 defaults to a stable sort, which does not export."""
    is_torch = keras.backend.backend() == "torch"
    if is_torch and "is_stable" in inspect.signature(ops.top_k).parameters:
        options["is_stable"] = False
    return ops.top_k(values, k, **options)


def log_sum_exp(values: Tensor) -> Tensor:
    """`ops.logsumexp` of the last axis, without its finiteness test, which does not export."""
    largest = ops.max(values, axis=-1, keepdims=True)
    return largest[:, 0] + ops.log(ops.sum(ops.exp(values - largest), axis=-1))


def compute_max_logit(logits: Tensor) -> Tensor:
    return ops.max(logits, axis=-1)


def compute_max_softmax(logits: Tensor) -> Tensor:
    return 1.0 / ops.sum(ops.exp(logits - ops.max(logits, axis=-1, keepdims=True)), axis=-1)


def compute_argmax_mask(logits: Tensor) -> Tensor:
    """Returns a boolean mask that is true at the first maximum of each row."""
    return ops.equal(compute_argmax(logits)[:, None], np.arange(logits.shape[-1], dtype="int32"))


def compute_margin(logits: Tensor) -> Tensor:
    """Returns the largest logit minus the second largest."""
    other_logits = ops.where(compute_argmax_mask(logits), -np.inf, logits)
    return compute_max_logit(logits) - compute_max_logit(other_logits)


def compute_gen(logits: Tensor, gamma: float = 0.1, max_classes: int = 100) -> Tensor:
    """Returns the negative generalized entropy. See `scorers.GEN`."""
    shifted = logits - ops.max(logits, axis=-1, keepdims=True)
    other_logits = ops.where(compute_argmax_mask(logits), -1e30, shifted)
    log_other_sum = log_sum_exp(other_logits)
    log_partition = ops.log(1.0 + ops.exp(log_other_sum))
    argmax_term = ops.exp(gamma * (log_other_sum - 2.0 * log_partition))
    if max_classes == 1:
        return -argmax_term
    if max_classes < logits.shape[-1]:
        other_logits, _ = top_k(other_logits, max_classes - 1)
    log_p = other_logits - log_partition[:, None]
    terms = ops.exp(gamma * (log_p + ops.log(1.0 - ops.exp(log_p))))
    return -argmax_term - ops.sum(terms, axis=-1)


def compute_squared_norm(vectors: Tensor) -> Tensor:
    return ops.sum(ops.square(vectors), axis=-1)


def compute_l2_norm(vectors: Tensor) -> Tensor:
    return ops.sqrt(compute_squared_norm(vectors))


def gather_elements(vector: Tensor, indices: Tensor) -> Tensor:
    """Returns `vector[indices]`. On torch, only `take` from a matrix exports to ONNX."""
    return ops.take(vector[:, None], indices, axis=0)[..., 0]
