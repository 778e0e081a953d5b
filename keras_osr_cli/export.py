"""`keras-osr export`."""

import json
from pathlib import Path

import click

from keras_osr_cli.errors import redirect_stdout_to_stderr
from keras_osr_cli.model_loading import load_recognizer
from keras_osr_cli.options import INPUT_FILE, check_output_path


@click.command()
@click.argument("model", type=INPUT_FILE)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, help="The output path."
)
@click.option(
    "--format",
    type=click.Choice(["onnx", "litert", "tf_saved_model"]),
    help="Default: onnx for a .onnx file, litert for a .tflite file, otherwise tf_saved_model.",
)
def export(model: Path, output: Path, format: str | None) -> None:
    """Export MODEL for a runtime without Keras. Prints its inputs and outputs."""
    check_output_path(output, model)
    with redirect_stdout_to_stderr():
        recognizer = load_recognizer(model)
        recognizer.export(output, format)
    click.echo(
        f"Saved {output}.\n"
        f"Input: shape {recognizer.input_shape}; images are unscaled pixels, 0 to 255.\n"
        'Outputs: "score", and "label", which is -1 for unknown or an index into\n'
        + json.dumps(recognizer.class_names, ensure_ascii=False)
    )
