import keras
import pytest

from keras_osr import methods


@pytest.fixture(scope="session")
def dense_encoder():
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(32, "relu"),
    ]
    return keras.Sequential([keras.Input((8, 8, 1)), *layers])


@pytest.fixture(scope="session")
def make_fast_recipe():
    def make(name, **settings):
        defaults = {"crop": 0.0, "flip": False, "rand_augment": 0, "batch_size": 16, "epochs": 4}
        return methods.get(name, encoder=None, **defaults | settings)

    return make
