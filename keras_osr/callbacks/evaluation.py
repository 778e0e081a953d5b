"""Computes exact open-set metrics after each epoch."""

import math
import warnings

import keras
import numpy as np

from keras_osr import metrics, scorers
from keras_osr._core.batching import BATCH_SIZE, Labels, iterate_batches, to_numpy
from keras_osr._core.keras_compat import sort_callbacks
from keras_osr._core.types import Data, LayerReference
from keras_osr.models import find_outputs
from keras_osr.models.extraction import EmbeddingExtractor
from keras_osr.models.inputs import require_labels
from keras_osr.scorers.registry import ScorerLike
from keras_osr_runtime.conformal import count_accepted
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.validation import check_integer


class OpenSetEvaluation(keras.callbacks.Callback):
    """Adds exact open-set metrics to each epoch's logs, from one forward pass over `x`.

    It runs before the other callbacks at any index of `callbacks`, so EarlyStopping,
    ModelCheckpoint, CSVLogger and TensorBoard receive its keys.

    The keys are `val_known_accuracy`, `val_auroc`, `val_oscr`, `val_tnr_at_tpr95`, `val_dtacc`,
    `val_auin`, `val_auout` and `val_known_accept_rate` (the fraction of known samples accepted at
    the threshold of `val_tnr_at_tpr95`). If a compiled metric has one of these names, the key
    becomes `val_exact_...`.

    Args:
        x: Validation arrays of shape `(num_samples, ...)`, or a dataset of `(inputs, labels)`.
        y: For arrays: class indices of shape `(num_samples,)`, with -1 for unknown.
        scorer: An argument for `keras_osr.scorers.get`. Defaults to `scorers.DEFAULT`.
        adapt_data: Training data, as `(x, y)` or a dataset, for a scorer with state. Fitting the
            scorer adds a forward pass over this data to each epoch.
        feature_layer: The layer, or its name, that outputs the features. See `find_outputs`.
        logits_layer: The layer, or its name, that outputs the logits. See `find_outputs`.
        batch_size: Samples per forward pass. Ignored for datasets.
        prefix: The prefix of each key. Several instances need distinct prefixes.

    Raises:
        ValueError: If an argument is invalid, or the scorer has state and `adapt_data` is None.
            The labels and the model are validated when training begins.
    """

    def __init__(
        self,
        x: Data,
        y: Labels = None,
        *,
        scorer: ScorerLike | None = None,
        adapt_data: Data | None = None,
        feature_layer: LayerReference | None = None,
        logits_layer: LayerReference | None = None,
        batch_size: int = BATCH_SIZE,
        prefix: str = "val_",
    ) -> None:
        super().__init__()
        self.x, self.y, self.prefix = x, y, prefix
        self.scorer = scorers.get(scorers.DEFAULT if scorer is None else scorer)
        self._adapt_data = adapt_data
        self.feature_layer, self.logits_layer = feature_layer, logits_layer
        self.batch_size = check_integer("batch_size", batch_size)
        if self.scorer.needs_adapt and adapt_data is None:
            raise ValueError(
                f"{type(self.scorer).__name__} requires `adapt_data`. Received: None. "
                "Pass `adapt_data=(x_train, y_train)`, or use `scorer='max_logit'`."
            )

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        sort_callbacks(self, _get_priority)
        # Errors are raised before the first epoch where possible.
        inputs, labels = next(iterate_batches(self.x, self.y, self.batch_size))
        labels = require_labels(labels if self.y is None else to_numpy(self.y))
        if not self.model.built:
            self.model.predict_on_batch(inputs)
        self._outputs = find_outputs(self.model, self.feature_layer, self.logits_layer)
        self._extractor = EmbeddingExtractor(self._outputs.network)
        self._outputs.check_supports(self.scorer)
        to_class_indices(labels, self._outputs.num_classes)

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        logs = {} if logs is None else logs
        if math.isnan(logs.get("loss", 0.0)):
            warnings.warn(
                f"The training loss is NaN. Labels must be {UNKNOWN} (unknown) to "
                f"{self._outputs.num_classes - 1}. If they are, check the inputs for NaN, or lower "
                "the learning rate.",
                stacklevel=2,
            )
        for name, value in self._compute_metrics().items():
            # A compiled metric's training key is present even in epochs without validation.
            has_conflict = self.prefix + name in logs or (self.prefix == "val_" and name in logs)
            logs[f"{self.prefix}{'exact_' if has_conflict else ''}{name}"] = value

    def _compute_metrics(self) -> dict[str, float]:
        if self.scorer.needs_adapt:
            x, y, _ = keras.utils.unpack_x_y_sample_weight(self._adapt_data)
            batches = self._extractor.iterate_embeddings(x, y, self.batch_size)
            self.scorer.adapt(batches, self._outputs.linear_head)
        embeddings = self._extractor.extract_embeddings(self.x, self.y, self.batch_size)
        scores = self.scorer.score_embeddings(embeddings)
        results = metrics.evaluate(embeddings.labels, embeddings.predictions, scores)
        results["known_accuracy"] = results.pop("accuracy")
        results["known_accept_rate"] = _compute_accept_rate(scores[embeddings.labels != UNKNOWN])
        return results


def _get_priority(callback: keras.callbacks.Callback) -> int:
    if isinstance(callback, keras.callbacks.SwapEMAWeights) and callback.swap_on_epoch:
        return 0  # It sets the weights that are evaluated and saved.
    return 1 if isinstance(callback, OpenSetEvaluation) else 2


def _compute_accept_rate(known_scores: np.ndarray) -> float:
    """Returns the rate at the threshold for 95%, which ties can raise."""
    if not len(known_scores):
        return math.nan
    threshold = -np.sort(-known_scores)[count_accepted(0.95, len(known_scores)) - 1]
    return float(np.mean(known_scores >= threshold))
