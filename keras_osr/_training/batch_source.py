"""Seeded training batches."""

import functools
import math

import keras
import numpy as np

from keras_osr._core.devices import count_replicas
from keras_osr._core.types import Data, Indexable


class ShuffledBatchDataset(keras.utils.PyDataset):
    """Every batch of `epochs`, as a pure function of its index.

    All batches have one size, so one compiled step serves. The remainder varies by epoch.
    """

    def __init__(
        self, x: Indexable, y: np.ndarray, batch_size: int, epochs: range, seed: int
    ) -> None:
        super().__init__()
        self.x, self.y, self.epochs, self.seed = x, y, epochs, seed
        self.steps_per_epoch = max(1, len(y) // batch_size)
        replica_count = count_replicas()  # A batch must divide evenly among the replicas.
        self.batch_size = math.ceil(min(batch_size, len(y)) / replica_count) * replica_count
        self._get_epoch_indices = functools.lru_cache(maxsize=1)(self._shuffle_indices)

    def __len__(self) -> int:
        return len(self.epochs) * self.steps_per_epoch

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        epoch_index, step = divmod(index, self.steps_per_epoch)
        indices = self._get_epoch_indices(self.epochs[epoch_index])[step]
        return self.x[indices], self.y[indices]

    def to_backend_dataset(self) -> Data:
        """Keras would enable the autotuner of tf.data, which can stall `fit` for a minute."""
        if keras.backend.backend() != "tensorflow":
            return self
        import tensorflow as tf

        dataset = tf.data.Dataset.from_generator(
            lambda: (self[index] for index in range(len(self))),
            output_signature=tuple(tf.TensorSpec(array.shape, array.dtype) for array in self[0]),
        )
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.prefetch(2).with_options(options)

    def _shuffle_indices(self, epoch: int) -> np.ndarray:
        indices = np.random.default_rng([self.seed, epoch]).permutation(len(self.y))
        return np.resize(indices, (self.steps_per_epoch, self.batch_size))
