import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from keras_osr import encoders


@pytest.mark.parametrize(
    ("variant", "slope"),
    [pytest.param("arpl", 0.2, marks=pytest.mark.every_backend), ("sphor", 0.0)],
)
def test_vgg32_matches_numpy_reference(variant, slope):
    model = encoders.vgg32(variant=variant, mean=[120, 110, 100], std=[60, 50, 40], seed=0)
    image = np.random.default_rng(0).uniform(0, 255, (32, 32, 3))
    x, weights = (image - [120, 110, 100]) / [60, 50, 40], model.get_weights()
    for block in range(9):
        kernel, scale, offset, mean, variance = weights[5 * block : 5 * block + 5]
        stride = 2 if block % 3 == 2 else 1
        windows = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
        x = np.einsum("hwcij,ijco->hwo", windows[::stride, ::stride], kernel, optimize=True)
        x = (x - mean) / np.sqrt(variance + 1e-5) * scale + offset
        x = np.maximum(x, slope * x)
    assert_allclose(model.predict_on_batch(image[None])[0], x.mean((0, 1)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("build", [encoders.compact, encoders.vgg32])
@pytest.mark.parametrize("shape", [(8, 8, 1), (64, 75, 3)])
def test_encoder_outputs_128_features_at_any_image_size(build, shape):
    assert build(shape).output_shape == (None, 128)


def test_seed_determines_weights_and_layers_differ():
    first, repeated, other = (encoders.compact(width=4, seed=s).get_weights() for s in (0, 0, 1))
    assert all((a == b).all() for a, b in zip(first, repeated, strict=True))
    assert (first[0] != other[0]).any()
    assert (first[10] != first[15]).any()


def test_missing_channel_axis_raises_value_error():
    with pytest.raises(ValueError, match=r"input_shape=\(28, 28\).*last axis of 1"):
        encoders.compact((28, 28))
