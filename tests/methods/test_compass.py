import keras
import numpy as np
import pytest
from keras.ops import convert_to_numpy
from numpy.testing import assert_allclose, assert_array_equal

import keras_osr as osr
from keras_osr import methods
from keras_osr.layers.rotation import Rotate90
from keras_osr.methods.compass import build_multi_view_classifier


def make_noise(*shape):
    return np.random.default_rng(0).uniform(0, 255, shape).astype("float32")


@pytest.mark.parametrize(("shape", "flip"), [((8, 8, 3), True), ((6, 10, 1), False)])
def test_classifier_averages_each_views_logits_at_its_rotation(shape, flip):
    images, encoder = make_noise(3, *shape), osr.encoders.compact(shape, width=4, seed=0)
    rotations = [1, 2, 3] if shape[0] == shape[1] else [2]
    head = keras.layers.Dense(5 * (1 + len(rotations)), use_bias=False)
    trained = keras.Sequential([encoder, head])

    def compute_logits(view, block):
        return convert_to_numpy(trained(view.copy()))[:, 5 * block : 5 * block + 5]

    unrotated = [compute_logits(view, 0) for view in [images, images[:, :, ::-1]][: 1 + flip]]
    rotated = [compute_logits(np.rot90(images, k, (1, 2)), i + 1) for i, k in enumerate(rotations)]
    expected = (np.mean(unrotated, axis=0) + np.mean(rotated, axis=0)) / 2
    model = build_multi_view_classifier(encoder, head, flip)
    assert_allclose(convert_to_numpy(model(images)), expected, atol=1e-4 * np.abs(expected).max())
    assert osr.models.find_outputs(model).linear_head is not None


@pytest.mark.parametrize("size", [8, 28])
def test_early_map_is_maximum_of_each_quadrant_in_every_view(size):
    images = make_noise(2, size, size, 1)
    encoder = osr.encoders.compact(images.shape[1:], 4, seed=0)
    first_sum = next(layer for layer in encoder.layers if isinstance(layer, keras.layers.Add))
    early = keras.Model(encoder.input, first_sum.output)
    half = -(-early.output_shape[1] // 2)
    maps = [convert_to_numpy(early(np.rot90(images, k, (1, 2)).copy())) for k in range(4)]
    maxima = [
        feature_map[:, rows, columns].max(axis=(1, 2))
        for feature_map in maps
        for rows in (slice(half), slice(-half, None))
        for columns in (slice(half), slice(-half, None))
    ]
    head = keras.layers.Dense(8, use_bias=False)
    head(encoder.output)
    model = build_multi_view_classifier(encoder, head, flip=False)
    actual = osr.models.find_outputs(model, "early_map").network(images)["features"]
    assert_allclose(np.sort(convert_to_numpy(actual)), np.sort(np.hstack(maxima)), atol=1e-6)


def test_early_map_without_convolutions_raises():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    with pytest.raises(ValueError, match="convolutions at two"):
        osr.models.find_outputs(model, "early_map")


def test_grad_cam_explains_unrotated_view():
    images = keras.Input((8, 8, 1))
    convolution = keras.layers.Conv2D(1, 1, use_bias=False, kernel_initializer="ones")
    pool = keras.layers.GlobalAveragePooling2D()
    views = [Rotate90(1)(images), images, Rotate90(2)(images)]
    features = keras.layers.Concatenate()([pool(convolution(view)) for view in views])
    model = keras.Model(images, keras.layers.Dense(2, kernel_initializer="ones")(features))
    image = make_noise(1, 8, 8, 1)
    assert_allclose(osr.report.grad_cam(model, image), image[..., 0] / image.max(), atol=1e-5)


@pytest.mark.slow
@pytest.mark.every_backend
def test_recipe_learns_classes_that_are_rotations_of_each_other():
    y = np.arange(64) % 4
    x = make_noise(64, 4, 4, 1) / 1000
    x[:, 0] += 1
    x = np.stack([np.rot90(image, k) for image, k in zip(x, y, strict=True)])
    convolution = keras.layers.Conv2D(8, 4, kernel_initializer=keras.initializers.HeNormal(0))
    encoder = keras.Sequential([keras.Input((4, 4, 1)), convolution, keras.layers.Flatten()])
    recipe = methods.get("compass", epochs=15, batch_size=16, crop=0.0, flip=False)
    model = methods.run(recipe, x, y, encoder, verbose=0)
    assert_array_equal(model.predict_on_batch(x).argmax(axis=1), y)


@pytest.mark.slow
def test_default_method_rejects_unknown_digits_and_survives_saving(digits, tmp_path):
    recognizer = osr.train(digits.x_train, digits.y_train, epochs=15, verbose=0)
    assert recognizer.training_summary.scorer == "gated_neighbor"
    result, is_known = recognizer.recognize(digits.x_test), digits.y_test != osr.UNKNOWN
    assert np.mean((result.closest == digits.y_test)[is_known]) > 0.97
    assert osr.metrics.auroc(digits.y_test, result.scores) > 0.97
    recognizer.save(tmp_path / "digits.keras")
    recognizer = keras.saving.load_model(tmp_path / "digits.keras")
    assert_allclose(recognizer.recognize(digits.x_test).scores, result.scores, rtol=1e-5)
    x = digits.x_test.astype("float32")
    for outliers in (make_noise(*x.shape), 0 * x, 0 * x + 255, 255 - x, x / 255, 255 * x):
        assert np.mean(recognizer.recognize(outliers).labels != osr.UNKNOWN) <= 0.05


def test_turns_without_images_raises():
    with pytest.raises(ValueError, match="`turns` requires images"):
        methods.run(methods.get("compass"), make_noise(8, 3), np.arange(8) % 2, None)
    with pytest.raises(ValueError, match="trains from scratch"):
        osr.train(make_noise(60, 3), np.arange(60) % 2, method=methods.get("compass"))
