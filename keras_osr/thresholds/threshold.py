"""The base class of threshold rules: input validation and the accept-or-reject decision."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_osr._core.fitted_layer import FittedLayer, State
from keras_osr._core.score_ops import gather_elements
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.validation import check_num_classes

_FLOAT32_MAX = np.finfo("float32").max


class Threshold(FittedLayer):
    """Returns the predicted class where `score >= threshold`, and -1 elsewhere.

    `threshold(scores, predictions)` maps two tensors of shape `(num_samples,)` to int32 decisions
    of that shape. A non-finite score is always rejected. A subclass implements `fit_state`, and
    lists its constructor's parameters in `settings`.

    Args:
        num_classes: The number of per-class thresholds. Defaults to the largest class index that
            `adapt` receives, plus one.
        state_sizes: For loading only: the length of each fitted weight.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    accept_rate: float
    confidence: float | None = None
    per_class = False
    needs_labels = False
    _layout_key = "state_sizes"

    def __init__(
        self, num_classes: int | None = None, state_sizes: KerasConfig | None = None, **kwargs: Any
    ) -> None:
        # Until the weights are loaded, these values reject every score.
        state = {name: np.full(size, _FLOAT32_MAX) for name, size in (state_sizes or {}).items()}
        super().__init__(state, **kwargs)
        self.num_classes = None if num_classes is None else check_num_classes(num_classes)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("accept_rate", "confidence", "per_class", "percentile"):
            super().__setattr__(name, value)
        elif name not in vars(self):
            self.__dict__[name] = value  # TensorFlow would skip a value equal to the class default.
        else:
            raise AttributeError(
                f"`{name}` is read-only, because the thresholds are fitted for it. Received: "
                f"{name}={value!r}. Pass it to `recognizer.calibrate`, or create a new threshold."
            )

    @property
    def values(self) -> np.ndarray:
        """The lowest accepted score: shape `(1,)`, or `(num_classes,)` if per class.

        Raises:
            RuntimeError: If `adapt` has not been called.
        """
        self._check_adapted()
        return ops.convert_to_numpy(self.cuts)

    def adapt(
        self,
        scores: ArrayLike,
        predictions: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> None:
        """Fits the thresholds, replacing any earlier fit.

        Args:
            scores: Shape `(num_samples,)`; higher means more known.
            predictions: Class indices before rejection, shape `(num_samples,)`. Required for
                per-class thresholds.
            labels: True class indices or one-hot rows. Samples labeled -1 are ignored. Required
                if `needs_labels` is set.

        Raises:
            ValueError: If a required argument is missing, the lengths differ, a known sample's
                score is not finite, or the rule requires more known samples.
        """
        scores, predictions = self._validate_inputs(scores, predictions, self.num_classes)
        if labels is None and self.needs_labels:
            raise ValueError(f"{type(self).__name__} requires the true `labels`. Received: None.")
        labels = (
            predictions
            if labels is None
            else _validate_classes("labels", labels, scores, self.num_classes)
        )
        is_known = labels != UNKNOWN
        scores, predictions, labels = scores[is_known], predictions[is_known], labels[is_known]
        if not len(scores):
            raise ValueError("`adapt` requires samples whose label is not -1. Received: none.")
        if indices := np.flatnonzero(is_known)[~np.isfinite(scores)].tolist():
            raise ValueError(
                f"`scores` must be finite. Received: {len(indices)} NaN or infinite scores, first "
                f"at indices {indices[:5]}. Check those samples, and remove them."
            )
        num_classes = self.num_classes or int(max(predictions.max(), labels.max())) + 1
        self.set_state(self.fit_state(scores, predictions, labels, num_classes))

    def fit_state(
        self, scores: np.ndarray, predictions: np.ndarray, labels: np.ndarray, num_classes: int
    ) -> State:
        """Computes the rule's weights from known samples. `adapt` calls this hook.

        Args:
            scores: Finite float32 scores, shape `(num_samples,)`.
            predictions: Predicted class indices, shape `(num_samples,)`.
            labels: True class indices, or `predictions` if `adapt` received no labels.
            num_classes: The number of known classes.

        Returns:
            One-dimensional arrays by weight name. `"cuts"` holds the thresholds.
        """
        raise NotImplementedError

    def call(self, scores: Tensor, predictions: Tensor) -> Tensor:
        self._check_adapted()
        scores, predictions = ops.cast(scores, "float32"), ops.cast(predictions, "int32")
        thresholds = ops.convert_to_tensor(self.cuts)
        is_accepted = scores < np.inf
        if self.per_class:
            classes = ops.minimum(ops.maximum(predictions, 0), thresholds.shape[0] - 1)
            is_accepted = ops.logical_and(is_accepted, ops.equal(classes, predictions))
            thresholds = gather_elements(thresholds, classes)
        is_accepted = ops.logical_and(is_accepted, scores >= thresholds)
        return ops.where(is_accepted, predictions, np.int32(UNKNOWN))

    def decide(self, scores: ArrayLike, predictions: ArrayLike) -> np.ndarray:
        """Applies the thresholds to NumPy arrays.

        Args:
            scores: Shape `(num_samples,)`.
            predictions: Class indices before rejection, shape `(num_samples,)`.

        Returns:
            `predictions`, with -1 where the score is rejected.

        Raises:
            RuntimeError: If `adapt` has not been called.
            ValueError: If the shapes differ, or a prediction is not a class index.
        """
        scores, predictions = self._validate_query(scores, predictions)
        is_accepted = np.isfinite(scores) & (scores >= self.values[predictions * self.per_class])
        return np.where(is_accepted, predictions, UNKNOWN)

    def p_values(self, scores: ArrayLike, predictions: ArrayLike | None = None) -> np.ndarray:
        """Computes conformal p-values.

        Args:
            scores: Shape `(num_samples,)`.
            predictions: Class indices before rejection. Required for per-class thresholds.

        Returns:
            float64 values of shape `(num_samples,)`, which exceed `1 - accept_rate` exactly where
            the score is accepted, and are 0 for a non-finite score. All are NaN if the rule has no
            coverage guarantee.

        Raises:
            RuntimeError: If `adapt` has not been called.
            ValueError: If the shapes differ, or a prediction is not a class index.
        """
        return self._compute_p_values(*self._validate_query(scores, predictions))

    def compute_output_spec(self, scores: Tensor, predictions: Tensor) -> Tensor:
        return keras.KerasTensor(scores.shape, "int32")

    def get_config(self) -> KerasConfig:
        state_sizes = {name: shape[0] for name, shape in self._layout.items()}
        return {**super().get_config(), "num_classes": self.num_classes, "state_sizes": state_sizes}

    def _compute_p_values(self, scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.full(len(scores), np.nan)

    def _validate_query(
        self, scores: ArrayLike, predictions: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._check_adapted()
        num_classes = self.cuts.shape[0] if self.per_class else None
        return self._validate_inputs(scores, predictions, num_classes)

    def _validate_inputs(
        self, scores: ArrayLike, predictions: ArrayLike | None, num_classes: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = np.asarray(scores, "float32")
        if scores.ndim != 1:
            raise ValueError(f"`scores` must have shape (num_samples,). Received: {scores.shape}.")
        if predictions is None:
            if self.per_class:
                raise ValueError("Per-class thresholds require `predictions`. Received: None.")
            return scores, np.zeros(len(scores), "int64")
        predictions = _validate_classes("predictions", predictions, scores, num_classes)
        if UNKNOWN in predictions:
            raise ValueError(
                "`predictions` must be class indices before rejection. Received: -1. "
                "Pass the argmax of the logits."
            )
        return scores, predictions


def split_by_class(values: np.ndarray, classes: np.ndarray, num_classes: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(classes, minlength=num_classes))
    return np.split(values[np.argsort(classes, kind="stable")], ends[:-1])


def subtract_tolerance(scores: np.ndarray) -> np.ndarray:
    """Sorts scores, and lowers each by more than its variation across batch sizes and backends.

    Otherwise a threshold on many tied scores would reject them all after a change in the last bit.
    """
    scores = np.sort(scores).astype("float64")
    distinct = np.unique(scores)
    # A score near zero may be a difference of large terms. The spread estimates their magnitude.
    lower, upper = np.quantile(distinct, [0.25, 0.75])
    spread, magnitude = upper - lower, 1 + abs(upper)
    if spread < 1e-4 * magnitude and 4 * len(distinct) <= len(scores):  # Duplicates have no spread.
        spread = magnitude
    tolerance = 1e-6 + 1e-5 * np.abs(scores) + 1e-4 * spread
    return np.maximum(scores - tolerance, -_FLOAT32_MAX).astype("float32")


def _validate_classes(
    name: str, classes: ArrayLike, scores: np.ndarray, num_classes: int | None
) -> np.ndarray:
    classes = to_class_indices(classes, num_classes)
    if len(classes) != len(scores):
        raise ValueError(
            f"`{name}` must have the length of `scores`, {len(scores)}. Received: {len(classes)}."
        )
    return classes
