"""Scores on an emulated accelerator, which rounds the inputs of each matrix product."""

import numpy as np
import pytest
from keras import ops

import keras_osr as osr
from keras_osr._core import vector_ops
from keras_osr._core.devices import Accelerator

MANTISSA_BITS = {"tf32": 11, "bfloat16": 8}


def emulate_accelerator(monkeypatch, precision):
    def round_mantissa(values):
        mantissas, exponents = np.frexp(ops.convert_to_numpy(values))
        bits = MANTISSA_BITS[precision]
        return np.ldexp(np.round(mantissas * 2**bits), exponents - bits)

    matmul = ops.matmul
    monkeypatch.setattr(ops, "matmul", lambda *inputs: matmul(*map(round_mantissa, inputs)))
    monkeypatch.setattr(vector_ops, "get_accelerator", lambda: Accelerator("emulated", True))


@pytest.mark.parametrize("name", ["relative_mahalanobis", "vim", "react", "gated_neighbor"])
def test_scores_are_insensitive_to_matmul_precision(name, scorer_data, monkeypatch):
    scorer = scorer_data.fit_scorer(name)
    inputs = scorer_data.test_logits, scorer_data.test_features
    expected = scorer.predict(*inputs)
    emulate_accelerator(monkeypatch, "bfloat16")
    np.testing.assert_allclose(scorer.predict(*inputs), expected, atol=1e-4 * expected.std())


@pytest.mark.parametrize(
    ("scorer_name", "sample_count"),
    [("gaussian_process", 600), ("gaussian_process", 3000), ("mahalanobis", 600), ("knn", 600)],
)
def test_decisions_are_insensitive_to_matmul_precision(scorer_name, sample_count, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(sample_count + 1000) % 4
    features = (rng.normal(0, 3, (4, 8))[labels] + rng.normal(size=(len(labels), 8))).astype("f4")
    logits, scorer = np.eye(4)[labels], osr.scorers.get(scorer_name)
    scorer.adapt([(features[1000:], logits[1000:], labels[1000:])])
    expected = scorer.predict(logits[:1000], features[:1000])
    threshold = np.quantile(expected, 0.05)
    for precision in MANTISSA_BITS:
        with monkeypatch.context() as patch:
            emulate_accelerator(patch, precision)
            scores = scorer.predict(logits[:1000], features[:1000])
        np.testing.assert_array_equal(scores >= threshold, expected >= threshold)
        np.testing.assert_allclose(scores, expected, atol=0.01 * expected.std())


def test_matmul_float32_is_one_product_on_cpu(monkeypatch):
    monkeypatch.setattr(vector_ops, "get_accelerator", lambda: None)
    monkeypatch.setattr(ops, "matmul", lambda left, right: (left, right))
    assert vector_ops.matmul_float32("left", "right") == ("left", "right")
