"""`keras-osr table`."""

from pathlib import Path

import click

from keras_osr_cli.options import INPUT_DIRECTORY, INPUT_FILE
from keras_osr_runtime.atomic_write import write_atomically
from keras_osr_runtime.benchmark_results import read_results
from keras_osr_runtime.benchmark_tables import render_results

START, END = "<!-- keras-osr table: start -->", "<!-- keras-osr table: end -->"


@click.command()
@click.argument("directory", type=INPUT_DIRECTORY)
@click.option(
    "--update",
    type=INPUT_FILE,
    help=f"Rewrite this Markdown file between the lines {START} and {END}.",
)
def table(directory: Path, update: Path | None) -> None:
    """Render the results of `keras-osr benchmark` in DIRECTORY as Markdown."""
    tables = render_results(read_results(directory))
    if update:
        _replace_between_markers(update, tables)
    else:
        click.echo(tables, nl=False)


def _replace_between_markers(path: Path, tables: str) -> None:
    text = path.read_bytes().decode()
    if text.count(START) != 1 or text.count(END) != 1 or text.index(END) < text.index(START):
        raise ValueError(f"--update {path} must contain {START} and then {END}, once each.")
    block = f"{START}\n\n{tables}\n{END}".replace("\n", "\r\n" if "\r\n" in text else "\n")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes((text.split(START)[0] + block + text.split(END)[1]).encode())
