import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import f1_score, roc_auc_score

from keras_osr import Recognizer, metrics
from keras_osr.data import load_dataset, select_known
from keras_osr.protocols import get_split


def flatten_images(images):
    return images.reshape(len(images), -1).astype(float)


def compute_logits(call, images):
    return flatten_images(images) @ call.kernel


def to_byte_set(images):
    return {image.tobytes() for image in images}


def test_detection_metrics_match_sklearn(run_benchmark, training_calls, data_dir):
    (result,) = run_benchmark("cifar+10", "mls", splits=2)
    (call,), split = training_calls, get_split("cifar+10", 2)
    train, test = (load_dataset("cifar10", subset, data_dir) for subset in ("train", "test"))
    cifar100 = load_dataset("cifar100", "test", data_dir)
    for index, label in enumerate(split.known):
        expected = train.images[train.labels == label]
        assert to_byte_set(call.x[call.y == index]) == to_byte_set(expected)
    is_known = np.isin(test.labels, split.known)
    known = compute_logits(call, test.images[is_known])
    unknown = compute_logits(call, cifar100.images[np.isin(cifar100.labels, split.unknown)])
    auroc = roc_auc_score([1] * 80 + [0] * 20, np.concatenate([known, unknown]).max(axis=1))
    accuracy = np.mean(np.array(split.known)[known.argmax(axis=1)] == test.labels[is_known])
    assert result["metrics"]["test"]["auroc"] == pytest.approx(auroc, abs=1e-5)
    assert result["metrics"]["test"]["accuracy"] == pytest.approx(accuracy, abs=1e-5)
    departures = " ".join(result["departures"])
    assert "splits 1 and 2 have the same known classes" in departures
    assert "cifar100_test has 200 images; the full dataset has 10,000" in departures


def test_stateful_scorer_is_adapted_on_training_set(run_benchmark, training_calls, data_dir):
    (result,) = run_benchmark("mnist", "msp", splits=0, overrides={"scorer": "knn"})
    test = load_dataset("mnist", "test", data_dir)
    # The cosine distance ranks as the Euclidean distance of L2-normalized features does.
    distances = cdist(flatten_images(test.images), flatten_images(training_calls[0].x), "cosine")
    scores = -np.sort(distances)[:, 9]  # k is half of the 20 samples per class.
    expected = roc_auc_score(np.isin(test.labels, get_split("mnist", 0).known), scores)
    assert result["metrics"]["test"]["auroc"] == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize(("method", "reported_percentile"), [("mls", 5), ("sphor", 1)])
def test_macro_f1_thresholds_are_fitted_on_training_set(
    run_benchmark, training_calls, data_dir, write_dataset, monkeypatch, method, reported_percentile
):
    def record_analyze(recognizer, x, analyze=Recognizer.analyze, **kwargs):
        analyzed_inputs.append(x.tobytes())
        return analyze(recognizer, x, **kwargs)

    analyzed_inputs = []
    monkeypatch.setattr(Recognizer, "analyze", record_analyze)
    write_dataset("omniglot_test", 50, 2, seed=9)
    (result,) = run_benchmark("mnist_f1", method)
    # The known test set, three outlier sets and the reference set of the threshold, once each.
    assert len(analyzed_inputs) == len(set(analyzed_inputs)) == 5

    (call,), images = training_calls, load_dataset("mnist", "train", data_dir).images
    test, omniglot = (load_dataset(name, "test", data_dir) for name in ("mnist", "omniglot"))
    logits = compute_logits(call, np.concatenate([test.images, omniglot.images]))
    training_images = to_byte_set(call.x)
    held_out = images[[image.tobytes() not in training_images for image in images]]
    assert len(held_out) == result["sizes"]["held_out"] == (20 if method == "mls" else 0)
    train_logits, predictions, expected = compute_logits(call, call.x), logits.argmax(axis=1), []
    for percentile in range(1, 16):
        if method == "mls":
            scores = np.sort(compute_logits(call, held_out).max(axis=1))
            thresholds = np.full(10, scores[20 * percentile // 100])
        else:
            is_correct = train_logits.argmax(axis=1) == call.y
            class_scores = [train_logits[is_correct & (call.y == c), c] for c in range(10)]
            thresholds = np.array([np.percentile(scores, percentile) for scores in class_scores])
        decisions = np.where(logits.max(axis=1) >= thresholds[predictions], predictions, -1)
        expected.append(f1_score([*test.labels, *[-1] * 100], decisions, average="macro"))
    actual = result["metrics"]["omniglot"]
    np.testing.assert_allclose(actual["macro_f1_sweep"], expected, atol=1e-5)
    assert actual["macro_f1"] == actual["macro_f1_sweep"][reported_percentile - 1]
    assert list(result["metrics"]) == ["omniglot", "mnist_noise", "noise"]


def test_ablation_reports_geometry_of_each_variant(run_benchmark, training_calls, data_dir):
    results = run_benchmark("cifar10_ablation", splits=0)
    recipes = [call.recipe for call in training_calls]
    assert len({(r.label_smoothing, r.mixup, r.repulsion) for r in recipes}) == len(results) == 6
    images, labels, _ = load_dataset("cifar10", "test", data_dir)
    test = flatten_images(images), select_known(labels, get_split("cifar10", 0).known)
    train = flatten_images(training_calls[0].x), training_calls[0].y
    expected = {
        "alignment": metrics.alignment(*test),
        "uniformity": metrics.uniformity(*test),
        "norm_index": metrics.norm_index(*test),
        "semantic_index": metrics.semantic_index(*train, *test),
    }
    for result in results:
        actual = {name: result["metrics"]["test"][name] for name in expected}
        assert actual == pytest.approx(expected, abs=1e-5)
