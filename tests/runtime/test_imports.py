import subprocess
import sys

# A subprocess, because this process has already imported Keras.
SCRIPT = """
import importlib, pkgutil, sys
import keras_osr_runtime
from keras_osr_cli import main

for arguments in [[], *([name] for name in main.commands)]:
    assert main([*arguments, "--help"], "keras-osr", standalone_mode=False) == 0
assert "numpy" not in sys.modules
for module in pkgutil.walk_packages(keras_osr_runtime.__path__, "keras_osr_runtime."):
    print(importlib.import_module(module.name).__name__)
imported = {"keras", "keras_osr", "tensorflow", "jax", "torch"} & sys.modules.keys()
assert not imported, imported
"""


def test_runtime_modules_and_cli_help_do_not_import_keras():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "keras_osr_runtime.image_files" in result.stdout
    assert "Usage: keras-osr train" in result.stdout
