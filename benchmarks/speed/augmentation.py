"""RandAugment, crop and flip, against torchvision and Keras' built-in layers on the same cores.

    python benchmarks/speed/augmentation.py

Needs TensorFlow, torchvision and psutil. Each library converts the same uint8 images into float32
batches through its input pipeline, on every core. The three policies have different operations
and random numbers, so only counts, shapes and ranges are compared.
The tests compare keras_osr's operations with Pillow's.

With KERAS_BACKEND=jax the script times one compiled call on the default device, with no peer.
"""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from harness import HEADER, compare_speed

from keras_osr.augmentation import Flip, PadCrop, RandAugment

# Image count, image size, channel count and batch size.
CASES = [(32768, 32, 3, 256), (32768, 28, 1, 128), (16384, 64, 3, 128), (2048, 224, 3, 32)]
PADDING = 4
Pipeline = Callable[[], list[Any]]


def build_layers() -> list[keras.Layer]:
    return [RandAugment(1, 5, seed=0), PadCrop(PADDING, seed=0), Flip(seed=0)]


def build_keras_layers(size: int) -> list[keras.Layer]:
    return [
        keras.layers.RandAugment(num_ops=1, factor=5 / 30, seed=0),
        keras.layers.ZeroPadding2D(PADDING),
        keras.layers.RandomCrop(size, size, seed=0),
        keras.layers.RandomFlip("horizontal", seed=0),
    ]


def build_reader(batches: Iterable[Any]) -> Pipeline:
    """Returns a function that reads every batch, and copies its size and its first image."""
    return lambda: [(len(batch), batch.numpy()[0].copy()) for batch in batches]


def chain_layers(layers: list[keras.Layer]) -> Callable[[Any], Any]:
    def augment(batch: Any) -> Any:
        for layer in layers:
            batch = layer(batch, training=True)
        return keras.ops.cast(batch, "float32")

    return augment


def build_graph_pipeline(
    layers: list[keras.Layer], images: np.ndarray, batch_size: int
) -> Pipeline:
    """One graph call per batch, as inside `fit`."""
    import tensorflow as tf

    step, batches = tf.function(chain_layers(layers)), np.split(images, len(images) // batch_size)
    return lambda: build_reader(map(step, batches))()


def build_tf_data_pipeline(
    layers: list[keras.Layer], images: np.ndarray, batch_size: int
) -> Pipeline:
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensor_slices(images).batch(batch_size)
    return build_reader(
        batches.map(chain_layers(layers), num_parallel_calls=os.cpu_count()).prefetch(1)
    )


def build_torchvision_pipeline(images: np.ndarray, batch_size: int) -> Pipeline:
    """The standard pipeline: Pillow images, one at a time, in one worker process per core."""
    import torch
    from PIL import Image
    from torchvision import transforms

    transform = transforms.Compose(
        [
            transforms.RandAugment(num_ops=1, magnitude=5),
            transforms.RandomCrop(images.shape[1], padding=PADDING),
            transforms.RandomHorizontalFlip(),
            transforms.PILToTensor(),
        ]
    )

    def collate_batch(samples: list[np.ndarray]) -> Any:
        batch = torch.stack([transform(Image.fromarray(image.squeeze())) for image in samples])
        return batch.float().permute(0, 2, 3, 1)

    loader = torch.utils.data.DataLoader(
        images,
        batch_size,
        collate_fn=collate_batch,
        num_workers=os.cpu_count() or 1,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return build_reader(loader)


def check_batches(actual: list[Any], expected: list[Any]) -> None:
    for (count, image), (peer_count, peer_image) in zip(actual, expected, strict=True):
        assert (count, image.shape, image.dtype) == (peer_count, peer_image.shape, peer_image.dtype)
        assert image.min() >= 0 and image.max() <= 255


def time_compiled_call(images: np.ndarray, steps: int = 200) -> None:
    import jax

    model = keras.Sequential([keras.Input(images.shape[1:], dtype="uint8"), *build_layers()])
    step = jax.jit(lambda state, batch: model.stateless_call([], state, batch, training=True))
    batch = jax.device_put(images)
    results = step([variable.value for variable in model.non_trainable_variables], batch)
    jax.block_until_ready(results)
    start_time = time.perf_counter()
    for _ in range(steps):
        results = step(results[1], batch)
    jax.block_until_ready(results)
    milliseconds = (time.perf_counter() - start_time) / steps * 1e3
    print(f"{images.shape} on {jax.devices()[0].device_kind}: {milliseconds:.3g} ms per batch")


def main() -> None:
    is_jax = keras.backend.backend() == "jax"
    if not is_jax:
        print(HEADER)
    for count, size, channels, batch_size in CASES:
        images = np.random.default_rng(0).integers(0, 256, (count, size, size, channels), "uint8")
        if is_jax:
            time_compiled_call(images[:batch_size])
            continue
        case = f"RandAugment, crop, flip: {{}} of {size} x {size} x {channels}"
        pipeline = build_tf_data_pipeline(build_layers(), images, batch_size)
        peer = build_torchvision_pipeline(images, batch_size)
        compare_speed(case.format(count), pipeline, peer, "torchvision", check_batches)
        if channels == 3:  # Keras' RandAugment supports only RGB.
            subset = images[: 2 * batch_size]
            pipeline = build_graph_pipeline(build_layers(), subset, batch_size)
            peer = build_graph_pipeline(build_keras_layers(size), subset, batch_size)
            compare_speed(
                case.format(len(subset)), pipeline, peer, "Keras' built-in layers", check_batches
            )


if __name__ == "__main__":
    main()
