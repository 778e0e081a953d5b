"""Names result files, locks unfinished runs, and describes the environment of a run."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import keras
import numpy as np

from keras_osr._core.devices import get_accelerator, get_training_policy
from keras_osr._core.version import __version__
from keras_osr.methods.recipe_hash import hash_json
from keras_osr_runtime.benchmark_results import Result, Settings, read_result


def get_result_path(output_directory: Path, settings: Settings) -> Path:
    method = re.sub(r"[^\w+-]+", "_", settings["method"])
    name = f"{method}-split{settings['split']}-seed{settings['seed']}-{hash_json(settings)}.json"
    return output_directory / settings["benchmark"] / name


def read_matching_result(path: Path, settings: Settings) -> Result:
    result = read_result(path)
    if result["settings"] != settings:
        raise ValueError(f"The settings in {path} must match its file name. Move it and rerun.")
    return result


@contextmanager
def try_lock_directory(directory: Path) -> Iterator[bool]:
    """Yields whether the lock was acquired. If so, `directory` is removed when the block succeeds.

    The operating system releases the lock of a killed process.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / "lock").acquire(blocking=False)
    # The other two errors occur if the owner removes the directory at this moment.
    except (filelock.Timeout, FileNotFoundError, FileExistsError):
        yield False
        return
    with lock:
        yield True
    shutil.rmtree(directory, ignore_errors=True)


def get_versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "keras_osr": __version__,
        "keras": keras.__version__,
        backend: str(__import__(backend).__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
    }


def describe_hardware() -> dict[str, str | int | None]:
    accelerator, cpu_info = get_accelerator(), Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return {
        "accelerator": accelerator.name if accelerator else None,
        "cpu": match[1] if match else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "precision": get_training_policy(),
    }
