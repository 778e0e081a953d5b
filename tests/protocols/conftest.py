from types import SimpleNamespace

import keras
import numpy as np
import pytest

from keras_osr.protocols import runner


@pytest.fixture
def write_dataset(tmp_path):
    """Writes noise images in which one bright pixel encodes the class."""

    def write(name, num_classes, samples_per_class, seed, image_size=8):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.repeat(np.arange(num_classes), samples_per_class))
        images = rng.integers(0, 150, (len(labels), image_size**2))
        images[np.arange(len(labels)), labels % image_size**2] += 100
        images = images.reshape(-1, image_size, image_size, 1).astype(np.uint8)
        names = np.arange(num_classes).astype(str)
        np.savez(tmp_path / "data" / f"{name}.npz", images=images, labels=labels, class_names=names)

    (tmp_path / "data").mkdir()
    return write


@pytest.fixture
def data_dir(tmp_path, write_dataset):
    for seed, name in enumerate(["mnist_train", "mnist_test", "cifar10_train", "cifar10_test"]):
        write_dataset(name, 10, 20, seed)
    write_dataset("cifar100_test", 100, 2, seed=4)
    return tmp_path / "data"


@pytest.fixture
def training_calls(monkeypatch):
    """Replaces training by a nearest-mean classifier that runs eagerly, and records the calls."""
    calls = []

    def fit_nearest_mean(recipe, x, y, encoder, seed, checkpoint_dir, verbose):
        means = np.stack([x[y == label].mean(axis=0).ravel() for label in range(y.max() + 1)])
        kernel = (means - means.mean(axis=0)).T / 1000
        head = keras.layers.Dense(len(means), use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Flatten(), head])
        head.set_weights([kernel])
        calls.append(SimpleNamespace(recipe=recipe, x=x, y=y, kernel=kernel))
        return model

    def predict_eagerly(model, x):
        return keras.tree.map_structure(keras.ops.convert_to_numpy, model(x))

    monkeypatch.setattr(runner, "run", fit_nearest_mean)
    monkeypatch.setattr(keras.Model, "predict_on_batch", predict_eagerly)
    return calls


@pytest.fixture
def run_benchmark(data_dir, tmp_path):
    defaults = {"data_dir": data_dir, "out": tmp_path / "out", "epochs": 1, "verbose": 0}
    return lambda *args, **kwargs: runner.run_benchmark(*args, **defaults | kwargs)
