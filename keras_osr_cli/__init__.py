"""The `keras-osr` command: it parses arguments, calls the library and prints.

It is outside `keras_osr`, whose import loads Keras, so that `--help` is fast. For the same reason,
each command imports the library inside its function.
"""

import click

from keras_osr_cli import benchmark, demo, evaluate, export, predict, table, train
from keras_osr_cli.errors import ErrorHandlingGroup

_COMMANDS = [train.train, predict.predict, evaluate.evaluate, export.export]
_COMMANDS += [benchmark.benchmark, table.table, demo.demo]


@click.group(cls=ErrorHandlingGroup, commands=_COMMANDS)
@click.version_option(package_name="keras-osr")
def main() -> None:
    """Train and run classifiers that reject inputs of unknown classes."""
