import io
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from keras_osr import plots
from keras_osr.plots.images import convert_to_rgb

LABELS = np.array([0, 0, 1, 1, 2, -1, -1])
CLOSEST = np.array([0, 1, 1, 1, 2, 2, 0])
SCORES = np.array([9.0, 8.0, 7.0, 2.0, 6.0, 5.0, 1.0])
DECISIONS = np.where(SCORES >= 4, CLOSEST, -1)
IMAGES = np.arange(7, dtype="uint8")[:, None, None] * np.ones((4, 4), "uint8")


@pytest.fixture
def ax():
    return Figure().subplots()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def render_text(ax):
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return {node.text for node in ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")}


def test_plot_scores_normalizes_each_group_and_marks_threshold(ax):
    assert plots.plot_scores(LABELS, SCORES, 4.0, ax=ax) is ax
    for patch, fraction_below in zip(ax.patches, [1 / 5, 1 / 2], strict=True):
        fractions, edges, _ = patch.get_data()
        assert (fractions.sum(), fractions[edges[1:] < 4].sum()) == pytest.approx(
            (1, fraction_below)
        )
    assert ax.lines[0].get_xdata()[0] == 4
    assert get_legend_labels(ax) == ["known", "unknown", "threshold"]


@pytest.mark.parametrize("scores", [[3.0] * 3, [1e20] * 3, [np.nan] * 3, [np.inf, 1, -np.inf]])
def test_plot_scores_handles_degenerate_scores(ax, scores):
    plots.plot_scores([0, 0, 0], scores, [1, 2, np.inf], ax=ax)
    assert get_legend_labels(ax) == ["known", "class thresholds"]
    assert ax.patches[0].get_data().values.sum() == pytest.approx(np.isfinite(scores).mean())


def test_plot_roc_and_oscr_show_areas_on_shared_axes(ax):
    plots.plot_roc(LABELS, SCORES, "_first", ax=ax)
    plots.plot_oscr(LABELS, CLOSEST, SCORES, ax=ax)
    assert get_legend_labels(ax) == ["_first AUROC 0.900", "OSCR 0.700"]
    assert ax.lines[-1].get_xydata()[-1].tolist() == [1, 0.8]


def test_plot_macro_f1_varies_with_threshold(ax):
    plots.plot_macro_f1([0, -1], [0, 0], [2, 1], 1.5, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 1 / 3], [2, 1]])


def test_plot_creates_figure_only_without_axes(ax):
    from matplotlib import pyplot

    before = pyplot.get_fignums()
    plots.plot_roc(LABELS, SCORES, ax=ax)
    assert pyplot.get_fignums() == before
    figure = plots.plot_roc(LABELS, SCORES).figure
    assert figure.number not in before
    pyplot.close(figure)


def test_plot_history_pairs_training_and_validation_curves(ax):
    logs = {"loss": [4, 3, 2, 1], "accuracy": [0.1] * 4, "auroc": [np.nan] * 4}
    logs |= {"val_accuracy": [0.5, 0.6], "val_auroc": [0.7, 0.8]}
    plots.plot_history(SimpleNamespace(history=logs, epoch=[10, 11, 12, 13]), ax=ax)
    assert get_legend_labels(ax) == ["accuracy", "val_accuracy", "val_auroc"]
    assert ax.lines[0].get_color() == ax.lines[1].get_color() != ax.lines[2].get_color()
    assert ax.lines[2].get_xdata().tolist() == [12, 14]
    assert get_legend_labels(plots.plot_history({"loss": [2, 1]}, ax=Figure().subplots())) == [
        "loss"
    ]
    with pytest.raises(ValueError, match="Did you mean 'val_auroc'"):
        plots.plot_history(logs, "val_aurok", ax=ax)


def test_plot_confusion_matrix_puts_unknown_last(ax):
    plots.plot_confusion_matrix(LABELS, DECISIONS, "abc", ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "c", "unknown"]
    assert ax.images[0].get_array()[-1].tolist() == [0, 0, 0.5, 0.5]
    with pytest.raises(ValueError, match="must name each class"):
        plots.plot_confusion_matrix(LABELS, DECISIONS, "ab", ax=ax)


def test_plot_confusion_matrix_merges_least_confused_classes(ax):
    labels = np.arange(20_000)
    decisions = np.where(labels == 77, 12_345, labels)
    plots.plot_confusion_matrix(labels, decisions, max_classes=3, ax=ax)
    names = [label.get_text() for label in ax.get_xticklabels()]
    assert names == ["77", "12345", "(19998 others)", "unknown"]
    assert sum(int(text.get_text()) for text in ax.texts) == 20_000


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_render_class_names_as_plain_text(ax):
    names = ["_a", r"$\x$ <b>", "猫\x00"]
    expected = {"_a", r"$\x$ <b>", "猫 "}
    assert expected <= render_text(plots.plot_tsne(np.eye(7), LABELS, names, ax=ax))
    ax.clear()
    assert expected <= render_text(plots.plot_confusion_matrix(LABELS, DECISIONS, names, ax=ax))
    ax.clear()
    plots.plot_mistakes(IMAGES, LABELS, DECISIONS, SCORES, names, ax=ax)
    assert {"_a", r"$\x$ <b>", "→ 猫 "} <= render_text(ax)


def test_plot_tsne_separates_clusters_and_skips_non_finite_samples(ax):
    labels = np.repeat([0, -1], 40)
    features = np.random.default_rng(0).normal(size=(80, 5)) + 50 * labels[:, None]
    features[::4] = np.nan
    plots.plot_tsne(features, labels, max_points=50, ax=ax)
    known, unknown = (collection.get_offsets().data for collection in ax.collections)
    assert len(known) + len(unknown) == 50
    assert np.linalg.norm(known.mean(axis=0) - unknown.mean(axis=0)) > 3 * known.std(axis=0).max()


def test_plot_tsne_handles_constant_features_and_many_classes(ax):
    plots.plot_tsne(np.zeros((30, 1)), np.arange(-1, 29), ax=ax)
    assert get_legend_labels(ax) == ["unknown"]
    assert np.isfinite(ax.collections[0].get_offsets()).all()


def test_plot_mistakes_pairs_images_with_captions(ax):
    plots.plot_mistakes(IMAGES, LABELS, DECISIONS, SCORES, ax=ax)
    cells = [(cell.get_title(), cell.images[0].get_array()[0, 0, 0]) for cell in ax.child_axes]
    assert cells == [("unknown\n→ 2", 5), ("0\n→ 1", 1), ("1\n→ unknown", 3)]


def test_plot_grad_cam_heatmap_covers_image(ax):
    plots.plot_grad_cam(np.zeros((8, 12, 3)), np.eye(2), ax=ax)
    assert ax.images[0].get_extent() == ax.images[1].get_extent()
    with pytest.raises(ValueError, match="Remove any batch axis"):
        plots.plot_grad_cam(np.zeros((1, 8, 8, 3)), np.eye(2), ax=ax)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.0, 0.2], [0, 51]), ([0, 1], [0, 1]), ([3.0, 99.0], [3, 99]), ([-1.0, 1.0], [0, 255])],
)
def test_convert_to_rgb_scales_each_value_range(values, expected):
    assert convert_to_rgb(np.tile(values, (4, 2)))[0, :2, 0].tolist() == expected


@pytest.mark.filterwarnings("error:Glyph")
def test_missing_glyph_uses_fallback_font(ax):
    # Among Matplotlib's bundled fonts, the default lacks this glyph and STIX has it.
    plots.plot_confusion_matrix([0], [0], ["\N{MATHEMATICAL SCRIPT CAPITAL A}"], ax=ax)
    ax.figure.savefig(io.BytesIO(), format="png")
    assert len(ax.get_yticklabels()[0].get_fontfamily()) == 2
