"""These tests download two small models from Hugging Face, and require the `pretrained` extra."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image

import keras_osr as osr

keras_hub = pytest.importorskip("keras_hub")

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PIXELS = (
    np.random.default_rng(0).integers(0, 256, (2, 7, 7, 3), np.uint8).repeat(32, 1).repeat(32, 2)
)
SCALED = ((PIXELS / 255 - MEAN) / STD).astype("float32")


def test_dinov2_returns_class_token_of_scaled_image():
    backbone = keras_hub.models.Backbone.from_preset(
        "hf://facebook/dinov2-small", image_shape=(224, 224, 3)
    )
    expected = keras.ops.convert_to_numpy(backbone({"images": SCALED}))[:, 0]
    np.testing.assert_allclose(osr.encoders.load_pretrained()(PIXELS), expected, atol=2e-3)


def test_timm_preset_returns_mean_feature_of_scaled_image():
    preset = "hf://timm/resnet18.a1_in1k"
    feature_maps = keras.ops.convert_to_numpy(keras_hub.models.Backbone.from_preset(preset)(SCALED))
    features = osr.encoders.load_pretrained(preset)(PIXELS)
    np.testing.assert_allclose(features, feature_maps.mean(axis=(1, 2)), atol=1e-3)


def test_default_encoder_scores_match_after_reload_and_export(tmp_path):
    rng = np.random.default_rng(0)
    for name, shape in (("rows", (9, 1, 3)), ("squares", (9, 9, 3))):
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in range(6):
            image = Image.fromarray(rng.integers(0, 256, shape, np.uint8))
            image.resize((90, 70), Image.NEAREST).save(tmp_path / f"images/{name}/{index}.png")
    recognizer = osr.train(tmp_path / "images", accept_rate=0.75, scorer="knn", verbose=0)
    directory = osr.data.PhotoFolder.for_recognizer(tmp_path / "images", recognizer)
    result = recognizer.recognize(directory)
    np.testing.assert_array_equal(result.closest, directory.labels)

    recognizer.save(tmp_path / "model.keras")
    np.save(tmp_path / "pixels.npy", directory.images[:].astype("float32"))
    script = (
        "import sys, keras, keras_osr, numpy as np, tensorflow as tf\n"
        "to_path = (sys.argv[1] + '/{}').format\n"
        "model = keras.saving.load_model(to_path('model.keras'))\n"
        "x = np.load(to_path('pixels.npy'))\n"
        "model.export(to_path('export'))\n"
        "exported = tf.saved_model.load(to_path('export'))\n"
        "np.save(to_path('scores.npy'), [model.recognize(x).scores, exported.serve(x)['score']])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), [result.scores] * 2, atol=1e-4)
