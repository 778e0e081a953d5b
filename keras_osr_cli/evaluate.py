"""`keras-osr evaluate`."""

import json
import math
from pathlib import Path

import click

from keras_osr_cli.errors import redirect_stdout_to_stderr
from keras_osr_cli.model_loading import load_recognizer
from keras_osr_cli.options import (
    INPUT_DIRECTORY,
    INPUT_FILE,
    OUTPUT_FILE,
    check_output_path,
    quiet_option,
)
from keras_osr_runtime.atomic_write import write_atomically

_METRIC_TITLES = {"accuracy": "Accuracy", "auroc": "AUROC", "oscr": "OSCR", "macro_f1": "Macro-F1"}


@click.command()
@click.argument("model", type=INPUT_FILE)
@click.argument("directory", metavar="FOLDER", type=INPUT_DIRECTORY)
@click.option("--report", type=OUTPUT_FILE, help="Write a self-contained HTML report to this file.")
@click.option("--json", "json_path", type=OUTPUT_FILE, help="Write all metrics to this file.")
@quiet_option
def evaluate(
    model: Path, directory: Path, report: Path | None, json_path: Path | None, quiet: bool
) -> None:
    """Evaluate MODEL on the test images in FOLDER.

    FOLDER has one subdirectory per class. A subdirectory that is not named after a known class
    contains unknown samples.
    """
    if any(path and path.suffix == ".keras" for path in (report, json_path)):
        raise click.UsageError("--report and --json must not end in .keras, which denotes a model.")
    check_output_path(report, json_path)
    check_output_path(json_path)
    with redirect_stdout_to_stderr():
        import keras_osr as osr

        evaluation = osr.report.summarize(load_recognizer(model), directory, verbose=not quiet)
        if json_path:
            with write_atomically(json_path) as temporary_path:
                temporary_path.write_text(json.dumps(evaluation.to_dict(), indent=2) + "\n")
        if report:
            osr.report.write_html(evaluation, report)
    click.echo(evaluation)
    if evaluation.unknown_indices:
        click.echo(f"Unknown directories: {', '.join(evaluation.unknown_indices)}")
    for key, title in _METRIC_TITLES.items():
        value = evaluation.metrics[key]
        click.echo(f"{title:22}{'undefined' if math.isnan(value) else f'{value:6.1%}'}")
