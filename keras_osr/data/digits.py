"""A small open-set dataset that requires no download."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_osr.data.datasets import select_known


class Digits(NamedTuple):
    """The result of `load_digits`. Images are uint8, of shape `(num_samples, 8, 8, 1)`.

    Attributes:
        x_train: Training images, of known classes only.
        y_train: Their class indices.
        x_held_out: Calibration images, of known classes only.
        y_held_out: Their class indices.
        x_test: Test images, of known and unknown classes.
        y_test: Their class indices, with -1 for unknown.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_held_out: np.ndarray
    y_held_out: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def load_digits(known: Sequence[int] = (0, 1, 2, 3, 4, 5), seed: int = 0) -> Digits:
    """Splits scikit-learn's 1,797 digits (Alpaydin and Kaynak, UCI) at random, 55:20:25.

    Args:
        known: The known digits. A label is the index of its digit in `known`, or -1.
        seed: The seed of the split.

    Returns:
        The training, calibration and test sets. Only the test set contains unknown classes.

    Raises:
        ValueError: If `known` is empty, repeats a digit or contains -1.

    Examples:
        >>> sorted(set(load_digits().y_test.tolist()))
        [-1, 0, 1, 2, 3, 4, 5]
    """
    from sklearn import datasets

    digits = datasets.load_digits()
    images = np.round(digits.images[..., None] * (255 / 16)).astype(np.uint8)
    labels = select_known(digits.target, known)
    order = np.random.default_rng(seed).permutation(len(labels))
    train, held_out, test = np.split(order, [int(0.55 * len(order)), int(0.75 * len(order))])
    subsets = train[labels[train] >= 0], held_out[labels[held_out] >= 0], test
    return Digits(*(array[indices] for indices in subsets for array in (images, labels)))
