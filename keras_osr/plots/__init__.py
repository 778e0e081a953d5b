"""Plots of arrays. Each draws on `ax`, or on a new figure, and returns the axes."""

from keras_osr.plots.classes import plot_confusion_matrix, plot_tsne
from keras_osr.plots.curves import plot_history, plot_macro_f1, plot_oscr, plot_roc, plot_scores
from keras_osr.plots.images import plot_grad_cam, plot_mistakes

__all__ = [
    "plot_confusion_matrix",
    "plot_grad_cam",
    "plot_history",
    "plot_macro_f1",
    "plot_mistakes",
    "plot_oscr",
    "plot_roc",
    "plot_scores",
    "plot_tsne",
]
