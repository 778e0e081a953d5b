import keras
import numpy as np
import pytest
from keras.ops import convert_to_numpy
from numpy.testing import assert_allclose
from scipy.special import softmax

from keras_osr import layers, losses


@pytest.mark.every_backend
def test_projection_normalizes_float16_and_large_inputs_without_overflow():
    projection = layers.NormalizedProjection(2, initializer="identity", dtype="mixed_float16")
    float16_inputs = np.array([[300, 400], [0, 0]], "float16")
    assert_allclose(convert_to_numpy(projection(float16_inputs)), [[0.6, 0.8], [0, 0]], rtol=1e-6)
    assert_allclose(convert_to_numpy(projection(np.array([[3e30, 4e30]]))), [[0.6, 0.8]], rtol=1e-6)


@pytest.mark.parametrize("adversarial", [True, False])
@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_margin_columns_preserve_argmax_and_softmax(adversarial, scale):
    features = np.random.default_rng(0).normal(size=(50, 8)) * scale
    outputs = convert_to_numpy(layers.ReciprocalPoints(5, adversarial)(features))
    logits = layers.strip_margins(outputs)
    assert logits.shape == (50, 5)
    assert (outputs.argmax(axis=1) == logits.argmax(axis=1)).all()
    assert_allclose(softmax(outputs, axis=1)[:, :5], softmax(logits, axis=1), atol=1e-6)


def test_frozen_head_has_no_regularization_loss():
    head = layers.VMFPrototypes(3, initializer="identity")
    head(np.ones((1, 3)))
    assert [float(term) for term in head.losses] == [pytest.approx(0, abs=1e-6)]  # Orthogonal.
    head.trainable = False
    assert head.losses == []


@pytest.mark.parametrize(
    ("head", "loss_class"),
    [
        (layers.EuclideanPrototypes(3), losses.GCPL),
        (layers.ReciprocalPoints(3), losses.ARPL),
        (layers.ReciprocalPoints(3, adversarial=False), losses.RPL),
        (layers.VMFPrototypes(3), losses.GvMFSL),
    ],
)
def test_head_declares_registered_loss(head, loss_class):
    assert keras.saving.get_registered_object(head.compatible_loss) is loss_class


@pytest.mark.parametrize(
    ("trigger_error", "message"),
    [
        (
            lambda: layers.VMFPrototypes(1),
            "at least 2. Received: num_classes=1. Count the known classes",
        ),
        (lambda: layers.ReciprocalPoints(2.5), "integer"),
        (lambda: layers.VMFPrototypes(3, temprature=0.1), "temprature"),
        (lambda: layers.VMFPrototypes(3, temperature=0), "above 0"),
        (lambda: layers.EuclideanPrototypes(3, spread=-1), "at least 0"),
        (lambda: layers.NormalizedProjection(1), "at least 2"),
        (lambda: layers.EuclideanPrototypes(3)(np.ones((1, 4, 4, 2))), r"\(1, 4, 4, 2\).*Pooling"),
    ],
)
def test_invalid_arguments_raise_value_error(trigger_error, message):
    with pytest.raises(ValueError, match=message):
        trigger_error()
