"""Builds a calibrated recognizer when `fit` ends."""

from collections.abc import Iterable
from typing import Any

import keras

from keras_osr import scorers
from keras_osr._core.batching import BATCH_SIZE, Labels, is_array_data
from keras_osr._core.keras_compat import sort_callbacks
from keras_osr._core.types import Data, LayerReference
from keras_osr.models import Recognizer, find_outputs
from keras_osr.models.inputs import iterate_validated_batches
from keras_osr.scorers.registry import ScorerLike
from keras_osr.thresholds import Conformal, Threshold
from keras_osr.thresholds.factory import build_threshold
from keras_osr_runtime.labels import UNKNOWN, LabelEncoder
from keras_osr_runtime.types import Label


class Calibration(keras.callbacks.Callback):
    """Stores in `recognizer` a calibrated snapshot of the weights that `fit` returns with.

    It runs after all other callbacks, so `EarlyStopping(restore_best_weights=True)` may come before
    or after it. The calibration data must be used neither for training nor for early stopping.

    Args:
        x: Held-out arrays of shape `(num_samples, ...)`, or a dataset.
        y: For arrays: class names, class indices or one-hot rows. Unknown samples are ignored.
        accept_rate: The fraction of new known samples to accept. Defaults to 0.95.
        per_class: Whether each predicted class has its own threshold and guarantee.
        confidence: The probability that this calibration set achieves `accept_rate`.
        scorer: An argument for `keras_osr.scorers.get`. Defaults to `scorers.DEFAULT`.
        train_data: `(x, y)` or a dataset for `Recognizer.adapt`, if the scorer has state.
        class_names: One string or number for each model output. Defaults to the indices.
        feature_layer: The layer, or its name, that outputs the features. See `find_outputs`.
        logits_layer: The layer, or its name, that outputs the logits. See `find_outputs`.
        threshold: Another rule from `keras_osr.thresholds`, as in `Recognizer.calibrate`.
        labels_are: `"auto"`, or `"names"` or `"indices"` for integers that could be either.
        batch_size: Samples per forward pass. Ignored for datasets.

    Raises:
        ValueError: If an argument is invalid, or the scorer has state and `train_data` is None.
            Arrays are validated when training begins.
    """

    def __init__(
        self,
        x: Data,
        y: Labels = None,
        accept_rate: float | None = None,
        per_class: bool = False,
        confidence: float | None = None,
        *,
        scorer: ScorerLike | None = None,
        train_data: Data | None = None,
        class_names: Iterable[Label] | None = None,
        feature_layer: LayerReference | None = None,
        logits_layer: LayerReference | None = None,
        threshold: Threshold | None = None,
        labels_are: str = "auto",
        batch_size: int = BATCH_SIZE,
    ) -> None:
        super().__init__()
        self._threshold = build_threshold(threshold, accept_rate, per_class, confidence)
        self._scorer = scorers.get(scorers.DEFAULT if scorer is None else scorer)
        self._reject_outliers = scorer is None
        if self._scorer.needs_adapt and train_data is None:
            raise ValueError(
                f"{type(self._scorer).__name__} requires `train_data`. Received: None. "
                "Pass `train_data=(x_train, y_train)`, or use `scorer='max_logit'`."
            )
        self._x, self._y, self._class_names = x, y, class_names
        self._x_train, self._y_train, _ = keras.utils.unpack_x_y_sample_weight(train_data)
        self._output_layers = feature_layer, logits_layer
        self._labels_are, self._batch_size = labels_are, batch_size
        self._recognizer: Recognizer | None = None

    @property
    def recognizer(self) -> Recognizer:
        """The calibrated recognizer of the last `fit`.

        Raises:
            RuntimeError: If no `fit` has ended with this callback.
        """
        if self._recognizer is None:
            raise RuntimeError("There is no recognizer until `fit` has ended with this callback.")
        return self._recognizer

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        # Another callback may restore earlier weights in its `on_train_end`.
        sort_callbacks(self, lambda callback: isinstance(callback, Calibration))
        # Errors that need no forward pass are raised before training instead of after it.
        self._recognizer = None
        if not self.model.built:
            return
        outputs = find_outputs(self.model, *self._output_layers)
        encoder = LabelEncoder(self._class_names, outputs.num_classes)
        self._class_names = encoder.names
        x, labels = self._x, None
        if is_array_data(x):
            size = x.shape[0] if hasattr(x, "shape") else None
            if self._y is not None:
                labels = encoder.to_indices(self._y, self._labels_are, self._threshold.needs_labels)
                size = int((labels != UNKNOWN).sum())
            next(iterate_validated_batches(outputs.network, x, labels, batch_size=1))
            if isinstance(self._threshold, Conformal) and size is not None:
                self._threshold.check_size(size, outputs.num_classes)
        if self._scorer.needs_adapt and self._y_train is not None:
            encoder.to_indices(self._y_train, self._labels_are)

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        recognizer = Recognizer(
            self.model, self._scorer, self._class_names, *self._output_layers, self._reject_outliers
        )
        options: dict[str, Any] = {"labels_are": self._labels_are, "batch_size": self._batch_size}
        if self._scorer.needs_adapt:
            recognizer.adapt(self._x_train, self._y_train, **options)
        recognizer.calibrate(self._x, self._y, threshold=self._threshold, **options)
        self._recognizer = recognizer
