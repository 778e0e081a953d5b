import json
import zipfile

import keras
import numpy as np
import pytest

import keras_osr as osr

LOAD_AND_RECOGNIZE = """
import json, keras, keras_osr, numpy as np
result = keras.saving.load_model("a.keras", safe_mode=True).recognize(np.load("x.npy"))
print(json.dumps([result.names.tolist(), result.scores.tolist(), result.p_values.tolist()]))
"""


@pytest.mark.slow
def test_every_scorer_loads_in_new_process(make_recognizer, image_splits, run_python, tmp_path):
    recognizer, x = make_recognizer(list(osr.scorers.NAMES), per_class=True), image_splits.test[0]
    recognizer.save(tmp_path / "a.keras")
    np.save(tmp_path / "x.npy", x)
    names, scores, p_values = json.loads(run_python("-c", LOAD_AND_RECOGNIZE, cwd=tmp_path))
    expected = recognizer.recognize(x)
    assert names == expected.names.tolist()
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(p_values, expected.p_values)


@pytest.mark.every_backend
def test_loaded_recognizer_preserves_settings_and_adapts_again(
    make_recognizer, image_splits, tmp_path
):
    recognizer, x = make_recognizer("vim", accept_rate=0.8, confidence=0.9), image_splits.test[0]
    expected, recognizer.training_summary = recognizer.recognize(x), object()
    recognizer.save(tmp_path / "new" / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "new" / "a.keras")
    assert loaded.training_summary is None
    assert (loaded.accept_rate, loaded.threshold.confidence) == (0.8, 0.9)
    assert (loaded.class_names, loaded.input_shape) == ([3, 7, 42], (None, 4, 4, 1))
    np.testing.assert_allclose(loaded.recognize(x).p_values, expected.p_values)
    loaded.adapt(*image_splits.train).calibrate(*image_splits.held_out)
    result = loaded.recognize(x)
    np.testing.assert_allclose(result.scores, expected.scores, rtol=1e-5, atol=1e-5)
    assert result.names.tolist() == expected.names.tolist()
    assert set(expected.names) == {3, 7, 42, "unknown"}


def test_unfitted_recognizer_loads_unfitted(classifier, image_splits, tmp_path):
    osr.Recognizer(classifier, "knn").save(tmp_path / "a.keras")
    with pytest.raises(RuntimeError, match="Call `adapt"):
        keras.saving.load_model(tmp_path / "a.keras").recognize(image_splits.test[0])


def test_load_newer_format_raises(recognizer, tmp_path):
    recognizer.save(tmp_path / "a.keras")
    with zipfile.ZipFile(tmp_path / "a.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(files["config.json"])
    assert config["config"]["format_version"] == 2
    config["config"] = {"format_version": 3}
    with zipfile.ZipFile(tmp_path / "b.keras", "w") as archive:
        for name, content in {**files, "config.json": json.dumps(config)}.items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match=r"Received: 3.*Upgrade"):
        keras.saving.load_model(tmp_path / "b.keras")


def test_failed_save_preserves_existing_file(recognizer, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    path = tmp_path / "a.keras"
    path.write_text("previous")
    with pytest.raises(FileExistsError):
        recognizer.save(path, overwrite=False)
    with pytest.raises(ValueError, match=r"ends in \.keras"):
        recognizer.save(tmp_path / "a.h5")
    monkeypatch.setattr(osr.thresholds.Conformal, "save_own_variables", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        recognizer.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("a.keras", "previous")
    ]
