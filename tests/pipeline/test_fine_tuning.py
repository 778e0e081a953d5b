import keras
import numpy as np
import pytest

import keras_osr as osr
from keras_osr._core.keras_compat import flatten_layers
from keras_osr._graph import copy_model


class NormalizedBlock(keras.Layer):
    """Creates its sublayers in the constructor, as the blocks of keras-hub backbones do."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(4)
        self.normalization = keras.layers.BatchNormalization()

    def build(self, input_shape):
        self.dense.build(input_shape)
        self.normalization.build((None, 4))

    def call(self, inputs, training=None):
        return self.normalization(self.dense(inputs), training=training)


def build_encoder():
    nested = keras.Sequential([NormalizedBlock(), keras.layers.BatchNormalization()])
    return keras.Sequential(
        [keras.Input((2, 2, 1)), keras.layers.Flatten(), NormalizedBlock(), nested]
    )


def list_layers(model, layer_class):
    return [layer for layer in flatten_layers(model) if isinstance(layer, layer_class)]


@pytest.mark.every_backend
def test_copy_model_keeps_trainable_flags_of_sublayers_and_weights():
    encoder = build_encoder()
    first, second = list_layers(encoder, NormalizedBlock)
    first.normalization.trainable = first.dense.bias.trainable = second.trainable = False
    copy = copy_model(encoder)
    assert [w.trainable for w in copy.weights] == [w.trainable for w in encoder.weights]
    normalizations = list_layers(copy, keras.layers.BatchNormalization)
    assert [layer.trainable for layer in normalizations] == [False, False, True]


def test_fine_tune_freezes_nested_batch_normalization():
    encoder, labels = build_encoder(), np.arange(60) % 2
    images = np.random.default_rng(0).uniform(0, 255, (60, 2, 2, 1)).astype("float32")
    options = {"method": "mls", "scorer": "gen", "epochs": 1, "verbose": 0}
    recognizer = osr.train(images, labels, encoder=encoder, fine_tune=True, **options)
    normalizations = list_layers(recognizer, keras.layers.BatchNormalization)
    assert len(normalizations) == 3
    for layer in normalizations:
        np.testing.assert_array_equal(layer.get_weights(), np.tile([[1], [0], [0], [1]], 4))
    before, after = (list_layers(model, NormalizedBlock)[0] for model in (encoder, recognizer))
    assert not np.array_equal(before.dense.get_weights()[0], after.dense.get_weights()[0])
