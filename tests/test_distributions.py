"""The source distribution builds a wheel that runs the demo outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("keras_osr", "keras_osr_cli", "keras_osr_runtime")
GENERATED_FILES = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "site")


@pytest.mark.slow
def test_wheel_contains_every_package_file_and_runs_demo(tmp_path):
    source_directory = shutil.copytree(ROOT, tmp_path / "source", ignore=GENERATED_FILES)
    install_directory = tmp_path / "installed"
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source_directory], check=True)
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        wheel.extractall(install_directory)
    for package in PACKAGES:
        expected, actual = (
            {path.relative_to(directory) for path in (directory / package).rglob("*.*")}
            for directory in (source_directory, install_directory)
        )
        assert actual == expected != set()

    command = [sys.executable, "-m", "keras_osr_cli", "demo"]
    output = subprocess.check_output(command, cwd=install_directory, text=True, env=os.environ)
    assert len(re.findall(r"epoch +\d+ .*AUROC", output)) == 15
    counts = re.findall(r"(\d+) of (\d+)", output)
    known_accept_rate, unknown_reject_rate = (int(count) / int(total) for count, total in counts)
    assert known_accept_rate > 0.88
    assert unknown_reject_rate > 0.7
