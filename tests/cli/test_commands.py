import csv
import io
import json
import os
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import keras_osr as osr
from keras_osr_cli import main

KNOWN_COLORS = {"=1+1": (200, 40, 40), "<b>é": (40, 200, 40), "青 blue": (40, 40, 200)}


def write_images(root, colors, count, seed):
    rng = np.random.default_rng(seed)
    for name, color in colors.items():
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = color + rng.integers(-40, 41, (*rng.integers(8, 12, 2), 3))
            extension = ("png", "BMP", "tif")[index % 3]
            Image.fromarray(pixels.astype("uint8")).save(root / name / f"{index}.{extension}")
    return root


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def parse_csv(result):
    text = result.stdout_bytes.decode("utf-8", "surrogateescape")
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Contains images/, test/, the encoder tiny.keras, and model.keras from `keras-osr train`."""
    workspace = tmp_path_factory.mktemp("images")
    write_images(workspace / "images", KNOWN_COLORS | {"Unknown": (9, 9, 9)}, 30, seed=0)
    decomposed = {unicodedata.normalize("NFD", name): color for name, color in KNOWN_COLORS.items()}
    write_images(workspace / "test", decomposed | {"gray": (200, 200, 200)}, 10, seed=1)
    layers = [keras.layers.AveragePooling2D(4), keras.layers.Flatten()]
    layers.append(keras.layers.Activation("gelu"))  # As in the default encoder, for its export.
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save(workspace / "tiny.keras")
    result = run_train(workspace, workspace / "images", "-o", workspace / "model.keras")
    assert result.exit_code == 0, result.output
    (workspace / "stdout").write_bytes(result.stdout_bytes)
    (workspace / "stderr").write_bytes(result.stderr_bytes)
    return workspace


def run_train(workspace, *arguments):
    return run_cli("train", "--encoder", workspace / "tiny.keras", *arguments)


def test_train_prints_summary_to_stdout_and_progress_to_stderr(workspace):
    stdout, stderr = ((workspace / name).read_text("utf-8") for name in ("stdout", "stderr"))
    assert stdout.startswith("Learned 3 classes ('<b>é', '=1+1', '青 blue') from 90 images")
    assert "expect about 95 to be accepted" in stdout
    assert "cross-validated scores" in " ".join(stdout.split())
    assert "Embedding" in stderr
    assert "Embedding" not in stdout
    assert "Warning: Skipped the directory Unknown" in stderr


def test_predict_escapes_formulas_and_skips_unreadable_images(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=cmd.png", '@a,"b"\r\n.png', *[os.fsdecode(b"\xff.png")] * (sys.platform == "linux")]
    for name in names:
        shutil.copy(workspace / "images/=1+1/0.png", name)
    Path("truncated.png").write_bytes(Path(names[0]).read_bytes()[:90])
    Path("empty").mkdir()
    invalid_paths = ["truncated.png", "missing.jpg", "empty"]
    result = run_cli(
        "predict", workspace / "model.keras", *invalid_paths, *names, workspace / "test/gray"
    )
    assert result.exit_code == 1
    assert all(f"{name}: " in result.stderr for name in invalid_paths)
    table = parse_csv(result)
    assert list(table[0]) == ["path", "label", "closest", "score", "p_value"]
    assert [row["path"] for row in table[:2]] == [f"./{name}" for name in names[:2]]
    assert all(Path(row["path"]).exists() for row in table)
    assert table[0]["label"] == table[0]["closest"] == "'=1+1"
    assert [row["label"] for row in table[len(names) :]] == ["unknown"] * 10
    assert all((float(row["p_value"]) > 0.05) == (row["label"] != "unknown") for row in table)

    recognizer = keras.saving.load_model(workspace / "model.keras")
    single_result = recognizer.recognize(osr.data.read_photo(names[0], recognizer.input_shape[1:]))
    assert float(table[0]["score"]) == pytest.approx(single_result.scores[0], rel=1e-3, abs=1e-3)


def test_evaluate_writes_json_and_report_with_unknown_directory(workspace, tmp_path):
    outputs = "--json", tmp_path / "m.json", "--report", tmp_path / "report.html"
    result = run_cli("evaluate", workspace / "model.keras", workspace / "test", *outputs)
    assert result.exit_code == 0
    assert "Unknown directories: gray\n" in result.stdout
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert (metrics["num_known"], metrics["num_unknown"]) == (30, 10)
    assert metrics["accuracy"] == metrics["auroc"] == 1
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;é" in page
    assert "<b>é" not in page


def test_train_corrupt_images_are_listed_and_output_is_preserved(workspace, tmp_path):
    images, existing_model = (
        shutil.copytree(workspace / "images", tmp_path / "images"),
        tmp_path / "old.keras",
    )
    existing_model.write_bytes(b"old")
    os.truncate(images / "=1+1/0.png", 90)
    (images / "青 blue/new.JPG").touch()
    result = run_train(workspace, images, "-o", existing_model)
    assert (result.exit_code, result.stdout, existing_model.read_bytes()) == (1, "", b"old")
    assert "0.png" in result.stderr
    assert "new.JPG" in result.stderr
    assert "Embedding" not in result.stderr


def test_train_interrupted_save_preserves_existing_model(workspace, tmp_path, monkeypatch):
    def save_partially(self, path):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(keras.Model, "save", save_partially)
    (existing_model := tmp_path / "old.keras").write_bytes(b"old")
    assert (
        run_train(
            workspace, workspace / "images", "-o", existing_model, "--scorer", "max_logit"
        ).exit_code
        == 130
    )
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("train images -o m.h5", 2, "must end in .keras"),
        ("train missing -o m.keras", 2, "does not exist"),
        ("train images -o tiny.keras --encoder tiny.keras", 2, "also another argument"),
        ("train images -o stdout/m.keras", 1, "Cannot write"),
        ("train test/gray -o m.keras", 1, "one subdirectory of images per class"),
        ("train images -o m.keras --accept-rate 95", 1, "pass 0.95"),
        ("train images -o m.keras --encoder tiny.keras --accept-rate 0.99", 1, "to 0.98"),
        ("train images -o m.keras --encoder gone.keras", 1, "gone.keras does not exist"),
        ("train images -o m.keras", 1, "pip install '.[pretrained]'"),
        ("train images -o m.keras", 1, "--encoder compact"),
        ("train images -o m.keras --method nope", 1, "arpl+cd"),
        ("predict stdout test", 1, "Cannot load the model stdout"),
        ("predict tiny.keras test", 1, "must contain a Recognizer"),
        ("evaluate model.keras test --json model.keras", 2, "must not end in .keras"),
        ("evaluate model.keras test --json a --report a", 2, "also another argument"),
        ("export model.keras -o model.keras", 2, "also another argument"),
    ],
)
def test_user_error_prints_message_and_sets_exit_code(
    workspace, monkeypatch, arguments, code, message
):
    monkeypatch.chdir(workspace)
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    result = run_cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr
    assert not Path("m.keras").exists()


def test_train_single_class_fails(workspace, tmp_path):
    result = run_train(
        workspace, write_images(tmp_path, {"only": (9, 9, 9)}, 2, 0), "-o", tmp_path / "m.keras"
    )
    assert result.exit_code == 1
    assert "at least two known classes. Received: ['only']" in result.stderr


def test_predict_without_keras_hub_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    layer = {"module": "keras_hub.src.missing", "class_name": "Backbone", "config": {}}
    config = {"module": "keras", "class_name": "Sequential", "config": {"name": "model"}}
    config["config"]["layers"] = [layer | {"registered_name": "keras_hub>Missing"}]
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    result = run_cli("predict", tmp_path / "model.keras", tmp_path)
    assert result.exit_code == 1
    assert "pip install '.[pretrained]'" in result.stderr


@pytest.mark.slow
def test_subprocess_and_onnx_export_predict_the_same_labels(workspace, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    command = [
        sys.executable,
        "-m",
        "keras_osr_cli",
        "predict",
        workspace / "model.keras",
        workspace / "test",
    ]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    table = list(csv.DictReader(io.StringIO(process.stdout)))
    assert len(table) == 40

    result = run_cli(
        "export", workspace / "model.keras", "--format", "onnx", "-o", tmp_path / "m.onnx"
    )
    assert result.stdout.startswith("Saved")
    names = [*json.loads(result.stdout.splitlines()[-1]), "unknown"]
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    pixels = np.stack([osr.data.read_photo(row["path"], (8, 8, 3)) for row in table])
    (labels,) = session.run(["label"], {session.get_inputs()[0].name: pixels.astype("float32")})
    assert [names[label] for label in labels] == [row["label"].lstrip("'") for row in table]
