import runpy
import sys

import keras
import numpy as np
import pytest
from PIL import Image

NAMES = [f"garment {index}" for index in range(10)]


@pytest.mark.slow
def test_example_model_predicts_in_new_process(pytestconfig, run_python, tmp_path, monkeypatch):
    examples = pytestconfig.rootpath / "examples"
    images = np.random.default_rng(0).integers(256, size=(3400, 8, 8, 1), dtype="uint8")
    labels = np.arange(len(images)) % 10
    np.savez(tmp_path / "fashion_mnist_train.npz", images=images, labels=labels, class_names=NAMES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", str(tmp_path)])
    recognizer = runpy.run_path(str(examples / "fashion_mnist.py"))["recognizer"]
    assert keras.saving.load_model("fashion_mnist.keras").class_names == NAMES[:6]

    Image.fromarray(images[0, ..., 0]).save("a.png")
    stdout = run_python(examples / "recognize_one.py", "fashion_mnist.keras", "a.png")
    assert stdout.strip() == recognizer.recognize(images[0]).names[0]
