"""Ranks scorers on the embeddings of one forward pass."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import keras
from numpy.typing import ArrayLike

from keras_osr import metrics
from keras_osr._core.batching import BATCH_SIZE, Labels
from keras_osr._core.embeddings import Embeddings
from keras_osr._core.types import Data, LayerReference
from keras_osr.models.extraction import EmbeddingExtractor
from keras_osr.models.outputs import check_features, find_outputs
from keras_osr.scorers import NAMES, Scorer, UnsupportedModelError, get, get_name
from keras_osr.scorers.base import LinearHead
from keras_osr.scorers.registry import ScorerLike
from keras_osr_runtime.labels import UNKNOWN

Candidates: TypeAlias = Sequence[ScorerLike] | Mapping[str, ScorerLike]

CANDIDATES = (*NAMES, "max_logit+knn", "max_logit+mahalanobis")
_COLUMNS = {"auroc": "AUROC", "oscr": "OSCR", "tnr_at_tpr95": "TNR@TPR95"}


@dataclass(frozen=True, repr=False)
class ScorerComparison:
    """The result of `compare_scorers`. It prints as a Markdown table.

    Attributes:
        results: The result of `metrics.evaluate` for each scorer, by descending AUROC.
        unsupported: For each other scorer, the reason why the model does not support it.
    """

    results: dict[str, dict[str, float]]
    unsupported: dict[str, str]

    @property
    def best(self) -> str:
        """The name of the scorer with the highest AUROC.

        Raises:
            ValueError: If the model supports none of the scorers.
        """
        if not self.results:
            raise ValueError(f"The model supports none of `scorers`.\n{self}")
        return next(iter(self.results))

    def __repr__(self) -> str:
        width = max(map(len, ["Scorer", *self.results]))
        rows = [["Scorer".ljust(width), *(title.rjust(9) for title in _COLUMNS.values())]]
        rows += [["-" * width, *["--------:"] * len(_COLUMNS)]]
        for name, result in self.results.items():
            rows += [[name.ljust(width), *(f"{result[key]:9.4f}" for key in _COLUMNS)]]
        lines = [f"| {' | '.join(row)} |" for row in rows]
        if self.unsupported:
            lines += ["", "Not supported by this model:"]
            lines += [f"- {name}: {reason}" for name, reason in self.unsupported.items()]
        return "\n".join(lines)


def compare_scorers(
    model: keras.Model,
    x_train: Data,
    y_train: Labels = None,
    x_test: Data | None = None,
    y_test: Labels = None,
    *,
    scorers: Candidates = CANDIDATES,
    feature_layer: LayerReference | None = None,
    logits_layer: LayerReference | None = None,
    batch_size: int = BATCH_SIZE,
) -> ScorerComparison:
    """Fits each scorer on the training data, and ranks the scorers by AUROC on the test data.

    The model processes each input once. Metrics are optimistic on the data that selected a scorer,
    so calibrate and report results on other data.

    Args:
        model: A trained classifier.
        x_train: Arrays of shape `(num_samples, ...)`, or a dataset of `(inputs, labels)`.
        y_train: For arrays: class indices of shape `(num_samples,)`.
        x_test: Known and unknown inputs, as arrays or a dataset. Required.
        y_test: For arrays: class indices of shape `(num_samples,)`, with -1 for unknown.
        scorers: A list of arguments for `keras_osr.scorers.get`, or a dict that also names them.
        feature_layer: The layer, or its name, that outputs the features. See `find_outputs`.
        logits_layer: The layer, or its name, that outputs the logits. See `find_outputs`.
        batch_size: Samples per forward pass. Ignored for datasets.

    Returns:
        The metrics of each supported scorer, and the reason why each other one is unsupported.

    Raises:
        ValueError: If an argument is invalid, or the test data lacks known or unknown samples.
    """
    candidates = _build_scorers(scorers)
    if x_test is None:
        raise ValueError("`x_test` must contain known and unknown inputs. Received: None.")
    outputs = find_outputs(model, feature_layer, logits_layer)
    extractor = EmbeddingExtractor(outputs.network)
    # The test data is validated before the longer pass over the training data.
    test = _check_test_labels(extractor.extract_embeddings(x_test, y_test, batch_size))
    train = extractor.extract_embeddings(x_train, y_train, batch_size)
    return _rank_scorers(candidates, train, test, outputs.linear_head, outputs.check_supports)


def compare_on_arrays(
    train: tuple[ArrayLike | None, ArrayLike, ArrayLike],
    test: tuple[ArrayLike | None, ArrayLike, ArrayLike],
    linear_head: LinearHead | None = None,
    scorers: Candidates = CANDIDATES,
) -> ScorerComparison:
    """Like `compare_scorers`, for features and logits that are already computed.

    Args:
        train: Features of shape `(num_samples, num_features)` or None, logits of shape
            `(num_samples, num_classes)`, and class indices of shape `(num_samples,)`.
        test: The same for known and unknown test samples, with the label -1 for unknown.
        linear_head: `(kernel, bias)` if `logits = features @ kernel + bias`.
        scorers: A list of arguments for `keras_osr.scorers.get`, or a dict that also names them.

    Returns:
        The metrics of each supported scorer, and the reason why each other one is unsupported.

    Raises:
        ValueError: If an argument is invalid, or `test` lacks known or unknown samples.
    """
    has_features = train[0] is not None and test[0] is not None
    check_scorer = functools.partial(check_features, has_features=has_features)
    splits = Embeddings.from_arrays(*train), _check_test_labels(Embeddings.from_arrays(*test))
    return _rank_scorers(_build_scorers(scorers), *splits, linear_head, check_scorer)


def _rank_scorers(
    candidates: dict[str, Scorer],
    train: Embeddings,
    test: Embeddings,
    linear_head: LinearHead | None,
    check_scorer: Callable[[Scorer], None],
) -> ScorerComparison:
    results, unsupported = {}, {}
    for name in list(candidates):
        scorer = candidates.pop(name)  # Only one feature bank is in memory at a time.
        try:
            check_scorer(scorer)
            scorer.adapt([train], linear_head)
        except UnsupportedModelError as error:
            unsupported[name] = str(error)
            continue
        scores = scorer.score_embeddings(test)
        results[name] = metrics.evaluate(test.labels, test.predictions, scores)
    ranking = sorted(results.items(), key=lambda item: -item[1]["auroc"])
    return ScorerComparison(dict(ranking), unsupported)


def _build_scorers(candidates: Candidates) -> dict[str, Scorer]:
    if isinstance(candidates, str | Scorer) or not len(candidates):
        raise ValueError(f"`scorers` must be a non-empty list or dict. Received: {candidates!r}.")
    if isinstance(candidates, Mapping):
        return {name: get(candidate) for name, candidate in candidates.items()}
    scorers: dict[str, Scorer] = {}
    for index, scorer in enumerate(map(get, candidates)):
        name = get_name(scorer)
        scorers[f"{name} [{index}]" if name in scorers else name] = scorer
    return scorers


def _check_test_labels(test: Embeddings) -> Embeddings:
    unknown_count = (test.labels == UNKNOWN).sum()
    if unknown_count in (0, len(test)):
        raise ValueError(
            f"The test data must contain known and unknown samples. Received: {unknown_count} "
            f"unknown of {len(test)}. Label the samples of other classes {UNKNOWN}."
        )
    return test
