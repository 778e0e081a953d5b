"""Metrics for `compile(metrics=...)` that treat the label -1 as unknown."""

import keras
import numpy as np
from keras import ops

from keras_osr._core import score_ops
from keras_osr._core.keras_compat import compute_argmax
from keras_osr._core.margins import mask_margins
from keras_osr._core.serialization import serializable
from keras_osr._core.targets import is_sparse
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.metrics._bins import NUM_BINS, compute_bins
from keras_osr_runtime.labels import UNKNOWN
from keras_osr_runtime.validation import build_argument_error, check_choice

_SCORE_FUNCTIONS = {
    "gen": score_ops.compute_gen,
    "margin": score_ops.compute_margin,
    "max_logit": score_ops.compute_max_logit,
    "max_softmax": score_ops.compute_max_softmax,
    "energy": score_ops.log_sum_exp,
}


class _HistogramMetric(keras.metrics.Metric):
    """Weighted counts in a fixed number of bins. They are additive across replicas."""

    def __init__(self, num_bins: int, name: str, dtype: str | None) -> None:
        if dtype not in (None, "float32"):
            raise build_argument_error("dtype", "be None or 'float32'", dtype)
        super().__init__(name=name, dtype="float32")
        self.counts = self.add_variable((num_bins,), "zeros", name="counts")
        self.remainders = self.add_variable((num_bins,), "zeros", name="remainders")

    def _add_counts(self, bins: Tensor, weights: Tensor) -> None:
        # Kahan summation: above 2**24, adding 1 to a float32 has no effect.
        increments = ops.segment_sum(weights, bins, self.counts.shape[0]) + self.remainders
        counts = self.counts + increments
        self.remainders.assign(increments - (counts - self.counts))
        self.counts.assign(counts)


@serializable
class KnownAccuracy(_HistogramMetric):
    """Accuracy over the known samples. Keras' accuracy counts each label -1 as an error.

    `y_pred` has shape `(batch_size, num_classes)`. `y_true` holds class indices or one-hot rows,
    with -1 or a row of zeros for unknown. An invalid label makes the result NaN.

    Args:
        name: The key in the logs.
        dtype: None or "float32".

    Raises:
        ValueError: For any other `dtype`.

    Examples:
        >>> float(KnownAccuracy()([0, 1, -1], [[2.0, 1.0], [2.0, 1.0], [0.0, 1.0]]))
        0.5
    """

    def __init__(self, name: str = "known_accuracy", dtype: str | None = None) -> None:
        super().__init__(3, name, dtype)  # Bins: misclassified, correct, unknown.

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        labels, outputs, weights = _parse_batch(y_true, y_pred, sample_weight)
        is_correct = ops.cast(_is_correct(labels, outputs), "int32")
        self._add_counts(ops.where(ops.equal(labels, UNKNOWN), 2, is_correct), weights)

    def result(self) -> Tensor:
        counts = ops.convert_to_tensor(self.counts)
        return counts[1] / (counts[0] + counts[1])


class _PairwiseRankingMetric(_HistogramMetric):
    """The fraction of (known, unknown) pairs whose known sample is a positive and scores higher."""

    _requires_correct_class = False

    def __init__(self, score: str, name: str, dtype: str | None) -> None:
        # A histogram of unknown samples, one of positives, and one bin for the other known samples.
        super().__init__(2 * NUM_BINS + 1, name, dtype)
        self.score = check_choice("score", score, _SCORE_FUNCTIONS)
        # The anchor, and whether it is set. With `add_variable` it would differ between replicas.
        self.anchor = keras.Variable(
            "zeros", (2,), "float32", False, aggregation="only_first_replica", name="anchor"
        )

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        labels, outputs, weights = _parse_batch(y_true, y_pred, sample_weight)
        if outputs.shape[1] == 1:
            scores = outputs[:, 0]
        else:
            logits = _recover_logits(y_pred) if self.score == "gen" else outputs
            scores = _SCORE_FUNCTIONS[self.score](logits)
        scores = ops.where(_has_nan(outputs), -np.inf, scores)
        self._initialize_anchor(scores)
        bins = known_bins = compute_bins(scores, self.anchor[0])
        if self._requires_correct_class:
            known_bins = ops.where(_is_correct(labels, outputs), bins, NUM_BINS)
        self._add_counts(
            ops.where(ops.equal(labels, UNKNOWN), bins, NUM_BINS + known_bins), weights
        )

    def result(self) -> Tensor:
        counts = ops.convert_to_tensor(self.counts)
        unknown, known = counts[:NUM_BINS], counts[NUM_BINS:]
        cumulative = ops.cumsum(unknown)
        fraction_below = (cumulative - unknown / 2) / cumulative[-1]
        return ops.sum(known[:-1] * fraction_below) / ops.sum(known)

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "score": self.score}

    def _initialize_anchor(self, scores: Tensor) -> None:
        """Sets the anchor to the median of the first finite scores since the last reset."""
        is_finite = ops.isfinite(scores)
        finite_count = ops.sum(ops.cast(is_finite, "int32"))
        # The padding is for an empty batch, which a replica can receive.
        padded = ops.pad(ops.where(is_finite, scores, np.inf), [[0, 1]], "constant", np.inf)
        median = ops.where(finite_count > 0, ops.take(ops.sort(padded), finite_count // 2), 0.0)
        candidate = ops.stack([median, ops.cast(finite_count > 0, "float32")])
        self.anchor.assign(ops.where(self.anchor[1] > 0, self.anchor.value, candidate))


@serializable
class AUROC(_PairwiseRankingMetric):
    """Streaming approximation of `auroc`, from histograms of fixed size.

    `y_pred` has shape `(batch_size, num_classes)`; with shape `(batch_size,)` or `(batch_size, 1)`
    it is the score itself. `y_true` holds class indices or one-hot rows, with -1 or a row of zeros
    for unknown. The result is NaN until both known and unknown samples have been counted, and after
    an invalid label.

    Args:
        score: How to reduce a row of `y_pred` to a score. "gen" is `scorers.DEFAULT`. It suits
            every head, and reads a batch that lies in [0, 1] as probabilities. "margin" is the
            largest entry minus the second largest, and "max_logit" the largest entry.
            "max_softmax" and "energy" require logits.
        name: The key in the logs.
        dtype: None or "float32".

    Raises:
        ValueError: For any other `score` or `dtype`.

    Examples:
        >>> float(AUROC()([-1, -1, 0, 1], [0.9990, 0.9991, 0.9992, 0.9993]))
        1.0
    """

    def __init__(self, score: str = "gen", name: str = "auroc", dtype: str | None = None) -> None:
        super().__init__(score, name, dtype)


@serializable
class OSCR(_PairwiseRankingMetric):
    """Streaming approximation of `oscr`, from histograms of fixed size.

    `y_pred` must have shape `(batch_size, num_classes)`. Labels and NaN are as in `AUROC`.

    Args:
        score: "gen", "margin", "max_logit", "max_softmax" or "energy". See `AUROC`.
        name: The key in the logs.
        dtype: None or "float32".

    Raises:
        ValueError: For any other `score` or `dtype`.

    Examples:
        >>> float(OSCR()([0, 1, -1], [[3.0, 0.0], [2.0, 0.0], [1.0, 0.0]]))
        0.5
    """

    _requires_correct_class = True

    def __init__(self, score: str = "gen", name: str = "oscr", dtype: str | None = None) -> None:
        super().__init__(score, name, dtype)


def _parse_batch(y_true: Tensor, y_pred: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns float32 class indices, outputs of rank 2, and sample weights."""
    labels, outputs = ops.cast(y_true, "float32"), ops.stop_gradient(ops.cast(y_pred, "float32"))
    if len(outputs.shape) not in (1, 2) or len(labels.shape) not in (1, 2):
        raise ValueError(
            "`y_true` and `y_pred` must have shape (batch_size,) or (batch_size, num_classes). "
            f"Received: {tuple(labels.shape)} and {tuple(outputs.shape)}."
        )
    if len(outputs.shape) == 1:
        outputs = outputs[:, None]
    if is_sparse(labels):
        labels = ops.reshape(labels, (-1,))
    else:
        has_class = ops.max(labels, axis=1) > 0
        labels = ops.cast(ops.where(has_class, compute_argmax(labels), UNKNOWN), "float32")
    limit = outputs.shape[1] if outputs.shape[1] > 1 else np.inf
    is_valid = (labels >= UNKNOWN) & (labels < limit) & ops.equal(labels, ops.floor(labels))
    # A compiled step cannot raise, so an invalid label makes the metric NaN.
    validity = ops.where(is_valid, 1.0, np.nan)
    if weights is None:
        return labels, outputs, validity
    return labels, outputs, validity * ops.reshape(ops.cast(weights, "float32"), (-1,))


def _recover_logits(y_pred: Tensor) -> Tensor:
    """Masks margin columns, and inverts a softmax or sigmoid if the whole batch is in [0, 1]."""
    y_pred = ops.convert_to_tensor(y_pred)
    tolerance = 1e-2 if "16" in keras.backend.standardize_dtype(y_pred.dtype) else 1e-5
    outputs = ops.stop_gradient(ops.cast(y_pred, "float32"))
    # The conditions are negated so that a row of NaN does not affect the other rows.
    is_probability = ~ops.any((outputs < 0) | (outputs > 1))
    is_softmax = ~ops.any(ops.abs(ops.sum(outputs, axis=1) - 1) > tolerance)
    log_complements = ops.where(is_softmax, 0.0, ops.log(ops.maximum(1 - outputs, 2.0**-25)))
    logits = ops.log(ops.maximum(outputs, 2.0**-126)) - log_complements
    return ops.where(is_probability, logits, mask_margins(outputs))


def _has_nan(outputs: Tensor) -> Tensor:
    return ops.any(ops.isnan(outputs), axis=1)


def _is_correct(labels: Tensor, outputs: Tensor) -> Tensor:
    if outputs.shape[1] == 1:
        raise ValueError(
            "OSCR and KnownAccuracy require one column of `y_pred` per class. Received: one "
            "column. Pass the logits; only AUROC accepts a score."
        )
    return ops.equal(ops.cast(compute_argmax(outputs), "float32"), labels) & ~_has_nan(outputs)
