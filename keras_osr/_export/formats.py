"""Validates an export request, and writes the model in the requested format."""

import importlib.util
import textwrap
from pathlib import Path

import keras

from keras_osr._core.types import Tensor
from keras_osr._export.onnx import write_onnx
from keras_osr_runtime.atomic_write import write_atomically
from keras_osr_runtime.validation import check_choice

_EXTENSION_FORMATS = {".onnx": "onnx", ".tflite": "litert"}
# For each format, the supported backends and the packages that they require.
_REQUIREMENTS: dict[str, dict[str, list[str]]] = {
    "tf_saved_model": {"tensorflow": [], "jax": ["tensorflow"]},
    "onnx": {
        "tensorflow": ["onnx", "onnxruntime", "tf2onnx"],
        "jax": ["onnx", "onnxruntime", "jax2onnx"],
        "torch": ["onnx", "onnxruntime", "onnxscript"],
    },
    "litert": {"tensorflow": []},
}


def export_model(model: keras.Model, inputs: Tensor, path: Path, format: str | None) -> None:
    """Exports `model`, which maps tensors like the symbolic `inputs` to a label and a score."""
    format = _EXTENSION_FORMATS.get(path.suffix, "tf_saved_model") if format is None else format
    _check_format(format)
    _check_path(path, format)
    specs = keras.tree.map_structure(
        lambda x: keras.InputSpec(x.dtype, (None, *x.shape[1:]), name=x.name), inputs
    )
    with write_atomically(path) as temporary_path:
        try:
            if format == "onnx":
                write_onnx(model, specs, temporary_path)
            else:
                _write_tensorflow_format(model, specs, temporary_path, format)
        except (OSError, ImportError):
            raise
        except Exception as error:  # Each converter has its own error types, with long messages.
            raise ValueError(
                f"This network and scorer cannot be exported to {format} on "
                f"{keras.backend.backend()}: {textwrap.shorten(str(error), 400)}\nTry another "
                "`format`, the TensorFlow backend, or a layer or scorer without that operation."
            ) from error
        if path.is_dir():  # A rename can replace a directory only if it is empty.
            path.resolve().rename(f"{temporary_path}.old")


def _check_format(format: str) -> None:
    backend = keras.backend.backend()
    packages = _REQUIREMENTS[check_choice("format", format, _REQUIREMENTS)].get(backend)
    if packages is None:
        raise ValueError(
            f"`format={format!r}` is not supported on the {backend} backend. Save the recognizer "
            "as a .keras file, then load and export it with KERAS_BACKEND=tensorflow."
        )
    if missing := " ".join(name for name in packages if not importlib.util.find_spec(name)):
        raise ImportError(f"`format={format!r}` on {backend} requires `pip install {missing}`.")


def _check_path(path: Path, format: str) -> None:
    if format == "litert" and path.suffix != ".tflite":
        raise ValueError(f"`filepath` must end in .tflite for LiteRT. Received: {path}.")
    if path.suffix == ".keras":
        raise ValueError(f"`filepath` must not end in .keras. Received: {path}. Use `save`.")
    if format != "tf_saved_model":
        if path.is_dir():
            raise ValueError(f"`filepath` must be a file for {format}. Received: directory {path}.")
    elif path.exists() and not _contains_only_saved_model(path):
        raise ValueError(
            "`filepath` must be a new or empty directory or a SavedModel, because it is replaced. "
            f"Received: {path}, which has other content."
        )


def _contains_only_saved_model(path: Path) -> bool:
    names = {entry.relative_to(path).as_posix() for entry in path.rglob("*")}
    names -= {"saved_model.pb", "fingerprint.pb", "assets", "variables"}
    return path.is_dir() and all(name.startswith("variables/variables.") for name in names)


def _write_tensorflow_format(model: keras.Model, specs: Tensor, path: Path, format: str) -> None:
    import tensorflow as tf

    # Keras would also allow TensorFlow's ops, which the plain LiteRT runtime cannot load.
    target_spec = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}
    options = {"target_spec": target_spec} if format == "litert" else {}
    model.export(str(path), format, verbose=False, input_signature=[specs], **options)
