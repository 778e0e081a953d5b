"""Benchmark datasets and image files, as arrays."""

from keras_osr.data.datasets import Dataset, load_dataset, select_known
from keras_osr.data.digits import load_digits
from keras_osr.data.image_directory import PhotoFolder
from keras_osr_runtime.image_decoding import ImageDecodeError, read_photo
from keras_osr_runtime.image_files import LazyImageArray, list_image_files, load_image_batches

__all__ = [
    "Dataset",
    "ImageDecodeError",
    "LazyImageArray",
    "PhotoFolder",
    "list_image_files",
    "load_dataset",
    "load_digits",
    "load_image_batches",
    "read_photo",
    "select_known",
]
