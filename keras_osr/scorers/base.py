"""The base class of scorers: fitting, input validation and non-finite inputs."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_osr._core.embeddings import Embeddings
from keras_osr._core.fitted_layer import FittedLayer, State
from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr.scorers.chunking import Batch, iterate_known_chunks
from keras_osr.scorers.collectors import Collector, update_all

LinearHead: TypeAlias = tuple[np.ndarray, np.ndarray]

_PREDICT_BATCH_SIZE = 16384


class UnsupportedModelError(ValueError):
    """The model violates an assumption of the scorer."""


class Scorer(FittedLayer):
    """Maps logits and features to float32 scores; higher means more known.

    `scorer(logits, features)` takes shapes `(num_samples, num_classes)` and
    `(num_samples, num_features)`, and returns shape `(num_samples,)`. In the formulas of the
    subclasses, `l` and `f` are the logits and the features of one sample. A sample with a
    non-finite value scores NaN, which every threshold rejects.

    A subclass implements `score`, and lists its constructor's parameters in `settings`. One with
    fitted state also sets `needs_adapt`, and implements `collectors` and `fit`.

    Args:
        state_layout: For loading only: the shape of each fitted weight, and the fitted integers.
        **kwargs: Arguments of `keras.layers.Layer`. `dtype` is ignored.

    Attributes:
        needs_features: Whether `score` and the collectors use the features.
        needs_adapt: Whether `adapt` must be called before scoring.
        needs_linear_head: Whether `adapt` requires `linear_head`.

    Examples:
        >>> class Margin(Scorer):
        ...     def score(self, logits, features):
        ...         largest, _ = ops.top_k(logits, 2)
        ...         return largest[:, 0] - largest[:, 1]
        >>> Margin().predict([[5.0, 1.0, 3.0]])
        array([2.], dtype=float32)
    """

    needs_features = needs_adapt = needs_linear_head = False

    def __init__(self, *, state_layout: KerasConfig | None = None, **kwargs: Any) -> None:
        state = {
            name: entry if isinstance(entry, int) else np.zeros(entry, np.float32)
            for name, entry in (state_layout or {}).items()
        }
        super().__init__(state, **kwargs)

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        """Computes the scorer's formula with `keras.ops`.

        Args:
            logits: float32, shape `(num_samples, num_classes)`.
            features: float32, shape `(num_samples, num_features)`; None unless `needs_features`.

        Returns:
            Scores of shape `(num_samples,)`.
        """
        raise NotImplementedError

    def collectors(self) -> list[Collector]:
        """Creates the accumulators for one call of `adapt`.

        Returns:
            New objects whose `update(rows)` receives each chunk of known samples.
        """
        return []

    def fit(self, collectors: list[Any], linear_head: Any) -> State:
        """Computes the fitted state. `adapt` calls this hook after the last batch.

        Args:
            collectors: The result of `collectors()`, updated with every known sample.
            linear_head: float64 `(kernel, bias)` if `needs_linear_head`, and otherwise None.

        Returns:
            The state by attribute name. Arrays become weights; integers are stored in the config.
        """
        return {}

    def adapt(self, batches: Iterable[Batch], linear_head: LinearHead | None = None) -> None:
        """Fits the scorer on training data, replacing any earlier fit.

        Args:
            batches: NumPy `(features, logits, labels)` batches of shapes
                `(batch_size, num_features)`, `(batch_size, num_classes)` and `(batch_size,)`,
                iterated once. `features` may be None unless `needs_features`. Samples labeled -1
                are ignored.
            linear_head: `(kernel, bias)` such that `logits = features @ kernel + bias`, if any.

        Raises:
            UnsupportedModelError: If the model violates an assumption of the scorer.
            ValueError: If a batch is malformed or not finite, or there is no known sample. The
                earlier fit is then unchanged.
        """
        if not self.needs_adapt:
            return
        if self.needs_linear_head and linear_head is None:
            raise UnsupportedModelError(
                f"{type(self).__name__} needs logits that are a linear function of the features. "
                "Received: linear_head=None. End the model in a Dense layer, or use 'knn'."
            )
        collectors, chunk = self.collectors(), None
        for chunk in iterate_known_chunks(batches, self.needs_features):
            update_all(collectors, chunk)
        if chunk is None:
            raise ValueError("`adapt` requires samples whose label is not -1. Received: none.")
        head = _validate_head(linear_head, **chunk.dimensions) if self.needs_linear_head else None
        state = self.fit(collectors, head) | chunk.dimensions
        collectors.clear()  # Free the collected samples before the backend copies a large bank.
        self.set_state(state)

    def call(self, logits: Tensor, features: Tensor = None) -> Tensor:
        self._check_adapted()
        logits = self._validate_input("logits", logits, "num_classes")
        total = ops.sum(logits, axis=-1)
        if self.needs_features:
            features = self._validate_input("features", features, "num_features")
            total = total + ops.sum(features, axis=-1)
        scores = self.score(logits, features if self.needs_features else None)
        # Sums propagate NaN; max and top-k may not. `ops.isfinite` does not export to LiteRT.
        return ops.where(ops.abs(total + scores) < np.inf, scores, np.nan)

    def predict(self, logits: ArrayLike, features: ArrayLike | None = None) -> np.ndarray:
        """Scores NumPy arrays of any length, in batches.

        Args:
            logits: Shape `(num_samples, num_classes)`.
            features: Shape `(num_samples, num_features)`. Required if `needs_features`.

        Returns:
            float32 scores of shape `(num_samples,)`.

        Raises:
            RuntimeError: If the scorer requires `adapt` and is not fitted.
            ValueError: If required features are missing, or a shape is invalid.
        """
        arrays = [logits := np.asarray(logits, np.float32)]
        if self.needs_features and features is not None:
            arrays.append(features := np.asarray(features, np.float32))
            if len(features) != len(logits):
                raise ValueError(
                    "`logits` and `features` must have the same length. "
                    f"Received: shapes {logits.shape} and {features.shape}."
                )
        scores = [np.zeros(0, np.float32)]
        for start in range(0, len(logits), _PREDICT_BATCH_SIZE):
            batch = (array[start : start + _PREDICT_BATCH_SIZE] for array in arrays)
            scores.append(ops.convert_to_numpy(self.call(*batch)))
        return np.concatenate(scores)

    def score_embeddings(self, embeddings: Embeddings) -> np.ndarray:
        """Calls `predict` on the logits and features of `embeddings`.

        Args:
            embeddings: The model's outputs for `num_samples` samples.

        Returns:
            float32 scores of shape `(num_samples,)`.
        """
        return self.predict(embeddings.logits, embeddings.features)

    def compute_output_shape(self, logits_shape: Shape) -> Shape:
        return (logits_shape[0],)

    def _validate_input(self, name: str, values: Tensor, dimension_name: str) -> Tensor:
        dimension = self._layout.get(dimension_name)
        shape = None if values is None else tuple(values.shape)
        if shape is None or len(shape) != 2 or dimension not in (None, shape[1]):
            raise ValueError(
                f"`{name}` must have shape (num_samples, {dimension or dimension_name}). Received: "
                f"{shape}. Call `scorer(logits, features)` with outputs of the scorer's model."
            )
        return ops.convert_to_tensor(values, "float32")


def _validate_head(head: Any, num_features: int, num_classes: int) -> LinearHead:
    kernel, bias = (np.asarray(array, np.float64) for array in head)
    if (kernel.shape, bias.shape) != ((num_features, num_classes), (num_classes,)):
        raise ValueError(
            f"`linear_head` must be a ({num_features}, {num_classes}) kernel and a "
            f"({num_classes},) bias. Received: shapes {kernel.shape} and {bias.shape}."
        )
    return kernel, bias
