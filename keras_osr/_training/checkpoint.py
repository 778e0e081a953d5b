"""Resumes an interrupted stage from its last saved epoch."""

import time
from pathlib import Path

import keras
import numpy as np

from keras_osr_runtime.atomic_write import write_atomically

# Short epochs would otherwise spend much of their time saving.
_SAVE_INTERVAL_SECONDS = 20.0


class Checkpoint(keras.callbacks.Callback):
    """Saves the weights, the optimizer state and the random state atomically, in one file.

    Keras' BackupAndRestore omits the random state, and cannot tell the dataset where to resume.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._last_save_time = path, time.monotonic()

    def restore(self, model: keras.Model) -> int:
        """Loads the file, if it exists, and returns the number of finished epochs."""
        if not self.path.exists():
            return 0
        with np.load(self.path) as arrays:
            for index, variable in enumerate(_list_variables(model)):
                variable.assign(arrays[f"arr_{index}"])
            return int(arrays["epochs"])

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        is_last = epoch + 1 == self.params["epochs"]
        if is_last or time.monotonic() - self._last_save_time >= _SAVE_INTERVAL_SECONDS:
            with write_atomically(self.path) as temporary_path:
                arrays = [variable.numpy() for variable in _list_variables(self.model)]
                np.savez(temporary_path, *arrays, epochs=epoch + 1)
            self._last_save_time = time.monotonic()


def _list_variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]
