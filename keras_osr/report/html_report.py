"""Writes an evaluation as one self-contained HTML file."""

import base64
import io
import warnings

import numpy as np
from PIL import Image

from keras_osr import plots
from keras_osr._core.version import __version__
from keras_osr.plots.drawing import KNOWN_COLOR, MUTED_COLOR, TEXT_COLOR, Axes
from keras_osr.report.evaluation import Evaluation, Proportion, format_percent
from keras_osr_runtime.atomic_write import write_atomically
from keras_osr_runtime.types import StrPath

_STYLE = {
    # Keep text as SVG text, so that the browser selects a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "keras_osr",
    "font.size": 10,
    "lines.linewidth": 2,
    "axes.prop_cycle": f"cycler(color=['{KNOWN_COLOR}'])",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED_COLOR,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), TEXT_COLOR),
}


def write_html(evaluation: Evaluation, path: StrPath, title: str = "Open-set report") -> None:
    """Writes a report that needs no network and runs no script.

    Args:
        evaluation: The result of `summarize`.
        path: The output file. An existing file is replaced atomically.
        title: The title of the page.

    Raises:
        TypeError: If `evaluation` is not an `Evaluation`.
    """
    import jinja2
    from matplotlib import style

    if not isinstance(evaluation, Evaluation):
        raise TypeError(
            f"`evaluation` must be an Evaluation. Received: {type(evaluation).__name__}. "
            "Create one with `summarize(recognizer, x, y)`."
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_osr", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": format_percent, "png": _encode_png, "dots": _count_dots}
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figures = _render_figures(evaluation)
    page = environment.get_template("page.html").render(
        evaluation=evaluation, title=title, version=__version__, figures=figures
    )
    with write_atomically(path) as temporary_path:
        # A file name can contain surrogates, which UTF-8 cannot encode.
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _render_figures(evaluation: Evaluation) -> dict[str, str]:
    """Returns a base64-encoded SVG for each figure that the data supports."""
    labels, closest, scores = evaluation.labels, evaluation.closest, evaluation.scores
    thresholds, names = evaluation.thresholds, evaluation.class_names
    known, accepted = evaluation.known, evaluation.unknown["accepted"]
    axes = {"scores": plots.plot_scores(labels, scores, thresholds, ax=_create_axes())}
    if accepted.total and known["kept"].total:
        axes["f1"] = plots.plot_macro_f1(labels, closest, scores, thresholds, ax=_create_axes())
        axes["roc"] = plots.plot_roc(labels, scores, ax=_create_axes())
        axes["oscr"] = plots.plot_oscr(labels, closest, scores, ax=_create_axes())
        for name, key in ("roc", "kept"), ("oscr", "right"):
            axes[name].plot(accepted.rate, known[key].rate, "o", color=TEXT_COLOR, clip_on=False)
    ax = _create_axes(height=4.8)
    axes["confusion"] = plots.plot_confusion_matrix(labels, evaluation.decisions, names, ax=ax)
    if evaluation.features is not None and len(evaluation.features) > 1:
        labels, ax = labels[evaluation.feature_indices], _create_axes(height=4.8)
        axes["tsne"] = plots.plot_tsne(evaluation.features, labels, names, ax=ax)
    return {name: _encode_svg(ax) for name, ax in axes.items()}


def _create_axes(height: float = 3.3) -> Axes:
    from matplotlib.figure import Figure

    return Figure((5.2, height), layout="constrained").add_subplot()


def _encode_svg(ax: Axes) -> str:
    file = io.BytesIO()
    ax.figure.figure.savefig(file, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return base64.b64encode(file.getvalue()).decode()


def _encode_png(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _count_dots(proportions: list[Proportion]) -> list[int]:
    """Rounds the rates to integer percentages that sum to 100."""
    cumulative = np.cumsum([100 * proportion.rate for proportion in proportions]).round()
    return np.diff(cumulative, prepend=0).astype(int).tolist()
