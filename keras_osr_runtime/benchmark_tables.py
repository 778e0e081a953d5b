"""Renders benchmark results as Markdown."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from keras_osr_runtime.benchmark_aggregation import (
    Row,
    compute_mean_and_std,
    group_rows,
    pair_with_baselines,
)
from keras_osr_runtime.benchmark_results import Result

_HEADINGS = {
    "auroc": "AUROC",
    "oscr": "OSCR",
    "accuracy": "Accuracy",
    "tnr_at_tpr95": "TNR at 95% TPR",
    "dtacc": "DTACC",
    "auin": "AUIN",
    "auout": "AUOUT",
    "macro_f1": "Macro-F1",
    "alignment": "Alignment",
    "uniformity": "Uniformity",
    "semantic_index": "Semantic index",
    "norm_index": "Norm index",
}
_SWEEP = "macro_f1_sweep"


def render_results(results: Iterable[Result]) -> str:
    """Returns one section per benchmark."""
    blocks = [
        "Each cell is the mean ± the sample standard deviation over splits, or over seeds if there "
        "is one split, in percent except for alignment and uniformity. Published values are in "
        "parentheses."
    ]
    for benchmark_rows in group_rows(results):
        first_run, rows = benchmark_rows[0][0], _label_rows(benchmark_rows)
        test_sets = list(dict.fromkeys(name for row in rows.values() for name in row[0]["metrics"]))
        blocks.append(f"### {_escape_markdown(first_run['title'])}")
        blocks += _render_metrics(rows, test_sets, first_run["reported"])
        blocks += _render_paired_effects(rows, test_sets, first_run["reported"])
        blocks += [*_render_sweeps(rows), _render_notes(rows)]
    return "\n\n".join(blocks) + "\n"


def _render_metrics(
    rows: dict[str, Row], test_sets: list[str], metrics: list[str]
) -> Iterator[str]:
    if len(metrics) == 1 and test_sets != ["test"]:  # One table, with a column per test set.
        tables = {"test": {_escape_markdown(name): (name, metrics[0]) for name in test_sets}}
    else:
        tables = {name: {_HEADINGS[key]: (name, key) for key in metrics} for name in test_sets}
    for test_set, columns in tables.items():
        if test_set != "test":
            yield f"Unknown samples from {_escape_markdown(test_set)}:"
        body = []
        for label, row in rows.items():
            cells = (_format_cell(row, *column) for column in columns.values())
            body.append([label, *_format_run_columns(row), *cells, _format_training_time(row)])
        yield _render_table(["Method", "Encoder", "Epochs", "Runs", *columns, "Training (s)"], body)


def _render_paired_effects(
    rows: dict[str, Row], test_sets: list[str], metrics: list[str]
) -> Iterator[str]:
    body = []
    for label, row in rows.items():
        pairs = pair_with_baselines(row, rows.values())
        for test_set in test_sets:
            if pairs and test_set in row[0]["metrics"]:
                suffix = "" if test_set == "test" else f", {_escape_markdown(test_set)}"
                effects = (_format_effect(pairs, test_set, metric) for metric in metrics)
                body.append([label + suffix, str(len(pairs)), *effects])
    if body:
        yield "The effect of CDLoss, over pairs of runs with otherwise equal settings:"
        yield _render_table(["Method", "Pairs", *(_HEADINGS[metric] for metric in metrics)], body)


def _render_sweeps(rows: dict[str, Row]) -> Iterator[str]:
    for label, row in rows.items():
        metrics = row[0]["metrics"]
        if test_sets := [name for name in metrics if _SWEEP in metrics[name]]:
            body = [
                [f"{index + 1}%", *(_format_cell(row, name, _SWEEP, index) for name in test_sets)]
                for index in range(len(metrics[test_sets[0]][_SWEEP]))
            ]
            yield f"Macro-F1 of {label}, by the threshold's reject rate λ on known samples:"
            yield _render_table(["λ", *map(_escape_markdown, test_sets)], body)


def _render_notes(rows: dict[str, Row]) -> str:
    """Lists each note once, by category, with the rows that it applies to unless that is all."""
    labels_by_note = defaultdict(list)
    for category in ("source", "departures", "notes", "environment"):
        for label, row in rows.items():
            for note in dict.fromkeys(note for run in row for note in _get_notes(run)[category]):
                labels_by_note[note].append(label)
    return "\n".join(
        f"- {'' if len(labels) == len(rows) else ', '.join(labels) + ': '}{_escape_markdown(note)}"
        for note, labels in labels_by_note.items()
    )


def _get_notes(run: Result) -> dict[str, list[str]]:
    hardware = run["hardware"]
    device = hardware["accelerator"] or f"{hardware['cpu']} ({hardware['cores']} cores)"
    versions = ", ".join(map(" ".join, run["versions"].items()))
    return {
        "source": [f"Published in {run['published']['source']}."] if run["published"] else [],
        "departures": run["departures"],
        "notes": run["notes"],
        "environment": [f"Trained on {device} in {hardware['precision']}, with {versions}."],
    }


def _label_rows(rows: list[Row]) -> dict[str, Row]:
    """Labels each row with its method, numbered if several rows have the same one."""
    names = [_escape_markdown(row[0]["settings"]["method"]) for row in rows]
    return {
        f"{name} #{names[: index + 1].count(name)}" if names.count(name) > 1 else name: rows[index]
        for index, name in enumerate(names)
    }


def _format_run_columns(row: Row) -> list[str]:
    settings = row[0]["settings"]
    splits = sorted({run["settings"]["split"] for run in row})
    seed_count = len({run["settings"]["seed"] for run in row})
    runs = f"split{'s' * (len(splits) > 1)} {' '.join(map(str, splits))}"
    runs += f", {seed_count} seeds" * (seed_count > 1)
    epochs = settings["recipe"]["epochs"] or "auto"
    return [_escape_markdown(settings["encoder"]), str(epochs), runs]


def _format_training_time(row: Row) -> str:
    durations = [run["training_seconds"] for run in row if not run["resumed"]]
    return f"{statistics.median(durations):.0f}" if durations else "resumed"


def _format_cell(row: Row, test_set: str, metric: str, sweep_index: int | None = None) -> str:
    if test_set not in row[0]["metrics"]:
        return "not run"
    values = [run["metrics"][test_set][metric] for run in row]
    published = _get_published_value(row[0], test_set, metric)
    if sweep_index is not None:
        values = [sweep[sweep_index] for sweep in values]
        published = published and published[sweep_index]
    cell = "undefined" if None in values else _format_mean(row, values, metric)
    return cell if published is None else f"{cell} ({published})"


def _format_effect(pairs: list[tuple[Result, Result]], test_set: str, metric: str) -> str:
    values = [[run["metrics"][test_set][metric] for run in pair] for pair in pairs]
    cell = "undefined"
    if all(None not in pair for pair in values):
        gains = [value - baseline for value, baseline in values]
        cell = _format_mean([run for run, _ in pairs], gains, metric, sign="+")
        cell += f", higher in {sum(gain > 0 for gain in gains)}"
    value, baseline = (_get_published_value(run, test_set, metric) for run in pairs[0])
    return cell if None in (value, baseline) else f"{cell} ({value - baseline:+.2f})"


def _format_mean(row: Row, values: list[float], metric: str, sign: str = "") -> str:
    mean, std = compute_mean_and_std(row, values)
    scale = 1 if metric in ("alignment", "uniformity") else 100
    return f"{scale * mean:{sign}.2f}" + ("" if std is None else f" ± {scale * std:.2f}")


def _get_published_value(run: Result, test_set: str, metric: str) -> Any:
    return run["published"] and run["published"]["metrics"].get(test_set, {}).get(metric)


def _render_table(headings: list[str], body: list[list[str]]) -> str:
    separator = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, separator, *body])


def _escape_markdown(text: str) -> str:
    """An underscore inside a word is not markup, and stays unescaped."""
    line = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|^[#>+-]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
