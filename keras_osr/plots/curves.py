"""Score histograms, curves over the threshold, and training curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras.callbacks import History
from numpy.typing import ArrayLike

from keras_osr import metrics
from keras_osr.metrics.validation import validate_scores
from keras_osr.plots.drawing import (
    KNOWN_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    UNKNOWN_COLOR,
    Axes,
    add_legend,
    get_axes,
)
from keras_osr_runtime.labels import UNKNOWN, to_class_indices
from keras_osr_runtime.validation import check_choice, check_integer


def plot_scores(
    labels: ArrayLike,
    scores: ArrayLike,
    threshold: ArrayLike | None = None,
    bins: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Plots score histograms of the known and the unknown samples, each normalized separately.

    Scores beyond the 0.5% and 99.5% quantiles are counted in the outer bins. Non-finite scores are
    omitted.

    Args:
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        scores: Shape `(num_samples,)`. A higher score means more known.
        threshold: A threshold to mark, or per-class thresholds, whose range is shaded.
        bins: The number of bins.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ or a label is invalid.
    """
    labels = to_class_indices(labels)
    scores = validate_scores(scores, len(labels)).astype(np.float64)
    is_finite = np.isfinite(scores)
    span = np.quantile(scores[is_finite], [0.005, 0.995]) if is_finite.any() else (0.0, 1.0)
    padding = 0 if span[1] > span[0] else max(0.5, abs(span[0]) / 100)
    edges = np.linspace(span[0] - padding, span[1] + padding, check_integer("bins", bins) + 1)
    ax = get_axes(ax)
    for name, color, is_member in [
        ("known", KNOWN_COLOR, labels != UNKNOWN),
        ("unknown", UNKNOWN_COLOR, labels == UNKNOWN),
    ]:
        if is_member.any():
            counts = np.histogram(scores[is_member & is_finite].clip(*span), edges)[0]
            ax.stairs(counts / is_member.sum(), edges, fill=True, alpha=0.6, fc=color, label=name)
    _add_threshold_and_legend(ax, threshold)
    ax.set(xlabel="Score (higher is more known)", ylabel="Fraction of the group")
    return ax


def plot_roc(labels: ArrayLike, scores: ArrayLike, name: str = "", ax: Axes | None = None) -> Axes:
    """Plots the accept rate of known samples against that of unknown samples.

    To compare models, call it again with the same `ax`.

    Args:
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        scores: Shape `(num_samples,)`. A higher score means more known.
        name: A prefix for the legend entry, which shows the area under the curve.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ or a label is invalid.
    """
    curve = metrics.roc_curve(labels, scores)
    ax = _plot_rate_curve(curve, f"{name} AUROC", "Known accepted (TPR)", ax)
    ax.plot([0, 1], [0, 1], color=MUTED_COLOR, linestyle=":", linewidth=1)
    return ax


def plot_oscr(
    labels: ArrayLike,
    predictions: ArrayLike,
    scores: ArrayLike,
    name: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Plots the correct classification rate against the accept rate of unknown samples.

    The curve ends at the closed-set accuracy.

    Args:
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        predictions: Predicted class indices before rejection, of shape `(num_samples,)`.
        scores: Shape `(num_samples,)`. A higher score means more known.
        name: A prefix for the legend entry, which shows the area under the curve.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ or a label is invalid.
    """
    curve = metrics.oscr_curve(labels, predictions, scores)
    return _plot_rate_curve(curve, f"{name} OSCR", "Known accepted and correct (CCR)", ax)


def plot_macro_f1(
    labels: ArrayLike,
    predictions: ArrayLike,
    scores: ArrayLike,
    threshold: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plots macro-F1, with unknown as a class, against a global threshold.

    Args:
        labels: True class indices of shape `(num_samples,)`, with -1 for unknown.
        predictions: Predicted class indices before rejection, of shape `(num_samples,)`.
        scores: Shape `(num_samples,)`. A higher score means more known.
        threshold: A threshold to mark, or per-class thresholds, whose range is shaded.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the shapes differ or a label is invalid.
    """
    curve = metrics.macro_f1_curve(labels, predictions, scores)
    ax = get_axes(ax)
    ax.plot(*curve)
    _add_threshold_and_legend(ax, threshold)
    ax.set(xlabel="Threshold", ylabel="Macro-F1", ylim=(0, 1.02))
    return ax


def plot_history(
    history: History | Mapping[str, Sequence[float]],
    keys: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plots training curves. A training curve is dashed if its validation curve is shown too.

    Args:
        history: The result of `fit`, or its `.history`.
        keys: The metrics to plot. By default, the accuracies, AUROC and OSCR, or else the losses.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If a key is not in `history`, or there is no metric to plot.
    """
    logs = getattr(history, "history", history)
    if keys is None:
        finite_keys = [key for key in logs if np.isfinite(logs[key]).any()]
        keys = [key for key in finite_keys if key.endswith(("accuracy", "auroc", "oscr"))]
        keys = keys or [key for key in finite_keys if key.endswith("loss")]
    keys = [check_choice("keys", key, logs) for key in ([keys] if isinstance(keys, str) else keys)]
    if not keys:
        raise ValueError(f"`keys` must select at least one of the metrics {list(logs)}.")
    ax = get_axes(ax)
    colors: dict[str, Any] = {}
    epochs = getattr(history, "epoch", None) or range(max(len(logs[key]) for key in keys))
    for key in keys:
        # With `validation_freq`, a validation curve has one value every `step` epochs.
        step = max(len(epochs) // max(len(logs[key]), 1), 1)
        x = np.asarray(epochs)[step - 1 :: step][: len(logs[key])] + 1
        metric = key.removeprefix("val_")
        style = "--" if f"val_{key}" in keys else "-"
        (line,) = ax.plot(x, logs[key], style, marker=".", color=colors.get(metric), label=key)
        colors[metric] = line.get_color()
    ax.set(xlabel="Epoch")
    ax.locator_params(axis="x", integer=True)
    add_legend(ax)
    return ax


def _plot_rate_curve(
    curve: tuple[np.ndarray, ...], name: str, ylabel: str, ax: Axes | None
) -> Axes:
    x, y, _ = curve
    area, ax = np.trapezoid(y, x), get_axes(ax)
    value = f"{area:.3f}" if np.isfinite(area) and len(y) > 1 else "undefined"
    ax.plot(x, y, label=f"{name} {value}".strip())
    ax.set(xlabel="Unknown accepted (FPR)", ylabel=ylabel, xlim=(-0.02, 1), ylim=(0, 1.02))
    add_legend(ax, loc="lower right")
    return ax


def _add_threshold_and_legend(ax: Axes, threshold: ArrayLike | None) -> None:
    values = np.ravel([] if threshold is None else threshold)
    # The float32 limits encode "accept all" and "accept none", and cannot be drawn.
    values = values[abs(values) < np.finfo("float32").max]
    if len(set(values)) > 1:
        span = min(values), max(values)
        ax.axvspan(*span, color=MUTED_COLOR, alpha=0.25, lw=0, zorder=0, label="class thresholds")
    elif values.size:
        ax.axvline(values[0], color=TEXT_COLOR, linestyle="--", linewidth=1.2, label="threshold")
    add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
