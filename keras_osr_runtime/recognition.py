"""The result type of a recognizer."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Recognition:
    """The result of `Recognizer.recognize`. Each array has one entry per sample, in input order.

    Attributes:
        labels: Class indices of shape `(num_samples,)`, with -1 for rejected samples.
        names: Object array of shape `(num_samples,)`: the class name, or `"unknown"`.
        closest: Predicted class indices before rejection, of shape `(num_samples,)`.
        scores: float32 scores of shape `(num_samples,)`. A higher score indicates a known class.
            A non-finite input scores NaN.
        p_values: Conformal p-values of shape `(num_samples,)`. A sample is accepted if and only if
            `p_value > 1 - accept_rate`. NaN if the threshold is not conformal.
        features: Shape `(num_samples, num_features)` after `Recognizer.analyze` on a model with
            features, otherwise None.
    """

    labels: np.ndarray
    names: np.ndarray
    closest: np.ndarray
    scores: np.ndarray
    p_values: np.ndarray
    features: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)
