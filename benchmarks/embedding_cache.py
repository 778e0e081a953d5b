"""Caches the features of the default pretrained encoder on disk."""

import functools

import numpy as np

import keras_osr as osr
from keras_osr._core.batching import predict_all
from keras_osr_runtime.atomic_write import write_atomically

load_encoder = functools.cache(osr.encoders.load_pretrained)


def load_features(path, images):
    """Returns the features in the `.npy` file `path`, computed from `images` if it is missing."""
    if not path.exists():
        features, _ = predict_all(load_encoder(input_shape=images.shape[1:]), images, batch_size=16)
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, features)
    return np.load(path)
