import json
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_osr.thresholds import ClassPercentile, Quantile

SPHOR = json.loads(Path(__file__).with_name("class_percentile.json").read_text())


@pytest.mark.parametrize("case", SPHOR["cases"], ids=lambda case: case["percentile"])
def test_class_percentile_matches_the_authors_code(case):
    threshold = ClassPercentile(case["percentile"])
    threshold.adapt(SPHOR["train_scores"], SPHOR["train_predictions"], SPHOR["train_labels"])
    np.testing.assert_allclose(threshold.values, case["cuts"], rtol=1e-6)
    decisions = threshold(np.array(SPHOR["scores"]), np.array(SPHOR["predictions"]))
    assert keras.ops.convert_to_numpy(decisions).tolist() == case["decisions"]


@pytest.mark.every_backend
def test_class_percentile_rejects_a_score_equal_to_the_threshold():
    threshold = ClassPercentile(0)
    threshold.adapt([0.0, 1.0, 2.0, 3.0], [0, 0, 1, 1], [0, 0, 1, 1])
    decisions = threshold(np.array([0.0, 0.01, 2.0, 2.01]), np.array([0, 0, 1, 1]))
    assert keras.ops.convert_to_numpy(decisions).tolist() == [-1, 0, -1, 1]


def test_class_percentile_without_correct_samples_uses_the_pooled_threshold():
    threshold = ClassPercentile(50)
    with pytest.warns(UserWarning, match=r"Classes \[2\]"):
        threshold.adapt([1, 2, 5, 8, 90, 90], [0, 0, 1, 1, 0, 1], [0, 0, 1, 1, 2, 2])
    np.testing.assert_allclose(threshold.values, [1.5, 6.5, 3.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("rate", "size", "expected"), [(0.95, 100, 95), (0.95, 30, 29), (0.07, 100, 7), (1.0, 5, 5)]
)
def test_quantile_accepts_the_smallest_count_that_reaches_the_rate(rate, size, expected):
    threshold, scores = Quantile(rate), np.random.default_rng(0).permutation(size)
    threshold.adapt(scores)
    assert np.sum(threshold.decide(scores, np.zeros(size)) == 0) == expected
    assert np.isnan(threshold.p_values(scores)).all()


@pytest.mark.parametrize("threshold", [Quantile(0.8), ClassPercentile(20, num_classes=4)])
def test_config_round_trip_preserves_settings(threshold):
    restored = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(threshold))
    assert (restored.accept_rate, restored.num_classes) == (0.8, threshold.num_classes)


def test_class_percentile_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="pass 5"):
        ClassPercentile(100)
    with pytest.raises(ValueError, match="true `labels`"):
        ClassPercentile().adapt([1, 2], [0, 1])
    with pytest.raises(ValueError, match="correctly classified"):
        ClassPercentile().adapt([1, 2], [0, 1], [1, 0])
