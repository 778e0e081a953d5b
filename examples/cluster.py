"""Trains one model in multiple processes, with JAX and Keras' DataParallel. Run it per process:

KERAS_BACKEND=jax python examples/cluster.py COORDINATOR_HOST:PORT NUM_PROCESSES RANK model.keras
"""

import itertools
import sys

import keras

import keras_osr as osr

BATCH_SIZE = 32  # The global batch size, across all processes.

coordinator_address, output_path = sys.argv[1], sys.argv[4]
num_processes, rank = int(sys.argv[2]), int(sys.argv[3])
keras.distribution.initialize(coordinator_address, num_processes, rank)
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
keras.utils.set_random_seed(0)  # Every process needs the same initial weights.

digits = osr.data.load_digits()
steps_per_epoch = len(digits.y_train) // BATCH_SIZE


def generate_local_batches():
    """Yields this process's shard of each global batch."""
    for step in itertools.cycle(range(steps_per_epoch)):
        indices = slice(step * BATCH_SIZE + rank, (step + 1) * BATCH_SIZE, num_processes)
        yield digits.x_train[indices], digits.y_train[indices]


model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(64, "tanh"),
        osr.layers.ReciprocalPoints(6),
    ]
)
model.compile(keras.optimizers.SGD(0.1), osr.losses.CDLoss(osr.losses.ARPL()))
# Every process evaluates the whole test set.
evaluation = osr.callbacks.OpenSetEvaluation(digits.x_test, digits.y_test)
history = model.fit(
    generate_local_batches(),
    epochs=3,
    steps_per_epoch=steps_per_epoch,
    shuffle=False,
    callbacks=[evaluation],
    verbose=0,
)
recognizer = osr.Recognizer(model, "max_logit").calibrate(digits.x_held_out, digits.y_held_out)
if rank == 0:
    recognizer.save(output_path)
print(f"Process {rank}: AUROC {history.history['val_auroc'][-1]:.4f}")
