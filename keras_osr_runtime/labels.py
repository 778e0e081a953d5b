"""The only parser of labels: which label means unknown, and how names map to class indices."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_osr_runtime.types import Label
from keras_osr_runtime.validation import check_choice, format_truncated

UNKNOWN = -1
"""The label, and the decision, for an input of no known class."""

UNKNOWN_NAME = "unknown"


def is_unknown_label(label: object) -> bool:
    """Returns whether `label` is -1, "-1" or "unknown" in any letter case."""
    return label == UNKNOWN or str(label).casefold() in (UNKNOWN_NAME, str(UNKNOWN))


def normalize_unicode(name: object) -> str:
    """Returns `name` in NFC. macOS often stores "é" as two code points, other systems as one."""
    return unicodedata.normalize("NFC", str(name))


def to_class_indices(labels: ArrayLike, num_classes: int | None = None) -> np.ndarray:
    """Validates integer, one-hot or soft labels. A row of zeros is unknown.

    Returns:
        int64 class indices of shape `(num_samples,)`, with -1 for unknown.
    """
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iufb":
        raise ValueError(
            f"Labels must be class indices, with {UNKNOWN} for unknown. Received: {labels.dtype} "
            f"values such as {labels.ravel()[:3].tolist()}. Number the classes from 0."
        )
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and num_classes in (None, labels.shape[1]):
        labels = np.where((labels > 0).any(axis=1), labels.argmax(axis=1), UNKNOWN)
    if labels.ndim != 1:
        raise ValueError(
            f"Labels must have shape (N,), or (N, {num_classes or 'num_classes'}) when one-hot. "
            f"Received: shape {labels.shape}. Pass one label for each input."
        )
    is_invalid = (labels < UNKNOWN) | (labels >= (num_classes or np.inf))
    if labels.dtype.kind == "f":
        is_invalid |= labels != np.floor(labels)
    if is_invalid.any():
        span = f"from 0 to {num_classes - 1}" if num_classes else "from 0"
        raise ValueError(
            f"Labels must be integers {span}, or {UNKNOWN} for unknown. Received: "
            f"{np.unique(labels[is_invalid])[:5].tolist()}. Number the known classes from 0 "
            f"without gaps, and set every other label to {UNKNOWN}."
        )
    return labels.astype(np.int64, copy=False)


class LabelEncoder:
    """Maps class names to class indices and back.

    A listed name always denotes its class, even if it is "Unknown".

    Args:
        names: One string or number for each model output. By default, the indices.
        num_classes: The number of model outputs.
    """

    def __init__(self, names: Iterable[Label] | None, num_classes: int) -> None:
        self.names = _validate_names(range(num_classes) if names is None else names, num_classes)
        self._name_to_index = {name: index for index, name in enumerate(self.names)}

    @classmethod
    def fit_transform(cls, labels: ArrayLike) -> tuple[Self, np.ndarray]:
        """Returns an encoder for the sorted known classes in `labels`, and their class indices."""
        values = np.asarray(labels)
        if values.dtype.kind == "O":
            if any(label is None or label != label for label in values.flat):
                raise ValueError(
                    "Every sample needs a label. Received: None or NaN in `y`. "
                    f"Use {UNKNOWN} for unknown."
                )
            values = np.array(values.tolist())
        if values.dtype.kind == "S":
            values = np.strings.decode(values, "utf-8")
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim != 1 or values.dtype.kind == "f":
            values = to_class_indices(values)
        names = [name for name in np.unique(values).tolist() if not is_unknown_label(name)]
        encoder = cls(names, len(names))
        return encoder, encoder.to_indices(values, "names")

    def to_names(self, indices: np.ndarray) -> np.ndarray:
        """Returns an object array of class names, with "unknown" for -1."""
        return np.array([*self.names, UNKNOWN_NAME], dtype=object)[indices]

    def match_directory_names(self, directory_names: Iterable[str]) -> np.ndarray:
        """Returns the index of the class that each directory is named after, or else -1."""
        indices = {normalize_unicode(name): index for index, name in enumerate(self.names)}
        return np.array([indices.get(normalize_unicode(n), UNKNOWN) for n in directory_names], int)

    def to_indices(
        self, labels: ArrayLike, labels_are: str = "auto", strict: bool = True
    ) -> np.ndarray:
        """Parses class names, class indices or one-hot rows.

        Args:
            labels: Shape `(num_samples,)`, `(num_samples, 1)` or `(num_samples, num_classes)`.
            labels_are: "auto", "names" or "indices".
            strict: Whether to raise for integers that denote different classes as names and as
                indices. Callers that only need the unknown samples pass False.

        Returns:
            int64 class indices of shape `(num_samples,)`, with -1 for unknown.
        """
        check_choice("labels_are", labels_are, ("auto", "names", "indices"))
        # NumPy would convert a list such as [7, "unknown"] to strings.
        is_mixed = isinstance(labels, list | tuple) and any(isinstance(v, str) for v in labels)
        labels = np.asarray(labels, dtype=object if is_mixed else None)
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        if labels_are == "indices" or labels.ndim > 1:
            return to_class_indices(labels, len(self.names))
        values = np.atleast_1d(labels).tolist()
        distinct = list(dict.fromkeys(values))
        unknowns = {value: UNKNOWN for value in distinct if is_unknown_label(value)}
        as_names = unknowns | self._name_to_index
        as_indices = unknowns | {index: index for index in range(len(self.names))}
        unrecognized = [value for value in distinct if value not in as_names]
        are_indices = labels_are == "auto" and all(value in as_indices for value in distinct)
        if unrecognized and not are_indices:
            raise ValueError(
                f"Labels must all be class names ({format_truncated(self.names)}) or all be "
                f"indices from 0 to {len(self.names) - 1}. Received: "
                f"{format_truncated(unrecognized)}. Pass `class_names`, or label the samples of "
                f"other classes {UNKNOWN} or {UNKNOWN_NAME!r}."
            )
        mapping = as_indices if unrecognized else as_names
        numbers = [value for value in distinct if not isinstance(value, str)]
        if strict and are_indices and any(mapping[v] != as_indices[v] for v in numbers):
            raise ValueError(
                f"Labels must not denote different classes as names "
                f"({format_truncated(self.names)}) and as indices. Received: "
                f'{format_truncated(distinct)}. Pass `labels_are="names"` or `"indices"`.'
            )
        return np.array([mapping[value] for value in values], dtype="int64")


def _validate_names(names: Iterable[Any], num_classes: int) -> list[Label]:
    if isinstance(names, str | bytes | Set | Mapping) or not isinstance(names, Iterable):
        raise ValueError(
            f"`class_names` must be a list in the order of the outputs. Received: {names!r}."
        )
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    if len(names) != num_classes:
        raise ValueError(
            f"`class_names` must name each of the model's {num_classes} outputs. Received: "
            f"{len(names)} names. List only the known classes."
        )
    for name in names:
        is_valid = isinstance(name, str | int) or (isinstance(name, float) and math.isfinite(name))
        if not is_valid or name in (UNKNOWN, UNKNOWN_NAME, str(UNKNOWN)):
            raise ValueError(
                f"Each of `class_names` must be a string or a number other than {UNKNOWN} and "
                f"{UNKNOWN_NAME!r}, which mark rejected inputs. Received: {name!r}. Rename it."
            )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"`class_names` must be distinct. Received: {format_truncated(repeated)} repeatedly."
        )
    return names
