import re
import runpy
from pathlib import Path

import pytest
from PIL import Image


@pytest.mark.slow
def test_tsne_example_writes_two_panels(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tsne_cdloss.py"))
    example["main"](["--epochs", "5", "--out", str(tmp_path / "pair.png")])
    aurocs = [float(area) for area in re.findall(r"AUROC (\S+)", capsys.readouterr().out)]
    assert len(aurocs) == 2 and min(aurocs) > 0.7
    with Image.open(tmp_path / "pair.png") as image:
        assert image.width > 2 * image.height
