"""Measures how many far-out inputs `Recognizer(model)` accepts, with and without its input guard.

    python benchmarks/far_input_quality.py --data DIR

Each model is trained briefly on several choices of known classes. For each choice, calibration sets
are drawn from held-out training samples. Far-out inputs are derived from known test samples. With
`--tuning`, other held-out training images replace the test sets.
"""

import argparse
from collections import defaultdict

import keras
import numpy as np
from keras import layers
from sklearn import datasets
from sklearn.metrics import roc_auc_score

import keras_osr as osr

CHOICE_COUNT, DRAW_COUNT = 3, 10
TRAIN_SIZE, POOL_SIZE, CALIBRATION_SIZE, TEST_SIZE, FAR_SIZE = 5000, 2000, 200, 1000, 100


def build_model(architecture, shape, num_classes):
    if architecture == "CNN":
        body = [layers.Conv2D(filters, 3, 2, activation="relu") for filters in (16, 32)]
    else:
        body = [layers.Flatten(), layers.Dense(128, activation="relu")]
    head = [layers.Flatten(), layers.Dense(64, activation="relu"), layers.Dense(num_classes)]
    return keras.Sequential([keras.Input(shape), *body, *head])


def generate_far_images(x, rng):
    return {
        "Noise": rng.random(x.shape),
        "Black": np.zeros_like(x[:1]),
        "Gray": np.full_like(x[:1], 0.5),
        "White": np.ones_like(x[:1]),
        "Inverted": 1 - x,
        "x 255": x * 255,
        "/ 255": x / 255,
        "N(0, 1e6)": rng.normal(0, 1e6, x.shape),
    }


def measure_recognizer(recognizer, x_test, y_test, far_inputs):
    result = recognizer.recognize(np.concatenate([x_test, *far_inputs.values()], dtype="float32"))
    ends = np.cumsum([len(x_test), *map(len, far_inputs.values())])
    is_accepted, *far_masks = np.split(result.labels >= 0, ends[:-1])
    rates = {"Known": is_accepted[y_test >= 0].mean()}
    if (y_test < 0).any():
        rates["AUROC"] = roc_auc_score(y_test >= 0, result.scores[: len(x_test)])
    return rates | {name: mask.mean() for name, mask in zip(far_inputs, far_masks, strict=True)}


def measure_model(model, x_pool, calibration_size, test, far_inputs, rng, results):
    draws = [rng.permutation(len(x_pool))[:calibration_size] for _ in range(DRAW_COUNT)]
    for reject_outliers in (False, True):
        recognizer = osr.Recognizer(model, reject_outliers=reject_outliers)
        for indices in draws:
            recognizer.calibrate(x_pool[indices])
            results[reject_outliers].append(measure_recognizer(recognizer, *test, far_inputs))


def fit_model(model, x, y, epochs):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.003), loss)
    model.fit(x, y, batch_size=64, epochs=epochs, verbose=0)
    return model


def measure_images(name, architecture, data_dir, tuning):
    train = osr.data.load_dataset(name, "train", data_dir, download=False)
    test = train if tuning else osr.data.load_dataset(name, "test", data_dir, download=False)
    results = defaultdict(list)
    for seed in range(CHOICE_COUNT):
        keras.utils.set_random_seed(seed)
        rng = np.random.default_rng(seed)
        known = sorted(rng.permutation(10)[:6].tolist())
        order = rng.permutation(len(train.labels))
        test_indices = (order if tuning else rng.permutation(len(test.labels)))[:TEST_SIZE]
        x_test = test.images[test_indices] / np.float32(255)
        y_test = osr.data.select_known(test.labels[test_indices], known)
        indices = order[TEST_SIZE:][np.isin(train.labels[order[TEST_SIZE:]], known)]
        indices = indices[: TRAIN_SIZE + POOL_SIZE]
        x = train.images[indices] / np.float32(255)
        y = osr.data.select_known(train.labels[indices], known)
        model = build_model(architecture, x.shape[1:], len(known))
        fit_model(model, x[:TRAIN_SIZE], y[:TRAIN_SIZE], epochs=3)
        far_inputs = generate_far_images(x_test[y_test >= 0][:FAR_SIZE], rng)
        x_pool = x[TRAIN_SIZE:]
        measure_model(model, x_pool, CALIBRATION_SIZE, (x_test, y_test), far_inputs, rng, results)
    return results


def measure_vectors(load):
    results = defaultdict(list)
    for seed in range(CHOICE_COUNT):
        keras.utils.set_random_seed(seed)
        rng = np.random.default_rng(seed)
        x, y = load(return_X_y=True)
        train, pool, test = np.array_split(rng.permutation(len(y)), 3)
        normalization = layers.Normalization(mean=x[train].mean(0), variance=x[train].var(0) + 1e-3)
        body = build_model("MLP", x.shape[1:], int(y.max()) + 1)
        model = keras.Sequential([keras.Input(x.shape[1:]), normalization, body])
        fit_model(model, x[train], y[train], epochs=10)
        far_inputs = {"x 1e6": x[test] * 1e6, "x 1e-3": x[test] * 1e-3}
        measure_model(model, x[pool], 100, (x[test], y[test]), far_inputs, rng, results)
    return results


def print_table(results_by_title):
    columns = list(next(iter(results_by_title.values()))[True][0])
    print("| Model | Guard |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 2) + "|")
    for title, results in results_by_title.items():
        for reject_outliers, runs in results.items():
            cells = [f"{100 * np.mean([run[column] for run in runs]):.1f}" for column in columns]
            print(f"| {title} | {'on' if reject_outliers else 'off'} |", " | ".join(cells), "|")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="The directory of the .npz files.")
    parser.add_argument("--tuning", action="store_true", help="Do not read the test sets.")
    arguments = parser.parse_args()
    cases = [("MNIST", "mnist", "MLP"), ("MNIST", "mnist", "CNN"), ("CIFAR-10", "cifar10", "CNN")]
    print_table(
        {
            f"{title} {architecture}": measure_images(
                name, architecture, arguments.data, arguments.tuning
            )
            for title, name, architecture in cases
        }
    )
    loaders = {"Breast cancer": datasets.load_breast_cancer, "Digits": datasets.load_digits}
    print_table({f"{title} MLP": measure_vectors(load) for title, load in loaders.items()})


if __name__ == "__main__":
    main()
