import keras
import numpy as np
import pytest

from keras_osr.models import Recognizer


@pytest.fixture(scope="session")
def class_names():
    return ["<b>&", "$x$", "_猫é"]


@pytest.fixture(scope="session")
def make_solid_images():
    def make_images(colors):
        return np.tile(np.array(colors, "uint8")[:, None, None], (1, 4, 4, 1))

    return make_images


@pytest.fixture(scope="session")
def recognizer(class_names, make_solid_images):
    """The logits are the mean of each color channel. The threshold is 100."""
    head = keras.layers.Dense(3, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.GlobalAveragePooling2D(), head])
    return Recognizer(model, "max_logit", class_names).calibrate(
        make_solid_images([[100, 0, 0]] * 40)
    )


@pytest.fixture(scope="session")
def data(make_solid_images):
    samples = [
        (0, [200, 0, 0]),
        (0, [210, 0, 0]),
        (0, [0, 150, 0]),  # Misclassified.
        (1, [0, 220, 0]),
        (1, [0, 60, 0]),  # Rejected.
        (-1, [0, 0, 120]),  # Accepted.
        (-1, [0, 0, 180]),  # Accepted.
        (-1, [10, 0, 0]),
    ]
    return make_solid_images([color for _, color in samples]), np.array(
        [label for label, _ in samples]
    )
