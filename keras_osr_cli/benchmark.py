"""`keras-osr benchmark`."""

import json
from pathlib import Path
from typing import Any

import click

from keras_osr_cli.errors import redirect_stdout_to_stderr
from keras_osr_cli.options import INPUT_DIRECTORY
from keras_osr_runtime.benchmark_tables import render_results

_VARIADIC_OPTIONS = ("--method", "--splits", "--set")


class _VariadicOptionCommand(click.Command):
    """Parses `--splits 0 1` as `--splits 0 --splits 1`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        option = None
        for arg in args:
            if arg.startswith("-"):
                option = arg.partition("=")[0]
            elif option in _VARIADIC_OPTIONS and expanded_args[-1] != option:
                expanded_args.append(option)
            expanded_args.append(arg)
        return super().parse_args(ctx, expanded_args)


def _parse_overrides(_: click.Context, __: click.Parameter, pairs: list[str]) -> dict[str, object]:
    overrides = {}
    for pair in pairs:
        field, _separator, value = pair.partition("=")
        if not (field and value):
            raise click.BadParameter(f"must be FIELD=VALUE, as in cd_weight=2. Received: {pair!r}.")
        try:
            overrides[field] = json.loads(value.lower())
        except ValueError:
            overrides[field] = value
    return overrides


@click.command(cls=_VariadicOptionCommand)
@click.argument("names", nargs=-1, required=True)
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="METHOD...",
    help="Names in keras_osr.methods.NAMES, or file.py:recipe. Default: sphor, and arpl+cd for "
    "the ratios.",
)
@click.option("--encoder", default="compact", show_default=True, help="The papers use vgg32.")
@click.option("--splits", type=int, multiple=True, metavar="N...", help="0 to 4. Default: all.")
@click.option("--epochs", type=click.IntRange(1), help="Default: the recipe's.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--limit", type=click.IntRange(1), help="Maximum number of training images.")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="FIELD=VALUE...",
    callback=_parse_overrides,
    help="Override fields of the recipe.",
)
@click.option(
    "--data-dir", type=INPUT_DIRECTORY, help="Read .npz files here, not tensorflow-datasets."
)
@click.option("--download/--no-download", default=True, help="Let tensorflow-datasets download.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="results", show_default=True
)
@click.option("--note", "notes", multiple=True, help="A note to show below the table.")
@click.option("--quiet", is_flag=True, help="Hide the progress output.")
def benchmark(
    names: list[str], methods: list[str], splits: list[int], quiet: bool, **options: Any
) -> None:
    """Run methods on published benchmarks, and print the table.

    Each finished split is saved in --out and not run again; a killed run resumes. NAMES precede
    the options. Benchmarks that train on the same data share one model:

    \b
    Detection   mnist svhn cifar10 cifar+10 cifar+50 tiny_imagenet fashion_mnist
    OOD         cifar10_ood
    Macro-F1    mnist_f1 cifar10_f1
    Closed set  cifar10_closed tiny_imagenet_closed
    Ablations   cifar10_ablation tiny_imagenet_ablation cifar10_ood_ablation
    Ratios      tiny_imagenet_ratios
    """
    from keras_osr.protocols import run_benchmark

    with redirect_stdout_to_stderr():
        results = run_benchmark(
            names, methods or None, splits=splits or None, verbose=int(not quiet), **options
        )
    click.echo(render_results(results), nl=False)
