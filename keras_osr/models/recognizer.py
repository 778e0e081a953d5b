"""A trained classifier that also rejects inputs of unknown classes."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Self

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_osr import scorers
from keras_osr._core import batching
from keras_osr._core.batching import BATCH_SIZE, Batch, Labels
from keras_osr._core.keras_compat import compute_argmax
from keras_osr._core.serialization import serializable
from keras_osr._core.types import Data, KerasConfig, LayerReference, Shape, Tensor
from keras_osr._export.formats import export_model
from keras_osr._graph import GraphTrace
from keras_osr.data.image_directory import PhotoFolder, check_pixel_range
from keras_osr.models.calibration_inputs import CalibrationInputs
from keras_osr.models.extraction import call_network, iterate_embeddings
from keras_osr.models.inference import FunctionCache, FunctionModel
from keras_osr.models.input_guard import InputGuard
from keras_osr.models.inputs import iterate_validated_batches
from keras_osr.models.outputs import find_outputs, get_dense_weights
from keras_osr.models.sample_overlap import SampleHashes
from keras_osr.models.staleness import StalenessTracker
from keras_osr.scorers.registry import ScorerLike
from keras_osr.thresholds import Conformal, Threshold
from keras_osr.thresholds.factory import build_threshold
from keras_osr_runtime.atomic_write import write_atomically
from keras_osr_runtime.image_files import LazyImageArray
from keras_osr_runtime.labels import LabelEncoder
from keras_osr_runtime.recognition import Recognition
from keras_osr_runtime.types import Label, StrPath
from keras_osr_runtime.validation import build_argument_error

FORMAT_VERSION = 2
_COMPONENTS = ("network", "scorer", "threshold")
_FORMAT_1_DEFAULTS = {
    "reject_outliers": False,
    "input_range": None,
    "calibration_settings": (None, False, None),
}


@serializable
class Recognizer(keras.Model):
    """A snapshot of a classifier, a scorer, a threshold and the class names, as one model.

    Call `adapt` on training data (if the scorer has state), `calibrate` on held-out data, and then
    `recognize`. `predict` and a direct call return a dict of `"label"` and `"score"`, each of shape
    `(num_samples,)`. A recognizer cannot be trained.

    Args:
        model: A trained classifier. It is copied in float32, and is not modified.
        scorer: A name in `scorers.NAMES`, a list of names, or a `Scorer`, which is copied without
            its fitted state. Defaults to `scorers.DEFAULT`.
        class_names: One string or number for each output of `model`. Defaults to the indices.
        feature_layer: The layer, or its name, that outputs the features. See `find_outputs`.
        logits_layer: The layer, or its name, that outputs the logits. See `find_outputs`.
        reject_outliers: Whether inputs whose raw values are far from the calibration data, such as
            noise, blank images and wrongly scaled inputs, get a score below all others. Defaults
            to True without `scorer`, and to False with it, so that a named scorer is unchanged.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Attributes:
        network: The frozen copy of `model`, as in `ModelOutputs.network`.
        scorer: The `Scorer`.
        num_classes: The number of known classes.
        has_features: Whether `network` returns features.
        input_range: The minimum and maximum of the calibration inputs. None before `calibrate`, and
            for a model with several inputs or with text inputs.
        training_summary: The summary that `keras_osr.train` sets, otherwise None. It is not saved,
            and a new `adapt` or `calibrate` removes it.

    Raises:
        TypeError: If `model` is not a Keras classifier.
        ValueError: If the logits cannot be located, `model` does not support `scorer`, or
            `class_names` does not match the outputs.

    Examples:
        >>> head = keras.layers.Dense(2, kernel_initializer="identity")
        >>> model = keras.Sequential([keras.Input((2,)), head])
        >>> recognizer = Recognizer(model, "max_logit", class_names=["cat", "dog"])
        >>> held_out = np.random.default_rng(0).uniform(4, 6, (100, 2))
        >>> recognizer.calibrate(held_out).recognize([[0.0, 5.5], [1.0, 1.0]]).names
        array(['dog', 'unknown'], dtype=object)
    """

    def __init__(
        self,
        model: keras.Model,
        scorer: ScorerLike | None = None,
        class_names: Iterable[Label] | None = None,
        feature_layer: LayerReference | None = None,
        logits_layer: LayerReference | None = None,
        reject_outliers: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(model, Recognizer):
            raise TypeError("`model` must be a classifier. Received: a Recognizer.")
        if not isinstance(reject_outliers, bool | None):
            raise build_argument_error("reject_outliers", "be True, False or None", reject_outliers)
        reject_outliers = scorer is None if reject_outliers is None else reject_outliers
        scorer = scorers.get(scorers.DEFAULT if scorer is None else scorer)
        outputs = find_outputs(model, feature_layer, logits_layer, snapshot=True)
        outputs.check_supports(scorer)
        self._initialize(outputs.network, scorer, class_names, reject_outliers, **kwargs)
        self._has_linear_head = outputs.linear_head is not None

    def _initialize(
        self,
        network: keras.Model,
        scorer: scorers.Scorer,
        class_names: Iterable[Label] | None,
        reject_outliers: bool,
        **kwargs: Any,
    ) -> None:
        """Does the work that `__init__` shares with `from_config`, which has no classifier."""
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.network, self.scorer = network, scorer
        for layer in network.layers:
            if layer.weights:  # A layer without weights may be shared with the classifier.
                layer.trainable = False
        self.num_classes = network.output["logits"].shape[1]
        self.has_features = "features" in network.output
        self.training_summary: object = None
        self.input_range: tuple[float, float] | None = None
        self._guard = InputGuard(network.input) if reject_outliers else None
        self._adapt_hashes: SampleHashes | None = None
        # The last `accept_rate`, `per_class` and `confidence`. They outlive the threshold.
        self._settings: tuple[float | None, bool, float | None] = (None, False, None)
        self._label_encoder = LabelEncoder(class_names, self.num_classes)
        self._scoring_cache, self._staleness = FunctionCache(), StalenessTracker(network)
        # Keras untracks a layer that is removed from a list, but not from an attribute.
        self._thresholds: list[Threshold] = []
        self.built = True  # `build` would lock the model, and `calibrate` adds a layer.

    @property
    def class_names(self) -> list[Label]:
        """The name of each known class, in the order of the class indices."""
        return list(self._label_encoder.names)

    @property
    def input_shape(self) -> Shape:
        """The input shape of the network, with None for the batch axis."""
        return self.network.input_shape

    @property
    def reject_outliers(self) -> bool:
        """Whether inputs that are far from the calibration data are rejected under any scorer."""
        return self._guard is not None

    @property
    def threshold(self) -> Threshold | None:
        """The fitted `Threshold`, or None before `calibrate`."""
        return self._thresholds[0] if self._thresholds else None

    @property
    def accept_rate(self) -> float | None:
        """The target fraction of known samples to accept, or None before `calibrate`."""
        return self._thresholds[0].accept_rate if self._thresholds else None

    def adapt(
        self, x: Data, y: Labels = None, *, labels_are: str = "auto", batch_size: int = BATCH_SIZE
    ) -> Self:
        """Fits the scorer on training data and removes the threshold, if the scorer has state.

        Args:
            x: Arrays of shape `(num_samples, ...)`, or a dataset of `(inputs, class indices)`.
            y: For arrays: class names, class indices or one-hot rows. Unknown samples are skipped.
            labels_are: `"auto"`, or `"names"` or `"indices"` for integers that could be either.
            batch_size: Samples per forward pass. Ignored if `x` is a dataset.

        Returns:
            This recognizer.

        Raises:
            ValueError: If the inputs or labels are invalid, or the scorer does not support the
                model's head.
        """
        labels = self._encode_labels(x, y, labels_are, strict=self.scorer.needs_adapt)
        hashes = SampleHashes()
        batches = hashes.record_batches(self._iterate_inputs(x, labels, batch_size))
        if not self.scorer.needs_adapt:
            if batching.is_array_data(x):  # Reading a dataset might exhaust it.
                collections.deque(batches, maxlen=0)
                self._adapt_hashes = hashes
            return self
        linear_head = None
        if self._has_linear_head and self.scorer.needs_linear_head:
            # Saved files do not name the head, so it is located in the graph.
            node = GraphTrace(self.network).get_previous_node("logits")
            linear_head = get_dense_weights(node.operation) if node else None
        self.scorer.adapt(iterate_embeddings(self.network, batches), linear_head)
        self._adapt_hashes = hashes
        self._scoring_cache = FunctionCache()  # The scorer's integer state is compiled in.
        self._set_threshold(None)
        self._staleness.record_adapt()
        return self

    def calibrate(
        self,
        x: Data,
        y: Labels = None,
        accept_rate: float | None = None,
        per_class: bool | None = None,
        confidence: float | None = None,
        *,
        threshold: Threshold | None = None,
        labels_are: str = "auto",
        batch_size: int = BATCH_SIZE,
    ) -> Self:
        """Fits the threshold on held-out data that was used neither in training nor in `adapt`.

        Without `accept_rate`, `per_class`, `confidence` and `threshold`, the first three keep their
        values from the previous calibration.

        Args:
            x: Arrays of shape `(num_samples, ...)`, or a dataset.
            y: As in `adapt`. Unknown samples are ignored. Without labels, every sample is known.
            accept_rate: The fraction of new known samples to accept. Defaults to the previous
                accept rate, and at first to 0.95.
            per_class: Whether each predicted class has its own threshold and guarantee.
            confidence: The probability that this calibration set achieves `accept_rate`. With
                None, the guarantee holds on average over calibration sets.
            threshold: Another rule from `keras_osr.thresholds`, instead of `accept_rate`,
                `per_class` and `confidence`. It is copied.
            labels_are: As in `adapt`.
            batch_size: Samples per forward pass. Ignored if `x` is a dataset.

        Returns:
            This recognizer.

        Raises:
            ValueError: If an argument is invalid, there are too few known samples, or the rule is
                conformal and the samples were also passed to `adapt`.
            RuntimeError: If `adapt` is required, or the weights changed after `adapt`.
        """
        if threshold is None:
            if accept_rate is None and per_class is None and confidence is None:
                _, per_class, confidence = self._settings
            accept_rate = self._settings[0] if accept_rate is None else accept_rate
        per_class = False if per_class is None else per_class
        threshold = build_threshold(threshold, accept_rate, per_class, confidence, self.num_classes)
        self._check_adapted()
        if self.scorer.needs_adapt:
            self._staleness.check_adapt()
        labels = self._encode_labels(x, y, labels_are, strict=threshold.needs_labels)
        # The published rules are defined on training data.
        adapt_hashes = self._adapt_hashes if isinstance(threshold, Conformal) else None
        inputs = CalibrationInputs(self._guard, SampleHashes() if adapt_hashes else None)
        batches = []
        for batch_inputs, batch in self._score_batches(x, labels, batch_size, keep_features=False):
            inputs.update(batch_inputs, batch[1])
            batches.append(batch)
        outputs, labels = batching.concatenate_batches(batches)
        scores = outputs.get("unguarded_score", outputs["score"])
        threshold.adapt(scores, outputs["prediction"], labels)
        if adapt_hashes and inputs.hashes:
            adapt_hashes.check_disjoint(inputs.hashes)
        return self._finish_calibration(threshold, inputs, scores)

    def calibrate_on_scores(self, x: Data, scores: ArrayLike, threshold: Threshold) -> Self:
        """Like `calibrate`, but with cross-validated scores. The network is not run.

        Args:
            x: Known samples, as arrays or as an iterable of batches, which is read once. They only
                define the typical input values, so their number may differ from that of `scores`.
            scores: Shape `(num_samples,)`. Each is the score of a known sample under a scorer that
                was fitted without it.
            threshold: A rule from `keras_osr.thresholds` that is not per class. It is copied.

        Returns:
            This recognizer.

        Raises:
            ValueError: If an argument is invalid, or there are too few scores.
            RuntimeError: As in `calibrate`.
        """
        threshold = build_threshold(threshold, None, False, None, self.num_classes)
        self._check_adapted()
        if self.scorer.needs_adapt:
            self._staleness.check_adapt()
        threshold.adapt(scores)
        inputs = CalibrationInputs(self._guard, SampleHashes())
        for batch in self._iterate_inputs(x, None, BATCH_SIZE):
            inputs.update(*batch)
        # Samples with cross-validated scores are training samples.
        self._adapt_hashes = self._adapt_hashes or inputs.hashes
        return self._finish_calibration(threshold, inputs, np.asarray(scores, "float32"))

    def recognize(self, x: Data, batch_size: int = BATCH_SIZE) -> Recognition:
        """Predicts a class index, or `UNKNOWN` (-1), for each sample.

        Args:
            x: Arrays of shape `(num_samples, ...)`, one unbatched sample, or a batched dataset.
            batch_size: Samples per forward pass. Ignored if `x` is a dataset.

        Returns:
            A `Recognition` whose arrays have shape `(num_samples,)`.

        Raises:
            ValueError: If `x` is empty or does not match `input_shape`, or if it reads image files
                and `input_range` is not that of pixels in 0..255.
            RuntimeError: If `adapt` or `calibrate` is required, or the weights changed after
                calibration.
        """
        self._check_ready()
        return self._apply_threshold(*self._score_all(x, None, batch_size))[0]

    def analyze(
        self, x: Data, y: Labels = None, *, labels_are: str = "auto", batch_size: int = BATCH_SIZE
    ) -> tuple[Recognition, np.ndarray | None]:
        """Like `recognize`, but also returns the features and the true class indices.

        Args:
            x: As in `recognize`.
            y: As in `adapt`.
            labels_are: As in `adapt`.
            batch_size: Samples per forward pass. Ignored if `x` is a dataset.

        Returns:
            A `Recognition` with `features`, and the true class indices of shape `(num_samples,)`,
                or None if the data has no labels.

        Raises:
            ValueError: If the inputs or labels are invalid.
            RuntimeError: As in `recognize`.
        """
        self._check_ready()
        labels = self._encode_labels(x, y, labels_are)
        return self._apply_threshold(*self._score_all(x, labels, batch_size, keep_features=True))

    def analyze_batches(
        self, x: Data, y: Labels = None, *, labels_are: str = "auto", batch_size: int = BATCH_SIZE
    ) -> Iterator[tuple[Any, Recognition, np.ndarray | None]]:
        """Like `analyze`, but holds one batch in memory at a time.

        The weights are checked for changes once, when iteration starts.

        Args:
            x: As in `recognize`.
            y: As in `adapt`.
            labels_are: As in `adapt`.
            batch_size: Samples per batch. Ignored if `x` is a dataset.

        Yields:
            For each batch: its NumPy inputs, a `Recognition` with `features`, and the true class
                indices of shape `(batch_size,)`, or None if the data has no labels.

        Raises:
            ValueError: If the inputs or labels are invalid.
            RuntimeError: As in `recognize`.
        """
        self._check_ready()
        labels = self._encode_labels(x, y, labels_are)
        for inputs, batch in self._score_batches(x, labels, batch_size, keep_features=True):
            yield inputs, *self._apply_threshold(*batch)

    def save(self, filepath: StrPath, overwrite: bool = True) -> None:
        """Writes one `.keras` file atomically. Load it with `keras.saving.load_model`.

        Args:
            filepath: A path that ends in `.keras`.
            overwrite: Whether to replace an existing file.

        Raises:
            ValueError: If `filepath` has another extension, or is a directory.
            FileExistsError: If `filepath` exists and `overwrite` is False.
            RuntimeError: If the weights changed after calibration.
        """
        path = Path(filepath)
        if path.suffix != ".keras" or path.is_dir():
            raise ValueError(f"`filepath` must be a file that ends in .keras. Received: {path}.")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Change `filepath`, or pass `overwrite=True`.")
        if self._thresholds:
            self._check_ready()
        with write_atomically(path) as temporary_path:
            super().save(temporary_path)

    def export(self, filepath: StrPath, format: str | None = None) -> None:
        """Exports a model that maps raw inputs of any batch size to `"label"` and `"score"`.

        Args:
            filepath: The output file, or the output directory of a SavedModel.
            format: `"tf_saved_model"`, `"onnx"` or `"litert"`. By default, the extension `.onnx`
                selects ONNX, `.tflite` selects LiteRT, and any other selects a SavedModel.

        Raises:
            ValueError: If `filepath` or the backend does not suit `format`, or conversion fails.
            ImportError: If a converter is not installed.
            RuntimeError: As in `recognize`.
        """
        self._check_ready()
        model = FunctionModel(self.call, self.layers)
        export_model(model, self.network.input, Path(filepath), format)

    def call(self, inputs: Tensor) -> dict[str, Tensor]:
        threshold, outputs = self._get_valid_threshold(), self._compute_scores(inputs)
        labels = threshold(outputs["score"], outputs["prediction"])
        return {"label": labels, "score": outputs["score"]}

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "A Recognizer holds a frozen copy of its classifier, and cannot be trained. Fit the "
            "classifier and wrap it again, or pass `keras_osr.callbacks.Calibration` to its `fit`. "
            "To fit the scorer and the threshold, call `adapt` and `calibrate`."
        )

    train_on_batch = fit

    def make_predict_function(self, force: bool = False) -> Any:
        self._check_ready()  # Keras calls this method at the start of every `predict`.
        return super().make_predict_function(force)

    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights)
        self._refresh_staleness()

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().load_weights(*args, **kwargs)
        finally:  # A failed load may have changed some weights.
            self._refresh_staleness()

    def get_config(self) -> KerasConfig:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "class_names": self.class_names,
            "has_linear_head": self._has_linear_head,
            "reject_outliers": self.reject_outliers,
            "input_range": self.input_range and list(self.input_range),
            "calibration_settings": list(self._settings),
            "adapted_for": self._staleness.adapt_fingerprint,
            "calibrated_for": self._staleness.calibration_fingerprint,
            **{key: keras.saving.serialize_keras_object(getattr(self, key)) for key in _COMPONENTS},
        }

    @classmethod
    def from_config(cls, config: KerasConfig) -> Self:
        if config["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"`format_version` must be at most {FORMAT_VERSION}. Received: "
                f"{config['format_version']}. Upgrade keras-osr to load this recognizer."
            )
        network, scorer, threshold = (
            keras.saving.deserialize_keras_object(config[key]) for key in _COMPONENTS
        )
        recognizer = cls.__new__(cls)
        if config["format_version"] == 1:
            config = _FORMAT_1_DEFAULTS | config
        recognizer._initialize(
            network, scorer, config["class_names"], config["reject_outliers"], name=config["name"]
        )
        recognizer.input_range = config["input_range"] and tuple(config["input_range"])
        recognizer._settings = tuple(config["calibration_settings"])
        recognizer._has_linear_head = config["has_linear_head"]
        recognizer._set_threshold(threshold)
        recognizer._staleness.adapt_fingerprint = config["adapted_for"]
        recognizer._staleness.calibration_fingerprint = config["calibrated_for"]
        return recognizer

    def _encode_labels(self, x: Data, y: Labels, labels_are: str, strict: bool = True) -> Labels:
        if y is None or not batching.is_array_data(x):
            return y
        y = keras.ops.convert_to_numpy(y) if keras.ops.is_tensor(y) else y
        return self._label_encoder.to_indices(y, labels_are, strict)

    def _compute_scores(self, inputs: Tensor) -> dict[str, Tensor]:
        outputs = call_network(self.network, inputs)
        logits = outputs.pop("logits")
        scores = self.scorer(logits, outputs.get("features"))
        if self._guard:  # `calibrate` reads the first, and so shares the compiled function.
            outputs["unguarded_score"] = scores
            scores = self._guard.replace_outlier_scores(inputs, scores)
        return {**outputs, "prediction": compute_argmax(logits), "score": scores}

    def _iterate_inputs(self, x: Data, y: Labels, batch_size: int) -> Iterator[Batch]:
        for inputs, labels in iterate_validated_batches(self.network, x, y, batch_size):
            if isinstance(x, PhotoFolder | LazyImageArray):
                check_pixel_range(inputs, self.input_range)
            yield inputs, labels

    def _score_batches(
        self, x: Data, y: Labels, batch_size: int, keep_features: bool
    ) -> Iterator[tuple[Any, Batch]]:
        layers = [self.network, self.scorer, *([self._guard] if self._guard else [])]
        model = self._scoring_cache.get_model(self._compute_scores, layers)
        for inputs, labels in self._iterate_inputs(x, y, batch_size):
            outputs = batching.predict_batch(model, inputs)
            if not keep_features:
                outputs.pop("features", None)
            yield inputs, (outputs, labels)

    def _score_all(self, x: Data, y: Labels, batch_size: int, keep_features: bool = False) -> Batch:
        batches = self._score_batches(x, y, batch_size, keep_features)
        return batching.concatenate_batches(batch for _, batch in batches)

    def _apply_threshold(
        self, outputs: dict[str, np.ndarray], y: np.ndarray | None
    ) -> tuple[Recognition, np.ndarray | None]:
        threshold = self._get_valid_threshold()
        scores, closest = outputs["score"], outputs["prediction"].astype("int64")
        labels, p_values = threshold.decide(scores, closest), threshold.p_values(scores, closest)
        names = self._label_encoder.to_names(labels)
        result = Recognition(labels, names, closest, scores, p_values, outputs.get("features"))
        return result, None if y is None else self._label_encoder.to_indices(y, "indices")

    def _finish_calibration(
        self, threshold: Threshold, inputs: CalibrationInputs, scores: np.ndarray
    ) -> Self:
        if self._guard:
            scores = np.concatenate([scores, threshold.values])
            self._guard.adapt(inputs.samplers, scores[np.isfinite(scores)])
        self.input_range = inputs.value_range
        self._set_threshold(threshold)
        if self.scorer.needs_adapt:  # The scorer may have been fitted directly.
            self._staleness.record_adapt()
        self._staleness.record_calibration(self.layers)
        return self

    def _set_threshold(self, threshold: Threshold | None) -> None:
        self._thresholds.clear()
        self._thresholds.extend([] if threshold is None else [threshold])
        if isinstance(threshold, Conformal):
            self._settings = threshold.accept_rate, threshold.per_class, threshold.confidence
        elif threshold is not None and getattr(threshold, "accept_rate", 1) < 1:
            self._settings = threshold.accept_rate, False, None
        self.training_summary = None
        self._staleness.calibration_fingerprint, self._staleness.is_stale = None, False
        self.predict_function = None  # The compiled function captured the previous threshold.

    def _refresh_staleness(self) -> None:
        if self._thresholds:
            self._staleness.refresh(self.layers)

    def _check_adapted(self) -> None:
        if not self.scorer.is_adapted:
            raise RuntimeError("`scorer` is not fitted. Call `adapt(x, y)`, then `calibrate`.")

    def _check_ready(self) -> None:
        self._refresh_staleness()
        self._get_valid_threshold()

    def _get_valid_threshold(self) -> Threshold:
        self._check_adapted()
        if not self._thresholds:
            raise RuntimeError(
                "`threshold` is None: the recognizer is new, or `adapt` changed its scores. "
                "Call `calibrate(x_held_out, y_held_out)`."
            )
        if self._staleness.is_stale:
            raise RuntimeError(
                "The weights changed after `calibrate`, so the threshold is stale. Call `adapt` "
                "and `calibrate` again. To restore a recognizer, use `keras.saving.load_model`."
            )
        return self._thresholds[0]
