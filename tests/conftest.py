import gc
import os
import subprocess
import sys

# A GPU would otherwise multiply float32 matrices with a 10-bit mantissa.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
os.environ.setdefault("MPLBACKEND", "agg")

import keras
import pytest

import keras_osr as osr


@pytest.fixture(scope="session", autouse=True)
def disable_dataset_autotuning():
    """Disables tf.data autotuning in the datasets that Keras builds from arrays.

    Deleting an iterator waits for its autotuning thread, which can take seconds in each epoch.
    """
    with pytest.MonkeyPatch.context() as monkeypatch:
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            def create_options(options_class=tf.data.Options):
                options = options_class()
                options.autotune.enabled = False
                return options

            monkeypatch.setattr(tf.data, "Options", create_options)
        yield


@pytest.fixture(scope="session")
def digits():
    return osr.data.load_digits()


@pytest.fixture(scope="session")
def run_python(pytestconfig):
    """Returns a function that runs Python in a new process on this backend and returns stdout."""

    def run_process(*arguments, cwd=None, **environment_variables):
        paths = [str(pytestconfig.rootpath), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment_variables}
        environment["KERAS_BACKEND"] = keras.backend.backend()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout[-6000:] + process.stderr[-3000:]
        return process.stdout

    return run_process


def pytest_ignore_collect(collection_path):
    """Prevents doctest collection from importing the scripts in the test directories."""
    is_script = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    return is_script or None


def pytest_collection_finish():
    """Excludes the imported libraries' objects from the garbage collections that tracing causes."""
    gc.freeze()
