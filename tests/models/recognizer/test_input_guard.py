import keras
import numpy as np
import pytest
from keras import layers
from sklearn import datasets

import keras_osr as osr
from keras_osr.models.calibration_inputs import CalibrationInputs
from keras_osr.models.input_guard import InputGuard, _fit_distance

SAMPLE_COUNT = 1000


def build_mlp(shape):
    hidden = layers.Dense(16, "relu", kernel_initializer=keras.initializers.HeNormal(0))
    head = layers.Dense(3, kernel_initializer=keras.initializers.HeNormal(1))
    return keras.Sequential([keras.Input(shape), layers.Flatten(), hidden, head])


def fit_guard(x, shape=None):
    """Returns a function that maps samples to their outlier mask."""
    guard = InputGuard(keras.Input(shape or x.shape[1:]))
    inputs = CalibrationInputs(guard)
    inputs.update(x)
    guard.adapt(inputs.samplers, np.zeros(1))

    def find_outliers(x):
        x = keras.ops.convert_to_tensor(np.asarray(x, "float32"))
        scores = guard.replace_outlier_scores(x, keras.ops.zeros(len(x)))
        return keras.ops.convert_to_numpy(scores) < 0

    return find_outliers


def generate_strokes(count):
    """20 x 20 images in 0..1, each with a bright rectangle on a black background."""
    rng, grid = np.random.default_rng(0), np.arange(20)
    start, end = rng.integers(3, 8, (2, count, 1)), rng.integers(11, 17, (2, count, 1))
    rows, columns = (grid >= start) & (grid < end)
    return (rows[:, :, None] * columns[:, None] * rng.uniform(0.6, 1, (count, 1, 1)))[..., None]


def generate_outliers(x):
    rng = np.random.default_rng(1)
    blank = [np.full_like(x, value) for value in (0, 0.3, 1)]
    noise = [rng.random(x.shape), rng.normal(0, 1e6, x.shape)]
    return np.concatenate([*blank, *noise, 1 - x, x * 255, x / 255, x * 1e30])


@pytest.fixture(scope="module")
def strokes():
    return generate_strokes(300)


@pytest.fixture(scope="module")
def model():
    return build_mlp((20, 20, 1))


@pytest.fixture(scope="module")
def guarded(model, strokes):
    # Outliers with the label -1 must not widen the limits.
    x = np.concatenate([strokes[:100], generate_outliers(strokes[:1])[:-1]])
    return osr.Recognizer(model).calibrate(x, np.where(np.arange(len(x)) < 100, 0, -1))


@pytest.mark.every_backend
def test_default_recognizer_rejects_outliers_and_changes_no_other_score(model, guarded, strokes):
    x = np.concatenate([strokes[100:], generate_outliers(strokes[100:110])])
    unguarded = osr.Recognizer(model, osr.scorers.DEFAULT).calibrate(strokes[:100])
    result, expected = guarded.recognize(x), unguarded.recognize(x)
    assert (guarded.reject_outliers, unguarded.reject_outliers) == (True, False)
    np.testing.assert_allclose(result.scores[:200], expected.scores[:200], rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(result.labels[:200], expected.labels[:200])
    assert (expected.labels[200:] >= 0).any()
    assert (result.labels[200:] == -1).all()
    assert np.isfinite(result.scores).all()
    np.testing.assert_allclose(result.p_values[200:], 1 / 101)
    assert np.isnan(guarded.recognize(np.full_like(x[:1], np.inf)).scores).all()


@pytest.mark.every_backend
def test_loaded_recognizer_rejects_outliers_until_calibrated_on_them(guarded, strokes, tmp_path):
    guarded.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    x = np.concatenate([strokes[100:110], generate_outliers(strokes[100:101])])
    assert loaded.input_range == guarded.input_range == pytest.approx((0, strokes[:100].max()))
    np.testing.assert_allclose(loaded.recognize(x).scores, guarded.recognize(x).scores, rtol=1e-5)
    loaded.calibrate(strokes[:100] * 255)
    assert np.mean(loaded.recognize(strokes[100:] * 255).labels >= 0) > 0.85
    assert (loaded.recognize(strokes[100:]).labels == -1).all()


def test_format_1_recognizer_has_no_guard_after_recalibration(pytestconfig):
    path = pytestconfig.rootpath / "tests/compatibility/format_1/vmf_prototypes.keras"
    x = np.random.default_rng(0).uniform(0, 255, (200, 4, 4, 1))
    assert not keras.saving.load_model(path).calibrate(x).reject_outliers


@pytest.mark.parametrize("shape", [(400,), (20, 20), (1, 20, 20), (None, None, 1)])
def test_guard_flags_outliers_in_any_image_layout(strokes, shape):
    x = strokes.reshape(-1, *(size or 20 for size in shape))
    find_outliers = fit_guard(x[:19], shape)
    assert not find_outliers(x).any()
    outliers = generate_outliers(x[:1])
    # Without fixed coordinates, inversion is only a change of brightness.
    assert find_outliers(np.delete(outliers, 5, axis=0) if None in shape else outliers).all()


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits])
def test_guard_flags_rescaled_vectors(load):
    x = np.random.default_rng(0).permutation(load().data)
    find_outliers = fit_guard(x[:60])
    assert not find_outliers(x).any()
    assert find_outliers(np.concatenate([x * 1e6, x * 1e-3])).all()


KNOWN_DISTRIBUTIONS = {
    "scalar": lambda rng: rng.normal(size=(SAMPLE_COUNT, 1)),
    "two_columns": lambda rng: rng.normal(size=(SAMPLE_COUNT, 2)),
    "heavy_tails": lambda rng: rng.standard_cauchy((SAMPLE_COUNT, 10)),
    "one_hot": lambda rng: np.eye(50)[rng.integers(0, 50, SAMPLE_COUNT)],
    "sparse": lambda rng: rng.random((SAMPLE_COUNT, 1000)) < 0.005,
    "constant": lambda rng: np.full((SAMPLE_COUNT, 6, 6, 3), 0.1),
    "solid_colors": lambda rng: rng.random((SAMPLE_COUNT, 1, 1, 3)) * np.ones((6, 6, 1)),
    "rare_class": lambda rng: rng.normal(
        rng.normal(0, 3, (4, 64))[rng.choice(4, SAMPLE_COUNT, p=[0.32, 0.32, 0.32, 0.04])]
    ),
    "padded_tokens": lambda rng: (
        rng.integers(1, 20000, (SAMPLE_COUNT, 40))
        * (np.arange(40) < rng.integers(1, 40, (SAMPLE_COUNT, 1)))
    ),
}


@pytest.mark.parametrize("name", KNOWN_DISTRIBUTIONS)
def test_guard_fitted_on_19_samples_accepts_known_samples(name):
    x = KNOWN_DISTRIBUTIONS[name](np.random.default_rng(0)).astype("float32")
    masks = [fit_guard(x[start : start + 19])(x) for start in range(0, 95, 19)]
    assert not any(mask[19 * index :][:19].any() for index, mask in enumerate(masks))
    assert np.mean(masks) < 0.005


def test_fit_distance_matches_explicit_leave_one_out():
    x = np.random.default_rng(0).normal(size=(12, 5)) * [1, 2, 3, 4, 5]
    others = np.stack([np.delete(x, index, axis=0) for index in range(12)])
    z_scores = (x - others.mean(axis=1)) / np.sqrt(others.var(axis=1) + 0.01 * x.var(axis=0).mean())
    np.testing.assert_allclose(_fit_distance(x)[2], np.log1p(np.abs(z_scores)).mean(axis=1))


def test_multi_input_guard_matches_names_and_ignores_integer_ids():
    vector, token = keras.Input((8,), name="vector"), keras.Input((), dtype="int32", name="token")
    features = layers.Concatenate()([vector, layers.Embedding(1000, 2)(token)])
    model = keras.Model([vector, token], layers.Dense(2)(features))
    x = np.random.default_rng(0).normal(size=(40, 8))
    recognizer = osr.Recognizer(model).calibrate([x, np.arange(40) % 2])
    scores = recognizer.recognize(
        {"token": np.array([1, 999, 1]), "vector": x[:3] * [[1], [1], [1e6]]}
    ).scores
    outlier_score = keras.ops.convert_to_numpy(recognizer._guard.outlier_score)
    assert (scores == outlier_score).tolist() == [False, False, True]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="requires string tensors")
def test_string_input_is_not_guarded():
    import tensorflow as tf

    vectorizer = layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")
    model = keras.Sequential([keras.Input((), dtype="string"), vectorizer, layers.Dense(2)])
    x = np.array(["a " * count for count in range(1, 21)], object)
    recognizer = osr.Recognizer(model).calibrate(tf.data.Dataset.from_tensors(x))
    assert recognizer.input_range is None
    assert np.mean(recognizer.recognize(x).labels >= 0) >= 0.95


def test_calibrate_on_scores_fits_guard_without_running_network(model, strokes):
    recognizer = osr.Recognizer(model)
    batches = iter([strokes[:50], strokes[50:100]])
    recognizer.calibrate_on_scores(batches, np.arange(99.0) - 1000, osr.thresholds.Conformal(0.9))
    assert recognizer._scoring_cache._model is None
    assert recognizer.threshold.values == pytest.approx([-991], abs=0.1)
    labels = recognizer.recognize([strokes[200], strokes[200] * 255]).labels
    assert (labels >= 0).tolist() == [True, False]
