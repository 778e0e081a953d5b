"""Benchmark results saved by the first release keep their file names, so no run is repeated."""

import dataclasses
import json
import shutil
from pathlib import Path

import keras_osr as osr

BENCHMARK_DIRECTORY = Path(__file__).with_name("format_1") / "benchmark"
PUBLISHED_DIRECTORY = Path(__file__).parents[2] / "benchmarks" / "results" / "papers"


def read_results(directory):
    return {path.name: json.loads(path.read_text()) for path in directory.rglob("*.json")}


def test_run_benchmark_with_format_1_results_reuses_them(tmp_path):
    output_directory = shutil.copytree(BENCHMARK_DIRECTORY / "results", tmp_path / "results")
    expected = read_results(output_directory)
    results = osr.protocols.run_benchmark(
        "mnist",
        ["arpl+cd", "compass", "sphor"],
        out=output_directory,
        splits=[0],
        epochs=1,
        data_dir=BENCHMARK_DIRECTORY,
        download=False,
        verbose=0,
    )
    assert read_results(output_directory) == expected
    assert results == [expected[name] for name in sorted(expected)]


def test_builtin_recipes_equal_those_recorded_in_published_results():
    results = read_results(PUBLISHED_DIRECTORY)
    assert results
    for file_name, result in results.items():
        settings = result["settings"]
        expected, dataset = settings["recipe"], settings["benchmark"].removesuffix("_f1")
        recipe = osr.methods.get(settings["method"], dataset, settings["encoder"])
        fields = dataclasses.asdict(recipe)
        if settings["method"] == "compass":  # Also published with a longer schedule.
            assert expected["epochs"] in (recipe.epochs, {"mnist": 16, "cifar10": 80}[dataset])
            fields["epochs"] = expected["epochs"]
        # Compared as JSON, because the file name hashes the text: 0 and 0.0 differ.
        assert json.dumps({key: fields[key] for key in expected}) == json.dumps(expected), file_name
