import csv

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_osr as osr
from keras_osr.callbacks import OpenSetEvaluation

RNG = np.random.default_rng(0)
Y = RNG.integers(-1, 3, 90)
X = (2 * np.eye(4)[Y] + RNG.normal(0, 0.8, (90, 4))).astype("float32")
X_TRAIN, Y_TRAIN = X[Y >= 0], Y[Y >= 0]


def build_model(head=None, loss=None, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(8), head or osr.layers.ReciprocalPoints(3)])
    model.compile(keras.optimizers.Adam(0.03), loss or osr.losses.ARPL(), **options)
    return model


def fit_model(model, *callbacks, epochs=2, **options):
    return model.fit(X_TRAIN, Y_TRAIN, 128, epochs, 0, list(callbacks), **options).history


class ShuffledPyDataset(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        indices = RNG.permutation(np.arange(index, 90, 3))
        return X[indices], Y[indices]


def make_native_dataset():
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(90).batch(32)
    import torch

    return torch.utils.data.DataLoader(list(zip(X, Y, strict=True)), 32, shuffle=True)


@pytest.mark.every_backend
def test_metrics_are_exact_for_arrays_and_datasets():
    model = build_model()
    history = fit_model(
        model,
        OpenSetEvaluation(X, Y, batch_size=32),
        OpenSetEvaluation(ShuffledPyDataset(), prefix="py_"),
        OpenSetEvaluation(make_native_dataset(), prefix="native_"),
    )
    logits = model.predict_on_batch(X)[:, :3]
    expected = roc_auc_score(Y >= 0, osr.scorers.GEN().predict(logits))
    for prefix in ("val_", "py_", "native_"):
        assert history[f"{prefix}auroc"][1] == pytest.approx(expected)
    assert history["val_known_accuracy"][1] == pytest.approx(
        np.mean((logits.argmax(1) == Y)[Y >= 0])
    )
    assert history["val_auroc"][0] != history["val_auroc"][1]


@pytest.mark.every_backend
def test_preceding_callbacks_receive_metric_keys(tmp_path):
    stop = keras.callbacks.EarlyStopping("val_auroc", mode="max", min_delta=1.0, patience=1)
    history = fit_model(
        build_model(),
        keras.callbacks.History(),
        stop,
        keras.callbacks.ModelCheckpoint(tmp_path / "{val_oscr:.3f}.keras"),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(str(tmp_path / "board"), write_graph=False),
        OpenSetEvaluation(X, Y),
        keras.callbacks.CallbackList([OpenSetEvaluation(X, Y, prefix="nested_")]),
        epochs=9,
    )
    assert len(history["loss"]) == 2
    assert history["nested_auroc"] == history["val_auroc"]
    assert (tmp_path / f"{history['val_oscr'][0]:.3f}.keras").exists()
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["val_auroc"]) for row in rows] == pytest.approx(history["val_auroc"])
    events = (path.read_bytes() for path in (tmp_path / "board").rglob("events*"))
    assert any(b"auroc" in content for content in events)


def test_name_conflict_with_compiled_metric_adds_exact_prefix():
    model = build_model(metrics=[osr.metrics.AUROC("max_logit")])
    inverted_data = X, np.where(Y < 0, 0, -1)
    evaluation = OpenSetEvaluation(X, Y, scorer="max_logit")
    history = fit_model(model, evaluation, validation_data=inverted_data, validation_freq=2)
    assert len(history["val_exact_auroc"]) == 2
    assert history["val_auroc"] == [pytest.approx(1 - history["val_exact_auroc"][1], abs=1e-3)]


def test_softmax_model_supports_scorer_with_state():
    model = build_model(keras.layers.Dense(3, "softmax"), "sparse_categorical_crossentropy")
    evaluation = OpenSetEvaluation(X, Y, scorer="mahalanobis", adapt_data=(X_TRAIN, Y_TRAIN))
    assert fit_model(model, evaluation)["val_auroc"][1] > 0.8


def test_data_without_unknown_samples_warns_and_logs_nan():
    with pytest.warns(UserWarning, match="with the label -1"):
        history = fit_model(build_model(), OpenSetEvaluation(X_TRAIN, Y_TRAIN))
    assert np.isnan(history["val_auroc"] + history["val_oscr"]).all()
    assert history["val_known_accuracy"][1] > 0.3
    assert 0.95 <= history["val_known_accept_rate"][1] < 0.98


@pytest.mark.parametrize(
    ("loss", "make_callback", "message"),
    [
        (None, lambda: OpenSetEvaluation(X, Y + 1), r"from 0 to 2.*\[3\]"),
        (None, lambda: OpenSetEvaluation(X), "needs labels"),
        (None, lambda: OpenSetEvaluation(X, Y[1:]), "same number of samples"),
        (None, lambda: OpenSetEvaluation(X, Y, scorer="knn"), "adapt_data"),
        (osr.losses.GvMFSL(), lambda: OpenSetEvaluation(X, Y), "Use ARPL"),
    ],
)
def test_invalid_arguments_raise_before_training(loss, make_callback, message):
    model = build_model(loss=loss)
    with pytest.raises(ValueError, match=message):
        fit_model(model, make_callback())
    assert int(model.optimizer.iterations.numpy()) == 0


def test_evaluation_measures_swapped_ema_weights_in_any_order():
    model, weights = build_model(), []
    model.compile(keras.optimizers.SGD(0.5, use_ema=True), osr.losses.ARPL(), run_eagerly=True)
    swap = keras.callbacks.SwapEMAWeights(swap_on_epoch=True)
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: weights.append(model.get_weights())
    )
    history = fit_model(model, OpenSetEvaluation(X, Y), swap, record, epochs=3)
    model.set_weights(weights[1])
    scores = osr.scorers.GEN().predict(model.predict_on_batch(X)[:, :3])
    assert history["val_auroc"][1] == pytest.approx(roc_auc_score(Y >= 0, scores))


@pytest.mark.parametrize(
    ("head", "loss"),
    [
        (keras.layers.Dense(3, "softmax"), "sparse_categorical_crossentropy"),
        (osr.layers.EuclideanPrototypes(3), osr.losses.GCPL()),
        (osr.layers.ReciprocalPoints(3), osr.losses.ARPL()),
    ],
)
def test_metric_callback_and_recognizer_share_default_scorer(head, loss):
    model = build_model(head, loss, run_eagerly=True)
    exact = fit_model(model, OpenSetEvaluation(X, Y))["val_auroc"][1]
    recognizer = osr.Recognizer(model).calibrate(X, Y)
    assert roc_auc_score(Y >= 0, recognizer.recognize(X).scores) == pytest.approx(exact, abs=1e-3)
    assert float(osr.metrics.AUROC()(Y, model(X))) == pytest.approx(exact, abs=2e-3)


def test_euclidean_head_with_max_logit_warns():
    model = keras.Sequential([keras.Input((4,)), osr.layers.EuclideanPrototypes(3)])
    with pytest.warns(UserWarning, match="rank in reverse"):
        osr.Recognizer(model, "max_logit+knn")
