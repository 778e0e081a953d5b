"""`keras-osr train`."""

from pathlib import Path
from typing import Any

import click

from keras_osr_cli.errors import redirect_stdout_to_stderr
from keras_osr_cli.options import INPUT_DIRECTORY, OUTPUT_FILE, check_output_path, quiet_option


@click.command()
@click.argument("directory", metavar="FOLDER", type=INPUT_DIRECTORY)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The .keras file to write.")
@click.option("--method", help="A name in keras_osr.methods.NAMES. Default: compass.")
@click.option(
    "--encoder",
    default="auto",
    help="compact or vgg32 (trained from scratch), a keras-hub preset, a keras.applications name "
    "such as ResNet50, or a .keras file. Default: a frozen DINOv2-small.",
)
@click.option("--fine-tune", is_flag=True, help="Also train a pretrained encoder. Much slower.")
@click.option("--scorer", default="auto", help="A scorer name. Default: automatic selection.")
@click.option(
    "--epochs", type=click.IntRange(1), help="Training epochs, if the encoder is trained."
)
@click.option(
    "--accept-rate", default=0.95, show_default=True, help="Fraction of known images to accept."
)
@click.option("--confidence", type=float, help="Probability that the accept rate is reached.")
@click.option(
    "--image-size", type=click.IntRange(8, 2048), help="In pixels. Default: the encoder's."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--checkpoint-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save checkpoints in this directory, and resume from them.",
)
@quiet_option
def train(directory: Path, output: Path, quiet: bool, **options: Any) -> None:
    """Train on FOLDER, with one subdirectory of images per class."""
    if output.suffix != ".keras":
        raise click.BadParameter(f"must end in .keras. Received: {output}.", param_hint="-o")
    check_output_path(output, Path(options["encoder"]))
    with redirect_stdout_to_stderr():
        import keras_osr as osr

        recognizer = osr.train(directory, verbose=int(not quiet), **options)
        recognizer.save(output)
    click.echo(f"{recognizer.training_summary}\nSaved {output}.")
