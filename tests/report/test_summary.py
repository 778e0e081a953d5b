import json
import tracemalloc
import unicodedata
from statistics import NormalDist

import keras
import numpy as np
import pytest
from PIL import Image

from keras_osr import Recognizer, metrics, report, scorers
from keras_osr.data import PhotoFolder


def get_counts(rates):
    return {key: rate.count for key, rate in rates.items() if isinstance(rate, report.Proportion)}


def test_summarize_counts_outcomes(recognizer, data):
    evaluation = report.summarize(recognizer, *data)
    assert get_counts(evaluation.known) == {"right": 3, "wrong": 1, "rejected": 1, "kept": 4}
    assert get_counts(evaluation.unknown) == {"accepted": 2, "rejected": 1}
    assert [list(get_counts(row).values()) for row in evaluation.by_class] == [
        [2, 1, 0, 3, 0],
        [1, 0, 1, 1, 0],
        [0, 0, 0, 0, 2],
    ]
    payload = json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))
    assert (payload["accuracy"], payload["auroc"]) == pytest.approx((0.8, 12 / 15))
    assert payload["by_class"][2]["right"]["rate"] is None
    assert str(evaluation).startswith(
        "Known, correct         60.0% (3 of 5; 95% confidence interval 23.1 to 88.2)\n"
    )


@pytest.mark.parametrize(("count", "total"), [(0, 7), (7, 7), (3, 10), (950, 1000)])
def test_proportion_bounds_solve_the_wilson_equation(count, total):
    # The bounds are the roots p of (rate - p)^2 = z^2 p (1 - p) / total.
    rate, scale = count / total, NormalDist().inv_cdf(0.975) ** 2 / total
    expected = np.sort(np.roots([1 + scale, -2 * rate - scale, rate**2]))
    proportion = report.Proportion.from_counts(count, total)
    assert (proportion.low, proportion.high) == pytest.approx(expected, abs=1e-9)
    assert 0 <= proportion.low <= proportion.rate <= proportion.high <= 1


def test_summarize_class_names_and_datasets_match_indices(recognizer, data, class_names):
    x, y = data
    expected = report.summarize(recognizer, x, y).to_dict()
    y_names = np.array([*class_names, "unknown"])[y]
    assert report.summarize(recognizer, x, y_names, batch_size=3).to_dict() == expected
    generator = (
        (x[indices], np.eye(4)[y[indices], :3]) for indices in ([7, 0, 3], [1, 2, 4, 6, 5])
    )
    assert report.summarize(recognizer, generator).to_dict() == expected


@pytest.mark.parametrize("batch_size", [1, 8])
def test_summarize_stores_top_errors_with_thumbnails(recognizer, data, batch_size):
    errors = report.summarize(recognizer, *data, batch_size=batch_size, num_mistakes=1).mistakes
    assert {key: [(m.row, *m.thumbnail[0, 0]) for m in errors[key]] for key in errors} == {
        "accepted": [(6, 0, 0, 180)],
        "wrong": [(2, 0, 150, 0)],
        "rejected": [(4, 0, 60, 0)],
    }


def test_summarize_names_each_member_of_a_combined_scorer(data):
    x, y = data[0][:, 0, 0].astype("float32"), data[1]
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    recognizer = Recognizer(model, scorers.get(["max_logit", "energy"]))
    rng = np.random.default_rng(0)
    x_train, x_calibration = rng.uniform(0, 255, (2, 60, 3)).astype("float32")
    recognizer.adapt(x_train, np.arange(60) % 3).calibrate(x_calibration)
    assert report.summarize(recognizer, x, y).to_dict()["scorer"] == "max_logit+energy"


def test_summarize_without_unknown_samples_warns_once(recognizer, data):
    with pytest.warns(metrics.UndefinedMetricWarning) as warning_records:
        evaluation = report.summarize(recognizer, data[0][:5], data[1][:5])
    assert len(warning_records) == 1
    assert evaluation.to_dict()["auroc"] is None
    assert "not measured" in str(evaluation)


def save_images(root, pixels_by_path):
    for path, pixels in pixels_by_path.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / path)


def test_summarize_matches_directories_by_name(recognizer, make_solid_images, tmp_path):
    paths = [
        "$x$/a.png",
        unicodedata.normalize("NFD", "_猫é/b.png"),
        "car/deep/c.png",
        "unknown/d.png",
    ]
    colors = [[0, 200, 0], [0, 0, 200], [0, 150, 0], [1, 1, 1]]
    save_images(tmp_path, dict(zip(paths, make_solid_images(colors), strict=True)))
    dataset = PhotoFolder(tmp_path, (4, 4, 3), batch_size=3)
    for x in (tmp_path, dataset):
        evaluation = report.summarize(recognizer, x)
        assert evaluation.labels.tolist() == [1, 2, -1, -1]
        assert [m.source for m in evaluation.mistakes["accepted"]] == ["car/deep/c.png"]
        predictions = [
            (row["name"], row["most_frequent_prediction"]) for row in evaluation.by_unknown_folder
        ]
        assert predictions == [("car", "$x$"), ("unknown", None)]
    assert dataset.labels.tolist() == [0, 1, 2, -1]


@pytest.mark.filterwarnings("ignore::keras_osr.metrics.UndefinedMetricWarning")
def test_summarize_single_class_directory_with_nested_images(
    recognizer, make_solid_images, tmp_path
):
    save_images(tmp_path, {"$x$/2026/a.png": make_solid_images([[0, 200, 0]])[0]})
    assert report.summarize(recognizer, tmp_path).labels.tolist() == [1]


def test_summarize_memory_is_bounded(recognizer):
    rng = np.random.default_rng(0)

    def generate_batches():
        for _ in range(40):
            yield rng.uniform(0, 255, (500, 4, 4, 3)), rng.integers(-1, 3, 500)

    recognizer.recognize(next(generate_batches())[0], batch_size=500)
    tracemalloc.start()
    evaluation = report.summarize(recognizer, generate_batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 48 * 8 / 2
    assert evaluation.features.shape == (1500, 3)
    assert evaluation.feature_indices.mean() == pytest.approx(10_000, rel=0.05)
    sampled_scores = evaluation.scores[evaluation.feature_indices]
    np.testing.assert_allclose(evaluation.features.max(axis=1), sampled_scores, rtol=1e-5)


def test_summarize_invalid_input_raises(recognizer, data):
    x, y = data
    with pytest.raises(ValueError, match="needs labels"):
        report.summarize(recognizer, x)
    with pytest.raises(ValueError, match="at least one input"):
        report.summarize(recognizer, x[:0], y[:0])
    with pytest.raises(ValueError, match="from 0 to 2"):
        report.summarize(recognizer, iter([(x, y + 5)]))
    with pytest.raises(TypeError, match="Wrap the classifier"):
        report.summarize(keras.Sequential(), x, y)


def test_evaluation_text_never_rounds_an_error_to_zero(recognizer, data):
    evaluation = report.summarize(recognizer, *data)
    x, y = data
    indices = np.r_[
        np.arange(len(y)), np.repeat(np.flatnonzero(evaluation.decisions == y)[0], 3000)
    ]
    text = str(report.summarize(recognizer, x[indices], y[indices]))
    assert "misclassified   <0.1% (1 of 3,005; 95% confidence interval <0.1 to 0.2)" in text
