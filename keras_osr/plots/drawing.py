"""Axes, colors and plain-text rendering of class names, shared by the plots."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_osr_runtime.labels import UNKNOWN_NAME
from keras_osr_runtime.types import Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:  # Matplotlib is imported on first use.
    Axes = Any

KNOWN_COLOR = "#2563a8"
UNKNOWN_COLOR = "#d9622b"
TEXT_COLOR = "#27303b"
MUTED_COLOR = "#9aa3ae"

_MAX_NAME_LENGTH = 22
_DEFAULT_LABEL_PATTERN = r"|_child\d+|_nolegend_"


def get_axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    return ax


def _format_class_name(name: Label) -> str:
    """Returns one short line. Truncates the middle, since long names often differ at the end."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    half = _MAX_NAME_LENGTH // 2
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def format_class_names(class_names: Sequence[Label] | None, *indices: np.ndarray) -> list[str]:
    """Returns the class names followed by "unknown", which the label -1 then indexes."""
    class_count = np.concatenate(indices).max(initial=0) + 1
    names = range(class_count) if class_names is None else class_names
    if len(names) < class_count:
        raise ValueError(
            f"`class_names` must name each class. Received: {len(names)} names, but class "
            f"index {class_count - 1}. List the known classes in the order of the model's outputs."
        )
    return [*map(_format_class_name, names), UNKNOWN_NAME]


def get_plain_text_properties(texts: Sequence[str]) -> dict[str, Any]:
    """Returns text properties that disable math parsing and add fonts for missing glyphs."""
    from matplotlib import font_manager, rcParams

    # Matplotlib searches only the listed font families for a glyph.
    families = list(rcParams["font.family"])
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing = {ord(char) for char in "".join(texts)} - default_font.get_charmap().keys()
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        is_regular = (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
        if missing and is_regular and Path(font.fname).exists():
            covered = missing & font_manager.get_font(font.fname).get_charmap().keys()
            if covered:
                families.append(font.name)
            missing -= covered
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def add_legend(ax: Axes, **options: Any) -> None:
    """Like `ax.legend`, but shows labels that start with `_`, and does not typeset `$`."""
    artists = {a: str(a.get_label()) for a in [*ax.collections, *ax.patches, *ax.lines]}
    handles = [a for a, name in artists.items() if not re.fullmatch(_DEFAULT_LABEL_PATTERN, name)]
    if names := [artists[handle] for handle in handles]:
        legend = ax.legend(handles, ["-"] * len(handles), frameon=False, **options)
        properties = get_plain_text_properties(names)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, **properties)
