"""The overhead of keras_osr over plain Keras, and its metrics against pytorch-ood's.

python benchmarks/speed/interfaces.py heads callback recognize metrics
"""

import functools
import tempfile
from pathlib import Path

import harness
import keras
import numpy as np
from numpy.testing import assert_allclose

import keras_osr as osr
from keras_osr import layers, losses

RNG = np.random.default_rng(0)
CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
HEADS_AND_LOSSES = {
    "Dense": (keras.layers.Dense, CROSS_ENTROPY),
    "Dense + CDLoss": (keras.layers.Dense, losses.CDLoss(CROSS_ENTROPY)),
    "SLCPL": (functools.partial(layers.EuclideanPrototypes, spread=1.0), losses.GCPL()),
    "ARPL + CDLoss": (layers.ReciprocalPoints, losses.CDLoss(losses.ARPL())),
    "GvMFSL": (functools.partial(layers.VMFPrototypes, repulsion=0), losses.GvMFSL(0.1)),
    "GvMFSL with repulsion": (layers.VMFPrototypes, losses.GvMFSL(0.1)),
}


def generate_images(count):
    return RNG.integers(0, 256, (count, 32, 32, 3), dtype=np.uint8)


def build_training_step(model_layers, loss, x, num_classes):
    model = keras.Sequential([keras.Input(x.shape[1:]), *model_layers])
    model.compile(keras.optimizers.SGD(1e-3), loss)
    return functools.partial(model.train_on_batch, x, RNG.integers(0, num_classes, len(x)))


def measure_step_seconds(model_layers, loss, x, num_classes, repeats=15):
    step = build_training_step(model_layers, loss, x, num_classes)
    return np.median([harness.measure_seconds(step) for _ in range(repeats)])


def time_heads():
    """A head's cost is far below the noise of a full step, so the two are timed separately."""
    seconds = measure_step_seconds(
        [osr.encoders.vgg32(), keras.layers.Dense(10)], CROSS_ENTROPY, generate_images(128), 10, 7
    )
    print(
        f"A float32 step of VGG32 and Dense takes {1000 * seconds:.0f} ms. The head's step alone:\n"
    )
    sizes = [(128, 10), (128, 1000), (128, 10_000), (1280, 1000)]
    titles = " | ".join(f"{batch_size} x {num_classes:,}" for batch_size, num_classes in sizes)
    print(f"| ms, by batch size x classes | {titles} |\n|---|{'---:|' * len(sizes)}")
    for name, (head, loss) in HEADS_AND_LOSSES.items():
        cells = []
        for batch_size, num_classes in sizes:
            x = RNG.normal(size=(batch_size, 128)).astype("float32")
            # The first layer makes the step compute the features' gradient too.
            model_layers = [keras.layers.BatchNormalization(), head(num_classes)]
            cells.append(f"{1000 * measure_step_seconds(model_layers, loss, x, num_classes):.1f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def build_classifier():
    return keras.Sequential([osr.encoders.compact(seed=0), keras.layers.Dense(6)])


def time_callback():
    model = build_classifier()
    print(harness.HEADER)
    for count in (1000, 10_000):
        x, y, logs = generate_images(count), RNG.integers(-1, 6, count), {}
        evaluation = osr.callbacks.OpenSetEvaluation(x, y, scorer="max_logit")
        keras.callbacks.CallbackList([evaluation], model=model).on_train_begin()

        def check_auroc(_, logits, y=y, logs=logs):
            assert_allclose(logs["val_auroc"], osr.metrics.auroc(y, logits.max(axis=1)), atol=1e-4)

        harness.compare_speed(
            f"callback, {count:,} images",
            functools.partial(evaluation.on_epoch_end, 0, logs),
            functools.partial(model.predict, x, batch_size=128, verbose=0),
            "`predict`",
            check_auroc,
        )


def time_recognize():
    import onnxruntime

    model = build_classifier()
    recognizer = osr.Recognizer(model, "max_logit").calibrate(generate_images(200))
    with tempfile.TemporaryDirectory() as directory:
        recognizer.export(Path(directory) / "model.onnx")
        session = onnxruntime.InferenceSession(Path(directory) / "model.onnx")

    def run_exported(x):
        batches = (x[start : start + 128].astype("float32") for start in range(0, len(x), 128))
        name = session.get_inputs()[0].name
        return np.concatenate([session.run(["score"], {name: batch})[0] for batch in batches])

    print(harness.HEADER)
    for count in (1, 1000, 10_000):
        x = generate_images(count)
        for name, function in (
            ("`recognize`", lambda x=x: recognizer.recognize(x).scores),
            ("ONNX export", functools.partial(run_exported, x)),
        ):
            harness.compare_speed(
                f"{name}, {count:,} images",
                function,
                lambda x=x: model.predict(x, batch_size=128, verbose=0).max(axis=1),
                "`predict`",
                functools.partial(assert_allclose, rtol=1e-3, atol=1e-5),
                repeats=5,
            )


def time_metrics():
    import torch
    from pytorch_ood.metrics import OODMetrics

    def run_peer(scores, labels):
        buffer = OODMetrics()
        buffer.update(-torch.from_numpy(scores), torch.from_numpy(labels))
        return buffer.compute()

    print(harness.HEADER)
    for count in (10**4, 10**5, 10**6, 10**7):
        labels, predictions = RNG.integers(-1, 2, count), RNG.integers(0, 2, count)
        scores = (RNG.normal(size=count) + (labels >= 0)).astype("float32")
        harness.compare_speed(
            f"`metrics.evaluate`, {count:,} scores",
            functools.partial(osr.metrics.evaluate, labels, predictions, scores),
            functools.partial(run_peer, scores, labels),
            "pytorch-ood",
            lambda actual, peer: assert_allclose(actual["auroc"], peer["AUROC"], atol=1e-4),
        )


if __name__ == "__main__":
    cases = {"heads": time_heads, "callback": time_callback, "recognize": time_recognize}
    for run_case in harness.parse_cases(__doc__, **cases, metrics=time_metrics):
        run_case()
        print()
