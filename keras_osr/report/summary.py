"""Evaluates a recognizer in one pass over labeled data."""

import copy
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from keras_osr import metrics, scorers
from keras_osr._core.batching import BATCH_SIZE
from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import ReservoirSampler
from keras_osr._core.types import Data
from keras_osr.data import PhotoFolder
from keras_osr.models import Recognizer
from keras_osr.models.inputs import require_labels
from keras_osr.plots.classes import MAX_POINTS
from keras_osr.report._accumulators import TopErrorTracker
from keras_osr.report.evaluation import ErrorSample, Evaluation
from keras_osr_runtime.labels import UNKNOWN, LabelEncoder, normalize_unicode
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import check_integer


def summarize(
    recognizer: Recognizer,
    x: Data | StrPath,
    y: ArrayLike | None = None,
    *,
    labels_are: str = "auto",
    batch_size: int = BATCH_SIZE,
    num_mistakes: int = 8,
    verbose: bool = False,
) -> Evaluation:
    """Evaluates a calibrated recognizer in one pass, with one batch of inputs in memory.

    Args:
        recognizer: A calibrated `Recognizer`.
        x: An array of shape `(num_samples, ...)`, a dataset of `(inputs, class indices)` batches,
            or a `PhotoFolder` or its path. A subdirectory that is not named after one of the
            recognizer's classes is unknown.
        y: Only for arrays: class names, class indices or one-hot rows, with -1 or "unknown" for
            unknown.
        labels_are: "auto", or "names" or "indices" for integer labels that could be either.
        batch_size: Samples per forward pass. Only for arrays.
        num_mistakes: The number of most confident errors to store for each error type.
        verbose: Whether to show a progress bar on stderr.

    Returns:
        An `Evaluation` with the metrics, the outcome rates and the result of each sample.

    Raises:
        TypeError: If `recognizer` is not a `Recognizer`.
        ValueError: If the data is empty, or its labels are missing or invalid.
        RuntimeError: If the recognizer is not calibrated, or its weights changed afterwards.
    """
    if not isinstance(recognizer, Recognizer):
        raise TypeError(
            f"`recognizer` must be a Recognizer. Received: {type(recognizer).__name__}. "
            "Wrap the classifier: `Recognizer(model).calibrate(x_held_out, y_held_out)`."
        )
    errors = TopErrorTracker(check_integer("num_mistakes", num_mistakes))
    sampler, class_names = ReservoirSampler(MAX_POINTS), recognizer.class_names
    if isinstance(x, str | os.PathLike):
        x = PhotoFolder.for_recognizer(x, recognizer)
    paths = []
    if isinstance(x, PhotoFolder):
        # Relative paths keep the user's home directory out of a shared report.
        paths = [Path(normalize_unicode(path.relative_to(x.root))) for path in x.paths]
        x = copy.copy(x)  # Its class indices can differ from the recognizer's, so relabel it.
        encoder = LabelEncoder(class_names, len(class_names))
        x.labels = encoder.match_directory_names(path.parts[0] for path in paths)
    batches = recognizer.analyze_batches(x, y, labels_are=labels_are, batch_size=batch_size)

    columns, start = [], 0
    total = len(paths) or (len(x) if isinstance(x, np.ndarray) else None)
    with tqdm(desc="Evaluating", total=total, unit=" samples", disable=not verbose) as progress:
        for inputs, result, batch_labels in batches:
            labels = require_labels(batch_labels)
            errors.update(start, inputs, labels, result)
            if (features := result.features) is not None:
                # The `labels` field carries the sample indices.
                batch = Embeddings(features, features[:, :0], start + np.arange(len(labels)))
                sampler.update(batch[np.isfinite(features).all(axis=1)])
            columns.append((labels, result.labels, result.closest, result.scores))
            start += len(labels)
            progress.update(len(labels))

    labels, decisions, closest, scores = map(np.concatenate, zip(*columns, strict=True))
    unknown_indices: dict[str, list[int]] = {}
    for index, path in enumerate(paths):
        if labels[index] == UNKNOWN:
            unknown_indices.setdefault(path.parts[0], []).append(index)

    def describe_error(index: int) -> ErrorSample:
        source = paths[index].as_posix() if paths else f"row {index}"
        return ErrorSample(index, source, errors.thumbnails[index])

    assert recognizer.threshold is not None  # `analyze_batches` has checked it.
    subset = sampler.get_embeddings() if sampler.get_chunks() else None
    return Evaluation(
        class_names=class_names,
        scorer=scorers.get_name(recognizer.scorer),
        accept_rate=recognizer.threshold.accept_rate,
        thresholds=recognizer.threshold.values,
        metrics=metrics.evaluate(labels, closest, scores)
        | {"macro_f1": metrics.macro_f1(labels, decisions)},
        labels=labels,
        decisions=decisions,
        closest=closest,
        scores=scores,
        unknown_indices=unknown_indices,
        mistakes={key: [*map(describe_error, indices)] for key, indices in errors.indices.items()},
        features=subset.features if subset else None,
        feature_indices=subset.labels if subset else labels[:0],
    )
