import keras
import numpy as np
import PIL
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from keras_osr.augmentation import RandAugment, operations

ENHANCERS = ("adjust_color", "adjust_contrast", "adjust_brightness", "adjust_sharpness")


def make_images(shape, seed=0):
    """Full-range noise, a narrow range, a few levels and a flat image."""
    noise = np.random.default_rng(seed).integers(0, 256, (4, *shape))
    return np.stack([noise[0], noise[1] // 3 + 40, noise[2] // 86 * 90, noise[3] * 0 + 77])


def apply_pillow(function, image):
    pil_image = Image.fromarray(image.astype("uint8").squeeze(-1 if image.shape[-1] == 1 else ()))
    return np.asarray(function(pil_image), "float32").reshape(image.shape)


def make_color_references(bits, threshold, addend, factor):
    def make_enhancer(name):
        enhancer_class = getattr(ImageEnhance, name.removeprefix("adjust_").title())
        return lambda pil_image: enhancer_class(pil_image).enhance(factor)

    return {
        "auto_contrast": ImageOps.autocontrast,
        "equalize": ImageOps.equalize,
        "invert": ImageOps.invert,
        "posterize": lambda pil_image: ImageOps.posterize(pil_image, bits),
        "solarize": lambda pil_image: ImageOps.solarize(pil_image, threshold),
        "solarize_add": lambda pil_image: ImageOps.solarize(
            pil_image.point(lambda value: min(value + addend, 255)), 128
        ),
        **{name: make_enhancer(name) for name in ENHANCERS},
    }


def make_warp_references(degrees, shear, shift):
    def make_affine(*matrix):
        return lambda pil_image: pil_image.transform(pil_image.size, Image.Transform.AFFINE, matrix)

    def make_signed_warps(sign):
        return [
            lambda pil_image: pil_image.rotate(sign * degrees),
            make_affine(1, sign * shear, 0, 0, 1, 0),
            make_affine(1, 0, 0, sign * shear, 1, 0),
            make_affine(1, 0, sign * shift, 0, 1, 0),
            make_affine(1, 0, 0, 0, 1, sign * shift),
        ]

    return [
        warp
        for pair in zip(make_signed_warps(1), make_signed_warps(-1), strict=True)
        for warp in pair
    ]


# Magnitude 5 has SpHOR's parameter values.
COLOR_OPERATIONS = {
    5: make_color_references(bits=1, threshold=43, addend=18, factor=0.4),
    18: make_color_references(bits=2, threshold=154, addend=66, factor=1.18),
    30: make_color_references(bits=4, threshold=256, addend=110, factor=1.9),
}
WARPS = {
    5: make_warp_references(5, 0.05, 17),
    18: make_warp_references(18, 0.18, 60),
    0: make_warp_references(0, 0, 0),
}


def run_operation(function, images, *args):
    return ops.convert_to_numpy(function(ops.convert_to_tensor(images, "float32"), *args))


@pytest.mark.parametrize(
    "shape", [(28, 28, 1), pytest.param((19, 45, 3), marks=pytest.mark.every_backend)]
)
@pytest.mark.parametrize("magnitude", COLOR_OPERATIONS)
def test_color_operations_match_pillow(shape, magnitude):
    images = make_images(shape)
    assert [function.__name__ for function in operations.COLOR_OPERATIONS] == list(
        COLOR_OPERATIONS[5]
    )
    for name, reference in COLOR_OPERATIONS[magnitude].items():
        actual = run_operation(getattr(operations, name), images, magnitude / 30)
        errors = np.abs(actual - [apply_pillow(reference, image) for image in images])
        # Where Pillow computes in floating point, rounding can change a pixel by 1.
        assert errors.max() <= (name in (*ENHANCERS, "auto_contrast")), name
        if int(PIL.__version__.split(".")[0]) >= 13:  # Pillow 11 truncates its blends.
            assert errors.mean() < 0.03, name


def test_operations_on_tiny_images_match_pillow():
    images = make_images((2, 5, 3))
    for name in ("adjust_sharpness", "equalize"):
        expected = [apply_pillow(COLOR_OPERATIONS[5][name], image) for image in images]
        np.testing.assert_array_equal(
            run_operation(getattr(operations, name), images, 1 / 6), expected
        )


def assert_warps_match(shape, magnitude):
    image = make_images(shape)[0]
    actual = run_operation(
        operations.warp, np.stack([image] * 10), magnitude / 30, np.arange(10, dtype="i4")
    )
    np.testing.assert_array_equal(actual, [apply_pillow(warp, image) for warp in WARPS[magnitude]])


@pytest.mark.parametrize("magnitude", WARPS)
@pytest.mark.parametrize(
    "shape", [(32, 32, 3), pytest.param((150, 97, 1), marks=pytest.mark.every_backend)]
)
def test_warps_match_pillow(shape, magnitude):
    assert_warps_match(shape, magnitude)


@settings(derandomize=True, deadline=None, max_examples=4)
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]))
def test_warps_match_pillow_at_any_size(height, width, channels):
    assert_warps_match((height, width, channels), 5)


@pytest.mark.every_backend
def test_cutout_fills_gray_square_clipped_at_border():
    image = make_images((20, 40, 3))[0]
    centers = ops.convert_to_tensor([[0.5, 0.0, 0.99], [0.5, 0.0, 0.99]], "float32")
    actual = run_operation(operations.cutout, np.stack([image] * 3), 5 / 30, centers)
    for result, (left, top) in zip(actual, [(16, 6), (0, 0), (36, 16)], strict=True):
        pil_image = Image.fromarray(image.astype("uint8"))
        ImageDraw.Draw(pil_image).rectangle((left, top, left + 6, top + 6), (128, 128, 128))
        np.testing.assert_array_equal(result, pil_image)


def identify_transforms(results, image):
    """Returns an index for each result: 0 to 9 color operation, 10 to 19 warp, 20 cutout."""
    references = [*COLOR_OPERATIONS[5].values(), *WARPS[5]]
    candidates = np.stack([apply_pillow(reference, image) for reference in references])
    transforms = []
    for result in results:
        errors = np.abs(candidates - result).max(axis=(1, 2, 3))
        changed = result[result != image]
        is_cutout = 0 < changed.size <= 7 * 7 * 3 and (changed == 128).all()
        assert is_cutout or errors.min() <= 1
        transforms.append(20 if is_cutout else errors.argmin())
    return np.array(transforms)


def to_operation_index(transforms):
    return np.where(transforms < 10, transforms, 10 + (transforms - 10) // 2)


IMAGES = np.random.default_rng(0).integers(30, 220, (2, 24, 24, 3), dtype="uint8")


def test_each_image_gets_one_of_16_operations_and_keeps_its_index():
    batch = np.tile(IMAGES, (160, 1, 1, 1))
    results = ops.convert_to_numpy(RandAugment(seed=0)(batch, training=True))
    actual = np.concatenate([identify_transforms(results[i::2], IMAGES[i]) for i in range(2)])
    assert np.bincount(to_operation_index(actual)).tolist() == [20] * 16
    assert len(set(actual)) == 21  # Each warp occurs in both directions.


def build_compiled_model(layer):
    """Runs `layer` in training mode inside `predict`, which is compiled like `fit`."""
    inputs = keras.Input(IMAGES.shape[1:], dtype="uint8")

    class TrainingModeModel(keras.Model):
        def call(self, images):
            return self.layer(images, training=True)

    model = TrainingModeModel()
    model.layer = layer
    model(inputs)
    model.compile(jit_compile=keras.backend.backend() != "torch")
    return model


@pytest.mark.every_backend
def test_compiled_small_batches_sample_operations_uniformly():
    model = build_compiled_model(RandAugment(seed=0))
    results = model.predict(np.tile(IMAGES, (160, 1, 1, 1)), batch_size=2, verbose=0)
    first, second = (
        to_operation_index(identify_transforms(results[i::2], IMAGES[i])) for i in range(2)
    )
    for actual in (first, second):
        counts = np.bincount(actual, minlength=16)
        assert ((counts - 10) ** 2 / 10).sum() < 37.7  # Chi-squared, 15 degrees, p = 0.001.
    assert len(set((first - second) % 16)) > 12


def test_num_ops_applies_operations_in_sequence():
    twice, once = RandAugment(num_ops=2, seed=3), RandAugment(seed=3)
    expected = ops.convert_to_numpy(once(once(IMAGES, training=True), training=True))
    np.testing.assert_array_equal(ops.convert_to_numpy(twice(IMAGES, training=True)), expected)


def test_float_images_are_clipped_and_rounded():
    images = np.tile(np.random.default_rng(0).uniform(-9, 270, IMAGES.shape), (8, 1, 1, 1))
    actual, expected = (
        ops.convert_to_numpy(RandAugment(seed=0)(batch, training=True))
        for batch in (images, images.astype("float32").clip(0, 255).round().astype("uint8"))
    )
    np.testing.assert_array_equal(actual, expected)


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match=r"at most 30\. Received: magnitude=31"):
        RandAugment(magnitude=31)
    with pytest.raises(ValueError, match="`num_ops` must be an integer"):
        RandAugment(num_ops=1.5)
    with pytest.raises(ValueError, match="1 or 3 channels"):
        RandAugment()(np.zeros((2, 3, 8, 8)), training=True)
    with pytest.raises(ValueError, match="pixels from 0 to 255"):
        RandAugment()(IMAGES / 255, training=True)
