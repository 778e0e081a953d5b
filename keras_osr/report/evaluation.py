"""The result of evaluating a recognizer on labeled data."""

import functools
import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_osr_runtime.labels import UNKNOWN
from keras_osr_runtime.types import Label


@dataclass(frozen=True)
class Proportion:
    """A binomial proportion with its 95% Wilson confidence interval.

    Attributes:
        count: The number of samples with the outcome.
        total: The number of samples. If it is 0, `rate`, `low` and `high` are NaN.
        rate: `count / total`.
        low: The lower bound of the interval.
        high: The upper bound of the interval.
    """

    count: int
    total: int
    rate: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @staticmethod
    @functools.lru_cache(maxsize=4096)  # `binomtest` is slow, and many classes have equal counts.
    def from_counts(count: int, total: int) -> "Proportion":
        """Computes the rate and its interval.

        Args:
            count: The number of samples with the outcome, from 0 to `total`.
            total: The number of samples.

        Returns:
            The proportion.
        """
        from scipy.stats import binomtest

        count, total = int(count), int(total)
        if not total:
            return Proportion(0, 0)
        # The interval does not depend on `p`. This value skips the search for the p-value.
        interval = binomtest(count, total, p=count / total).proportion_ci(method="wilson")
        return Proportion(count, total, count / total, *map(float, interval))


@dataclass(frozen=True)
class ErrorSample:
    """One of the most confident errors.

    Attributes:
        row: The sample index.
        source: The image path relative to the root directory, or else "row N".
        thumbnail: uint8 RGB of shape `(height, width, 3)`, or None if the input is not an image.
    """

    row: int
    source: str
    thumbnail: np.ndarray | None = field(repr=False, compare=False)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `summarize`. Printing it shows the rate of each outcome.

    Attributes:
        class_names: The names of the known classes.
        scorer: The name of the scorer.
        accept_rate: The fraction of known samples that the threshold was calibrated to accept.
        thresholds: One global threshold, or one per class.
        metrics: The result of `metrics.evaluate`, and `macro_f1` at the recognizer's threshold.
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        decisions: Predicted class indices of shape `(num_samples,)`, with -1 for rejected.
        closest: Predicted class indices before rejection, of shape `(num_samples,)`.
        scores: Shape `(num_samples,)`. A higher score means more known.
        unknown_indices: For an image directory, the sample indices of each unknown subdirectory.
        mistakes: The most confident errors: "accepted" unknown samples, and "wrong"
            (misclassified) and "rejected" known samples.
        features: The features of at most 1,500 random samples, or None if there are none.
        feature_indices: The sample index of each row of `features`.
    """

    class_names: list[Label]
    scorer: str
    accept_rate: float
    thresholds: np.ndarray
    metrics: dict[str, float]
    labels: np.ndarray
    decisions: np.ndarray
    closest: np.ndarray
    scores: np.ndarray
    unknown_indices: dict[str, list[int]]
    mistakes: dict[str, list[ErrorSample]]
    features: np.ndarray | None
    feature_indices: np.ndarray

    @property
    def known(self) -> dict[str, Proportion]:
        """The outcomes of the known samples.

        The keys are "right" (correct), "wrong" (misclassified), "rejected", and "kept" (accepted,
        the sum of the first two).
        """
        return _compute_known_rates(*self._count_outcomes().sum(axis=0))

    @property
    def unknown(self) -> dict[str, Proportion]:
        """The outcomes of the unknown samples, with the keys "accepted" and "rejected"."""
        return _compute_unknown_rates(self.decisions[self.labels == UNKNOWN])

    @property
    def by_class(self) -> list[dict[str, Any]]:
        """`known` for each class, with its "name" and the "unknowns_accepted" as that class."""
        decisions = self.decisions[self.labels == UNKNOWN]
        accepted_counts = self._count_predictions(decisions)
        return [
            {"name": self.class_names[index], **_compute_known_rates(*counts)}
            | {"unknowns_accepted": Proportion.from_counts(accepted_counts[index], len(decisions))}
            for index, counts in enumerate(self._count_outcomes())
        ]

    @property
    def by_unknown_folder(self) -> list[dict[str, Any]]:
        """`unknown` for each unknown directory, with its "name" and "most_frequent_prediction"."""
        rows = []
        for name, indices in self.unknown_indices.items():
            counts = self._count_predictions(self.decisions[indices])
            prediction = self.class_names[counts.argmax()] if counts.any() else None
            rates = _compute_unknown_rates(self.decisions[indices])
            rows.append({"name": name, **rates, "most_frequent_prediction": prediction})
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Converts the metrics and the outcome rates to JSON types.

        Returns:
            A dict with the metrics at the top level, and None for each undefined value.
        """
        results = {
            **self.metrics,
            "num_known": self.known["kept"].total,
            "num_unknown": self.unknown["accepted"].total,
            "scorer": self.scorer,
            "accept_rate": self.accept_rate,
            "thresholds": self.thresholds.tolist(),
            "known": self.known,
            "unknown": self.unknown,
            "by_class": self.by_class,
            "by_unknown_folder": self.by_unknown_folder,
        }
        # `parse_constant` receives NaN and the infinities, which strict JSON does not allow.
        return json.loads(json.dumps(results, default=vars), parse_constant=lambda _: None)

    def __repr__(self) -> str:
        outcomes = {
            "Known, correct": self.known["right"],
            "Known, misclassified": self.known["wrong"],
            "Known, rejected": self.known["rejected"],
            "Unknown, accepted": self.unknown["accepted"],
        }
        return "\n".join(f"{name:22}{_format_rate(rate)}" for name, rate in outcomes.items())

    def _count_outcomes(self) -> np.ndarray:
        """Returns the correct, misclassified and rejected counts, of shape `(num_classes, 3)`."""
        is_known = self.labels != UNKNOWN
        labels, decisions = self.labels[is_known], self.decisions[is_known]
        outcomes = np.select([decisions == labels, decisions != UNKNOWN], [0, 1], 2)
        counts = np.bincount(3 * labels + outcomes, minlength=3 * len(self.class_names))
        return counts.reshape(-1, 3)

    def _count_predictions(self, decisions: np.ndarray) -> np.ndarray:
        return np.bincount(decisions[decisions != UNKNOWN], minlength=len(self.class_names))


def _compute_known_rates(correct: int, wrong: int, rejected: int) -> dict[str, Proportion]:
    counts = {"right": correct, "wrong": wrong, "rejected": rejected, "kept": correct + wrong}
    return {key: Proportion.from_counts(n, correct + wrong + rejected) for key, n in counts.items()}


def _compute_unknown_rates(decisions: np.ndarray) -> dict[str, Proportion]:
    masks = {"accepted": decisions != UNKNOWN, "rejected": decisions == UNKNOWN}
    return {key: Proportion.from_counts(mask.sum(), len(mask)) for key, mask in masks.items()}


def format_percent(fraction: float) -> str:
    """Formats with one decimal and no % sign. Only exactly 0 and 1 become 0.0 and 100.0."""
    if math.isnan(fraction):
        return "n/a"
    if 0 < fraction < 0.0005:
        return "<0.1"
    return ">99.9" if 0.9995 <= fraction < 1 else f"{100 * fraction:.1f}"


def _format_rate(proportion: Proportion) -> str:
    count, total, *fractions = vars(proportion).values()
    if not total:
        return "not measured: no such samples"
    rate, low, high = map(format_percent, fractions)
    return f"{rate:>5}% ({count:,} of {total:,}; 95% confidence interval {low} to {high})"
