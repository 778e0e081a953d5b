import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from keras_osr_cli import main
from keras_osr_cli.table import END, START
from keras_osr_runtime.benchmark_tables import render_results

FORMAT_1_DIRECTORY = Path(__file__).parent / "results_format_1"


def make_result(method, split, auroc, seed=0, **recipe):
    """Returns the saved result with another method, split, AUROC and seed."""
    result = json.loads(next(FORMAT_1_DIRECTORY.glob("*.json")).read_text())
    result["settings"] |= {"method": method, "split": split, "seed": seed}
    result["settings"]["recipe"] |= {"name": method, "cd_weight": float("+" in method), **recipe}
    result["metrics"]["test"]["auroc"] = auroc
    result["published"]["metrics"]["test"]["auroc"] = 89.67 if "+" in method else 89.39
    return result


def invoke_table(*arguments):
    return CliRunner().invoke(main, ["table", *map(str, arguments)])


def test_table_reads_format_1_without_keras():
    script = (
        "import sys; from keras_osr_cli import main;"
        "main(['table', sys.argv[1]], standalone_mode=False); assert 'keras' not in sys.modules"
    )
    text = subprocess.check_output(
        [sys.executable, "-c", script, FORMAT_1_DIRECTORY], encoding="utf-8"
    )
    assert "| arpl | compact | 1 | split 0 |" in text
    assert "(89.39)" in text
    assert "splits 0 and 1 have the same known classes" in text


def test_render_shows_mean_std_and_paired_effect():
    baselines = [
        make_result("arpl", split, auroc) for split, auroc in enumerate([0.80, 0.90, 0.70])
    ]
    with_cd = [
        make_result("arpl+cd", 0, 0.83),
        make_result("arpl+cd", 1, 0.89),
        make_result("arpl+cd", 4, 0.5),
    ]
    text = render_results([*with_cd, *baselines, make_result("arpl+cd", 2, 0.99, epochs=2)])
    assert "| arpl | compact | 1 | splits 0 1 2 | 80.00 ± 10.00 (89.39) |" in text
    assert "| arpl+cd #2 | compact | 2 | split 2 | 99.00 (89.67) |" in text
    assert "| arpl+cd #1 | 2 | +1.00 ± 2.83, higher in 1 (+0.28) |" in text
    assert text.count("arpl+cd #2 |") == 1


def test_render_weights_splits_equally():
    runs = [
        make_result("arpl", 0, 0.7),
        make_result("arpl", 0, 0.9, seed=1),
        make_result("arpl", 1, 0.6),
    ]
    assert "| splits 0 1, 2 seeds | 70.00 ± 14.14 " in render_results(runs)
    assert "| split 0, 2 seeds | 80.00 ± 14.14 " in render_results(runs[:2])


def test_render_with_different_data_adds_row():
    other = make_result("arpl", 1, None)
    other["settings"]["data"]["cifar10_test"]["sha256"] = "0"
    text = render_results([make_result("arpl", 0, 0.8), other])
    assert "| split 0 | 80.00 (" in text
    assert "| split 1 | undefined (" in text


def test_render_shows_sweep_and_missing_test_sets():
    run = make_result("sphor", 0, 0) | {"reported": ["macro_f1"]}
    run["metrics"] = {"noise": {"macro_f1": 0.9, "macro_f1_sweep": [0.9, 0.8]}}
    run["published"]["metrics"] = {"noise": {"macro_f1_sweep": [98.9, 98.4]}}
    other = copy.deepcopy(run)
    other["settings"]["method"], other["metrics"] = "msp", {"omniglot": {"macro_f1": 0.5}}
    text = render_results([run, other])
    assert "| split 0 | not run | 90.00 |" in text
    assert "| 2% | 80.00 (98.4) |" in text
    assert "effect of CDLoss" not in text


def test_render_escapes_names_and_notes():
    run = make_result("a|b", 0, 0.5) | {"notes": [f"*bold*\n{END} [x](y) cd_weight"]}
    text = render_results([run, make_result("arpl", 0, 0.5)])
    assert "| a\\|b | compact" in text
    assert "- a\\|b: \\*bold\\* &lt;!-- keras-osr table: end --> \\[x\\](y) cd_weight" in text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_update_rewrites_only_between_markers(tmp_path, newline):
    page = tmp_path / "page.md"
    page.write_text(f"before\n{START}\nstale\n{END}\nafter\n", newline=newline)
    expected = f"before\n{START}\n\n{invoke_table(FORMAT_1_DIRECTORY).stdout}\n{END}\nafter\n"
    for _ in range(2):
        assert invoke_table(FORMAT_1_DIRECTORY, "--update", page).exit_code == 0
        assert page.read_bytes().decode() == expected.replace("\n", newline)


@pytest.mark.parametrize("text", ["none", START, END + START, START + END + START + END])
def test_update_with_invalid_markers_leaves_file_unchanged(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    assert "once each" in invoke_table(FORMAT_1_DIRECTORY, "--update", page).stderr
    assert page.read_text() == text


def test_table_with_invalid_results_prints_error(tmp_path):
    (tmp_path / ".unfinished-1").mkdir()
    (tmp_path / ".unfinished-1/a-split0-seed0.json").write_text("{")
    assert "has no results" in invoke_table(tmp_path).stderr
    (tmp_path / "a-split0-seed0.json").write_text(json.dumps(make_result("arpl", 0, 0.5)))
    for content, message in [
        ("{", "must be valid JSON"),
        (json.dumps(make_result("arpl", 1, 0.5) | {"format": 2}), "format 1"),
        (json.dumps(make_result("arpl", 0, 0.6)), "other metrics"),
    ]:
        (tmp_path / "b-split0-seed0.json").write_text(content)
        assert message in invoke_table(tmp_path).stderr
