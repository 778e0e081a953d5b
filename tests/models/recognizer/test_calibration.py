import keras
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import keras_osr as osr
from keras_osr.data.image_directory import check_pixel_range
from keras_osr.models.sample_overlap import SampleHashes
from keras_osr_cli.predict import predict


def hash_samples(x):
    hashes = SampleHashes()
    hashes.update(x)
    return hashes


@pytest.mark.parametrize("scorer", ["knn", "max_logit"])
def test_calibrate_on_adapt_samples_raises_for_conformal_rule(classifier, image_splits, scorer):
    x, y = image_splits.train
    recognizer = osr.Recognizer(classifier, scorer).adapt(x, y)
    mixed = np.concatenate([x[:40], image_splits.held_out[0][:80]]).astype("uint8")
    with pytest.raises(ValueError, match="40 of 120 samples that were also passed to `adapt`"):
        recognizer.calibrate(iter([mixed[::-1]]))
    assert recognizer.threshold is None
    assert recognizer.calibrate(x, threshold=osr.thresholds.Quantile(0.9)).accept_rate == 0.9


@pytest.mark.parametrize("value_count", [2, 30, 300, 3000])
def test_check_disjoint_allows_repeated_discrete_samples(value_count):
    rng = np.random.default_rng(0)
    for size in [19, 200] * 20:
        x = rng.integers(0, value_count, (200 + size, 1))
        assert hash_samples(x[:200]).check_disjoint(hash_samples(x[200:])) is None


def test_calibrate_keeps_previous_settings(make_recognizer, image_splits, tmp_path):
    def get_settings():
        threshold = recognizer.threshold
        return threshold.accept_rate, threshold.per_class, threshold.confidence

    recognizer = make_recognizer("knn", accept_rate=0.8, per_class=True, confidence=0.7)
    recognizer.adapt(*image_splits.train).save(tmp_path / "a.keras")
    recognizer, x = keras.saving.load_model(tmp_path / "a.keras"), image_splits.held_out[0]
    recognizer.training_summary = object()
    recognizer.calibrate(x)
    assert (get_settings(), recognizer.training_summary) == ((0.8, True, 0.7), None)
    recognizer.calibrate(x, per_class=False)
    assert get_settings() == (0.8, False, None)


@pytest.mark.parametrize("name", ["accept_rate", "confidence", "per_class"])
def test_assigning_threshold_setting_raises(recognizer, name):
    with pytest.raises(AttributeError, match=f"`{name}` is read-only.*calibrate"):
        setattr(recognizer.threshold, name, 0.5)


def test_image_files_raise_for_recognizer_of_rescaled_inputs(classifier, image_splits, tmp_path):
    recognizer = osr.Recognizer(classifier, "max_logit").calibrate(image_splits.held_out[0] / 255)
    recognizer.save(tmp_path / "a.keras")
    path = tmp_path / "images" / "0" / "a.png"
    path.parent.mkdir(parents=True)
    Image.fromarray(image_splits.test[0][0, ..., 0].astype("uint8")).save(path)
    message = r"0\.\.255, but .* values in 0\.\.0\.9.*Rescaling"
    with pytest.raises(ValueError, match=message):
        recognizer.recognize(osr.data.LazyImageArray([path], (4, 4, 1)))
    with pytest.raises(ValueError, match=message):
        osr.report.summarize(recognizer, tmp_path / "images", verbose=0)
    with pytest.raises(ValueError, match=message):
        CliRunner().invoke(predict, [str(tmp_path / "a.keras"), str(path)], catch_exceptions=False)


def test_check_pixel_range_distinguishes_pixels_from_preprocessed_values():
    images = np.full((1, 2, 2, 1), 200, "uint8")
    for input_range in [(0, 1), (-1, 1), (-0.4, 2.8), (-124, 151), (0, 65535)]:
        with pytest.raises(ValueError, match="calibrated on"):
            check_pixel_range(images, input_range)
    for input_range in [None, (0, 255), (-20, 280), (10, 60)]:
        check_pixel_range(images, input_range)
    check_pixel_range(images // 200, (0, 1))  # Files that store masks.
