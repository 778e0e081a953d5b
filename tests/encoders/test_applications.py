"""Tests of `load_pretrained` that require no download."""

import keras
import numpy as np
import pytest

from keras_osr.encoders import load_pretrained, pretrained

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)


def extract_features(model, x):
    return keras.ops.convert_to_numpy(model(x))


@pytest.mark.parametrize(
    ("name", "module_name"),
    [
        ("ResNet50", "resnet"),
        ("mobilenetv2", "mobilenet_v2"),
        ("DenseNet121", "densenet"),
        ("EfficientNetB0", "efficientnet"),
    ],
)
def test_saved_application_includes_its_preprocessing(name, module_name, monkeypatch, tmp_path):
    def build(include_top, weights, input_shape):
        assert (include_top, weights) == (False, "imagenet")
        return keras.Sequential([keras.Input(input_shape), keras.layers.MaxPooling2D(8)])

    build.__module__ = pretrained._APPLICATIONS[name.lower()].__module__
    monkeypatch.setitem(pretrained._APPLICATIONS, name.lower(), build)
    load_pretrained(name).save(tmp_path / "encoder.keras")
    scaled = getattr(keras.applications, module_name).preprocess_input(PIXELS.astype("float32"))
    expected = scaled.reshape(2, 28, 8, 28, 8, 3).max(axis=(2, 4)).mean(axis=(1, 2), dtype=float)
    features = extract_features(keras.saving.load_model(tmp_path / "encoder.keras"), PIXELS)
    np.testing.assert_allclose(features, expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 1), (20, 20, 3)])
def test_encoder_resizes_images_and_repeats_grayscale(shape):
    network = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten()])
    features = extract_features(load_pretrained(network, shape), np.full((1, *shape), 7.0))
    np.testing.assert_allclose(features, np.full((1, 192), 7.0), rtol=1e-6)


@pytest.mark.parametrize(("num_tokens", "expected"), [(5, 0), (4, 1.5)])
def test_pooling_selects_class_token_or_averages_patches(num_tokens, expected):
    network = keras.Sequential([keras.Input((num_tokens, 1)), keras.layers.Identity()])
    assert extract_features(load_pretrained(network), np.arange(num_tokens)[None, :, None]) == [
        [expected]
    ]


def test_download_error_names_the_encoder(monkeypatch):
    def build(**options):
        raise Exception("URL fetch failure")

    monkeypatch.setitem(pretrained._APPLICATIONS, "vgg16", build)
    with pytest.raises(ValueError, match="Cannot load the encoder VGG16: URL fetch failure"):
        load_pretrained("VGG16")


def test_invalid_encoder_raises_value_error():
    classifier = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    with pytest.raises(ValueError, match="not a softmax"):
        load_pretrained(classifier)
    with pytest.raises(ValueError, match=r"must start with `keras\.Input`"):
        load_pretrained(keras.Sequential([keras.layers.Dense(2)]))
    with pytest.raises(ValueError, match=r"shape \(4,\).*input_shape=\(8, 8, 3\)"):
        load_pretrained(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), (8, 8, 3))
    inputs = keras.Input((4,))
    with pytest.raises(ValueError, match=r"inputs and outputs.*has \(1, 2\)"):
        load_pretrained(keras.Model(inputs, [inputs + 1, inputs + 2]))
