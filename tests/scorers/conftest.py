from dataclasses import dataclass, replace

import numpy as np
import pytest

import keras_osr as osr


@dataclass(frozen=True)
class ScorerData:
    """Non-negative features: each known class activates four units, and unknown samples others."""

    features: np.ndarray
    labels: np.ndarray
    test_features: np.ndarray
    test_labels: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray

    replace = replace

    def compute_logits(self, features):
        return (features.astype("float64") @ self.kernel + self.bias).astype("float32")

    @property
    def logits(self):
        return self.compute_logits(self.features)

    @property
    def test_logits(self):
        return self.compute_logits(self.test_features)

    def fit_scorer(self, scorer):
        scorer = osr.scorers.get(scorer)
        scorer.adapt([(self.features, self.logits, self.labels)], (self.kernel, self.bias))
        return scorer

    def compute_scores(self, scorer):
        return self.fit_scorer(scorer).predict(self.test_logits, self.test_features)

    def compute_auroc(self, scorer):
        return osr.metrics.auroc(self.test_labels, self.compute_scores(scorer))


def make_scorer_data(samples_per_class=120, seed=0):
    rng = np.random.default_rng(seed)
    centers = np.zeros((5, 24))
    centers[:4, :16] = 4 * np.repeat(np.eye(4), 4, axis=1)
    centers[4] = [0.3] * 16 + [1.0] * 8

    def sample_features(labels):
        return np.abs(centers[labels] + rng.normal(0, 0.4, (len(labels), 24))).astype("float32")

    labels, test_labels = np.arange(4 * samples_per_class) % 4, np.array([0, 1, 2, 3, -1, -1] * 10)
    kernel = (centers[:4] - centers[:4].mean(axis=0)).T / 10 + rng.normal(0, 0.02, (24, 4))
    head = kernel.astype("float32"), rng.normal(0, 0.1, 4).astype("float32")
    return ScorerData(
        sample_features(labels), labels, sample_features(test_labels), test_labels, *head
    )


@pytest.fixture(scope="session")
def scorer_data():
    return make_scorer_data()


@pytest.fixture(scope="session")
def large_scorer_data():
    """Enough samples for several chunks, and for the grouped neighbor search."""
    return make_scorer_data(samples_per_class=1201)


@pytest.fixture(params=[*osr.scorers.NAMES, "max_logit+knn"])
def name(request):
    return request.param
