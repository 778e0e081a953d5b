"""Agreement with the scores that record_pytorch_ood.py recorded from pytorch-ood 0.4.0.

Its OpenMax is excluded, because a score there depends on the other samples in the batch.
"""

from pathlib import Path

import numpy as np
import pytest

# Its scores increase with novelty. These factors convert them, for 3 classes and 150 samples.
CONVERSIONS = {
    **dict.fromkeys(["max_softmax", "max_logit", "energy", "vim", "react", "scale", "nnguide"], 1),
    "gen": 3,  # A mean over classes.
    "fdbd": 2,  # A mean over boundaries.
    "mahalanobis": 2 * 150,  # Half the distance, with a covariance that is not divided by N.
    "relative_mahalanobis": 150,
    "knn": None,  # Not squared.
}


@pytest.mark.parametrize(("name", "factor"), CONVERSIONS.items())
def test_scores_match_pytorch_ood(scorer_data, name, factor):
    with np.load(Path(__file__).with_name("pytorch_ood.npz")) as file:
        keys = ["features", "labels", "test_features", "kernel", "bias"]
        recorded, novelty = scorer_data.replace(**{key: file[key] for key in keys}), file[name]
    expected = -novelty * (factor or novelty)
    np.testing.assert_allclose(recorded.compute_scores(name), expected, rtol=1e-4, atol=1e-4)
