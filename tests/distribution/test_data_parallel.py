"""Data-parallel training on several devices and in several processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.every_backend]

CLUSTER_EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.py"
CPU_ONLY = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="requires TensorFlow or JAX")
def test_two_device_cases_pass_in_new_process(run_python):
    module = Path(__file__).with_name("two_device_cases.py")
    xla_flags = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2".strip()
    )
    run_python("-m", "pytest", "-q", module, **CPU_ONLY, XLA_FLAGS=xla_flags)


def run_cluster_example(process_count, model_path):
    """Returns the AUROC that each process prints, and the weights of the saved recognizer."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = [sys.executable, CLUSTER_EXAMPLE, address, str(process_count)]
    environment = os.environ | CPU_ONLY
    processes = [
        subprocess.Popen([*command, str(rank), model_path], env=environment, stdout=subprocess.PIPE)
        for rank in range(process_count)
    ]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * process_count
    aurocs = [float(output.split()[-1]) for output in outputs]
    return aurocs, keras.saving.load_model(model_path).get_weights()


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="the example requires JAX")
def test_cluster_example_with_two_processes_matches_one_process(tmp_path):
    expected_aurocs, expected_weights = run_cluster_example(1, tmp_path / "one.keras")
    aurocs, weights = run_cluster_example(2, tmp_path / "two.keras")
    assert aurocs == pytest.approx(expected_aurocs * 2, abs=1e-3)
    for actual, expected in zip(weights, expected_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
