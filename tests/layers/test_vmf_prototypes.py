import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose
from scipy import special, stats

from keras_osr import layers, scorers
from keras_osr.layers.vmf_normalizer import compute_log_normalizer


def l2_normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("dimension", [2, 3, 8, 25, 26, 128, 2048])
@pytest.mark.every_backend
def test_log_normalizer_matches_power_series(dimension):
    kappa, k, half = np.logspace(-3, 4, 15), np.arange(20_000)[:, None], dimension / 2
    log_terms = 2 * k * np.log(kappa / 2) - special.gammaln(k + 1) - special.gammaln(half + k)
    expected = special.logsumexp(log_terms, axis=0) + special.gammaln(half)
    actual = compute_log_normalizer(ops.convert_to_tensor(kappa, "float32"), dimension)
    assert_allclose(ops.convert_to_numpy(actual), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize(
    ("dimension", "temperature"),
    [(3, 0.1), (128, 0.1), pytest.param(2048, 3e-4, marks=pytest.mark.every_backend)],
)
def test_log_density_matches_scipy(dimension, temperature, is_learned):
    rng = np.random.default_rng(0)
    head = layers.VMFPrototypes(3, temperature, points_per_class=2, learn_concentration=is_learned)
    head.build((None, dimension))
    points, log_scales = rng.normal(size=(6, dimension)), rng.uniform(-0.3, 0.3, 6) * is_learned
    head.set_weights([points, log_scales][: len(head.weights)])
    features = points + rng.normal(size=points.shape)
    components = [
        stats.vonmises_fisher(l2_normalize(point), np.exp(log_scale) / temperature).logpdf(
            l2_normalize(features)
        )
        for point, log_scale in zip(points, log_scales, strict=True)
    ]
    density = ops.convert_to_numpy(head.log_density(features))
    assert_allclose(
        density, special.logsumexp(components, axis=0) - np.log(6), rtol=1e-4, atol=1e-4
    )

    logits = ops.convert_to_numpy(head(features))
    class_log_densities = special.logsumexp(np.reshape(components, (3, 2, 6)), axis=1).T
    assert np.ptp(logits - class_log_densities) < 1e-5 / temperature
    assert np.ptp(scorers.get("energy").predict(logits) - density) < 1e-5 / temperature


def test_learned_concentration_initially_equals_fixed_concentration():
    features = np.random.default_rng(0).normal(size=(4, 5))
    fixed, learned = (
        layers.VMFPrototypes(3, initializer="identity", learn_concentration=is_learned)(features)
        for is_learned in (False, True)
    )
    assert_allclose(ops.convert_to_numpy(learned), ops.convert_to_numpy(fixed), atol=1e-5)


def test_repulsion_excludes_prototypes_of_same_class():
    head = layers.VMFPrototypes(2, temperature=0.5, repulsion=1.0, points_per_class=2)
    head.build((None, 2))
    head.set_weights([np.array([[1, 0], [1, 0], [-1, 0], [-1, 0]])])
    assert float(head.losses[0]) == pytest.approx(-2)
