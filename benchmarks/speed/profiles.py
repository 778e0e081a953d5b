"""Profiles of training steps, augmentation and scorers.

    python benchmarks/speed/profiles.py vgg32 head augment scorers mahalanobis knn

Needs TensorFlow. A row shows the time of one call, and the fractions spent in its most expensive
kernels, or Python functions for NumPy code.
"""

import collections
import cProfile
import functools
import pstats
import tempfile
from pathlib import Path

import augmentation
import harness
import interfaces
import keras
import numpy as np
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

import keras_osr as osr

RNG = np.random.default_rng(0)


def measure_kernel_times(function):
    with tempfile.TemporaryDirectory() as directory:
        with tf.profiler.experimental.Profile(directory):
            for _ in range(3):
                function()
        trace = XSpace.FromString(next(Path(directory).rglob("*.xplane.pb")).read_bytes())
    times = collections.Counter()
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            node, _, kernel = plane.event_metadata[event.metadata_id].name.rpartition(":")
            kernel = kernel.strip()
            if node and ":" not in node and not kernel.startswith("__"):
                kernel = "batch normalization" if "batch_normalization" in node else kernel
                times[kernel.removeprefix("_Mkl").removeprefix("Native")] += event.duration_ps
    return times


def measure_function_times(function):
    with cProfile.Profile() as profile:
        function()
    entries = pstats.Stats(profile).stats.items()
    return collections.Counter(
        {f"{Path(file).stem}.{name}": stats[2] for (file, _, name), stats in entries}
    )


def print_profile(case, function, measure_times=measure_kernel_times):
    milliseconds = 1000 * np.median([harness.measure_seconds(function) for _ in range(5)])
    times = measure_times(function)
    fractions = (f"{name} {time / times.total():.0%}" for name, time in times.most_common(6))
    print(f"| {case} | {milliseconds:.3g} | {', '.join(fractions)} |", flush=True)


def profile_vgg32():
    layers = [osr.encoders.vgg32(dtype="mixed_bfloat16"), keras.layers.Dense(10)]
    print_profile(
        "VGG32 in bfloat16",
        interfaces.build_training_step(
            layers, interfaces.CROSS_ENTROPY, interfaces.generate_images(128), 10
        ),
    )


def profile_head():
    build_head, loss = interfaces.HEADS_AND_LOSSES["ARPL + CDLoss"]
    x = RNG.normal(size=(128, 128)).astype("float32")
    layers = [keras.layers.LayerNormalization(), build_head(10_000)]
    print_profile(
        "ARPL + CDLoss, 10,000 classes", interfaces.build_training_step(layers, loss, x, 10_000)
    )


def profile_augmentation():
    images = RNG.integers(0, 256, (32, 224, 224, 3), "uint8")
    augment = tf.function(augmentation.chain_layers(augmentation.build_layers()))
    print_profile(
        "Augmentation, 32 images of 224 px", functools.partial(augment, tf.constant(images))
    )


def profile_scorers():
    logits = RNG.standard_normal((10_000, 100), np.float32)
    for name in ("max_logit", "gen"):
        print_profile(f"`{name}`", functools.partial(osr.scorers.get(name).predict, logits))


def profile_mahalanobis():
    features = RNG.standard_normal((50_000, 512), np.float32)
    logits, labels = features[:, :100].copy(), RNG.integers(100, size=50_000)

    def adapt_and_predict():
        scorer = osr.scorers.Mahalanobis()
        scorer.adapt([(features, logits, labels)])
        scorer.predict(logits[:10_000], features[:10_000])

    print_profile("`mahalanobis`", adapt_and_predict, measure_function_times)


def profile_knn():
    features = RNG.standard_normal((1_000_000, 512), np.float32)
    logits, scorer = features[:, :2], osr.scorers.KNN()
    adapt_seconds = harness.measure_seconds(
        lambda: scorer.adapt([(features, logits, np.arange(10**6) % 2)])
    )
    search_seconds = harness.measure_seconds(lambda: scorer.predict(logits[:2000], features[:2000]))
    total = adapt_seconds + search_seconds
    print(
        f"| `knn`, a million samples | {1000 * total:.0f} | `adapt` {adapt_seconds / total:.0%} |"
    )


if __name__ == "__main__":
    cases = harness.parse_cases(
        __doc__,
        vgg32=profile_vgg32,
        head=profile_head,
        augment=profile_augmentation,
        scorers=profile_scorers,
        mahalanobis=profile_mahalanobis,
        knn=profile_knn,
    )
    print("| Case | ms | Largest fractions of the time |\n|---|---:|---|")
    for run_case in cases:
        run_case()
