"""The confusion matrix and the t-SNE plot."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from keras_osr import metrics
from keras_osr.metrics.validation import validate_classes, validate_features
from keras_osr.plots.drawing import (
    TEXT_COLOR,
    Axes,
    add_legend,
    format_class_names,
    get_axes,
    get_plain_text_properties,
)
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.types import Label
from keras_osr_runtime.validation import check_integer

MAX_POINTS = 1500


def plot_confusion_matrix(
    labels: ArrayLike,
    decisions: ArrayLike,
    class_names: Sequence[Label] | None = None,
    max_classes: int = 16,
    ax: Axes | None = None,
) -> Axes:
    """Plots the counts by true class (row) and decision (column), with unknown last.

    Each cell is shaded by its fraction of the row.

    Args:
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        decisions: Predicted class indices of shape `(num_samples,)`, with -1 for rejected.
        class_names: The names of the known classes. By default, their indices.
        max_classes: Above this number, the classes with the fewest errors are merged into one.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ, a label is invalid or `class_names` is too short.
    """
    max_classes = check_integer("max_classes", max_classes, minimum=2)
    labels = to_class_indices(labels)
    decisions = validate_classes("decisions", decisions, len(labels))
    names = format_class_names(class_names, labels, decisions)
    if len(names) - 1 > max_classes:
        error_classes = np.stack([labels, decisions])[:, labels != decisions].ravel()
        error_counts = np.bincount(error_classes % len(names), minlength=len(names))[:UNKNOWN]
        shown = np.sort(np.argsort(-error_counts, kind="stable")[: max_classes - 1])
        index_map = np.full(len(names), len(shown))
        index_map[shown], index_map[UNKNOWN] = np.arange(len(shown)), UNKNOWN
        labels, decisions = index_map[labels], index_map[decisions]
        merged_name = f"({len(error_counts) - len(shown)} others)"
        names = [*(names[index] for index in shown), merged_name, names[UNKNOWN]]
    counts = metrics.confusion_matrix(labels, decisions, len(names) - 1)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    ax, ticks = get_axes(ax), np.arange(len(names))
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    font_size = min(10, 110 / len(names), 370 / len(names) / len(str(counts.max())))
    for row, column in np.argwhere(counts):
        color = "white" if fractions[row, column] > 0.55 else TEXT_COLOR
        ax.text(column, row, counts[row, column], c=color, size=font_size, ha="center", va="center")
    properties = get_plain_text_properties(names)
    ax.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", **properties)
    ax.set_yticks(ticks, names, **properties)
    ax.set(xlabel="Predicted class", ylabel="True class")
    ax.grid(False)
    return ax


def plot_tsne(
    features: ArrayLike,
    labels: ArrayLike,
    class_names: Sequence[Label] | None = None,
    max_points: int = MAX_POINTS,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plots a t-SNE embedding, with one color per class and crosses for unknown samples.

    Args:
        features: Shape `(num_samples, num_features)`. Non-finite samples are skipped.
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        class_names: The names of the known classes. By default, their indices.
        max_points: The size of the random subset to plot.
        seed: The seed of the subset and of t-SNE.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ, or fewer than 2 samples are finite.
    """
    from matplotlib import colormaps
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    features, labels = validate_features(features, labels)
    names = format_class_names(class_names, labels)
    finite = np.flatnonzero(np.isfinite(features).all(axis=1))
    if len(finite) < 2:
        raise ValueError(f"`features` must have at least 2 finite rows. Received: {len(finite)}.")
    max_points = check_integer("max_points", max_points, minimum=2)
    indices = np.random.default_rng(seed).permutation(finite)[:max_points]
    perplexity = min(30, len(indices) / 3)
    # The default PCA initialization fails on constant or one-dimensional features.
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=seed)
    with threadpool_limits(1):  # Thread synchronization is very slow on a busy machine.
        points, labels = tsne.fit_transform(features[indices]), labels[indices]

    ax, is_unknown = get_axes(ax), labels == UNKNOWN
    palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    # With more classes than colors, the colors repeat and the legend omits the classes.
    color_indices = labels % len(palette)
    for index in np.unique(color_indices[~is_unknown]):
        name = names[index] if len(names) - 1 <= len(palette) else None
        x, y = points[~is_unknown & (color_indices == index)].T
        ax.scatter(x, y, s=14, color=palette[index], lw=0, alpha=0.85, label=name)
    if is_unknown.any():
        x, y = points[is_unknown].T
        ax.scatter(x, y, s=12, c=TEXT_COLOR, marker="x", lw=0.7, label="unknown")
    ax.set(xticks=[], yticks=[], frame_on=False)
    add_legend(ax, loc="center left", bbox_to_anchor=(1, 0.5), markerscale=1.6, handletextpad=0.1)
    return ax
