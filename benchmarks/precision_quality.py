"""The effect of mixed bfloat16 training on AUROC, by paired runs against float32.

    python benchmarks/precision_quality.py mnist --epochs 2 --data-dir DIR

Each pair has one published split and one seed, and is evaluated on the last 10,000 training
images, which neither run trains on.
"""

import argparse
from unittest import mock

import numpy as np

import keras_osr as osr
from keras_osr.models.extraction import extract_embeddings

NUM_HELD_OUT = 10_000


def measure_auroc(recipe, x, y, policy):
    indices = np.flatnonzero(y[:-NUM_HELD_OUT] != osr.UNKNOWN)
    with mock.patch("keras_osr.methods.runner.get_training_policy", return_value=policy):
        model = osr.methods.run(recipe, x[indices], y[indices], verbose=0)
    network = osr.models.find_outputs(model).network
    held_out = extract_embeddings(network, x[-NUM_HELD_OUT:], y[-NUM_HELD_OUT:], batch_size=250)
    return 100 * osr.metrics.auroc(held_out.labels, held_out.logits.max(axis=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["mnist", "fashion_mnist", "cifar10"])
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    x, labels, _ = osr.data.load_dataset(args.dataset, "train", args.data_dir)
    recipe, gains = osr.methods.get("msp", args.dataset, epochs=args.epochs), []
    for split in range(5):
        y = osr.data.select_known(labels, osr.protocols.get_split(args.dataset, split).known)
        mixed, full = (measure_auroc(recipe, x, y, name) for name in ("mixed_bfloat16", "float32"))
        gains.append(mixed - full)
        print(f"Split {split}: max-logit AUROC {mixed:.2f} in bfloat16, {full:.2f} in float32")
    print(f"bfloat16 minus float32: {np.mean(gains):+.2f} ± {np.std(gains, ddof=1):.2f}")


if __name__ == "__main__":
    main()
