"""Tracks the most confident errors over a stream of batches, in bounded memory."""

import numpy as np
from PIL import Image

from keras_osr.plots.images import convert_to_rgb, find_top_errors
from keras_osr_runtime.recognition import Recognition

_THUMBNAIL_SIZE = (160, 160)


class TopErrorTracker:
    """Stores the sample indices and thumbnails of the `count` top errors of each type."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.indices: dict[str, list[int]] = {}
        self.thumbnails: dict[int, np.ndarray | None] = {}
        self._columns: list[np.ndarray] = []

    def update(self, start: int, inputs: object, labels: np.ndarray, result: Recognition) -> None:
        """Adds a batch whose first sample has the index `start`."""
        columns = [start + np.arange(len(labels)), labels, result.labels, result.scores]
        if self._columns:
            columns = [np.concatenate(pair) for pair in zip(self._columns, columns, strict=True)]
        indices, labels, decisions, scores = columns
        top_errors = find_top_errors(labels, decisions, scores, self.count)
        selected = np.sort(np.concatenate([*top_errors.values()]))
        self._columns = [column[selected] for column in columns]
        self.indices = {key: indices[rows].tolist() for key, rows in top_errors.items()}
        self.thumbnails = {
            i: self.thumbnails[i] if i < start else _create_thumbnail(inputs, i - start)
            for i in indices[selected].tolist()
        }


def _create_thumbnail(inputs: object, index: int) -> np.ndarray | None:
    pixels = convert_to_rgb(np.asarray(inputs[index])) if isinstance(inputs, np.ndarray) else None
    if pixels is None:
        return None
    image = Image.fromarray(pixels)
    image.thumbnail(_THUMBNAIL_SIZE)
    return np.asarray(image)
