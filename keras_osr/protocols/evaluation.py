"""Evaluates a trained classifier on one split of a benchmark, through a `Recognizer`."""

import math
from typing import NamedTuple

import keras
import numpy as np

from keras_osr import metrics, thresholds
from keras_osr.methods import Recipe
from keras_osr.models import Recognizer
from keras_osr.protocols.benchmarks import Benchmark
from keras_osr.protocols.datasets import DatasetSubset
from keras_osr_runtime.benchmark_results import Metrics

_MAX_BATCH_SIZE = 512
_PIXELS_PER_BATCH = _MAX_BATCH_SIZE * 32 * 32
# The percentages of known samples that a threshold rejects: the sweep, and the reported one.
_PERCENTILES = range(1, 16)
_REPORTED_PERCENTILES = {"class_percentile": 1, "quantile": 5}


class ScoredSamples(NamedTuple):
    labels: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray
    features: np.ndarray


def describe_threshold(recipe: Recipe) -> str:
    rate = f"λ = {_REPORTED_PERCENTILES[recipe.threshold]}%"
    if recipe.threshold == "quantile":
        return f"The threshold rejects {rate} of known samples held out of the training set."
    return f"Each class's threshold rejects {rate} of its correctly classified training samples."


class BenchmarkEvaluator:
    """Scores each subset once. Only the training set fits the scorer and the thresholds."""

    def __init__(
        self, model: keras.Model, recipe: Recipe, train: DatasetSubset, held_out: DatasetSubset
    ) -> None:
        self._rule, self._train, self._held_out = recipe.threshold, train, held_out
        images = train.images
        size = min(math.ceil(_PIXELS_PER_BATCH / math.prod(images.shape[1:3])), _MAX_BATCH_SIZE)
        self._batch_size = size
        self._cache: dict[DatasetSubset, ScoredSamples] = {}
        self._recognizer = Recognizer(model, recipe.scorer, feature_layer=recipe.feature_layer)
        self._recognizer.adapt(images, train.labels, labels_are="indices", batch_size=size)
        # `analyze` requires a threshold, but no metric uses this one, so one batch is enough.
        batch = images[np.arange(size) % len(images)]
        self._recognizer.calibrate(batch, threshold=thresholds.Quantile(), batch_size=size)

    def compute_metrics(
        self, benchmark: Benchmark, knowns: DatasetSubset, unknowns: dict[str, DatasetSubset]
    ) -> Metrics:
        known = self._score(knowns)
        if not np.isfinite(known.scores).all():
            raise ValueError("Test scores must be finite. Received: NaN. Lower `learning_rate`.")
        if not unknowns:
            return {"test": {"accuracy": np.mean(known.predictions == known.labels)}}
        results: Metrics = {}
        for name, subset in unknowns.items():
            columns = zip(known, self._score(subset), strict=True)
            test = ScoredSamples(*map(np.concatenate, columns))
            results[name] = metrics.evaluate(test.labels, test.predictions, test.scores)
            if "macro_f1" in benchmark.reported:
                sweep = [self._compute_macro_f1(test, percentile) for percentile in _PERCENTILES]
                reported = sweep[_PERCENTILES.index(_REPORTED_PERCENTILES[self._rule])]
                results[name] |= {"macro_f1": reported, "macro_f1_sweep": sweep}
            if "semantic_index" in benchmark.reported:
                results[name] |= self._compute_geometry(test.features, test.labels)
        return results

    def _compute_macro_f1(self, test: ScoredSamples, percentile: int) -> float:
        threshold: thresholds.Threshold
        if self._rule == "quantile":
            threshold, subset = thresholds.Quantile((100 - percentile) / 100), self._held_out
        else:
            threshold, subset = thresholds.ClassPercentile(percentile), self._train
        labels, predictions, scores, _ = self._score(subset)
        threshold.adapt(scores, predictions, labels)
        return metrics.macro_f1(test.labels, threshold.decide(test.scores, test.predictions))

    def _compute_geometry(self, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        train = self._score(self._train)
        return {
            "alignment": metrics.alignment(x, y),
            "uniformity": metrics.uniformity(x, y),
            "norm_index": metrics.norm_index(x, y),
            "semantic_index": metrics.semantic_index(train.features, train.labels, x, y),
        }

    def _score(self, subset: DatasetSubset) -> ScoredSamples:
        if subset in self._cache:
            return self._cache[subset]
        count = len(subset)
        # Padding the last batch avoids compiling the network again for each subset.
        images = subset.dataset.images[np.resize(subset.indices, count + -count % self._batch_size)]
        result, _ = self._recognizer.analyze(images, batch_size=self._batch_size)
        if result.features is None:
            raise ValueError("No features were found in the model. Set `Recipe.feature_layer`.")
        arrays = result.closest, result.scores, result.features
        self._cache[subset] = ScoredSamples(subset.labels, *(array[:count] for array in arrays))
        return self._cache[subset]
