"""Keeps errors, warnings and progress on stderr, without tracebacks."""

import logging
import os
import sys
import warnings
from contextlib import AbstractContextManager, redirect_stdout

import click


class ErrorHandlingGroup(click.Group):
    """Converts input, file and import errors to one message and exit code 1."""

    def invoke(self, ctx: click.Context) -> object:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except BrokenPipeError:  # For example after `| head`. Click exits silently.
            raise
        except (ValueError, OSError, ImportError) as error:
            if os.environ.get("KERAS_OSR_TRACEBACK"):
                raise
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(130)  # The shell convention: 128 + SIGINT.


def redirect_stdout_to_stderr() -> AbstractContextManager[object]:
    """Reserves stdout for results: Keras prints its progress there."""
    return redirect_stdout(sys.stderr)


def _show_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    click.echo(f"Warning: {message}", err=True)
