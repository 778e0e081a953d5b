import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from keras_osr import scorers
from keras_osr.scorers.kernel_posterior import KernelPosterior


def predict_projected_process(points, labels, anchors, queries, noise, weights):
    """Rasmussen and Williams (2006), equations 8.26 and 8.27."""
    kernel, cross, query = (
        np.exp(-cdist(x, anchors, "sqeuclidean")) for x in (anchors, points, queries)
    )
    kernel += 1e-6 * np.eye(len(anchors))
    inverse = np.linalg.inv(noise * kernel + weights * cross.T @ cross)
    reduction = np.vecdot(query @ (np.linalg.inv(kernel) - noise * inverse), query)
    return query @ inverse @ (weights * cross.T) @ np.eye(3)[labels], np.sqrt(1 - reduction + noise)


@pytest.mark.parametrize("anchor_count", [60, 21])
@pytest.mark.parametrize("group_count", [60, 13])
def test_held_out_predictions_equal_refitting_without_the_group(anchor_count, group_count):
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    points, groups = rng.normal(0, 0.4, (60, 8)), rng.permutation(60) % group_count
    weights = rng.uniform(0.2, 1, 60)
    posterior = KernelPosterior(points, labels, 3, 0.1, anchor_count, weights)
    is_anchor = cdist(points, posterior.get_state()["anchors"].T).min(axis=1) == 0
    assert is_anchor.sum() == anchor_count
    means, stds = posterior.predict_held_out(groups)
    for group in range(group_count):
        rest = groups != group
        expected = predict_projected_process(
            points[rest], labels[rest], points[rest & is_anchor], points[~rest], 0.1, weights[rest]
        )
        assert_allclose(means[~rest], expected[0], atol=1e-6)
        assert_allclose(stds[~rest], expected[1], atol=1e-6)


@pytest.mark.parametrize("num_anchors", [32, 56])
def test_classes_score_alike_if_anchors_do_not_divide_among_them(num_anchors):
    rng, labels = np.random.default_rng(0), np.repeat(range(40), 7)
    centers, logits = rng.normal(0, 3, (40, 32)), np.zeros((280, 40))
    scorer = scorers.GaussianProcess(num_anchors=num_anchors)
    scorer.adapt([(rng.normal(centers[labels]), logits, labels)])
    scores = scorer.predict(logits, rng.normal(centers[labels]))
    assert scores[labels >= 32].mean() == pytest.approx(scores[labels < 16].mean(), abs=0.05)
