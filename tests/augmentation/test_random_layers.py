import keras
import numpy as np
import pytest
from keras import ops

from keras_osr.augmentation import Flip, MixUp, PadCrop, RandAugment

IMAGES = np.random.default_rng(0).integers(1, 256, (32, 6, 9, 3), dtype="uint8")
LAYER_CLASSES = [Flip, PadCrop, RandAugment]


def augment_images(layer, images=IMAGES):
    return ops.convert_to_numpy(layer(images, training=True))


@pytest.mark.every_backend
def test_pad_crop_samples_windows_uniformly():
    padded = np.pad(IMAGES, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.stack([padded[:, i : i + 6, j : j + 9] for i in range(3) for j in range(3)])
    layer = PadCrop(padding=1, seed=0)
    matches = np.hstack([(windows == augment_images(layer)).all(axis=(2, 3, 4)) for _ in range(15)])
    assert (matches.sum(axis=0) == 1).all()
    np.testing.assert_allclose(matches.mean(axis=1), 1 / 9, atol=0.05)


@pytest.mark.every_backend
def test_flip_flips_half_of_the_images():
    images = np.tile(IMAGES, (10, 1, 1, 1))
    results = augment_images(Flip(seed=0), images)
    is_flipped = (results == images[:, :, ::-1]).all(axis=(1, 2, 3))
    np.testing.assert_array_equal(results[~is_flipped], images[~is_flipped])
    assert 0.4 < is_flipped.mean() < 0.6


@pytest.mark.parametrize("layer_class", LAYER_CLASSES)
def test_layer_is_seeded_in_training_and_identity_in_inference(layer_class):
    layer = layer_class(seed=1)
    np.testing.assert_array_equal(ops.convert_to_numpy(layer(IMAGES)), IMAGES)
    first = augment_images(layer)
    np.testing.assert_array_equal(
        first, augment_images(layer_class(seed=1), IMAGES.astype("float32"))
    )
    assert (first != augment_images(layer)).any()
    assert (first != augment_images(layer_class(seed=2))).any()


def test_different_layer_classes_with_equal_seeds_sample_different_values():
    layers = [layer_class(seed=0) for layer_class in (*LAYER_CLASSES, MixUp)]
    assert len({float(keras.random.uniform((), seed=layer.generator)) for layer in layers}) == 4


@pytest.mark.parametrize("layer_class", LAYER_CLASSES)
def test_unbatched_image_matches_batch_of_one(layer_class):
    expected = augment_images(layer_class(seed=1), IMAGES[:1])[0]
    np.testing.assert_array_equal(augment_images(layer_class(seed=1), IMAGES[0]), expected)


@pytest.mark.parametrize(
    ("layer_class", "arguments"),
    [
        (Flip, {}),
        (PadCrop, {"padding": 2}),
        (RandAugment, {"num_ops": 2, "magnitude": 9}),
        (MixUp, {"num_classes": 5}),
    ],
)
def test_config_round_trip(layer_class, arguments):
    config = keras.saving.serialize_keras_object(layer_class(seed=7, **arguments))
    layer = keras.saving.deserialize_keras_object(config)
    assert {name: getattr(layer, name) for name in arguments} == arguments
    assert layer.seed == 7


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "bfloat16", "float32"])
def test_layer_preserves_dtype_and_pixel_values(dtype):
    for layer_class in LAYER_CLASSES:
        layer = layer_class(seed=0, dtype="mixed_bfloat16")
        results = layer(ops.cast(IMAGES, dtype), training=True)
        assert keras.backend.standardize_dtype(results.dtype) == dtype
        assert layer(keras.Input(IMAGES.shape[1:], dtype=dtype)).dtype == dtype
        pixels = ops.convert_to_numpy(ops.cast(results, "uint8"))
        np.testing.assert_array_equal(pixels, augment_images(layer_class(seed=0)))


@pytest.mark.every_backend
def test_tf_data_with_dynamic_batch_size_matches_direct_calls():
    tf = pytest.importorskip("tensorflow")

    def make_pipeline():
        layers, mixup = (
            [layer_class(seed=0) for layer_class in LAYER_CLASSES],
            MixUp(num_classes=3, seed=0),
        )

        def apply_pipeline(images, labels):
            for layer in layers:
                images = layer(images, training=True)
            return mixup(images, labels, training=True)

        return apply_pipeline

    labels = np.arange(32) % 3
    batches = tf.data.Dataset.from_tensor_slices((IMAGES, labels)).batch(19)
    dataset, direct = batches.map(make_pipeline()), make_pipeline()
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[None, 6, 9, 3], [None, 3]]
    for batch, indices in zip(list(dataset), (slice(19), slice(19, None)), strict=True):
        for actual, expected in zip(batch, direct(IMAGES[indices], labels[indices]), strict=True):
            np.testing.assert_allclose(actual.numpy(), ops.convert_to_numpy(expected), atol=1e-3)


def apply_mixup(layer, *arrays):
    return map(ops.convert_to_numpy, layer(*arrays, training=True))


@pytest.mark.parametrize("labels", [np.arange(32), np.eye(32)], ids=["integer", "one-hot"])
@pytest.mark.every_backend
def test_mixup_mixes_images_and_labels_with_same_weight(labels):
    images, targets = apply_mixup(MixUp(num_classes=32, seed=0), IMAGES, labels)
    np.testing.assert_allclose(images, np.tensordot(targets, IMAGES, 1), atol=1e-3)
    np.testing.assert_allclose([targets.sum(axis=0), targets.sum(axis=1)], 1, atol=1e-6)
    assert len(set(targets.diagonal().round(5)) - {1.0}) == 1


def test_mixup_weight_is_uniform():
    layer = MixUp(seed=0)
    mix_weights = np.sort([float(layer.sample_mixing(2)[0]) for _ in range(200)])
    assert np.abs(mix_weights - np.linspace(0, 1, 200)).max() < 0.138  # Kolmogorov, p = 0.001.


@pytest.mark.every_backend
def test_mixup_leaves_unknown_samples_unmixed():
    labels = np.where(np.arange(32) % 4, np.arange(32), -1)
    images, targets = apply_mixup(MixUp(num_classes=32, seed=0), IMAGES, labels)
    is_known = labels >= 0
    assert not targets[~is_known].any()
    np.testing.assert_array_equal(images[~is_known], IMAGES[~is_known])
    np.testing.assert_allclose(
        images[is_known], np.tensordot(targets, IMAGES, 1)[is_known], atol=1e-3
    )
    assert (images[is_known] != IMAGES[is_known]).any()


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="`num_classes` must be set"):
        MixUp()(IMAGES, np.arange(32), training=True)
    with pytest.raises(ValueError, match="`padding` must be an integer of at least 0"):
        PadCrop(-1)
    with pytest.raises(ValueError, match=r"images.shape=\(4, 8\)"):
        Flip()(np.zeros((4, 8)), training=True)
