import keras
import numpy as np
import pytest
from PIL import Image

import keras_osr as osr


@pytest.mark.every_backend
@pytest.mark.parametrize("shape", [(5, 7, 3), (40, 9, 3), (31, 50, 3)])
def test_reloaded_encoder_resizing_matches_pillow(shape, tmp_path):
    images = np.random.default_rng(0).integers(60, 200, (2, *shape), dtype="uint8")
    network = keras.Sequential([keras.Input((12, 16, 3)), keras.layers.Flatten()])
    osr.encoders.load_pretrained(network, shape).save(tmp_path / "encoder.keras")
    actual = keras.saving.load_model(tmp_path / "encoder.keras").predict_on_batch(images)
    expected = [Image.fromarray(x).resize((16, 12), Image.Resampling.BICUBIC) for x in images]
    # Pillow rounds after each of its two passes.
    np.testing.assert_allclose(actual, np.reshape(expected, (2, -1)), atol=1.2)
