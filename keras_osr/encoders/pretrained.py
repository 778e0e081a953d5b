"""Pretrained encoders that include their resizing and pixel scaling."""

import inspect
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from keras_osr._core.types import Shape, Tensor
from keras_osr.encoders.resizing import BicubicResizing
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import build_argument_error, check_choice

DEFAULT_PRETRAINED = "hf://facebook/dinov2-small"
# DINOv2's native 518 px costs six times as much, and 112 px reduces accuracy substantially.
_IMAGE_SHAPE = (224, 224, 3)
_APPLICATIONS = {
    name.lower(): build for name, build in inspect.getmembers(keras.applications, callable)
}
# A network, and the transforms from unscaled pixels to its input.
_LoadedNetwork = tuple[keras.Model, list[Callable[[Tensor], Tensor]]]


def load_pretrained(
    source: StrPath | keras.Model = DEFAULT_PRETRAINED, input_shape: Shape | None = None
) -> keras.Model:
    """Loads a pretrained network as an encoder of unscaled pixels.

    Feature maps are averaged. For a transformer, the features are its class token.

    Args:
        source: A keras-hub preset, a `keras.applications` name, or a `.keras` file or Keras model
            that accepts pixels from 0 to 255.
        input_shape: Shape of one sample. The encoder resizes images and repeats grayscale images
            to three channels. Defaults to the network's input shape.

    Returns:
        A model from pixels in `[0, 255]` to features of shape `(num_samples, feature_dim)`.

    Raises:
        ValueError: If `source` cannot be loaded, is not an encoder with one input and one output,
            or is incompatible with `input_shape`.
        FileNotFoundError: If the `.keras` file does not exist.
        ImportError: If `source` is a preset and keras-hub is not installed.
    """
    try:
        network, preprocessing = _load_network(source)
    except (ValueError, FileNotFoundError, ImportError):
        raise
    except Exception as error:  # Downloads and corrupt files raise many exception types.
        reason = str(error).strip().rpartition("\n")[2][:300]
        raise ValueError(f"Cannot load the encoder {source}: {reason}") from error
    if (counts := (len(network.inputs), len(network.outputs))) != (1, 1):
        raise ValueError(f"`source` must have (1, 1) inputs and outputs. {source} has {counts}.")
    shape = tuple(network.inputs[0].shape[1:])
    if len(shape) == 3:
        shape = tuple(size or default for size, default in zip(shape, _IMAGE_SHAPE, strict=True))
    inputs = keras.Input(input_shape or shape, name="pixels")
    values = _resize_inputs(inputs, shape)
    for transform in preprocessing:
        values = transform(values)
    if isinstance(network, keras.Function):  # Its single input can be nested in a dict.
        values = keras.tree.pack_sequence_as(network.input, [values])
    (features,) = keras.tree.flatten(network(values))
    return keras.Model(inputs, _pool_features(features), name="pretrained_encoder")


def _load_network(source: StrPath | keras.Model) -> _LoadedNetwork:
    """Selects the loader for `source`."""
    if isinstance(source, keras.Model):
        return _check_encoder(source), []
    name = os.fspath(source)
    if name.endswith(".keras"):
        if not Path(name).is_file():
            raise FileNotFoundError(f"The encoder file {name} does not exist. Check the path.")
        return _check_encoder(keras.saving.load_model(name, compile=False)), []
    if name.lower() in _APPLICATIONS:
        return _load_application(_APPLICATIONS[name.lower()])
    if not ("://" in name or "_" in name or Path(name).is_dir()):  # Not a valid preset name.
        check_choice("encoder", name, ["compact", "vgg32", DEFAULT_PRETRAINED, *_APPLICATIONS])
    return _load_preset(name)


def _check_encoder(network: keras.Model) -> keras.Model:
    if not getattr(network, "inputs", None):
        raise build_argument_error("source", "start with `keras.Input`", network.name)
    last_layer = network.layers[-1]
    is_softmax = getattr(last_layer, "activation", None) is keras.activations.softmax
    if is_softmax or isinstance(last_layer, keras.layers.Softmax):
        hint = "Remove the head, or pass the classifier to `keras_osr.Recognizer`."
        raise build_argument_error("source", "output features, not a softmax", network.name, hint)
    return network


def _load_application(build: Callable[..., keras.Model]) -> _LoadedNetwork:
    network = build(include_top=False, weights="imagenet", input_shape=_IMAGE_SHAPE)
    # `preprocess_input` scales and shifts the channels, and can reverse them. Its outputs for
    # black, white and red determine that mapping, which built-in Keras layers then reproduce.
    probes = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], "float64").reshape(3, 1, 1, 3)
    module = sys.modules[build.__module__]
    black, white, red = module.preprocess_input(probes, data_format="channels_last").reshape(3, 3)
    scaling = keras.layers.Rescaling(((white - black) / 255).tolist(), black.tolist())
    is_reversed = red[0] == black[0]
    return network, [lambda x: keras.ops.flip(x, axis=-1), scaling] if is_reversed else [scaling]


def _load_preset(preset: str) -> _LoadedNetwork:
    try:
        import keras_hub
    except ImportError as error:
        raise ImportError(
            f"The encoder {preset} requires keras-hub, which failed to import ({error}). In "
            "keras-osr's source, run `pip install '.[pretrained]'`. Or train from scratch, on far "
            "more images, with `--encoder compact` (in Python, `encoder='compact'`)."
        ) from error
    options = {"image_shape": _IMAGE_SHAPE} if "dinov" in preset.lower() else {}
    network = keras_hub.models.Backbone.from_preset(preset, **options)
    if isinstance(network, keras_hub.models.DINOV2Backbone):
        network = _freeze_position_embeddings(network)
    converter = keras_hub.layers.ImageConverter.from_preset(preset)
    if converter is not None:
        scale, offset = converter.scale or 1.0, converter.offset or 0.0
    else:  # keras-hub does not read the scaling of most Transformers checkpoints.
        from huggingface_hub import hf_hub_download

        file = Path(preset) / "preprocessor_config.json"
        if not Path(preset).is_dir():
            file = Path(hf_hub_download(preset.removeprefix("hf://"), file.name))
        config = json.loads(file.read_text())
        mean, std = np.array(config["image_mean"]), np.array(config["image_std"])
        scale, offset = (1 / 255 / std).tolist(), (-mean / std).tolist()
    return network, [keras.layers.Rescaling(scale, offset)]


def _freeze_position_embeddings(network: keras.Model) -> keras.Model:
    """Stores DINOv2's position embeddings at the image size in use.

    They would otherwise be interpolated again on each load, with backend-dependent results.
    """
    config = {**network.get_config(), "position_embedding_shape": network.image_shape}
    copy = type(network).from_config(config)
    for target, weight in zip(copy.weights, network.weights, strict=True):
        is_table = weight is network.embeddings.position_embeddings
        target.assign(network.embeddings.interpolated_position_embeddings if is_table else weight)
    return copy


def _resize_inputs(inputs: Tensor, shape: Shape) -> Tensor:
    values = inputs
    if len(shape) == 3 and len(values.shape) == 3:
        values = keras.layers.Reshape((*values.shape[1:], 1))(values)
    if len(shape) == 3 and len(values.shape) == 4:
        if values.shape[1:3] != shape[:2]:
            is_static = None not in values.shape[1:]
            values = (BicubicResizing if is_static else keras.layers.Resizing)(*shape[:2])(values)
        if values.shape[3] == 1 and shape[2] == 3:
            values = keras.layers.Concatenate()([values] * 3)
    sizes = zip(values.shape[1:], shape, strict=False)
    if len(values.shape) != len(shape) + 1 or any(b not in (a, None) for a, b in sizes):
        constraint = f"be compatible with the encoder's shape {shape}, with channels last"
        raise build_argument_error("input_shape", constraint, inputs.shape[1:])
    return values


def _pool_features(features: Tensor) -> Tensor:
    if len(features.shape) == 4:
        return keras.layers.GlobalAveragePooling2D()(features)
    if len(features.shape) == 3:
        num_tokens = features.shape[1]
        # A square number of tokens is a patch grid without a class token.
        if num_tokens is None or math.isqrt(num_tokens) ** 2 == num_tokens:
            return keras.layers.GlobalAveragePooling1D()(features)
        return keras.layers.Flatten()(keras.layers.Cropping1D((0, num_tokens - 1))(features))
    return features
