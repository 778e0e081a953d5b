"""The format of a benchmark result file, and reading and writing it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from keras_osr_runtime.atomic_write import write_atomically

FORMAT_VERSION = 1

Metrics = dict[str, dict[str, Any]]
"""Test set -> metric -> a number, None if it is undefined, or a list for a threshold sweep."""


class Settings(TypedDict):
    """Everything that the metrics depend on. Its hash is part of the file name."""

    benchmark: str
    method: str
    split: int
    known: list[int]
    seed: int
    encoder: str
    limit: int | None
    recipe: dict[str, Any]
    data: dict[str, dict[str, int | str]]


class Publication(TypedDict):
    """A citation and its metrics, in percent."""

    source: str
    metrics: Metrics


class Result(TypedDict):
    """One method on one split with one seed."""

    format: int
    title: str
    settings: Settings
    sizes: dict[str, int | dict[str, int]]
    reported: list[str]
    metrics: Metrics
    published: Publication | None
    departures: list[str]
    notes: list[str]
    training_seconds: float
    resumed: bool
    versions: dict[str, str]
    hardware: dict[str, str | int | None]


def serialize_settings(settings: Mapping[str, object], *excluded_keys: str) -> str:
    """Returns canonical JSON, to compare or group runs by."""
    return json.dumps({k: settings[k] for k in settings.keys() - excluded_keys}, sort_keys=True)


def write_result(path: Path, result: Result) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(result, separators=(",", ":"), allow_nan=False) + "\n")


def read_result(path: Path) -> Result:
    try:
        result = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} must be valid JSON: {error}. Delete it and rerun.") from error
    is_complete = isinstance(result, dict) and result.keys() >= Result.__required_keys__
    if not is_complete or result["format"] != FORMAT_VERSION:
        raise ValueError(
            f"{path} must be a result of format {FORMAT_VERSION}. Move it, or upgrade keras-osr."
        )
    return result


def read_results(directory: Path) -> list[Result]:
    """Returns each distinct result under `directory`. Hidden directories hold unfinished work."""
    results: dict[str, Result] = {}
    for path in sorted(directory.rglob("*-split*-seed*.json")):
        if any(name.startswith(".") for name in path.relative_to(directory).parts):
            continue
        result = read_result(path)
        first = results.setdefault(serialize_settings(result["settings"]), result)
        if first["metrics"] != result["metrics"]:
            raise ValueError(f"{path} has another file's settings but other metrics. Delete one.")
    if not results:
        raise ValueError(f"{directory} has no results. Pass the --out of `keras-osr benchmark`.")
    return list(results.values())
