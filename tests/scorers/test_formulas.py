"""Each scorer against its definition, implemented independently in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import weibull_min
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import keras_osr as osr
from keras_osr.scorers import GEN, KNN, SCALE, Energy, Mahalanobis, NNGuide, OpenMax, ReAct, ViM


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Reference:
    """One method for each scorer name, which returns the expected test scores."""

    def __init__(self, scorer_data):
        self.train, self.f = (
            scorer_data.features.astype(float),
            scorer_data.test_features.astype(float),
        )
        self.train_logits, self.l = (
            scorer_data.logits.astype(float),
            scorer_data.test_logits.astype(float),
        )
        self.y, self.w, self.b = (
            scorer_data.labels,
            scorer_data.kernel.astype(float),
            scorer_data.bias,
        )

    def max_softmax(self):
        return softmax(self.l, axis=1).max(axis=1)

    def max_logit(self):
        return self.l.max(axis=1)

    def energy(self, temperature=1.0):
        return temperature * logsumexp(self.l / temperature, axis=1)

    def gen(self, gamma=0.1, max_classes=100):
        p = np.sort(softmax(self.l, axis=1))[:, -max_classes:]
        return -((p * (1 - p)) ** gamma).sum(axis=1)

    def feature_norm(self):
        return np.linalg.norm(self.f, axis=1)

    def knn(self, k=50):
        return -np.sort(cdist(normalize(self.f), normalize(self.train), "sqeuclidean"))[:, k - 1]

    def mahalanobis(self, shrinkage=0.0):
        means = np.array([self.train[self.y == c].mean(axis=0) for c in np.unique(self.y)])
        covariance = np.cov((self.train - means[self.y]).T, bias=True)
        identity = np.eye(len(covariance)) * np.diag(covariance).mean()
        precision = np.linalg.pinv((1 - shrinkage) * covariance + shrinkage * identity)
        return -(cdist(self.f, means, "mahalanobis", VI=precision) ** 2).min(axis=1)

    def relative_mahalanobis(self):
        precision = np.linalg.pinv(np.cov(self.train.T, bias=True))
        overall = cdist(self.f, [self.train.mean(axis=0)], "mahalanobis", VI=precision)[:, 0]
        return self.mahalanobis() + overall**2

    def vim(self, k=12):
        origin = -np.linalg.pinv(self.w.T) @ self.b
        axes = np.linalg.svd(self.train - origin, full_matrices=False)[2][k:].T
        residuals = np.linalg.norm((self.train - origin) @ axes, axis=1)
        alpha = self.train_logits.max(axis=1).mean() / residuals.mean()
        return self.energy() - alpha * np.linalg.norm((self.f - origin) @ axes, axis=1)

    def react(self, percentile=90):
        clipped = np.minimum(self.f, np.percentile(self.train, percentile))
        return logsumexp(clipped @ self.w + self.b, axis=1)

    def scale(self, percentile=85):
        largest = np.sort(self.f)[:, round(self.f.shape[1] * percentile / 100) :]
        factors = np.exp(self.f.sum(axis=1) / largest.sum(axis=1))
        return logsumexp(self.f * factors[:, None] @ self.w + self.b, axis=1)

    def nnguide(self, k=100):
        guides = normalize(self.f) @ normalize(self.train).T * logsumexp(self.train_logits, axis=1)
        return self.energy() * np.sort(guides)[:, -k:].mean(axis=1)

    def fdbd(self):
        totals = [
            sum(
                (row[predicted] - row[c]) / np.linalg.norm(self.w[:, predicted] - self.w[:, c])
                for c in range(len(row))
                if c != predicted
            )
            for row, predicted in zip(self.l, self.l.argmax(axis=1), strict=True)
        ]
        return totals / np.linalg.norm(self.f - self.train.mean(axis=0), axis=1)

    def gaussian_process(self, sharpness=2.0, noise=0.1, caution=2.0, preprocess=normalize):
        points = preprocess(self.train)
        length_scale = np.sqrt(cdist(points, points, "sqeuclidean").mean() / sharpness / 2)
        process = GaussianProcessRegressor(RBF(length_scale), alpha=noise, optimizer=None)
        process.fit(points, np.eye(self.l.shape[1])[self.y])
        means, stds = process.predict(preprocess(self.f), return_std=True)
        return means.max(axis=1) - caution * np.sqrt(stds[:, 0] ** 2 + noise)

    def gated_neighbor(self):
        within = cdist(normalize(self.train), normalize(self.train))
        np.fill_diagonal(within, np.inf)
        nearest = within.min(axis=1)
        other = np.where(self.y[:, None] == self.y, np.inf, within).min(axis=1)
        weight = min(((other - nearest).mean() / nearest.std()) ** 2 / 4, 4)
        p = softmax(self.train_logits, axis=1)
        std = ((p * (1 - p)) ** 0.1).sum(axis=1).std()
        return self.gen() / std - weight * np.sqrt(-self.knn(1)) / nearest.std()

    def openmax(self, tail_size=20, alpha=4):
        def compute_distance(logits, mean):
            return (cdist(logits, [mean]) / 200 + cdist(logits, [mean], "cosine"))[:, 0]

        cdf = np.zeros_like(self.l)
        for c in range(self.l.shape[1]):
            class_logits = self.train_logits[
                (self.y == c) & (self.train_logits.argmax(axis=1) == c)
            ]
            tail = np.sort(compute_distance(class_logits, class_logits.mean(axis=0)))[-tail_size:]
            shifted = compute_distance(self.l, class_logits.mean(axis=0)) - tail[0] + 10000
            with np.errstate(over="ignore"):
                cdf[:, c] = fit_weibull(tail - tail[0] + 10000).cdf(shifted)
        ranks = (-self.l).argsort().argsort() + 1
        weights = cdf * np.maximum(alpha + 1 - ranks, 0) / alpha
        revised = np.column_stack([self.l * (1 - weights), (self.l * weights).sum(axis=1)])
        return 1 - softmax(revised, axis=1)[:, -1]


def fit_weibull(values):
    """Maximum likelihood by direct search; SciPy's `fit` stops early at such large shapes."""

    def to_parameters(point):
        return np.exp(point[0]) * 1e4 / values.std(), 0, values.mean() + point[1] * values.std()

    result = minimize(
        lambda point: weibull_min.nnlf(to_parameters(point), values), [0, 0], method="Nelder-Mead"
    )
    return weibull_min(*to_parameters(result.x))


@pytest.mark.every_backend
@pytest.mark.parametrize("name", osr.scorers.NAMES)
def test_default_settings_match_definition(scorer_data, name):
    expected = getattr(Reference(scorer_data), name)()
    np.testing.assert_allclose(scorer_data.compute_scores(name), expected, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("scorer", "name", "arguments"),
    [
        (Energy(2.5), "energy", [2.5]),
        (GEN(0.5, 3), "gen", [0.5, 3]),
        (GEN(2.0, 1), "gen", [2.0, 1]),
        (KNN(1), "knn", [1]),
        (KNN(480), "knn", [480]),
        (Mahalanobis(0.3), "mahalanobis", [0.3]),
        (ViM(5), "vim", [5]),
        (ReAct(0.7), "react", [70]),
        (SCALE(0.5), "scale", [50]),
        (NNGuide(7), "nnguide", [7]),
        (osr.scorers.GaussianProcess(5, 0.4, 1), "gaussian_process", [5, 0.4, 1]),
        (osr.scorers.GaussianProcess(unit_length=False), "gaussian_process", [2, 0.1, 2, np.array]),
        (OpenMax(40, 2), "openmax", [40, 2]),
    ],
)
def test_custom_settings_match_definition(scorer_data, scorer, name, arguments):
    expected = getattr(Reference(scorer_data), name)(*arguments)
    np.testing.assert_allclose(scorer_data.compute_scores(scorer), expected, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", ["knn", "nnguide", "mahalanobis", "vim", "react", "fdbd"])
def test_multiple_chunks_match_definition(large_scorer_data, name):
    expected = getattr(Reference(large_scorer_data), name)()
    np.testing.assert_allclose(
        large_scorer_data.compute_scores(name), expected, rtol=2e-4, atol=2e-5
    )


@pytest.mark.parametrize(
    "name", ["knn", "mahalanobis", "relative_mahalanobis", "vim", "react", "fdbd"]
)
def test_large_feature_offset_preserves_accuracy(scorer_data, name):
    shifted = scorer_data.replace(
        features=scorer_data.features + 1000,
        test_features=scorer_data.test_features + 1000,
        bias=scorer_data.bias - 1000 * scorer_data.kernel.sum(axis=0, dtype=float),
    )
    expected = getattr(Reference(shifted), name)()
    np.testing.assert_allclose(shifted.compute_scores(name), expected, atol=2e-3 * expected.std())


@pytest.mark.parametrize("noise", [1, 2, 100])
def test_gated_neighbor_distance_weight_falls_with_feature_noise(scorer_data, noise):
    rng = np.random.default_rng(0)
    reference, scorer = Reference(scorer_data), osr.scorers.GatedNeighbor()
    reference.train += rng.normal(0, noise, reference.train.shape)
    scorer.adapt([(reference.train, scorer_data.logits, scorer_data.labels)])
    scores = scorer.predict(scorer_data.test_logits, scorer_data.test_features)
    np.testing.assert_allclose(scores, reference.gated_neighbor(), rtol=2e-4)
    assert (np.corrcoef(scores, reference.gen())[0, 1] > 0.9999) == (noise == 100)


def test_gated_neighbor_ignores_duplicates_and_constant_directions(scorer_data):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 24)))[0].T
    scorer = osr.scorers.GatedNeighbor()
    scorer.adapt([(scorer_data.features @ axes, scorer_data.logits, scorer_data.labels)] * 2)
    assert tuple(scorer.bank.shape) == (128, 960)
    indices = np.arange(9000) % 60  # More queries than one search chunk.
    scores = scorer.predict(
        scorer_data.test_logits[indices], scorer_data.test_features[indices] @ axes
    )
    np.testing.assert_allclose(scores, Reference(scorer_data).gated_neighbor()[indices], rtol=2e-4)


def test_gaussian_process_with_few_anchors_approximates_exact_and_covers_rare_class(scorer_data):
    indices = np.flatnonzero((scorer_data.labels < 3) | (np.arange(480) < 24))
    rare = scorer_data.replace(
        features=scorer_data.features[indices], labels=scorer_data.labels[indices]
    )
    scores = rare.compute_scores(osr.scorers.GaussianProcess(num_anchors=200))
    np.testing.assert_allclose(scores, Reference(rare).gaussian_process(), atol=0.05)
    assert rare.compute_auroc(osr.scorers.GaussianProcess(num_anchors=4)) == 1


def test_mahalanobis_is_accurate_for_distant_classes(scorer_data):
    separated = scorer_data.replace(
        features=scorer_data.features + 1000 * np.eye(4, 24, dtype="float32")[scorer_data.labels],
        test_features=scorer_data.features[:8]
        + 1000 * np.eye(4, 24, dtype="float32")[[0, 1, 2, 3] * 2],
    )
    np.testing.assert_allclose(
        separated.compute_scores("mahalanobis"), Reference(separated).mahalanobis(), 2e-3
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 700), st.integers(1, 9), st.booleans())
def test_knn_search_is_exact(scorer_data, size, k, has_ties):
    rng = np.random.default_rng(size)
    features = rng.normal(size=(size + k, 24)).astype("float32")
    if has_ties:
        features = features[rng.integers(min(5, size), size=size + k)]
    case = scorer_data.replace(features=features, labels=np.zeros(size + k, int))
    np.testing.assert_allclose(case.compute_scores(KNN(k)), Reference(case).knn(k), atol=1e-5)


def test_gen_is_accurate_when_the_top_probability_rounds_to_one():
    # Both classes have p (1 - p) = exp(-margin), to many digits.
    margins = np.array([20.0, 30.0, 60.0, 200.0])
    scores = GEN().predict(np.column_stack([margins, 0 * margins]))
    np.testing.assert_allclose(scores, -2 * np.exp(-0.1 * margins), rtol=1e-5)


def test_combination_standardizes_on_held_out_samples(scorer_data):
    is_held_out = np.arange(len(scorer_data.labels)) // 4 % 5 == 1
    holdout_reference = Reference(
        scorer_data.replace(
            features=scorer_data.features[~is_held_out],
            labels=scorer_data.labels[~is_held_out],
            test_features=scorer_data.features[is_held_out],
        )
    )
    test_reference = Reference(scorer_data)
    pairs = [
        (holdout_reference.max_logit(), test_reference.max_logit()),
        (holdout_reference.knn(1), test_reference.knn(1)),
    ]
    expected = sum((scores - holdout.mean()) / holdout.std() for holdout, scores in pairs)
    np.testing.assert_allclose(
        scorer_data.compute_scores(["max_logit", KNN(1)]), expected, 1e-3, 1e-3
    )
