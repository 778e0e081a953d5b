"""Derives a seed for each random component without changing the global seed."""

import itertools
from collections.abc import Iterator

import numpy as np


def generate_seeds(seed: int | None) -> Iterator[int | None]:
    """Returns an infinite iterator of independent seeds, or of None if `seed` is None."""
    if seed is None:
        return itertools.repeat(None)
    generator = np.random.default_rng(seed)
    return (int(generator.integers(1, 2**30)) for _ in itertools.count())
