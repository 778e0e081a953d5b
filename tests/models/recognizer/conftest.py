from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_osr as osr


@pytest.fixture(scope="session")
def image_splits():
    """4 x 4 images whose class is the index of their bright row. The last row is unknown."""
    rng = np.random.default_rng(0)

    def generate_split(rows):
        images = rng.uniform(0, 90, (len(rows), 4, 4, 1))
        images[np.arange(len(rows)), rows] += rng.uniform(100, 160, (len(rows), 4, 1))
        return images.round().astype("float32"), np.where(rows == 3, -1, rows)

    return SimpleNamespace(
        train=generate_split(np.arange(120) % 3),
        held_out=generate_split(np.arange(120) % 3),
        test=generate_split(np.arange(120) % 4),
    )


@pytest.fixture(scope="session")
def make_classifier():
    """Sets weights that separate the classes, so that no test has to train."""

    def build_model(activation=None):
        model = keras.Sequential(
            [
                keras.Input((4, 4, 1), name="image"),
                keras.layers.Rescaling(1 / 255),
                keras.layers.Flatten(),
                keras.layers.Dense(8, activation="relu", name="embedding"),
                keras.layers.Dense(3, activation=activation),
            ]
        )
        rng = np.random.default_rng(1)
        hidden = np.tile(np.eye(4).repeat(4, axis=0), 2) + rng.normal(0, 0.1, (16, 8))
        head = np.tile(np.eye(4, 3), (2, 1)) + rng.normal(0, 0.1, (8, 3))
        model.set_weights([hidden, np.full(8, -0.3), head, np.array([0.1, 0.0, -0.1])])
        return model

    return build_model


@pytest.fixture(scope="session")
def classifier(make_classifier):
    return make_classifier()


@pytest.fixture(scope="session")
def recognizer(classifier, image_splits):
    """Shared between tests, which must not modify it."""
    recognizer = osr.Recognizer(classifier, "max_logit", class_names=["top", "upper", "lower"])
    return recognizer.calibrate(*image_splits.held_out)


@pytest.fixture(scope="session")
def make_recognizer(classifier, image_splits):
    def fit_recognizer(scorer, **options):
        recognizer = osr.Recognizer(classifier, scorer, class_names=[3, 7, 42])
        return recognizer.adapt(*image_splits.train).calibrate(*image_splits.held_out, **options)

    return fit_recognizer
