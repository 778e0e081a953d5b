"""Files saved by the first release (commit dd362cd) load and produce the recorded outputs."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
FIXTURE_NAMES = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("*.keras"))
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
X, Y = np.array(EXPECTED["x"], "uint8"), np.array(EXPECTED["y"])

PRINT_REGISTERED_NAMES = "import keras, keras_osr; print(*keras.saving.get_custom_objects())"


def load_fixture(name):
    return keras.saving.load_model(FIXTURE_DIRECTORY / f"{name}.keras", safe_mode=True)


def read_saved_config(name):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / f"{name}.keras") as archive:
        return json.loads(archive.read("config.json"))


def find_registered_objects(config):
    """Yields `(registered_name, config)` for each keras_osr object in a serialized model."""
    if isinstance(config, dict):
        if (config.get("registered_name") or "").startswith("keras_osr>"):
            yield config["registered_name"], config["config"]
        config = [config[key] for key in sorted(config)]
    if isinstance(config, list | tuple):
        for child in config:
            yield from find_registered_objects(child)


@pytest.mark.every_backend
@pytest.mark.parametrize("name", EXPECTED["recognizers"])
def test_recognizer_returns_recorded_results(name):
    expected, recognizer = EXPECTED["recognizers"][name], load_fixture(name)
    result = recognizer.recognize(X)
    assert_allclose(result.scores, expected["scores"], rtol=1e-4, atol=1e-4)
    assert_allclose(recognizer.threshold.values, expected["thresholds"], rtol=1e-6)
    for field in ("labels", "names", "closest"):
        assert getattr(result, field).tolist() == expected[field]
    if expected["p_values"] is None:
        assert result.p_values is None
    else:
        assert_allclose(result.p_values, expected["p_values"])


@pytest.mark.every_backend
@pytest.mark.parametrize("name", ["every_scorer", "vmf_prototypes", "reciprocal_points"])
def test_basic_recognizer_returns_recorded_results(name):
    expected = json.loads((FIXTURE_DIRECTORY / "basic_recognizers.json").read_text())
    recognizer = load_fixture(name)
    result = recognizer.recognize(np.reshape(expected["x"], (-1, 4, 4, 1)))
    assert_allclose(result.scores, expected[name]["scores"], rtol=1e-4, atol=1e-4)
    assert_allclose(recognizer.threshold.values, expected[name]["cuts"], rtol=1e-6)
    assert result.names.tolist() == expected[name]["names"]


@pytest.mark.every_backend
@pytest.mark.parametrize("name", EXPECTED["models"])
def test_compiled_model_returns_recorded_outputs_loss_and_metrics(name):
    expected, model = EXPECTED["models"][name], load_fixture(name)
    assert_allclose(model.predict_on_batch(X), expected["outputs"], rtol=1e-4, atol=1e-4)
    logs = model.test_on_batch(X, Y, return_dict=True)
    assert logs == pytest.approx(expected["logs"], rel=1e-4)


@pytest.mark.parametrize("name", ["augmented", "custom_scorers", "mixup"])
def test_loaded_model_keeps_arguments_that_do_not_affect_inference(name):
    saved_objects = find_registered_objects(read_saved_config(name))
    loaded_objects = find_registered_objects(
        keras.saving.serialize_keras_object(load_fixture(name))
    )
    for (saved_name, saved), (loaded_name, loaded) in zip(
        saved_objects, loaded_objects, strict=True
    ):
        assert loaded_name == saved_name
        arguments = {key: value for key, value in saved.items() if isinstance(value, int | float)}
        arguments.pop("format_version", None)
        assert {key: loaded.get(key) for key in arguments} == arguments


def test_registered_names_occur_in_a_fixture_and_remain_registered():
    configs = [read_saved_config(name) for name in FIXTURE_NAMES]
    saved_names = {name for name, _ in find_registered_objects(configs)}
    assert saved_names == set(EXPECTED["registered_names"])
    assert saved_names <= set(keras.saving.get_custom_objects())


@pytest.mark.slow
def test_import_in_new_process_registers_every_name(run_python):
    registered_names = run_python("-c", PRINT_REGISTERED_NAMES).split()
    assert set(EXPECTED["registered_names"]) <= set(registered_names)
