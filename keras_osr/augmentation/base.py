"""Base classes of the random layers: seeding, shape checks, dtypes and `tf.data` support."""

import zlib
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr_runtime.validation import build_argument_error, check_optional_integer


class RandomLayer(keras.layers.Layer):
    """A layer with a random number generator whose state is saved with it."""

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", "autocast": False, **kwargs})
        self.seed = check_optional_integer("seed", seed, minimum=0)
        # Without the class name, different layers with equal seeds would sample equal values.
        stream_seed = zlib.crc32(f"{type(self).__name__} {seed}".encode()) >> 2
        self.generator = keras.random.SeedGenerator(None if seed is None else stream_seed)
        self.built = True

    def __call__(self, *args: Tensor, **kwargs: Any) -> Tensor:
        is_tf_tensor = bool(args) and type(args[0]).__module__.startswith("tensorflow")
        if is_tf_tensor and keras.backend.backend() != "tensorflow":
            return self._call_from_tf_data(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def _call_from_tf_data(self, *tensors: Tensor, **kwargs: Any) -> Tensor:
        """Uses `tf.numpy_function`: JAX and torch operations cannot run in a TensorFlow graph."""
        import tensorflow as tf

        def call_on_arrays(*arrays: np.ndarray) -> list[np.ndarray]:
            outputs = self(*map(np.array, arrays), **kwargs)
            return [ops.convert_to_numpy(output) for output in keras.tree.flatten(outputs)]

        inputs = [keras.KerasTensor(tuple(tensor.shape), tensor.dtype.name) for tensor in tensors]
        structure = self.compute_output_spec(*inputs)
        specs = keras.tree.flatten(structure)
        outputs = tf.numpy_function(call_on_arrays, tensors, [spec.dtype for spec in specs])
        outputs = map(tf.ensure_shape, keras.tree.flatten(outputs), (spec.shape for spec in specs))
        return keras.tree.pack_sequence_as(structure, list(outputs))

    def save_own_variables(self, store: dict[str, np.ndarray]) -> None:
        store["generator"] = ops.convert_to_numpy(self.generator.state)

    def load_own_variables(self, store: dict[str, np.ndarray]) -> None:
        self.generator.state.assign(np.asarray(store["generator"], self.generator.state.dtype))

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "seed": self.seed}


class ImageAugmentation(RandomLayer):
    """Randomly transforms each image in training, and is the identity otherwise."""

    def augment(self, images: Tensor) -> Tensor:
        """Applies the random transformation.

        Args:
            images: Tensor of shape `(num_samples, height, width, channels)`. Only `num_samples`
                can be dynamic.

        Returns:
            Tensor with the shape and dtype of `images`.
        """
        raise NotImplementedError

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        self._check_shape(tuple(images.shape))
        return self.augment(images) if len(images.shape) == 4 else self.augment(images[None])[0]

    def _check_shape(self, shape: Shape) -> None:
        if len(shape) not in (3, 4) or not all(shape[-3:]):
            constraint = "be ([num_samples,] height, width, channels), with a static image size"
            hint = "Resize the images, and add a last axis of 1 to grayscale images."
            raise build_argument_error("images.shape", constraint, shape, hint)

    def compute_output_spec(self, images: Tensor, training: bool = False) -> Tensor:
        return keras.KerasTensor(images.shape, images.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
