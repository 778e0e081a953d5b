import keras
import numpy as np
import pytest

import keras_osr as osr

keras_cv = pytest.importorskip("keras_cv")

X = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype="uint8")
Y = np.arange(6) % 3


def build_classifier(*encoder):
    layers = [keras.layers.Rescaling(1 / 255), *encoder, keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(X.shape[1:]), *layers, osr.layers.VMFPrototypes(3)])


def fit_and_reload(model, path):
    model.compile("adam", osr.losses.GvMFSL(label_smoothing=0.1))
    initial_weight = keras.ops.convert_to_numpy(model.trainable_weights[0])
    assert np.isfinite(model.fit(X, Y, batch_size=4, verbose=0).history["loss"]).all()
    assert (keras.ops.convert_to_numpy(model.trainable_weights[0]) != initial_weight).any()
    model.save(path / "model.keras")
    loaded = keras.saving.load_model(path / "model.keras")
    np.testing.assert_allclose(loaded.predict(X, verbose=0), model.classifier(X), atol=1e-4)


def test_keras_cv_augmenters_train_and_reload(tmp_path):
    augmenter = [
        keras_cv.layers.RandAugment((0, 255), augmentations_per_image=1, rate=1.0),
        keras_cv.layers.RandomCutout(0.3, 0.3),
        osr.augmentation.Flip(),
    ]
    model = osr.models.AugmentedModel(build_classifier(), augmenter, views=2, mixup=True)
    assert not model.supports_jit
    fit_and_reload(model, tmp_path)


def test_views_are_augmented_in_training_only():
    model = osr.models.AugmentedModel(
        keras.layers.Identity(), keras_cv.layers.RandomCutout((0.3, 0.5), (0.3, 0.5)), views=2
    )
    first, second = np.split(model(X, training=True)["outputs"], 2)
    assert (first != X).any() and (first != second).any()
    np.testing.assert_array_equal(model(X), X)


def test_keras_cv_backbone_trains_and_reloads(tmp_path):
    backbone = keras_cv.models.ResNetBackbone(
        stackwise_filters=[64],
        stackwise_blocks=[1],
        stackwise_strides=[1],
        include_rescaling=False,
        input_shape=X.shape[1:],
        block_type="basic_block",
    )
    augmenter = osr.augmentation.RandAugment()
    fit_and_reload(osr.models.AugmentedModel(build_classifier(backbone), augmenter), tmp_path)


def test_label_mixing_augmenter_raises_value_error():
    with pytest.raises(ValueError, match="mixup=True"):
        osr.models.AugmentedModel(build_classifier(), keras_cv.layers.CutMix())
