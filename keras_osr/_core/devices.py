"""The accelerator, its fastest precision, and the number of replicas."""

from pathlib import Path
from typing import NamedTuple

import keras


class Accelerator(NamedTuple):
    name: str
    has_bfloat16: bool


def get_accelerator() -> Accelerator | None:
    """Returns the GPU or TPU that the active backend computes on, or None for a CPU."""
    if keras.backend.backend() == "jax":
        import jax

        device = jax.devices()[0]
        # An AMD GPU reports a name such as "gfx942" in place of a version.
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        has_bfloat16 = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
        return None if device.platform == "cpu" else Accelerator(device.device_kind, has_bfloat16)
    if keras.backend.backend() == "torch":
        from torch import cuda

        device = keras.ops.zeros(()).device
        if device.type == "cuda":
            return Accelerator(cuda.get_device_name(device), cuda.get_device_capability()[0] >= 8)
        return None if device.type == "cpu" else Accelerator(device.type, False)
    import tensorflow as tf

    for device in tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(device)
        has_bfloat16 = details.get("compute_capability", (0, 0))[0] >= 8
        return Accelerator(details.get("device_name", "GPU"), has_bfloat16)
    return None


def get_training_policy() -> str:
    """Returns "mixed_bfloat16", which needs no loss scaling, where it is fast; else "float32"."""
    if accelerator := get_accelerator():
        has_bfloat16 = accelerator.has_bfloat16
    else:  # Only TensorFlow's CPU kernels use the bfloat16 instructions.
        cpu_info = Path("/proc/cpuinfo")
        has_bfloat16 = cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
        has_bfloat16 &= keras.backend.backend() == "tensorflow"
    return "mixed_bfloat16" if has_bfloat16 else "float32"


def count_replicas() -> int:
    """Returns how many devices split each batch, under DataParallel or a TensorFlow strategy."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.distribute.get_strategy().num_replicas_in_sync
    distribution = keras.distribution.distribution()
    if distribution and distribution.num_processes > 1:
        raise ValueError(
            f"A recipe must train in one process. Received: {distribution.num_processes} "
            "processes. Across processes, call Keras' `fit` on each process's shard of the data."
        )
    return distribution.device_mesh.devices.size if distribution else 1
