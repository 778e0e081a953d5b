"""`keras-osr predict`."""

import csv
import io
import os
import sys
from pathlib import Path

import click

from keras_osr_cli.errors import redirect_stdout_to_stderr
from keras_osr_cli.model_loading import load_recognizer
from keras_osr_cli.options import INPUT_FILE, quiet_option


@click.command()
@click.argument("model", type=INPUT_FILE)
@click.argument("photos", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@quiet_option
def predict(model: Path, photos: tuple[Path, ...], quiet: bool) -> None:
    """Classify image files or directories, and write CSV to stdout.

    The columns are path, label (a class name, or "unknown"), closest, score and p_value. Unreadable
    images are reported on stderr and skipped, and the exit code is then 1.
    """
    with redirect_stdout_to_stderr():
        from tqdm import tqdm

        from keras_osr.data import list_image_files, load_image_batches
        from keras_osr.data.image_directory import check_pixel_range

        recognizer = load_recognizer(model)
    files_by_source = {source: list_image_files(source) for source in photos}
    paths = [path for source in photos for path in files_by_source[source]]
    # On a terminal, the rows show the progress, and a progress bar would interleave with them.
    hide_progress = quiet or sys.stdout.isatty()
    progress = tqdm(desc="Predicting", total=len(paths), unit=" images", disable=hide_progress)
    errors = []

    def log_error(error: object) -> None:
        errors.append(error)
        progress.write(str(error), file=sys.stderr)

    with progress:
        for source, files in files_by_source.items():
            if not files:
                log_error(f"{source}: the directory contains no images.")
        _write_row("path", "label", "closest", "score", "p_value")
        class_names, shape = recognizer.class_names, recognizer.input_shape[1:]
        for batch_paths, images in load_image_batches(paths, shape, on_error=log_error):
            check_pixel_range(images, recognizer.input_range)
            result = recognizer.recognize(images)
            for index, path in enumerate(batch_paths):
                _write_row(
                    _escape_formula(path, prefix=f".{os.sep}"),
                    _escape_formula(result.names[index]),
                    _escape_formula(class_names[result.closest[index]]),
                    result.scores[index],
                    f"{result.p_values[index]:.6g}",
                )
            progress.update(len(images))
    if errors:
        raise click.ClickException(f"Skipped {len(errors)} input(s). See the errors above.")


def _escape_formula(value: object, prefix: str = "'") -> str:
    """Prefixes text that a spreadsheet would evaluate. The prefix "./" keeps a path valid."""
    text = str(value)
    is_formula = text.startswith(("=", "+", "-", "@")) or text[:1].isspace()
    return prefix + text if is_formula and not isinstance(value, int | float) else text


def _write_row(*cells: object) -> None:
    line = io.StringIO()
    csv.writer(line).writerow(cells)  # The default terminator makes it quote both "\r" and "\n".
    # Write bytes, so that file names are preserved under any terminal encoding.
    click.echo(line.getvalue().removesuffix("\r\n").encode("utf-8", "surrogateescape"))
