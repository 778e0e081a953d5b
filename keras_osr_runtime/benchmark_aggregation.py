"""Groups, pairs and averages benchmark results."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from keras_osr_runtime.benchmark_results import Result, serialize_settings

T = TypeVar("T")
Row = list[Result]
"""One table row: runs that differ only in split and seed."""

_PAPER_ORDER = ("msp", "mls", "gcpl", "rpl", "arpl", "slcpl", "sphor")


def group_rows(results: Iterable[Result]) -> list[list[Row]]:
    """Returns the rows of each benchmark, with the methods in the papers' order."""
    results = sorted(results, key=_get_sort_key)
    return [
        _group_by(runs, lambda run: serialize_settings(run["settings"], "split", "known", "seed"))
        for runs in _group_by(results, lambda run: run["settings"]["benchmark"])
    ]


def pair_with_baselines(row: Row, rows: Iterable[Row]) -> list[tuple[Result, Result]]:
    """Pairs each run of `row` with the run in `rows` that differs only by having no CDLoss."""
    baselines = {_get_pair_key(run): run for runs in rows for run in runs if not _has_cd_loss(run)}
    keyed_runs = ((_get_pair_key(run), run) for run in row if _has_cd_loss(run))
    return [(run, baselines[key]) for key, run in keyed_runs if key in baselines]


def compute_mean_and_std(row: Row, values: list[float]) -> tuple[float, float | None]:
    """Aggregates one value per run over splits, or over seeds if there is one split."""
    splits = _group_by(zip(row, values, strict=True), lambda pair: pair[0]["settings"]["split"])
    if len(splits) > 1:  # A split with more seeds must not have more weight.
        values = [statistics.mean(value for _, value in split) for split in splits]
    return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None


def _has_cd_loss(run: Result) -> bool:
    return bool(run["settings"]["recipe"]["cd_weight"])


def _get_pair_key(run: Result) -> str:
    recipe = serialize_settings(run["settings"]["recipe"], "name", "cd_weight")
    return serialize_settings(run["settings"], "method", "recipe") + recipe


def _get_sort_key(run: Result) -> tuple[object, ...]:
    settings = run["settings"]
    base_name = re.split(r"[+ ]", settings["method"])[0]
    index = (*_PAPER_ORDER, base_name).index(base_name)
    budget = settings["encoder"], settings["recipe"]["epochs"] or 0
    return settings["benchmark"], index, settings["method"], budget, serialize_settings(settings)


def _group_by(items: Iterable[T], get_key: Callable[[T], object]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())
