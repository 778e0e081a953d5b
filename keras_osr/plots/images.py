"""Plots of individual images: the most confident errors, and Grad-CAM heatmaps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from keras_osr._core.types import Indexable
from keras_osr.metrics.validation import validate_classes, validate_scores
from keras_osr.plots.drawing import Axes, format_class_names, get_axes, get_plain_text_properties
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.types import Label
from keras_osr_runtime.validation import check_integer

_MIN_IMAGE_SIZE = 4


def plot_mistakes(
    images: Indexable | Sequence[ArrayLike],
    labels: ArrayLike,
    decisions: ArrayLike,
    scores: ArrayLike,
    class_names: Sequence[Label] | None = None,
    count: int = 6,
    ax: Axes | None = None,
) -> Axes:
    """Plots the most confident errors, captioned "true class → decision".

    There is one row each for accepted unknown, misclassified and rejected known samples.

    Args:
        images: Returns one image for a sample index. Only the plotted images are read.
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        decisions: Predicted class indices of shape `(num_samples,)`, with -1 for rejected.
        scores: Shape `(num_samples,)`. A higher score means more known.
        class_names: The names of the known classes. By default, their indices.
        count: The maximum number of images per row.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ, a label is invalid or a sample is not an image.
    """
    labels = to_class_indices(labels)
    decisions = validate_classes("decisions", decisions, len(labels))
    names = format_class_names(class_names, labels, decisions)
    errors = find_top_errors(labels, decisions, validate_scores(scores, len(labels)), count)
    rows = [indices for indices in errors.values() if len(indices)]
    ax, properties = get_axes(ax), get_plain_text_properties(names)
    ax.set_axis_off()
    if not rows:
        ax.text(0.5, 0.5, "No errors", ha="center", transform=ax.transAxes)
    for row, indices in enumerate(rows, 1):
        height = 1 / len(rows)
        for column, i in enumerate(indices):
            cell = ax.inset_axes((column / count, 1 - row * height, 0.9 / count, 0.7 * height))
            cell.imshow(_validate_image(images[i]), interpolation="nearest")
            cell.set_title(f"{names[labels[i]]}\n→ {names[decisions[i]]}", size=8, **properties)
            cell.set_axis_off()
    return ax


def plot_grad_cam(image: ArrayLike, heatmap: ArrayLike, ax: Axes | None = None) -> Axes:
    """Overlays a Grad-CAM heatmap on its image.

    Args:
        image: Shape `(height, width)`, or `(height, width, channels)` with 1, 3 or 4 channels.
        heatmap: One result of `keras_osr.report.grad_cam`, of shape `(map_height, map_width)`.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `image` or `heatmap` has another shape.
    """
    pixels, heatmap = _validate_image(image), np.asarray(heatmap)
    if heatmap.ndim != 2:
        raise ValueError(f"`heatmap` must be 2D. Received: {heatmap.shape}. Pass `heatmaps[i]`.")
    ax = get_axes(ax)
    extent = ax.imshow(pixels).get_extent()
    ax.imshow(
        heatmap, cmap="turbo", vmin=0, vmax=1, alpha=0.45, extent=extent, interpolation="bilinear"
    )
    ax.set_axis_off()
    return ax


def find_top_errors(
    labels: np.ndarray, decisions: np.ndarray, scores: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    """Returns the sample indices of the `count` most confident errors of each type, in order."""
    count = check_integer("count", count)
    ascending = np.argsort(np.fmax(scores, -np.inf), kind="stable")
    ascending = ascending[(labels != decisions)[ascending]]
    accepted = ascending[decisions[ascending] != UNKNOWN][::-1]
    return {
        "accepted": accepted[labels[accepted] == UNKNOWN][:count],
        "wrong": accepted[labels[accepted] != UNKNOWN][:count],
        "rejected": ascending[decisions[ascending] == UNKNOWN][:count],
    }


def convert_to_rgb(image: np.ndarray) -> np.ndarray | None:
    """Returns a uint8 array of shape `(height, width, 3)`, or None if `image` is not an image.

    Values in [0, 1] or [0, 255] keep their brightness. Any other range is min-max scaled.
    """
    image = np.atleast_3d(image)
    is_image = image.ndim == 3 and image.shape[2] in (1, 3, 4) and image.dtype.kind not in "OSU"
    if not is_image or min(image.shape[:2]) < _MIN_IMAGE_SIZE:
        return None
    values = np.nan_to_num(image[..., :3].astype(np.float32), posinf=0, neginf=0)
    low, high = values.min(), values.max()
    if low < 0 or high > 255:
        values = (values - low) / ((high - low) or 1) * 255
    elif high <= 1 and image.dtype.kind in "fb":
        values *= 255
    return np.broadcast_to(values.round(), (*image.shape[:2], 3)).astype(np.uint8)


def _validate_image(image: ArrayLike) -> np.ndarray:
    if (pixels := convert_to_rgb(np.asarray(image))) is None:
        raise ValueError(
            f"An image must have shape (H, W) or (H, W, 1, 3 or 4), with H and W of at least "
            f"{_MIN_IMAGE_SIZE}. Received: shape {np.shape(image)}. Remove any batch axis."
        )
    return pixels
