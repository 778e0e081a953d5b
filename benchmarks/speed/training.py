"""Training speed against PyTorch, on CIFAR-10 images. Needs torch and torchvision.

python benchmarks/speed/training.py vgg32 --data-dir DIR
KERAS_BACKEND=jax python benchmarks/speed/training.py sphor --steps 200 --data-dir DIR
"""

import argparse
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.

import harness
import numpy as np
import torch_peer

import keras_osr as osr
from keras_osr._core.devices import get_training_policy
from keras_osr._core.seeds import generate_seeds
from keras_osr._training.batch_source import ShuffledBatchDataset
from keras_osr._training.stage import Stage
from keras_osr.methods.registry import get_implementation
from keras_osr.methods.runner import build_encoder

LEARNING_RATE = 0.02
FLOPS_PER_IMAGE = 3 * 2 * 164.6e6  # Forward and backward through VGG32's convolutions.


def build_train_function(recipe, stage, policy, steps):
    """Compiles the method's main stage once, so that only the steps are timed."""
    encoder = build_encoder("vgg32", recipe, stage.x, 0, policy)
    method = get_implementation(recipe)(recipe, encoder, [], stage, generate_seeds(0))
    _, model = next(method.build_stages())
    dataset = ShuffledBatchDataset(stage.x, stage.y, stage.batch_size, range(stage.epochs), 0)
    batches, losses = dataset.to_backend_dataset(), []

    def train():
        history = model.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0).history
        losses.extend(history["loss"])
        return losses[0]  # Each peer starts untrained, so it is compared with the first call.

    return train


def check_losses(actual, expected):
    """The initial weights and the batches differ, so the tolerance is wide."""
    np.testing.assert_allclose(actual, expected, atol=0.6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["vgg32", "sphor"])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    x, y, _ = osr.data.load_dataset("cifar10", "test", args.data_dir)
    x, y, best_policy = x[:9984], y[:9984].astype("int32"), get_training_policy()

    if args.case == "vgg32":
        optimization = osr.methods.Optimization("sgd", LEARNING_RATE, 1e-4, "constant")
        recipe = osr.methods.get("msp", "cifar10", "vgg32", crop=0, flip=False)
        peer, images_per_step = torch_peer.SoftmaxTrainer, 128
        cases = [(best_policy, False), (best_policy, True), ("float32", False)]
    else:
        optimization = osr.methods.Optimization("nesterov", LEARNING_RATE, 1e-4, "constant")
        recipe = osr.methods.get("sphor", "cifar10", "vgg32")
        peer, images_per_step = torch_peer.SphorTrainer, 512
        cases = [(best_policy, False), (best_policy, True)]

    recipe = recipe.replace(optimization=optimization)
    stage = Stage(recipe.name, x, y, 100, recipe.batch_size, seed=0, verbose=0)
    args.steps += -args.steps % stage.steps_per_execution  # Keras runs only full groups of steps.
    policies = {policy for policy, _ in cases}
    train_functions = {
        policy: build_train_function(recipe, stage, policy, args.steps) for policy in policies
    }
    print(harness.HEADER)
    for policy, tuned in cases:
        trainer = peer(x, y, LEARNING_RATE, tuned)
        harness.compare_speed(
            f"{args.case}, {args.steps} steps, {policy}",
            train_functions[policy],
            lambda trainer=trainer: trainer.train(args.steps),
            "PyTorch, channels-last bfloat16" if tuned else "PyTorch, float32",
            check_losses,
        )
    rate = args.steps * images_per_step / harness.measure_seconds(train_functions[best_policy])
    print(f"\nkeras_osr: {rate:.0f} images/s, {rate * FLOPS_PER_IMAGE / 1e12:.3g} TFLOP/s.")


if __name__ == "__main__":
    main()
