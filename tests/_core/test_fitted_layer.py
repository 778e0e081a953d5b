import keras
import numpy as np
import pytest

import keras_osr as osr
from keras_osr._core.fitted_layer import FittedLayer


@pytest.mark.every_backend
def test_set_state_sorts_weights_and_reuses_them_unless_a_shape_changes():
    layer = FittedLayer({"scale": np.ones(2), "size": 3, "offset": 0.5})
    scale = layer.scale
    layer.set_state({"size": 4, "offset": 1.5, "scale": np.full(2, 7)})
    assert layer.scale is scale and layer.size == 4
    np.testing.assert_equal(layer.get_weights(), [1.5, [7, 7]])

    layer.set_state({"scale": np.zeros(3), "offset": 2.5})
    assert [weight.name for weight in layer.non_trainable_weights] == ["offset", "scale"]
    assert layer.get_config()["state_layout"] == {"offset": [], "scale": [3]}


@pytest.mark.parametrize("per_class", [False, True])
def test_threshold_whose_weights_were_not_loaded_rejects_every_score(per_class):
    threshold = osr.thresholds.Conformal(per_class=per_class)
    threshold.adapt(np.arange(40), np.arange(40) % 2)
    unloaded = osr.thresholds.Conformal.from_config(threshold.get_config())
    scores, predictions = np.array([20, 1e38], "float32"), np.array([0, 1])
    assert threshold.decide(scores, predictions).tolist() == [0, 1]
    assert unloaded.decide(scores, predictions).tolist() == [-1, -1]
    assert keras.ops.convert_to_numpy(unloaded(scores, predictions)).tolist() == [-1, -1]


def test_clone_unfitted_copies_the_settings_but_not_the_state():
    threshold = osr.thresholds.Quantile(0.5)
    threshold.adapt([1.0, 2.0])
    clone = threshold.clone_unfitted(num_classes=3)
    assert (clone.accept_rate, clone.num_classes, clone.weights) == (0.5, 3, [])
    assert threshold.is_adapted and not clone.is_adapted
