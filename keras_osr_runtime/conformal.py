"""Split-conformal p-values, and the sample counts that an accept rate implies."""

import bisect

import numpy as np

from keras_osr_runtime.validation import check_fraction


def min_calibration_size(accept_rate: float = 0.95, confidence: float | None = None) -> int:
    """Returns the smallest calibration set that supports a coverage guarantee.

    Args:
        accept_rate: The fraction of known samples to accept, in (0, 1).
        confidence: The probability, in (0, 1), that one calibration set achieves `accept_rate`.
            With None, the guarantee holds on average over calibration sets.

    Returns:
        The number of known-class samples. Per-class thresholds require it for each predicted class.

    Raises:
        ValueError: If `accept_rate` or `confidence` is outside (0, 1).

    Examples:
        >>> min_calibration_size(0.95), min_calibration_size(0.95, confidence=0.95)
        (19, 59)
    """
    accept_rate, confidence = check_guarantee(accept_rate, confidence)
    return bisect.bisect_left(
        range(2**62),
        True,
        lo=1,
        key=lambda n: float(_to_p_value(0, n, confidence)) <= 1 - accept_rate,
    )


def compute_p_values(
    scores: np.ndarray, calibration_scores: np.ndarray, confidence: float | None = None
) -> np.ndarray:
    """Returns the p-value of each score, or 0 if it is not finite. `calibration_scores` ascend."""
    ranks = np.searchsorted(calibration_scores, scores, side="right")
    ranks, inverse = np.unique(ranks, return_inverse=True)
    p_values = _to_p_value(ranks, len(calibration_scores), confidence)
    return np.where(np.isfinite(scores), p_values[inverse], 0.0)


def compute_threshold_rank(size: int, accept_rate: float, confidence: float | None = None) -> int:
    """Returns the index of the threshold in `size` ascending calibration scores; -1 if too few.

    It is derived from the p-value, so that decisions and p-values cannot disagree.
    """
    rejected_rank_count = bisect.bisect_right(
        range(size), 1 - accept_rate, key=lambda rank: float(_to_p_value(rank, size, confidence))
    )
    return rejected_rank_count - 1


def count_accepted(accept_rate: float, score_count: int) -> int:
    """Returns the smallest count whose fraction of `score_count` is at least `accept_rate`."""
    count = int(accept_rate * score_count)  # Not `ceil`: 0.07 * 100 rounds to more than 7.
    return count + 1 if score_count and count / score_count < accept_rate else count


def check_guarantee(accept_rate: float, confidence: float | None) -> tuple[float, float | None]:
    accept_rate = check_fraction("accept_rate", accept_rate)
    return accept_rate, None if confidence is None else check_fraction("confidence", confidence)


def _to_p_value(rank: int | np.ndarray, size: int, confidence: float | None) -> np.ndarray:
    if confidence is None:
        # Equal up to rounding. At the boundary, the smaller is at most both 0.1 and 1 - 0.9.
        return np.minimum((rank + 1) / (size + 1), 1 - (size - rank) / (size + 1))
    from scipy.special import betaincinv

    return np.where(rank < size, betaincinv(rank + 1, np.maximum(size - rank, 1), confidence), 1)
