"""Writes the format-1 fixtures. It was run once, on TensorFlow, with the code of commit dd362cd.

Never regenerate a fixture with newer code: add a directory for a new format. The three recognizers
in `basic_recognizers.json` were written by the same release, but not by this script.

Usage: python write_format_1.py OUTPUT_DIRECTORY
"""

import functools
import json
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from keras.layers import Conv2D, Dense, Flatten, Rescaling

import keras_osr as osr
from keras_osr import augmentation, layers, losses, metrics, scorers, thresholds

CLASS_NAMES = ["zero", "one", "two"]
BENCHMARK_METHODS = ["compass", "sphor", "arpl+cd"]


def make_classifier(*head):
    body = [keras.Input((8, 8, 1)), Rescaling(1 / 255), Flatten(), Dense(12, "tanh")]
    return keras.Sequential([*body, *head])


def fit_model(model, loss, x, y, **compile_options):
    model.compile(keras.optimizers.Adam(0.02), loss, **compile_options)
    model.fit(x, y, batch_size=40, epochs=4, verbose=0)
    return model


def train_default_recognizers(x, y):
    labels = np.array(CLASS_NAMES)[y]
    # The default architecture with 4 channels instead of 32, to keep the file small.
    narrow_encoder = functools.partial(osr.encoders.compact, width=4)
    with mock.patch.object(osr.encoders, "compact", narrow_encoder):
        compass = osr.train(x, labels, epochs=8, verbose=0)
    encoder = keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            Rescaling(1 / 255),
            Conv2D(4, 4, 4, activation="tanh"),
            Flatten(),
        ]
    )
    encoder.trainable = False
    frozen = osr.train(x, labels, encoder=encoder, verbose=0)
    assert isinstance(compass.scorer, scorers.GatedNeighbor)
    assert isinstance(frozen.scorer, scorers.GaussianProcess)
    return {"default_compass": compass, "default_frozen_encoder": frozen}


def train_compiled_models(x, y):
    augmenter = [
        augmentation.RandAugment(num_ops=2, magnitude=3, seed=1),
        augmentation.PadCrop(padding=1, seed=2),
        augmentation.Flip(seed=3),
    ]
    vmf_classifier = make_classifier(
        layers.NormalizedProjection(5, use_bias=False),
        layers.VMFPrototypes(
            3, 0.2, 0.3, points_per_class=2, learn_concentration=True, orthogonality=0.01
        ),
    )
    augmented = osr.models.AugmentedModel(vmf_classifier, augmenter, views=2, mixup=True, seed=4)
    streaming_metrics = [
        metrics.KnownAccuracy(name="accuracy_of_known"),
        metrics.AUROC("max_logit", name="logit_auroc"),
        metrics.OSCR("max_softmax", name="softmax_oscr"),
    ]
    models_and_losses = {
        "gcpl": (make_classifier(layers.EuclideanPrototypes(3, spread=0.5)), losses.GCPL(0.2, 2.0)),
        "rpl": (
            make_classifier(layers.ReciprocalPoints(3, adversarial=False)),
            losses.RPL(0.3, 0.5),
        ),
        "arpl_cd": (
            make_classifier(layers.ReciprocalPoints(3)),
            losses.CDLoss(losses.ARPL(0.4, 1.5), weight=0.7, on="softmax"),
        ),
    }
    models = {name: fit_model(*pair, x, y) for name, pair in models_and_losses.items()}
    models["augmented"] = fit_model(augmented, losses.GvMFSL(0.15), x, y, metrics=streaming_metrics)
    return models


def build_custom_recognizers(models, digits, x, y):
    all_scorers = [
        scorers.MaxSoftmax(),
        scorers.MaxLogit(),
        scorers.Energy(temperature=2.0),
        scorers.GEN(gamma=0.3, max_classes=2),
        scorers.FeatureNorm(),
        scorers.ViM(num_components=4),
        scorers.ReAct(quantile=0.8),
        scorers.SCALE(quantile=0.6),
        scorers.FDBD(),
        scorers.KNN(num_neighbors=3, max_bank_size=50),
        scorers.NNGuide(num_neighbors=4, max_bank_size=60),
        scorers.GatedNeighbor(max_bank_size=70),
        scorers.Mahalanobis(shrinkage=0.2),
        scorers.RelativeMahalanobis(shrinkage=0.3),
        scorers.GaussianProcess(0.5, noise=0.2, caution=1.0, num_anchors=30, unit_length=False),
        scorers.OpenMax(tail_size=10, num_revised=2),
    ]
    linear = make_classifier(Dense(10, "relu"), Dense(3, "softmax"))
    fit_model(linear, "sparse_categorical_crossentropy", x, y)
    # A float32 model nested behind a uint8 input makes the recognizer insert a `Cast`.
    pixels = keras.Input((8, 8, 1), dtype="uint8")
    specifications = {
        "custom_scorers": (linear, all_scorers, thresholds.Conformal(0.8, confidence=0.9)),
        "euclidean_uint8": (
            keras.Model(pixels, models["gcpl"](pixels)),
            "max_softmax",
            thresholds.Quantile(0.8),
        ),
        "rpl_per_class": (models["rpl"], "energy", thresholds.Conformal(0.7, per_class=True)),
        "vmf_mixture": (models["augmented"].classifier, "knn", thresholds.ClassPercentile(20)),
    }
    return {
        name: osr.Recognizer(model, scorer, CLASS_NAMES)
        .adapt(x, y)
        .calibrate(digits.x_held_out, digits.y_held_out, threshold=threshold)
        for name, (model, scorer, threshold) in specifications.items()
    }


def write_benchmark_results(directory):
    """Runs a benchmark on 200 of scikit-learn's digits, stored under the name of MNIST."""
    digits = osr.data.load_digits(known=range(10))
    directory.mkdir(exist_ok=True)
    subsets = {"train": (digits.x_train, digits.y_train), "test": (digits.x_test, digits.y_test)}
    for subset, (x, y) in subsets.items():
        arrays = {"images": x[:100], "labels": y[:100], "class_names": list("0123456789")}
        np.savez_compressed(directory / f"mnist_{subset}.npz", **arrays)
    osr.protocols.run_benchmark(
        "mnist",
        BENCHMARK_METHODS,
        out=directory / "results",
        splits=[0],
        epochs=1,
        data_dir=directory,
        download=False,
        verbose=0,
    )


def write_models(directory):
    keras.utils.set_random_seed(0)
    digits = osr.data.load_digits(known=range(3))
    x, y = digits.x_train[:120], digits.y_train[:120]
    is_unknown = digits.y_test == osr.UNKNOWN
    test_indices = np.r_[np.flatnonzero(~is_unknown)[:10], np.flatnonzero(is_unknown)[:6]]
    x_test, y_test = digits.x_test[test_indices], digits.y_test[test_indices]

    models = train_compiled_models(x, y)
    recognizers = train_default_recognizers(x, y) | build_custom_recognizers(models, digits, x, y)
    expected = {"x": x_test, "y": y_test, "recognizers": {}, "models": {}}
    for name, recognizer in recognizers.items():
        recognizer.save(directory / f"{name}.keras")
        result = recognizer.recognize(x_test)
        fields = ("labels", "names", "closest", "scores", "p_values")
        expected["recognizers"][name] = {field: getattr(result, field) for field in fields}
        expected["recognizers"][name]["thresholds"] = recognizer.threshold.values
    for name, model in models.items():
        model.save(directory / f"{name}.keras")
        expected["models"][name] = {
            "outputs": model.predict(x_test, verbose=0),
            "logs": model.evaluate(x_test, y_test, verbose=0, return_dict=True),
        }
    inputs = [keras.Input((8, 8, 1)), keras.Input((), dtype="int32")]
    mixup = keras.Model(inputs, augmentation.MixUp(num_classes=3, seed=5)(*inputs))
    mixup.save(directory / "mixup.keras")
    expected["registered_names"] = sorted(
        name for name in keras.saving.get_custom_objects() if name.startswith("keras_osr>")
    )
    text = json.dumps(expected, default=lambda array: array.tolist())
    (directory / "expected.json").write_text(text + "\n")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    write_models(output_directory)
    write_benchmark_results(output_directory / "benchmark")
