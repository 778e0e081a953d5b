import keras
import numpy as np
import pytest
from keras.ops import convert_to_numpy
from numpy.testing import assert_allclose, assert_array_equal

from keras_osr.layers.rotation import AlignRotationLogits, Rotate90, RotateBatch


@pytest.mark.parametrize("k", range(4))
@pytest.mark.parametrize("flip", [False, True])
def test_rotate90_from_stored_config_matches_numpy(k, flip):
    config = Rotate90(k, flip_horizontal=flip).get_config()
    assert (config["quarters"], config["mirror"]) == (k, flip)
    images = np.arange(36, dtype="float32").reshape(2, 3, 3, 2)
    expected = np.rot90(images, k, (1, 2))[:, :, :: -1 if flip else 1]
    assert_array_equal(convert_to_numpy(Rotate90.from_config(config)(images)), expected)


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("shape", "rotations"), [((5, 5, 3), [0, 1, 0, 2, 0, 3, 0, 1]), ((3, 5, 1), [0, 2] * 4)]
)
def test_aligned_logits_match_rotation_of_each_sample(shape, rotations):
    images = np.random.default_rng(0).uniform(0, 255, (8, *shape)).astype("float32")
    expected = [np.rot90(image, k) for image, k in zip(images, rotations, strict=True)]
    assert_array_equal(convert_to_numpy(RotateBatch()(images)), expected)

    distinct_rotations, class_logits = sorted(set(rotations)), [0.1, 0.2, 0.3]
    logits = np.tile(np.add.outer(distinct_rotations, class_logits).ravel(), (8, 1))
    aligned = convert_to_numpy(AlignRotationLogits(len(distinct_rotations))(logits))
    assert_allclose(aligned[:, :3], np.add.outer(rotations, class_logits), rtol=1e-6)
    assert_allclose(np.sort(aligned), logits, rtol=1e-6)


@pytest.mark.every_backend
@pytest.mark.skipif(keras.backend.backend() != "torch", reason="requires torch's meta device")
def test_rotation_layers_run_on_non_cpu_device():
    """Like a GPU, torch's meta device does not support arithmetic with a NumPy array."""
    with keras.device("meta"):
        images = RotateBatch()(keras.ops.ones((8, 5, 5, 3)))
        logits = AlignRotationLogits(4)(keras.ops.ones((8, 12)))
    assert (images.device.type, logits.device.type) == ("meta", "meta")
