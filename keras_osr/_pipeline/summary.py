"""What to expect of a recognizer that `train` returned."""

import math
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from keras_osr._pipeline.cross_validation import HeldOutResults
from keras_osr._pipeline.rare_classes import find_rare_classes
from keras_osr_runtime.types import Label
from keras_osr_runtime.validation import format_truncated

_MAX_LISTED_CLASSES = 20
_SIGNIFICANCE = 0.05


class ClassResult(NamedTuple):
    """Counts of one class's held-out samples. `num_classified` have a known `num_correct`."""

    name: Label
    num_accepted: int
    num_scored: int
    num_correct: int
    num_classified: int

    def __str__(self) -> str:
        text = f"{self.name!r}: {self.num_accepted} of {self.num_scored} accepted"
        correct = f", closest class correct for {self.num_correct} of {self.num_classified}"
        return text + correct * bool(self.num_classified)


@dataclass(frozen=True)
class TrainingSummary:
    """Prints as a few paragraphs. `accepted_range` is None after cross-validation."""

    num_trained: int
    num_near_duplicates: int
    accept_rate: float
    confidence: float | None
    accepted_range: tuple[float, float] | None
    scorer: str
    class_results: list[ClassResult]
    atypical_classes: list[int]
    unit_name: str

    def __str__(self) -> str:
        paragraphs = [self._describe_training(), self._describe_knowns()]
        if results := [self.class_results[index] for index in self.atypical_classes]:
            paragraphs.append("These classes are small, or do worse than the others:")
            paragraphs += [f"- {result}" for result in results[:_MAX_LISTED_CLASSES]]
            if len(results) > _MAX_LISTED_CLASSES:
                paragraphs.append(f"- and {len(results) - _MAX_LISTED_CLASSES} more")
        paragraphs.append(
            "How many unknowns are rejected depends on how much they resemble a known class. To "
            "measure it, evaluate on some. A lower accept rate rejects more."
        )
        return "\n".join(textwrap.fill(text, 100, subsequent_indent="  ") for text in paragraphs)

    def _describe_training(self) -> str:
        names = [result.name for result in self.class_results]
        count = sum(result.num_scored for result in self.class_results)
        source = f"{count} others" if self.accepted_range else f"{count} cross-validated scores"
        text = (
            f"Learned {len(names)} classes ({format_truncated(names, 10)}) from {self.num_trained} "
            f"{self.unit_name}, and calibrated the threshold on {source}. Scorer: {self.scorer}."
        )
        if self.num_near_duplicates:
            text += f" Near-duplicate or grouped {self.unit_name}: {self.num_near_duplicates}."
        return text

    def _describe_knowns(self) -> str:
        text = f"Of 100 new {self.unit_name} of these classes, from the same source, expect "
        text += "at least" if self.confidence else "about"
        text += f" {100 * self.accept_rate:g} to be accepted"
        if self.confidence:
            text += f" ({100 * self.confidence:g}% confidence)"
        elif self.accepted_range:
            low, high = self.accepted_range
            text += f" (95% interval: {math.floor(100 * low)} to {math.ceil(100 * high)})"
        correct, total = np.sum([result[3:] for result in self.class_results], axis=0)
        if total:
            text += f". The closest class was correct for {correct} of {total} when held out"
        return f"{text}."


def count_class_results(
    results: HeldOutResults, threshold: float, class_names: list[Label]
) -> list[ClassResult]:
    labels, scores, is_correct = results
    masks = scores >= threshold, ~np.isnan(scores), is_correct == 1, ~np.isnan(is_correct)
    counts = [np.bincount(labels[mask], minlength=len(class_names)).tolist() for mask in masks]
    return [*map(ClassResult, class_names, *counts)]


def find_atypical_classes(results: list[ClassResult], labels: np.ndarray) -> list[int]:
    """Returns the rare classes, and those with significantly fewer successes than the others."""
    is_atypical, counts = find_rare_classes(labels), np.array([result[1:] for result in results])
    for successes, totals in (counts[:, :2].T, counts[:, 2:].T):
        other_rates = (successes.sum() - successes + 0.5) / (totals.sum() - totals + 1)
        is_atypical |= bdtr(successes, totals, other_rates) < _SIGNIFICANCE / len(results)
    return np.flatnonzero(is_atypical).tolist()
