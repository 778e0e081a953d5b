import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

import keras_osr as osr
from keras_osr.models import find_outputs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 4)).astype("float32")
WEIGHTS = [RNG.normal(size=shape).astype("float32") for shape in [(4, 6), (6,), (6, 3), (3,)]]
FEATURES = np.maximum(X @ WEIGHTS[0] + WEIGHTS[1], 0)
LOGITS = FEATURES @ WEIGHTS[2] + WEIGHTS[3]


def build_encoder(**options):
    return layers.Dense(6, "relu", **options)


def build_functional(*operations, input_dim=4):
    outputs = inputs = keras.Input((input_dim,))
    for operation in operations:
        outputs = operation(outputs)
    return keras.Model(inputs, outputs)


def build_sequential(*operations):
    return keras.Sequential([keras.Input((4,)), *operations])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = build_encoder(), layers.Dense(3, "softmax")

    def call(self, inputs):
        return self.head(self.encoder(inputs))


MODELS = {
    "linear": lambda: build_sequential(build_encoder(), layers.Dense(3)),
    "activation": lambda: build_sequential(
        build_encoder(), layers.Dropout(0.5), layers.Dense(3, "softmax")
    ),
    "softmax layer": lambda: build_functional(build_encoder(), layers.Dense(3), layers.Softmax()),
    "softmax op": lambda: build_functional(build_encoder(), layers.Dense(3), keras.ops.softmax),
    "nested head": lambda: build_sequential(
        build_functional(build_encoder(), layers.Dense(3)), layers.Activation("softmax")
    ),
    "duplicate names": lambda: build_functional(
        build_sequential(build_encoder(name="duplicate")),
        build_functional(layers.Dense(3, "softmax", name="duplicate"), input_dim=6),
    ),
    "lambda": lambda: build_sequential(
        layers.Lambda(lambda x: keras.ops.add(x, 0)), build_encoder(), layers.Dense(3)
    ),
    "subclassed": Subclassed,
    "augmented": lambda: osr.models.AugmentedModel(
        build_sequential(build_encoder(), layers.Dense(3))
    ),
}


def compute_outputs(model, x=X, **options):
    network = find_outputs(model, **options).network
    return keras.tree.map_structure(keras.ops.convert_to_numpy, network(x))


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize(
    "name",
    # Only the tracing of a subclassed model depends on the backend.
    [
        pytest.param(name, marks=[pytest.mark.every_backend] * (name == "subclassed"))
        for name in MODELS
    ],
)
def test_find_outputs_matches_numpy_for_every_model_type(name, snapshot):
    model = MODELS[name]()
    model(X)
    model.set_weights(WEIGHTS)
    before = keras.ops.convert_to_numpy(model(X))
    model_outputs = find_outputs(model, snapshot=snapshot)
    outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, model_outputs.network(X))
    assert_allclose(outputs["logits"], LOGITS, atol=1e-5)
    assert_allclose(outputs["features"], FEATURES, atol=1e-5)
    assert_allclose(model_outputs.linear_head[0], WEIGHTS[2])
    assert_allclose(keras.ops.convert_to_numpy(model(X)), before)

    model.set_weights([np.zeros_like(weight) for weight in WEIGHTS])
    logits = keras.ops.convert_to_numpy(model_outputs.network(X)["logits"])
    assert_allclose(logits, LOGITS if snapshot else 0, atol=1e-5)


@pytest.mark.parametrize("name", ["nested head", "duplicate names", "softmax op"])
def test_model_and_snapshot_survive_saving(name, tmp_path):
    model = MODELS[name]()
    find_outputs(model)
    for saved in (model, find_outputs(model, snapshot=True).network):
        saved.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        keras.tree.map_structure(assert_allclose, loaded(X), saved(X))


@pytest.mark.every_backend
def test_snapshot_is_float32_and_preserves_adapted_preprocessing():
    normalization = layers.Normalization()
    normalization.adapt(3 * X + 1)
    model = build_sequential(normalization, build_encoder(dtype="mixed_bfloat16"), layers.Dense(3))
    model.layers[1].set_weights(WEIGHTS[:2])
    expected = np.maximum((X - X.mean(0)) / X.std(0) @ WEIGHTS[0] + WEIGHTS[1], 0)
    assert_allclose(
        compute_outputs(model, 3 * X + 1, snapshot=True)["features"], expected, atol=1e-4
    )


def test_features_precede_projection_and_margins_are_stripped():
    vmf = build_sequential(
        build_encoder(), osr.layers.NormalizedProjection(5), osr.layers.VMFPrototypes(3)
    )
    vmf.layers[0].set_weights(WEIGHTS[:2])
    assert_allclose(compute_outputs(vmf)["features"], FEATURES, atol=1e-5)
    assert find_outputs(vmf).linear_head is None
    arpl = build_sequential(osr.layers.ReciprocalPoints(3))
    assert_allclose(compute_outputs(arpl)["logits"], arpl.predict_on_batch(X)[:, :3], atol=1e-5)


def test_named_feature_map_is_averaged_and_named_head_is_selected():
    inputs = keras.Input((4,))
    grid = layers.Reshape((2, 2), name="grid")(inputs)
    model = keras.Model(inputs, [grid, layers.Dense(3, name="head")(inputs)])
    with pytest.raises(ValueError, match="logits_layer="):
        find_outputs(model)
    with pytest.raises(ValueError, match=r"'gird', which matches 0.*grid"):
        find_outputs(model, "gird", "head")
    assert find_outputs(model, "grid", "head").linear_head is None
    features = compute_outputs(model, feature_layer="grid", logits_layer="head")["features"]
    assert_allclose(features, X.reshape(5, 2, 2).mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("head", "loss", "hint"),
    [
        (lambda: osr.layers.ReciprocalPoints(3), osr.losses.CDLoss(), "Use ARPL"),
        (lambda: osr.layers.ReciprocalPoints(3), osr.losses.RPL(), "Use ARPL"),
        (lambda: osr.layers.ReciprocalPoints(3, False), osr.losses.GvMFSL(), "Use RPL"),
        (lambda: layers.Dense(4), osr.losses.CDLoss(osr.losses.ARPL()), "ReciprocalPoints"),
        (lambda: osr.layers.VMFPrototypes(3), osr.losses.GCPL(), "EuclideanPrototypes"),
        (lambda: osr.layers.VMFPrototypes(3), "sparse_categorical_crossentropy", "from_logits"),
        (lambda: layers.Dense(3, "softmax"), osr.losses.GvMFSL(), "remove the softmax"),
    ],
)
def test_incompatible_loss_raises(head, loss, hint):
    model = build_sequential(head())
    model.compile("sgd", loss)
    with pytest.raises(ValueError, match=hint):
        find_outputs(model)


class Untraceable(keras.Model):
    def __init__(self, head):
        super().__init__()
        self.head = head
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, inputs):
        return self.head(keras.ops.reshape(inputs, (int(inputs.shape[0] or "symbolic"), 4)))

    def compute_output_shape(self, shape):
        return self.head.compute_output_shape(shape)


@pytest.mark.every_backend
def test_untraceable_model_returns_logits_without_features():
    model = Untraceable(osr.layers.ReciprocalPoints(3))
    expected = keras.ops.convert_to_numpy(model(X))[:, :3]
    assert compute_outputs(model).keys() == {"logits"}
    assert_allclose(compute_outputs(model)["logits"], expected)


def test_lambda_softmax_raises_unless_head_is_named():
    model = build_sequential(layers.Dense(3, name="head"), layers.Lambda(keras.ops.softmax))
    with pytest.raises(ValueError, match=r"outputs probabilities.*logits_layer="):
        osr.Recognizer(model)
    assert osr.Recognizer(model, logits_layer="head").num_classes == 3
