import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import keras
import matplotlib
import numpy as np
import pytest

from keras_osr import report
from keras_osr.models import Recognizer


class ReportPage(HTMLParser):
    def __init__(self, evaluation, directory, **options):
        super().__init__()
        self.tags, self.text_nodes = [], []
        report.write_html(evaluation, directory / "report.html", **options)
        self.feed((directory / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.text_nodes).split())
        self.images = {tag["alt"]: tag["src"] for name, tag in self.tags if name == "img"}

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text_nodes.append(data)

    def get_figure_text(self, name):
        svg = ElementTree.fromstring(base64.b64decode(self.images[name].split(",")[1]))
        return {node.text for node in svg.iterfind(".//{*}text")}


@pytest.mark.filterwarnings("error::UserWarning")
def test_write_html_is_self_contained_and_escapes_names(recognizer, data, class_names, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):
        settings = matplotlib.rcParams.copy()
        page = ReportPage(report.summarize(recognizer, *data), tmp_path, title="<script>{{ 1 }}")
        assert matplotlib.rcParams.copy() == settings
    assert "Known samples (%) 60.0 classified correctly 23.1 to 88.2 · 3 of 5" in page.text
    assert "Unknown samples (%) 66.7 falsely accepted" in page.text
    assert sum(source.startswith("data:image/svg") for source in page.images.values()) == 6
    assert {"row 2", "row 4", "row 5", "row 6"} < set(page.images)
    assert all(source.startswith("data:") for source in page.images.values())
    assert not [name for name, tag in page.tags if name in ("script", "link") or "href" in tag]
    assert {*class_names, "<script>{{ 1 }}"} <= set(page.text_nodes)
    assert set(class_names) <= page.get_figure_text("Confusion matrix")
    assert set(class_names[:2]) <= page.get_figure_text("t-SNE of the features")


@pytest.mark.filterwarnings("ignore::keras_osr.metrics.UndefinedMetricWarning")
@pytest.mark.parametrize(
    ("index", "message"), [(4, "accept rate is below"), (7, "no known samples")]
)
def test_write_html_one_sided_data_reports_not_measured(recognizer, data, tmp_path, index, message):
    page = ReportPage(report.summarize(recognizer, data[0][[index]], data[1][[index]]), tmp_path)
    assert "Not measured" in page.text and message in page.text
    assert "ROC curve" not in page.images and "nan" not in page.text.split()


def test_write_html_handles_many_classes_and_nan_vectors(tmp_path):
    head = keras.layers.Dense(300, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((300,)), head])
    x, y = np.eye(300, dtype="float32"), np.arange(300)
    recognizer = Recognizer(model, "max_logit").calibrate(x)
    x[27, 0], y[:5] = np.nan, -1
    page = ReportPage(report.summarize(recognizer, x[:40], y[:40]), tmp_path)
    assert "Unknown accepted 27 1 0.0" in page.text
    assert "Show the other 290" in page.text and "27 → unknown score nan row 27" in page.text
    assert "(285 others)" in page.get_figure_text("Confusion matrix")
    assert not any(source.startswith("data:image/png") for source in page.images.values())


def test_write_html_failure_preserves_existing_file(recognizer, data, tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr("keras_osr.plots.plot_scores", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        report.write_html(report.summarize(recognizer, *data), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
