import importlib
import json
import platform
import shutil
import subprocess
import sys
import threading
import time

import keras
import numpy as np
import pytest

from keras_osr.protocols import runner

pytestmark = pytest.mark.filterwarnings("ignore:Skipping the outlier dataset")


def list_names(directory):
    return [path.name for path in directory.iterdir()]


def test_benchmarks_with_equal_training_data_share_model(
    run_benchmark, training_calls, write_dataset
):
    write_dataset("lsun_crop_test", 10, 2, seed=9)
    names = ["cifar10_ood", "cifar10_f1", "cifar10_closed", "cifar+10", "cifar+50"]
    assert len(run_benchmark(names, ["sphor", "msp"], splits=0)) == 10
    assert [(call.recipe.name, len(call.x)) for call in training_calls] == [
        ("sphor", 200),
        ("msp", 200),
        ("msp", 180),  # Macro-F1 holds samples out for the quantile.
        ("sphor", 80),
        ("msp", 80),
    ]


def test_rerun_trains_only_if_settings_or_data_change(
    run_benchmark, training_calls, tmp_path, write_dataset
):
    first = run_benchmark("mnist", "msp", splits=0)
    assert run_benchmark("mnist", "msp", splits=[0, 0]) == first
    assert run_benchmark("mnist", "msp", splits=0, notes="A note")[0]["notes"] == ["A note"]
    assert len(training_calls) == 1
    for change in ({"epochs": 2}, {"seed": 1}, {"limit": 30}, {"overrides": {"batch_size": 7}}):
        run_benchmark("mnist", "msp", splits=0, **change)
    write_dataset("mnist_test", 10, 20, seed=9)
    run_benchmark("mnist", "msp", splits=0)
    assert len(training_calls) == len(list_names(tmp_path / "out/mnist")) == 6
    assert np.bincount(training_calls[3].y).tolist() == [5] * 6
    assert list_names(tmp_path / "out") == ["mnist"]


def test_result_lists_departures_but_no_path_or_host(run_benchmark, training_calls, tmp_path):
    (result,) = run_benchmark("cifar10", "arpl+cd", splits=0, overrides={"cd_weight": 2})
    assert result["published"]["metrics"]["test"]["auroc"] == 89.67
    departures = " ".join(result["departures"])
    for expected in ("encoder is compact", "Epochs: 1; the published recipe has 100", "cd_weight"):
        assert expected in departures
    (path,) = (tmp_path / "out").rglob("*.json")
    assert tmp_path.name not in path.read_text()
    assert f'"{platform.node()}"' not in path.read_text()
    path.write_text(json.dumps(result | {"settings": {}}))
    with pytest.raises(ValueError, match="must match its file name"):
        run_benchmark("cifar10", "arpl+cd", splits=0, overrides={"cd_weight": 2})


def test_published_settings_have_no_recipe_departures(run_benchmark, training_calls):
    (result,) = run_benchmark("cifar10_closed", "sphor", encoder="vgg32", epochs=None)
    assert not [note for note in result["departures"] if "recipe" in note or "encoder" in note]


def test_ratio_variants_get_their_published_values(run_benchmark, training_calls, write_dataset):
    write_dataset("tiny_imagenet_train", 200, 1, seed=5)
    write_dataset("tiny_imagenet_test", 200, 1, seed=6)
    published = {
        result["settings"]["recipe"]["cd_weight"]: result["published"]["metrics"]["test"]["auroc"]
        for result in run_benchmark("tiny_imagenet_ratios", splits=0)
    }
    assert published == {1: 76.11, 0.5: 75.82, 2: 76.57}


def test_missing_and_generated_outliers_are_reported(run_benchmark, training_calls, write_dataset):
    write_dataset("cifar10_train", 10, 2, seed=0, image_size=32)
    write_dataset("cifar10_test", 10, 2, seed=1, image_size=32)
    with pytest.raises(FileNotFoundError, match="odin"):
        run_benchmark("cifar10_f1")
    write_dataset("tiny_imagenet_test", 10, 1, seed=2, image_size=64)
    with pytest.warns(UserWarning, match=r"outlier dataset lsun_\w+\. .*odin"):
        (result,) = run_benchmark("cifar10_f1")
    assert list(result["metrics"]) == ["tiny_imagenet_crop", "tiny_imagenet_resize"]
    departures = " ".join(result["departures"])
    assert departures.count("not ODIN's file") == 2
    assert "data is missing: lsun_crop, lsun_resize" in departures


def test_invalid_arguments_raise_before_training(run_benchmark, training_calls):
    for arguments, message in [
        ({"splits": [0, 5]}, "`splits` of mnist"),
        ({"splits": []}, "empty list"),
        ({"limit": 5}, "Increase `limit`"),
        ({"methods": ["msp", "spor"]}, "sphor"),
        ({"overrides": {"scorer": "maxlogit"}}, "max_logit"),
        ({"overrides": {"mixpu": False}}, "mixup"),
        ({"overrides": {"mixup": "no"}}, "with a string"),
        ({"encoder": "vgg"}, "vgg32"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_benchmark("mnist", **arguments)
    assert not training_calls


def test_invalid_data_raises_before_training(
    run_benchmark, training_calls, write_dataset, data_dir
):
    with pytest.raises(FileNotFoundError, match="housenumbers"):
        run_benchmark(["mnist", "svhn"])
    write_dataset("mnist_train", 9, 2, seed=0)
    with pytest.raises(ValueError, match=r"mnist_train must contain .* Missing: 9\."):
        run_benchmark("mnist", splits=[2, 0])
    write_dataset("cifar100_test", 100, 1, seed=0, image_size=9)
    with pytest.raises(ValueError, match="must have the shape"):
        run_benchmark("cifar+10")
    shutil.copy(data_dir / "cifar10_test.npz", data_dir / "cifar100_test.npz")
    with pytest.raises(ValueError, match="cifar100_test must differ from cifar10_test"):
        run_benchmark("cifar10_ood")
    write_dataset("cifar10_test", 2, 2, seed=0)
    with pytest.raises(ValueError, match="Missing: 2, 3, 5, 8"):
        run_benchmark("cifar10")
    assert not training_calls


def test_recipe_from_file_runs_and_stays_in_output_directory(
    run_benchmark, training_calls, tmp_path
):
    path = tmp_path / "custom.py"
    path.write_text(
        "import dataclasses, keras_osr as osr\n"
        "recipe = dataclasses.replace(osr.methods.get('msp'), name='../outside')"
    )
    (result,) = run_benchmark("mnist", f"{path}:recipe", splits=0)
    assert (result["settings"]["method"], result["published"]) == ("../outside", None)
    assert training_calls[0].recipe.epochs == 1
    assert len(list_names(tmp_path / "out/mnist")) == 1
    with pytest.raises(ValueError, match=r"which defines \['recipe'\]"):
        run_benchmark("mnist", f"{path}:other")


def test_diverged_run_raises_after_other_runs(run_benchmark, training_calls, monkeypatch, tmp_path):
    def diverge_once(*args, train=runner.run):
        model = train(*args)
        if len(training_calls) == 1:
            model.set_weights([np.nan * weight for weight in model.get_weights()])
        return model

    monkeypatch.setattr(runner, "run", diverge_once)
    with pytest.raises(ValueError, match=r"mnist, sphor, split 0: .*finite"):
        run_benchmark("mnist", splits=[0, 1])
    assert [name[:12] for name in list_names(tmp_path / "out/mnist")] == ["sphor-split1"]


def test_edited_recipe_code_starts_new_run(run_benchmark, training_calls, tmp_path):
    source = """
import keras, keras_osr as osr
WIDTH = {}
class Head(keras.layers.Dense):
    def call(self, x):
        return {} * super().call(x)
recipe = osr.methods.Recipe("custom", head=lambda count: Head(count * WIDTH, use_bias={}))
"""
    for values in [(1, 2, True), (1, 2, True), (2, 2, True), (1, 3, True), (1, 2, False)]:
        (tmp_path / "custom.py").write_text(source.format(*values))
        run_benchmark("mnist", f"{tmp_path}/custom.py:recipe", splits=0)
    assert len(training_calls) == 4


def test_locked_run_is_awaited_not_repeated(run_benchmark, training_calls, tmp_path, monkeypatch):
    first_started, second_started, results = threading.Event(), threading.Event(), []

    def block_first_call(*args, train=runner.run):
        if first_started.is_set():
            second_started.set()
        else:
            first_started.set()
            assert second_started.wait(60)
        return train(*args)

    monkeypatch.setattr(runner, "run", block_first_call)
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0.01)
    thread = threading.Thread(target=lambda: results.append(run_benchmark("mnist", splits=[0, 1])))
    thread.start()
    assert first_started.wait(60)
    second_results = run_benchmark("mnist", splits=[0, 1])
    thread.join()
    assert results == [second_results]
    assert len(training_calls) == 2
    assert list_names(tmp_path / "out") == ["mnist"]


@pytest.mark.every_backend
def test_result_records_backend_version(run_benchmark, training_calls):
    (result,) = run_benchmark("cifar10_closed", "msp")
    backend = keras.backend.backend()
    assert result["versions"][backend] == importlib.import_module(backend).__version__


@pytest.mark.slow
def test_killed_command_resumes_and_learns(run_benchmark, data_dir, tmp_path):
    out = tmp_path / "out"
    overrides = {"batch_size": 24, "crop": 0}  # A crop would move the pixel that encodes the class.
    command = [sys.executable, "-m", "keras_osr_cli", "benchmark", "mnist", "--method", "msp"]
    command += ["--splits", "0", "--epochs", "10", "--data-dir", data_dir, "--out", out, "--quiet"]
    with subprocess.Popen([*command, "--set", "batch_size=24", "crop=0"]) as process:
        while process.poll() is None and not list(out.glob(".*/checkpoint/*.npz")):
            time.sleep(0.01)
        process.kill()
    assert not list(out.glob("mnist/*"))
    (result,) = run_benchmark("mnist", "msp", splits=0, epochs=10, overrides=overrides)
    assert result["resumed"]
    assert result["training_seconds"] > 0
    assert result["metrics"]["test"]["accuracy"] > 0.3
    assert list_names(out) == ["mnist"]
