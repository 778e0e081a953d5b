"""Argument checks. Each scalar check returns a built-in Python type, which a config can store."""

import difflib
import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

import numpy as np


def build_argument_error(name: str, constraint: str, value: object, hint: str = "") -> ValueError:
    """Returns the error "`name` must <constraint>. Received: name=<value>. <hint>"."""
    return ValueError(f"`{name}` must {constraint}. Received: {name}={value!r}. {hint}".strip())


def check_integer(name: str, value: object, minimum: int = 1, hint: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise build_argument_error(name, f"be an integer of at least {minimum}", value, hint)
    return int(value)


def check_optional_integer(name: str, value: object, minimum: int = 1) -> int | None:
    """Applies `check_integer` unless `value` is None."""
    return None if value is None else check_integer(name, value, minimum)


def check_num_classes(value: object) -> int:
    return check_integer("num_classes", value, minimum=2, hint="Count the known classes only.")


def check_positive(name: str, value: object) -> float:
    if (number := _to_finite_float(value)) > 0:
        return number
    raise build_argument_error(name, "be a finite number above 0", value)


def check_non_negative(name: str, value: object) -> float:
    if (number := _to_finite_float(value)) >= 0:
        return number
    raise build_argument_error(name, "be a finite number of at least 0", value)


def check_fraction(name: str, value: object, *, zero: bool = False, one: bool = False) -> float:
    """Requires a number in (0, 1). `zero` and `one` include the endpoints."""
    number = _to_finite_float(value)
    if 0 < number < 1 or (zero and number == 0) or (one and number == 1):
        return number
    interval = f"{'[' if zero else '('}0, 1{']' if one else ')'}"
    hint = f"For {number:g}%, pass {number / 100:g}." if 1 < number < 100 else ""
    raise build_argument_error(name, f"be in {interval}", value, hint)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    matches = difflib.get_close_matches(str(value).lower(), list(choices), n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else ""
    raise build_argument_error(name, f"be one of {', '.join(choices)}", value, hint)


def check_pixels(images: np.ndarray, *, strict: bool = True) -> None:
    """Rejects rescaled images, which an encoder would silently process as nearly black.

    Use `strict=False` for a single batch, which can be black or exceed the range after
    augmentation. It rejects only a NumPy array with non-integer values and a maximum below 10.
    """
    if strict:
        is_invalid = not (images.min() >= 0 and 1 < images.max() <= 255)
    else:
        is_float = isinstance(images, np.ndarray) and images.dtype.kind == "f"
        subset = images[:256] if is_float else np.empty(0)
        is_invalid = bool(subset.max(initial=0) < 10 and (subset % 1).any() and images.max() < 10)
    if is_invalid:
        raise ValueError(
            f"Images must have pixels from 0 to 255. Received: values from {images.min():.3g} to "
            f"{images.max():.3g}. Pass unscaled images, and rescale inside the model."
        )


def _to_finite_float(value: object) -> float:
    """Returns NaN, which fails every comparison, unless `value` is a finite number."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    return math.nan


def format_truncated(values: Sequence[object], max_count: int = 6) -> str:
    """Returns the first `max_count` values for a message, and "..." if there are more."""
    return ", ".join(map(repr, values[:max_count])) + (", ..." if len(values) > max_count else "")
