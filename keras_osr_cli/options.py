"""The parameter types, options and output path check that the commands share."""

import tempfile
from pathlib import Path

import click

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
INPUT_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Hide the progress bars.")


def check_output_path(path: Path | None, other_path: Path | None = None) -> None:
    """Raises before any work is done if `path` is not writable or equals `other_path`."""
    if path is None:
        return
    if other_path and path.resolve() == other_path.resolve():
        raise click.UsageError(f"The output {path} is also another argument. Choose another path.")
    parent = next(directory for directory in path.resolve().parents if directory.exists())
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from error
