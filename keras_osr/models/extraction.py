"""The validated forward pass from inputs to features and logits."""

import functools
from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_osr._core.batching import BATCH_SIZE, Labels, predict_batch
from keras_osr._core.embeddings import Embeddings
from keras_osr._core.types import Data, Tensor
from keras_osr.models.inference import FunctionModel
from keras_osr.models.inputs import iterate_validated_batches, require_labels


def call_network(network: keras.Model, inputs: Tensor) -> dict[str, Tensor]:
    """Returns the network's outputs, with NaN logits for each sample that is not finite."""
    outputs = dict(network(inputs, training=False))
    for is_finite in find_finite_samples(inputs):
        outputs["logits"] = ops.where(is_finite[:, None], outputs["logits"], np.nan)
    return outputs


def find_finite_samples(inputs: Tensor) -> Iterator[Tensor]:
    """Yields a mask of shape `(num_samples,)` for each floating-point input."""
    for tensor in keras.tree.flatten(inputs):
        # ReLU, pooling, cropping or a cast can each turn NaN into a number. A sum cannot.
        if keras.backend.is_float_dtype(tensor.dtype):
            values = tensor if len(tensor.shape) > 1 else tensor[:, None]
            sums = ops.sum(ops.cast(values, "float32"), axis=tuple(range(1, len(values.shape))))
            yield ops.abs(sums) < np.inf  # `ops.isfinite` does not export to LiteRT.


class EmbeddingExtractor:
    """Runs `find_outputs(...).network` on labeled data. Reuse an instance to compile only once.

    Input shapes and labels are validated, and a non-finite input gets NaN logits. Labels are class
    indices or one-hot rows, with -1 for unknown. A dataset yields them, and arrays need `y`.
    """

    def __init__(self, network: keras.Model) -> None:
        self._network = network
        self._model = FunctionModel(functools.partial(call_network, network), [network])

    def iterate_embeddings(
        self, x: Data, y: Labels = None, batch_size: int = BATCH_SIZE
    ) -> Iterator[Embeddings]:
        """Yields the embeddings of each batch, as `Scorer.adapt` takes them."""
        for inputs, labels in iterate_validated_batches(self._network, x, y, batch_size):
            outputs = predict_batch(self._model, inputs)
            yield Embeddings.from_arrays(
                outputs.get("features"), outputs["logits"], require_labels(labels)
            )

    def extract_embeddings(
        self, x: Data, y: Labels = None, batch_size: int = BATCH_SIZE
    ) -> Embeddings:
        return Embeddings.concatenate([*self.iterate_embeddings(x, y, batch_size)])


def iterate_embeddings(
    network: keras.Model, x: Data, y: Labels = None, batch_size: int = BATCH_SIZE
) -> Iterator[Embeddings]:
    """Streams one pass of a new `EmbeddingExtractor`."""
    return EmbeddingExtractor(network).iterate_embeddings(x, y, batch_size)


def extract_embeddings(
    network: keras.Model, x: Data, y: Labels = None, batch_size: int = BATCH_SIZE
) -> Embeddings:
    """Returns one pass of a new `EmbeddingExtractor`."""
    return EmbeddingExtractor(network).extract_embeddings(x, y, batch_size)
