"""One stage of training: Keras' `fit` on seeded batches, with progress and a checkpoint."""

import math
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from keras_osr._core.devices import count_replicas, get_accelerator
from keras_osr._core.types import Indexable
from keras_osr._training.batch_source import ShuffledBatchDataset
from keras_osr._training.checkpoint import Checkpoint


@dataclass(frozen=True)
class Stage:
    """The data and the length of one call to `fit`. Derive another with `dataclasses.replace`.

    Attributes:
        title: The label of the progress bar.
        x: Inputs of shape `(num_samples, ...)`: an array, or a lazy equivalent.
        y: Class indices of shape `(num_samples,)`.
        epochs: Passes over `x`. Each drops its last partial batch.
        batch_size: Samples per step.
        seed: Seeds the order of the samples.
        verbose: 0 hides the progress bar.
    """

    title: str
    x: Indexable
    y: np.ndarray
    epochs: int
    batch_size: int
    seed: int
    verbose: int

    @property
    def steps_per_epoch(self) -> int:
        """The number of full batches, and at least 1."""
        return max(1, len(self.y) // self.batch_size)

    @property
    def total_steps(self) -> int:
        """The number of optimizer steps in all epochs."""
        return self.epochs * self.steps_per_epoch

    @property
    def steps_per_execution(self) -> int:
        """The steps per compiled call. It divides an epoch, or Keras would overrun the epoch."""
        # torch cannot compile a group of steps as one loop.
        if keras.backend.backend() == "torch" or count_replicas() > 1:
            return 1
        # Grouping pays where a step is faster than the call: for a head alone, or on a GPU.
        limit = 64 if len(self.x.shape) == 2 else 16 if get_accelerator() else 1
        return max(count for count in range(1, limit + 1) if self.steps_per_epoch % count == 0)

    def compile(
        self, model: keras.Model, optimizer: keras.Optimizer, loss: keras.Loss | None
    ) -> None:
        """Compiles `model` for this stage, and builds the optimizer so that it can be restored.

        Args:
            model: The model to train.
            optimizer: Its optimizer.
            loss: Its loss, or None if it overrides `compute_loss` or `train_step`.
        """
        # "auto" uses XLA on a GPU, and keeps TensorFlow's faster convolutions on a CPU.
        steps = self.steps_per_execution
        model.compile(optimizer, loss, jit_compile="auto", steps_per_execution=steps)
        model.optimizer.build(model.trainable_variables)

    def fit(self, model: keras.Model, checkpoint_path: Path | None = None) -> None:
        """Trains the compiled `model`.

        Args:
            model: A model that `compile` has prepared.
            checkpoint_path: The file to resume from, and to save to.

        Raises:
            ValueError: If the loss is not finite.
        """
        checkpoints = [Checkpoint(checkpoint_path)] if checkpoint_path else []
        initial_epoch = checkpoints[0].restore(model) if checkpoints else 0
        if initial_epoch == self.epochs:
            return
        epochs = range(initial_epoch, self.epochs)
        batches = ShuffledBatchDataset(self.x, self.y, self.batch_size, epochs, self.seed)
        with tqdm(
            desc=self.title,
            total=self.total_steps,
            initial=initial_epoch * self.steps_per_epoch,
            unit="step",
            mininterval=1.0,
            disable=not self.verbose,
        ) as progress_bar:
            model.fit(
                batches.to_backend_dataset(),
                initial_epoch=initial_epoch,
                epochs=self.epochs,
                steps_per_epoch=self.steps_per_epoch,
                shuffle=False,
                callbacks=[_ProgressCallback(progress_bar, self.steps_per_execution), *checkpoints],
                verbose=0,
            )


def get_default_epochs(sample_count: int, batch_size: int) -> int:
    """Returns 10, or more where that would make fewer than 1,500 steps."""
    return max(10, math.ceil(1500 / max(sample_count // batch_size, 5)))


class _ProgressCallback(keras.callbacks.Callback):
    """Advances the progress bar, and stops a run that has diverged."""

    async_safe = True  # Otherwise each step would wait for the device.

    def __init__(self, progress_bar: tqdm, steps_per_execution: int) -> None:
        super().__init__()
        self.progress_bar, self.steps_per_execution = progress_bar, steps_per_execution

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        # This runs in a thread, where reading `self.model` on JAX would race with the next step.
        self.progress_bar.update(self.steps_per_execution)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise ValueError(
                f"The training loss must be finite. Received: loss={logs['loss']} in epoch "
                f"{epoch + 1}. Check the inputs for NaN, or lower `learning_rate`."
            )
        self.progress_bar.set_postfix(epoch=epoch + 1, loss=logs["loss"], refresh=False)
