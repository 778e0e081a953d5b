"""The behavior that all scorers share."""

import json
import tracemalloc

import keras
import numpy as np
import pytest

import keras_osr as osr
from keras_osr._core.embeddings import Embeddings
from keras_osr.scorers import GEN, KNN, SCALE, Energy, Mahalanobis, NNGuide, OpenMax, ReAct, ViM

STATEFUL_NAMES = [name for name in osr.scorers.NAMES if osr.scorers.get(name).needs_adapt]


def build_model(scorers):
    inputs = [keras.Input((4,)), keras.Input((24,))]
    return keras.Model(inputs, [scorer(*inputs) for scorer in scorers])


def test_score_is_higher_for_known_samples(scorer_data, name):
    assert scorer_data.compute_auroc(name) > 0.9


def test_score_is_independent_of_other_samples_in_the_batch(scorer_data, name):
    scorer, logits, features = (
        scorer_data.fit_scorer(name),
        scorer_data.test_logits,
        scorer_data.test_features.copy(),
    )
    batch_scores = scorer.predict(logits, features)
    single_scores = [scorer.predict(logits[[index]], features[[index]])[0] for index in (0, 4)]
    np.testing.assert_allclose(single_scores, batch_scores[[0, 4]], rtol=2e-5, atol=2e-5)

    logits[0, 1], logits[1, 0], features[2, 3], features[3, 3] = np.nan, np.inf, np.nan, -np.inf
    scores = scorer.predict(logits, features)
    assert np.isnan(scores[: 4 if scorer.needs_features else 2]).all()
    np.testing.assert_allclose(scores[4:], batch_scores[4:], rtol=2e-5, atol=2e-5)


def test_score_of_zero_input_is_finite(scorer_data, name):
    assert np.isfinite(
        scorer_data.fit_scorer(name).predict(np.zeros((1, 4)), np.zeros((1, 24)))
    ).all()


@pytest.mark.parametrize("name", [*STATEFUL_NAMES, "energy+mahalanobis"])
def test_adapt_is_independent_of_batching_unknown_samples_and_earlier_fits(scorer_data, name):
    def iterate_batches():
        buffer = np.zeros((40, 24), "float32")
        for indices in np.arange(480).reshape(-1, 40):
            buffer[:] = scorer_data.features[indices]
            yield buffer, scorer_data.logits[indices], scorer_data.labels[indices]
            yield buffer + np.nan, scorer_data.logits[indices], np.full(40, -1)

    scorer = scorer_data.replace(features=2 * scorer_data.features).fit_scorer(name)
    scorer.adapt(iterate_batches(), (scorer_data.kernel, scorer_data.bias))
    scores = scorer.predict(scorer_data.test_logits, scorer_data.test_features)
    np.testing.assert_allclose(scores, scorer_data.compute_scores(name), rtol=1e-5)


def test_saved_model_restores_the_state_of_a_second_adapt(scorer_data, large_scorer_data, tmp_path):
    scorers = [scorer_data.fit_scorer(name) for name in [*osr.scorers.NAMES, "energy+knn+vim"]]
    inputs = [scorer_data.test_logits, scorer_data.test_features]
    model = build_model(scorers)
    for scorer in (scorers[5], scorers[-1]):
        scorer(*inputs)
        batch = large_scorer_data.features, large_scorer_data.logits, large_scorer_data.labels
        scorer.adapt([batch], (large_scorer_data.kernel, large_scorer_data.bias))
    assert not model.trainable_weights
    assert [weight.shape for weight in scorers[5].weights] == [(25, 4808), (24,)]
    model.save(tmp_path / "scorers.keras")
    loaded = keras.saving.load_model(tmp_path / "scorers.keras").predict_on_batch(inputs)
    for scorer, scores in zip(scorers, loaded, strict=True):
        np.testing.assert_allclose(scores, scorer.predict(*inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (Energy, {"temperature": 2.0}),
        (GEN, {"gamma": 0.3, "max_classes": 2}),
        (KNN, {"num_neighbors": 3, "max_bank_size": 90}),
        (NNGuide, {"num_neighbors": 3, "max_bank_size": None}),
        (Mahalanobis, {"shrinkage": 0.1}),
        (ViM, {"num_components": 3}),
        (ReAct, {"quantile": 0.8}),
        (SCALE, {"quantile": 0.6}),
        (osr.scorers.GaussianProcess, {"sharpness": 3, "noise": 1, "caution": 0, "num_anchors": 9}),
        (osr.scorers.GaussianProcess, {"unit_length": False}),
        (osr.scorers.GatedNeighbor, {"max_bank_size": 90}),
        (OpenMax, {"tail_size": 5, "num_revised": 2}),
    ],
)
def test_settings_round_trip_and_are_validated(scorer_data, cls, settings):
    config = json.loads(json.dumps(scorer_data.fit_scorer(cls(**settings)).get_config()))
    assert settings.items() <= cls.from_config(config).get_config().items()
    for key in settings:
        with pytest.raises(ValueError, match=key):
            cls(**{key: -1})
    with pytest.raises(ValueError, match="typo"):
        cls(typo=1)


def test_gaussian_process_config_without_unit_length_normalizes():
    config = osr.scorers.GaussianProcess().get_config()
    del config["unit_length"]
    assert osr.scorers.GaussianProcess.from_config(config).unit_length


@pytest.mark.parametrize("name", [*STATEFUL_NAMES, "max_logit+energy"])
def test_call_before_adapt_raises(scorer_data, name):
    fitted = scorer_data.fit_scorer(name)
    with pytest.raises(RuntimeError, match="Call `adapt`"):
        osr.scorers.get(fitted)(scorer_data.logits, scorer_data.features)
    assert fitted.is_adapted


def test_scores_are_float32_under_a_mixed_policy(scorer_data):
    scorer = scorer_data.fit_scorer(Mahalanobis(dtype="mixed_float16"))
    scores = scorer(
        scorer_data.logits.astype("float16"), 100 * scorer_data.features.astype("float16")
    )
    scores = keras.ops.convert_to_numpy(scores)
    assert scores.dtype == "float32" and np.isfinite(scores).all() and scores.max() < -65504


@pytest.mark.parametrize(
    ("make_batches", "message"),
    [
        (lambda f, z, y: [], "Received: none"),
        (lambda f, z, y: [(f, z, y * 0 - 1)], "Received: none"),
        (lambda f, z, y: [(f, z, y + 1)], "from 0 to 3"),
        (lambda f, z, y: [(f, z, y[1:])], "N labels|num_samples"),
        (lambda f, z, y: [(None, z, y)], "requires `features`"),
        (lambda f, z, y: [(f * np.nan, z, y)], "finite"),
        (lambda f, z, y: (f, z, y), "Each batch must be"),
        (lambda f, z, y: [(f, z, y), (f[:, :5], z, y)], "dimensions of the first"),
        (lambda f, z, y: [(f[:4], z[:4], y[:4])], "requires 2 held-out samples"),
    ],
)
def test_adapt_with_invalid_batches_raises_and_preserves_the_state(
    scorer_data, make_batches, message
):
    scorer = scorer_data.fit_scorer("max_logit+knn")
    expected = scorer.predict(scorer_data.test_logits, scorer_data.test_features)
    with pytest.raises(ValueError, match=message):
        scorer.adapt(make_batches(scorer_data.features, scorer_data.logits, scorer_data.labels))
    np.testing.assert_array_equal(
        scorer.predict(scorer_data.test_logits, scorer_data.test_features), expected
    )


def test_invalid_arguments_raise_value_error(scorer_data):
    scorer = scorer_data.fit_scorer("knn")
    with pytest.raises(ValueError, match=r"`features` must have shape .* Received: None"):
        scorer(scorer_data.logits)
    with pytest.raises(ValueError, match=r"`logits` must have shape \(num_samples, 4\)"):
        scorer(scorer_data.features, scorer_data.logits)
    with pytest.raises(ValueError, match="the same length"):
        scorer.predict(scorer_data.logits[:1], scorer_data.features)
    with pytest.raises(ValueError, match="at most the bank size, 480"):
        scorer_data.fit_scorer(KNN(481))
    with pytest.raises(ValueError, match=r"\(24, 4\) kernel"):
        ViM().adapt(
            [(scorer_data.features, scorer_data.logits, scorer_data.labels)],
            (scorer_data.kernel.T, 0),
        )


def test_get_and_get_name_round_trip_and_reject_invalid_names():
    assert len(osr.scorers.NAMES) == 16
    assert not osr.scorers.get(osr.scorers.DEFAULT).needs_linear_head
    for name in [*osr.scorers.NAMES, "gen+vim"]:
        assert osr.scorers.get_name(osr.scorers.get(name.split("+"))) == name
    with pytest.raises(ValueError, match="Did you mean 'mahalanobis'"):
        osr.scorers.get("mahalonobis")
    for invalid in ([], None, KNN):
        with pytest.raises(ValueError, match="must be one of"):
            osr.scorers.get(invalid)


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["vim", "max_logit+mahalanobis", KNN(max_bank_size=1000)])
def test_adapt_on_a_long_stream_uses_bounded_memory(large_scorer_data, scorer):
    batch = large_scorer_data.features, large_scorer_data.logits, large_scorer_data.labels
    scorer, stream_bytes = osr.scorers.get(scorer), 60 * sum(array.nbytes for array in batch)
    tracemalloc.start()
    scorer.adapt([batch] * 60, (large_scorer_data.kernel, large_scorer_data.bias))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stream_bytes / 4


def test_knn_search_in_chunks_matches_a_single_search(large_scorer_data):
    scorer = large_scorer_data.fit_scorer("knn")
    logits, features = large_scorer_data.logits, large_scorer_data.features
    tail = scorer.predict(logits[-9:], features[-9:])
    np.testing.assert_allclose(scorer.predict(logits, features)[-9:], tail, atol=1e-6)


def test_knn_bank_copies_a_reused_buffer(large_scorer_data):
    def iterate_batches():
        buffer = np.zeros((2402, 24), "float32")
        for indices in np.arange(4804).reshape(2, -1):
            buffer[:] = large_scorer_data.features[indices]
            yield buffer, large_scorer_data.logits[indices], large_scorer_data.labels[indices]

    scorer = KNN()
    scorer.adapt(iterate_batches())
    scores = scorer.predict(large_scorer_data.test_logits, large_scorer_data.test_features)
    np.testing.assert_allclose(scores, large_scorer_data.compute_scores("knn"), atol=1e-6)


def test_combination_refits_members_on_all_samples(large_scorer_data):
    repeated = large_scorer_data.replace(
        features=np.tile(large_scorer_data.features, (5, 1)),
        labels=np.tile(large_scorer_data.labels, 5),
    )
    member = repeated.fit_scorer("max_logit+mahalanobis").scorers[1]
    scores = member.predict(repeated.test_logits, repeated.test_features)
    np.testing.assert_allclose(scores, large_scorer_data.compute_scores("mahalanobis"), rtol=1e-5)


@pytest.mark.parametrize("name", ["knn", "openmax"])
def test_adapt_on_embeddings_matches_tuples_without_conversion(scorer_data, name, monkeypatch):
    expected = scorer_data.fit_scorer(name)
    batch = Embeddings.from_arrays(scorer_data.features, scorer_data.logits, scorer_data.labels)
    monkeypatch.delattr(Embeddings, "from_arrays")
    scorer = osr.scorers.get(name)
    scorer.adapt([batch])
    assert scorer.get_config()["state_layout"] == expected.get_config()["state_layout"]
    np.testing.assert_equal(scorer.get_weights(), expected.get_weights())
