"""Each scorer against pytorch-ood's, on the same NumPy arrays.

    python benchmarks/speed/scorers.py                            # without the largest bank
    python benchmarks/speed/scorers.py knn --million --repeats 1  # slow, and needs over 10 GB

Needs pytorch-ood and psutil. A case times the fit, if there is one, and the scoring of 10,000
samples. The features are random, so the cases measure speed and not quality.
"""

import argparse

import numpy as np
import torch
from harness import HEADER, compare_speed
from pytorch_ood import detector

import keras_osr as osr

NUM_CLASSES = 100
WITHOUT_PEER = ("feature_norm", "gaussian_process", "gated_neighbor")
# The counts of training samples, features and query samples.
SIZES = {"knn": [(30_000, 128, 10_000), (50_000, 512, 10_000)]}
DEFAULT_SIZE, LARGE_BANK_SIZE = (50_000, 512, 10_000), (1_000_000, 512, 2_000)
PEER_EQUIVALENTS = {
    # pytorch-ood keeps every sample in the bank.
    "nnguide": lambda: osr.scorers.NNGuide(100, max_bank_size=None),
    # Past the class means the spectrum is flat, and rounding would choose the subspace.
    "vim": lambda: osr.scorers.ViM(NUM_CLASSES),
}


class ScoringData:
    def __init__(self, num_samples, num_features, num_queries):
        rng = np.random.default_rng(0)
        centers = rng.standard_normal((NUM_CLASSES, num_features), np.float32)
        self.head = (centers.T / 20, rng.standard_normal(NUM_CLASSES, np.float32) / 10)

        def generate_samples(count):
            labels = rng.integers(NUM_CLASSES, size=count)
            features = rng.standard_normal((count, num_features), np.float32)
            features += centers[labels]
            np.maximum(features, 0, out=features)
            return features, features @ self.head[0] + self.head[1], labels

        self.train, self.test = generate_samples(num_samples), generate_samples(num_queries)

    def run_keras_osr(self, name):
        scorer = PEER_EQUIVALENTS[name]() if name in PEER_EQUIVALENTS else osr.scorers.get(name)
        scorer.adapt([self.train], self.head)
        return scorer.predict(self.test[1], self.test[0])

    def run_peer(self, name):
        """Returns pytorch-ood's scores, converted to the sign and scale of keras_osr's."""
        features, logits, labels = map(torch.from_numpy, self.train)
        test_features, test_logits, _ = map(torch.from_numpy, self.test)
        kernel, bias = map(torch.from_numpy, self.head)
        head = torch.nn.Linear(*kernel.shape, device="meta")
        head.weight, head.bias = (torch.nn.Parameter(array, False) for array in (kernel.T, bias))

        def fit_and_score(peer):
            return peer.fit_features(features, labels).predict_features(test_features)

        def score_react():
            peer = detector.ReAct(None, head).fit_feature_maps(features, labels)
            return peer.predict_feature_maps(test_features)

        def score_scale():
            peer = detector.SCALE(None, lambda maps: head(maps.flatten(1)), 0.85)
            return peer.predict_feature_maps(test_features[:, :, None, None])

        def score_openmax():
            peer = detector.OpenMax(None, tailsize=20, euclid_weight=1 / 201)
            return peer.fit_logits(logits, labels).predict_logits(test_logits) - 1

        outlier_scorers = {
            "max_softmax": lambda: detector.MaxSoftmax.score(test_logits),
            "max_logit": lambda: detector.MaxLogit.score(test_logits),
            "energy": lambda: detector.EnergyBased.score(test_logits),
            "gen": lambda: NUM_CLASSES * detector.GEN.score(test_logits),
            "knn": lambda: fit_and_score(detector.KNN(None, k=50)) ** 2,
            "mahalanobis": lambda: 2 * len(labels) * fit_and_score(detector.Mahalanobis(None)),
            "relative_mahalanobis": lambda: len(labels) * fit_and_score(detector.RMD(None)),
            "vim": lambda: fit_and_score(detector.ViM(None, NUM_CLASSES, head.weight, head.bias)),
            "react": score_react,
            "scale": score_scale,
            "nnguide": lambda: fit_and_score(detector.NNGuide(None, head, k=100)),
            "fdbd": lambda: (NUM_CLASSES - 1) * fit_and_score(detector.fDBD(None, head)),
            "openmax": score_openmax,
        }
        return -outlier_scorers[name]().numpy()


def check_scores_close(actual, expected):
    # ReAct's clip value is from a subsample in keras_osr, and from all samples in pytorch-ood.
    np.testing.assert_allclose(actual, expected, rtol=5e-3, atol=5e-3 * np.abs(expected).mean())


def check_score_range(actual, expected):
    """For GEN (the peer clips probabilities) and OpenMax (its scores depend on the batch)."""
    assert actual.shape == expected.shape and np.isfinite(actual).all()
    assert np.sign(actual.mean()) == np.sign(expected.mean())


def main():
    names = [name for name in osr.scorers.NAMES if name not in WITHOUT_PEER]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--million", action="store_true", help="add a KNN bank of 1M x 512")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    cases = [(name, size) for name in args.names for size in SIZES.get(name, [DEFAULT_SIZE])]
    cases += [("knn", LARGE_BANK_SIZE)] * args.million
    print(HEADER)
    for size in sorted({size for _, size in cases}):
        data = ScoringData(*size)
        for name in (name for name, case_size in cases if case_size == size):
            compare_speed(
                f"`{name}`, {size[0]:,} x {size[1]}, {size[2]:,} queries",
                lambda name=name, data=data: data.run_keras_osr(name),
                lambda name=name, data=data: data.run_peer(name),
                "pytorch-ood",
                check_score_range if name in ("gen", "openmax") else check_scores_close,
                args.repeats,
            )


if __name__ == "__main__":
    main()
