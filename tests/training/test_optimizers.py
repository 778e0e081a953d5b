import keras
import numpy as np
import pytest
from keras.ops import convert_to_numpy, convert_to_tensor
from numpy.testing import assert_allclose

from keras_osr._training.optimizers import CoupledSGD, KernelMuon
from keras_osr._training.schedules import LookupTableSchedule


@pytest.mark.every_backend
@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd_matches_pytorch_formula_across_rate_changes(nesterov):
    weight = keras.Variable([1.0])
    optimizer = CoupledSGD(LookupTableSchedule("steps", 0.1, 10), l2=0.01, nesterov=nesterov)
    expected, velocity = 1.0, 0.0
    for step in range(10):
        optimizer.apply([convert_to_tensor([0.5])], [weight])
        gradient = 0.5 + 0.01 * expected
        velocity = 0.9 * velocity + gradient
        expected -= 0.1 * 0.1 ** (step // 3) * (gradient + 0.9 * velocity if nesterov else velocity)
    assert weight.numpy()[0] == pytest.approx(expected, 1e-5)


@pytest.mark.every_backend
def test_muon_orthogonalizes_kernel_steps_and_uses_adamw_elsewhere():
    rng = np.random.default_rng(0)
    gradients = [rng.normal(size=shape).astype("float32") for shape in [(3, 3, 4, 6), (6,)]]
    muon, adamw = ([keras.Variable(np.ones_like(g)) for g in gradients] for _ in range(2))
    tensors = [convert_to_tensor(gradient) for gradient in gradients]
    KernelMuon(0.01, weight_decay=0.3).apply(tensors, muon)
    keras.optimizers.Adam(0.01, weight_decay=0.3).apply(tensors, adamw)
    assert_allclose(convert_to_numpy(muon[1]), convert_to_numpy(adamw[1]))

    step = (1 - 0.01 * 0.3 - convert_to_numpy(muon[0])).reshape(-1, 6) / 0.03
    left, _, right = np.linalg.svd(gradients[0].reshape(-1, 6), full_matrices=False)
    singular_values = np.diag(left.T @ step @ right.T)
    assert_allclose(singular_values, 1, atol=0.35)  # The iteration stops before it converges.
    assert_allclose(step, left @ np.diag(singular_values) @ right, atol=0.05)


@pytest.mark.parametrize(
    ("name", "epochs", "rates"),
    [
        ("steps", 100, {29: 1, 30: 0.1, 60: 0.01, 99: 0.001}),
        ("cycles", 600, {9: 1, 100: 0.5005, 200: 1, 400: 1}),
        ("doubling_cycles", 600, {0: 0.01, 5: 1, 10: 0.5005, 15: 1, 35: 1, 315: 1, 475: 0.5005}),
    ],
)
def test_published_schedules_are_constant_within_an_epoch(name, epochs, rates):
    schedule = LookupTableSchedule(name, 1.0, epochs * 234)
    for epoch, rate in rates.items():
        for step in (epoch * 234, epoch * 234 + 233):
            assert float(schedule(step)) == pytest.approx(rate, 1e-5)
