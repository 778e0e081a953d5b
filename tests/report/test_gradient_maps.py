import keras
import numpy as np
import pytest
from keras import layers

from keras_osr import report
from keras_osr.layers import ReciprocalPoints
from keras_osr.models import Recognizer

X = np.random.default_rng(0).normal(size=(3, 6, 5, 4)).astype("float32")
KERNEL = np.random.default_rng(1).normal(size=(4, 3)).astype("float32")


def normalize_heatmaps(heatmaps):
    heatmaps = np.maximum(heatmaps, 0)
    return heatmaps / heatmaps.max(axis=(1, 2), keepdims=True)


def compute_class_activation(maps, classes):
    """Under average pooling and a linear head, Grad-CAM is the class's weights on the map."""
    return normalize_heatmaps(np.einsum("nhwk,kn->nhw", maps, KERNEL[:, classes]))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def build_identity_convolution(**options):
    return layers.Conv2D(4, 1, kernel_initializer=keras.initializers.Constant(np.eye(4)), **options)


def build_head(**options):
    return layers.Dense(3, kernel_initializer=keras.initializers.Constant(KERNEL), **options)


@pytest.fixture(scope="module")
def model():
    pool = layers.GlobalAveragePooling2D(keepdims=True)
    blocks = [build_identity_convolution(name="conv"), layers.ReLU(), pool, layers.Flatten()]
    encoder = keras.Sequential([keras.Input((6, 5, 4)), keras.Sequential(blocks[:2]), *blocks[2:]])
    return keras.Sequential([keras.Input((6, 5, 4)), encoder, build_head(activation="softmax")])


def test_nested_encoder_with_softmax_matches_class_activation(model):
    maps = np.maximum(X, 0)
    expected = compute_class_activation(maps, (maps.mean(axis=(1, 2)) @ KERNEL).argmax(axis=1))
    assert_close(report.grad_cam(model, X), expected)
    assert_close(report.grad_cam(Recognizer(model, "max_logit"), X[1]), expected[1:2])
    assert_close(
        report.grad_cam(model, X, [2, 0, 1], batch_size=2),
        compute_class_activation(maps, [2, 0, 1]),
    )


@pytest.mark.every_backend
def test_named_layer_receives_gradients_through_later_layers(model):
    weights = KERNEL[:, 1] * (X > 0).mean(axis=(1, 2), keepdims=True)
    assert_close(
        report.grad_cam(model, X, 1, layer="conv"), normalize_heatmaps((X * weights).sum(axis=-1))
    )


def test_residual_branch_matches_class_activation():
    images = keras.Input((None, None, 4))
    maps = images + build_identity_convolution(name="branch")(images)
    model = keras.Model(images, build_head()(layers.GlobalAveragePooling2D()(maps)))
    assert_close(
        report.grad_cam(model, X, 0, layer="branch"), compute_class_activation(X, [0, 0, 0])
    )


@pytest.mark.every_backend
def test_half_precision_reciprocal_points_match_numpy():
    encoder = [build_identity_convolution(dtype="mixed_float16"), layers.GlobalAveragePooling2D()]
    points = ReciprocalPoints(3, initializer=keras.initializers.Constant(KERNEL.T))
    model = keras.Sequential([keras.Input((6, 5, 4)), *encoder, points])
    weights = (X.mean(axis=(1, 2), keepdims=True) - KERNEL[:, 2]) / 2 - KERNEL[:, 2]
    assert_close(report.grad_cam(model, X, 2), normalize_heatmaps((X * weights).sum(axis=-1)))


def test_invalid_model_or_classes_raise(model):
    flat = keras.Sequential(
        [keras.Input((6, 5, 4)), layers.Rescaling(2), layers.Flatten(), layers.Dense(2)]
    )
    with pytest.raises(ValueError, match="requires a convolutional feature map"):
        report.grad_cam(flat, X)
    with pytest.raises(ValueError, match="unknown has no logit"):
        report.grad_cam(model, X, -1)
    with pytest.raises(ValueError, match="from 0 to 2"):
        report.grad_cam(model, X, 3)
