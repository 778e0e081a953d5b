import keras
import numpy as np
import pytest
from scipy.special import expit, log_softmax, logsumexp, softmax

from keras_osr import metrics, scorers
from keras_osr._core.margins import append_margins
from keras_osr.layers import EuclideanPrototypes


def make_logits(sample_count=3000, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 3, sample_count)
    return labels, (rng.normal(size=(sample_count, 3)) + 2 * np.eye(4)[labels, :3]).astype(
        "float32"
    )


def compute_in_batches(metric, labels, outputs, batch_size=1000):
    for start in range(0, len(labels), batch_size):
        metric.update_state(labels[start : start + batch_size], outputs[start : start + batch_size])
    return float(metric.result())


def make_metrics():
    return [metrics.AUROC("max_logit"), metrics.OSCR("max_logit"), metrics.KnownAccuracy()]


def assert_matches_exact(actual, labels, logits, tolerance=1e-3):
    exact = metrics.evaluate(labels, logits.argmax(axis=1), logits.max(axis=1))
    assert actual == pytest.approx([exact[k] for k in ("auroc", "oscr", "accuracy")], abs=tolerance)


@pytest.mark.parametrize(
    ("scale", "offset"),
    [
        *[(0.1, 0), (0.1, 1), (1000, 0), (1000, -300), (1000, 1e7), (1e12, 0)],
        pytest.param(0.1, -1000, marks=pytest.mark.every_backend),
        pytest.param(1e-12, 0, marks=pytest.mark.every_backend),
    ],
)
def test_metrics_are_accurate_for_any_scale_and_offset_on_sorted_data(scale, offset):
    labels, logits = make_logits()
    order = logits.max(axis=1).argsort()
    labels, logits = labels[order], (scale * logits[order] / 6 + offset).astype("float32")
    assert_matches_exact(
        [compute_in_batches(metric, labels, logits) for metric in make_metrics()], labels, logits
    )


def test_saturated_probabilities_after_an_uncertain_first_batch_are_resolved():
    labels, logits = make_logits()
    logits[:1000] /= 12
    outputs = softmax(12 * logits, axis=1)
    assert_matches_exact(
        [compute_in_batches(metric, labels, outputs) for metric in make_metrics()], labels, outputs
    )


@pytest.mark.parametrize("scores", [[0.9990, 0.9991, 0.9992, 0.9993], [5, 6, 7, 8]])
@pytest.mark.parametrize("batch_size", [1, 2, 3, 4])
def test_auroc_resolves_close_scores_for_any_batch_size(scores, batch_size):
    metric = metrics.AUROC()
    for order in ([0, 1, 2, 3], [3, 0, 2, 1]):
        metric.reset_state()
        labels = np.array([-1, -1, 0, 0])[order]
        assert compute_in_batches(metric, labels, np.array(scores)[order], batch_size) == 1


@pytest.mark.every_backend
def test_anchor_is_cleared_by_reset_and_ignores_nan():
    metric = metrics.AUROC()
    assert compute_in_batches(metric, np.array([0, -1]), np.array([-5.0, -5.0])) == 0.5
    metric.reset_state()
    assert (
        compute_in_batches(metric, np.array([-1, -1, 0]), np.array([np.nan, 1000.01, 1000.02]), 1)
        == 1
    )


@pytest.mark.every_backend
@pytest.mark.parametrize(
    ("score", "formula"),
    [
        ("margin", lambda logits: np.diff(np.sort(logits))[:, -1]),
        ("max_logit", lambda logits: logits.max(axis=1)),
        ("max_softmax", lambda logits: softmax(logits, axis=1).max(axis=1)),
        ("energy", lambda logits: logsumexp(logits, axis=1)),
    ],
)
def test_oscr_scores_match_formulas_with_margins_and_one_hot_labels(score, formula):
    labels, logits = make_logits(1000)
    outputs = append_margins(keras.ops.convert_to_tensor(logits), keras.ops.abs(logits))
    actual = compute_in_batches(metrics.OSCR(score), np.eye(4)[labels, :3], outputs)
    assert actual == pytest.approx(
        metrics.oscr(labels, logits.argmax(1), formula(logits)), abs=1e-3
    )


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "output_format", ["logits", "softmax", "log_softmax", "sigmoid", "margins"]
)
def test_default_score_matches_default_scorer_for_each_output_format(output_format):
    labels, logits = make_logits(1000)
    logits = 2 * np.column_stack([logits, logits[::-1, 0] - 2])
    logits[0] = np.nan
    outputs = {
        "logits": logits,
        "softmax": softmax(logits, axis=1),
        "log_softmax": log_softmax(logits, axis=1),
        "sigmoid": expit(logits),
        "margins": append_margins(keras.ops.convert_to_tensor(logits), np.square(logits)),
    }[output_format]
    scores = scorers.get(scorers.DEFAULT).predict(logits)
    expected = metrics.evaluate(labels, logits.argmax(axis=1), scores)
    for metric in (metrics.AUROC(), metrics.OSCR()):
        assert metric.score == scorers.DEFAULT
        actual = compute_in_batches(metric, labels, outputs)
        assert actual == pytest.approx(expected[metric.name], abs=5e-4)


def test_default_score_ranks_known_samples_beyond_their_prototypes_highest():
    head = EuclideanPrototypes(2, initializer="identity")
    logits = head(np.array([[5.0, 0.0], [0.0, 4.0], [0.6, 0.4], [0.5, 0.5]], "float32"))
    labels = np.array([0, 1, -1, -1])
    assert compute_in_batches(metrics.AUROC("max_logit"), labels, logits) == 0
    assert (
        compute_in_batches(metrics.AUROC(), labels, logits)
        == compute_in_batches(metrics.OSCR(), labels, logits)
        == 1
    )


@pytest.mark.every_backend
def test_output_with_nan_ranks_lowest_and_is_misclassified():
    labels = np.array([1, 0, -1])
    logits = np.array([[np.nan, 9.0], [2.0, 0.0], [-1e30, -1e30]])
    assert [compute_in_batches(metric, labels, logits) for metric in make_metrics()] == [
        0.5,
        0.5,
        0.5,
    ]


@pytest.mark.every_backend
def test_sample_weights_equal_repeated_samples():
    labels, logits = make_logits(300)
    weights = np.arange(300) % 4
    actual = [float(metric(labels, logits, sample_weight=weights)) for metric in make_metrics()]
    assert_matches_exact(actual, labels.repeat(weights), logits.repeat(weights, axis=0))


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param([5, 0, -1], marks=pytest.mark.every_backend),
        [-2, 0, -1],
        [0.5, 0, -1],
        [-1, -1, -1],
    ],
)
def test_invalid_or_only_unknown_labels_return_nan(labels):
    assert np.isnan(
        [compute_in_batches(metric, np.array(labels), np.eye(3)) for metric in make_metrics()]
    ).all()


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="Did you mean 'max_logit'"):
        metrics.AUROC("maxlogit")
    with pytest.raises(ValueError, match="float32"):
        metrics.OSCR(dtype="float16")
    with pytest.raises(ValueError, match="one column of `y_pred` per class"):
        metrics.OSCR()([0, -1], [1.0, 0.0])
    with pytest.raises(ValueError, match=r"must have shape \(batch_size,\)"):
        metrics.AUROC()([0, -1], np.zeros((2, 3, 3)))


def compile_identity_model(**options):
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="identity")]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    jit_compile = keras.backend.backend() != "torch"
    model.compile(keras.optimizers.SGD(0.0), loss, jit_compile=jit_compile, **options)
    return model


@pytest.mark.every_backend
@pytest.mark.slow
def test_metrics_work_under_jit_and_after_loading(tmp_path):
    labels, logits = make_logits(1000)
    logits = logits.round(2)  # A GPU's matrix product has rounding error.
    model = compile_identity_model(
        metrics=[*make_metrics(), metrics.AUROC("energy", name="energy")]
    )
    known = labels >= 0
    logs = model.fit(
        logits[known][:100], labels[known][:100], 100, verbose=0, validation_data=(logits, labels)
    ).history
    names = ["val_auroc", "val_oscr", "val_known_accuracy"]
    assert_matches_exact([logs[name][0] for name in names], labels, logits)
    assert np.isnan(logs["auroc"][0]) and logs["known_accuracy"][0] > 0.5
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded_logs = loaded.evaluate(logits, labels, 100, verbose=0, return_dict=True)
    assert loaded_logs["energy"] == pytest.approx(logs["val_energy"][0], abs=1e-6)


@pytest.mark.every_backend
def test_counts_stay_exact_above_two_to_the_24_under_jit():
    model = compile_identity_model(weighted_metrics=[metrics.KnownAccuracy()])
    weights = np.array([2.0**24, 2.0**24] + [1.0] * 100)
    labels = np.array([0, 1] + [0] * 100)
    logs = model.evaluate(np.eye(3)[[0] * 102], labels, 1, 0, weights, return_dict=True)
    assert logs["known_accuracy"] == pytest.approx((2**24 + 100) / (2**25 + 100), abs=1e-7)
