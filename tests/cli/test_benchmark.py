import re

import pytest
from click.testing import CliRunner

from keras_osr import protocols
from keras_osr_cli import main


@pytest.fixture
def invoke_benchmark(monkeypatch):
    received = {}

    def run_benchmark(names, methods, **options):
        received.update(names=names, methods=methods, **options)
        return []

    monkeypatch.setattr(protocols, "run_benchmark", run_benchmark)
    return lambda line: (CliRunner().invoke(main, ["benchmark", *line.split()]), received)


def test_benchmark_parses_space_separated_values(invoke_benchmark):
    result, received = invoke_benchmark(
        "cifar+10 cifar+50 --method msp arpl+cd --epochs 3 --splits=0 1 --splits 4 "
        "--set mixup=False cd_weight=0.5 scorer=knn --no-download"
    )
    assert result.exit_code == 0
    assert received["names"] == ("cifar+10", "cifar+50")
    assert received["methods"] == ("msp", "arpl+cd")
    assert (received["splits"], received["epochs"], received["download"]) == ((0, 1, 4), 3, False)
    assert received["overrides"] == {"mixup": False, "cd_weight": 0.5, "scorer": "knn"}


@pytest.mark.parametrize("line", ["mnist --set mixup", "mnist --epochs 0", "--splits 0"])
def test_benchmark_with_invalid_usage_exits_with_2(invoke_benchmark, line):
    result, received = invoke_benchmark(line)
    assert (result.exit_code, received) == (2, {})


def test_benchmark_help_lists_every_benchmark(invoke_benchmark):
    assert set(protocols.BENCHMARKS) <= set(
        re.findall(r"\S+", invoke_benchmark("--help")[0].output)
    )


def test_benchmark_with_missing_data_prints_source(tmp_path):
    result = CliRunner().invoke(main, ["benchmark", "svhn", "--data-dir", str(tmp_path)])
    assert result.exit_code == 1
    assert "housenumbers" in result.stderr
