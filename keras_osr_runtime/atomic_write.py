"""Atomic file replacement."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_osr_runtime.types import StrPath


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path and atomically renames it to `path` on success.

    If the block raises, `path` is unchanged. An existing file's permissions are preserved.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tmp-") as directory:
        temporary_path = Path(directory) / path.name
        yield temporary_path
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
