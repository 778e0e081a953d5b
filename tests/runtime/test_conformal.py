import math
from fractions import Fraction

import numpy as np

from keras_osr_runtime.conformal import compute_p_values, compute_threshold_rank, count_accepted


def test_counts_and_ranks_match_rational_arithmetic():
    for percent in range(1, 100):
        for size in (0, 1, 19, 30, 99, 100, 1000):
            rate = Fraction(percent, 100)
            assert count_accepted(percent / 100, size) == math.ceil(rate * size)
            expected_rank = size - math.ceil(rate * (size + 1))
            assert compute_threshold_rank(size, percent / 100) == expected_rank


def test_p_values_count_ties_and_are_zero_for_non_finite_scores():
    scores = np.array([0, 1, 2, 9, np.nan, np.inf])
    p_values = compute_p_values(scores, np.array([1.0, 2.0, 2.0]))
    assert p_values.tolist() == [0.25, 0.5, 1, 1, 0, 0]
