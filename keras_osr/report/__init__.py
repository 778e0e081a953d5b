"""Evaluation of a recognizer on labeled data: metrics, an HTML report and heatmaps."""

from keras_osr.report.evaluation import ErrorSample, Evaluation, Proportion
from keras_osr.report.gradient_maps import grad_cam
from keras_osr.report.html_report import write_html
from keras_osr.report.summary import summarize

__all__ = ["ErrorSample", "Evaluation", "Proportion", "grad_cam", "summarize", "write_html"]
