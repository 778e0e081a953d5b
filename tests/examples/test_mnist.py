"""`examples/mnist.py` runs on scikit-learn's digits, enlarged to the shape of MNIST."""

import contextlib
import io
import re
import runpy
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

import keras_osr as osr

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "mnist.py"


@pytest.fixture(scope="module")
def example_runs(tmp_path_factory):
    """The script's globals and stdout for its two code paths: with CDLoss, and with MixUp."""
    directory, digits = tmp_path_factory.mktemp("mnist"), osr.data.load_digits(known=range(10))
    subsets = {"train": (digits.x_train, digits.y_train), "test": (digits.x_test, digits.y_test)}
    for subset, (x, y) in subsets.items():
        images = np.pad(x.repeat(3, axis=1).repeat(3, axis=2), [(0, 0), (2, 2), (2, 2), (0, 0)])
        path = directory / f"mnist_{subset}.npz"
        np.savez(path, images=images, labels=y, class_names=np.arange(10))
    runs = {}
    for method in ("arpl --cd", "gvmfsl"):
        argv = ["mnist.py", *method.split(), "--epochs", "2", "--data-dir", str(directory)]
        with mock.patch("sys.argv", argv), contextlib.redirect_stdout(io.StringIO()) as stdout:
            runs[method] = runpy.run_path(str(EXAMPLE)), stdout.getvalue()
    return runs


def test_example_reduces_loss_and_prints_metrics(example_runs):
    for method, (namespace, stdout) in example_runs.items():
        first_loss, last_loss = namespace["history"].history["loss"]
        assert last_loss < first_loss, method
        assert re.search(r"AUROC \d+\.\d\d, OSCR", stdout), method


def test_example_pairs_each_head_with_compatible_loss(example_runs):
    methods = example_runs["gvmfsl"][0]["METHODS"]
    assert set(methods) == {"msp", "gcpl", "slcpl", "rpl", "arpl", "gvmfsl"}
    features = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")
    for name, build_head_and_loss in methods.items():
        head, loss = build_head_and_loss()
        model = keras.Sequential([keras.Input((4,)), *head])
        model.compile("sgd", loss, run_eagerly=True)
        first_loss, last_loss = (model.train_on_batch(features, np.arange(6)) for _ in range(2))
        assert last_loss < first_loss, name
