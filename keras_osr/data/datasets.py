"""Benchmark datasets, as arrays."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from keras_osr.data import tiny_imagenet
from keras_osr_runtime.labels import UNKNOWN
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import build_argument_error, check_choice

_ODIN_SOURCE = "the outlier files linked from https://github.com/facebookresearch/odin"
_SOURCES = {
    "mnist": "http://yann.lecun.com/exdb/mnist/",
    "fashion_mnist": "https://github.com/zalandoresearch/fashion-mnist",
    "svhn": "http://ufldl.stanford.edu/housenumbers/ (the cropped digits; label 10 is digit 0)",
    "cifar10": "https://www.cs.toronto.edu/~kriz/cifar.html",
    "cifar100": "https://www.cs.toronto.edu/~kriz/cifar.html (fine labels)",
    "omniglot": "https://github.com/brendenlake/omniglot (inverted, and resized to 28 px)",
    "tiny_imagenet": "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
    "tiny_imagenet_crop": _ODIN_SOURCE,
    "tiny_imagenet_resize": _ODIN_SOURCE,
    "lsun_crop": _ODIN_SOURCE,
    "lsun_resize": _ODIN_SOURCE,
}
_TFDS_DATASETS = ("mnist", "fashion_mnist", "svhn", "cifar10", "cifar100", "omniglot")


class Dataset(NamedTuple):
    """A labeled image dataset in memory.

    Attributes:
        images: uint8, shape `(num_samples, height, width, channels)`.
        labels: int64 indices into `class_names`, shape `(num_samples,)`.
        class_names: The name of each class.
    """

    images: np.ndarray
    labels: np.ndarray
    class_names: list[str]


def load_dataset(
    name: str, subset: str, data_dir: StrPath | None = None, *, download: bool = True
) -> Dataset:
    """Loads the training set or the test set of a benchmark dataset.

    Args:
        name: "mnist", "fashion_mnist", "svhn", "cifar10", "cifar100" or "omniglot". With
            `data_dir`, also "tiny_imagenet", "tiny_imagenet_crop", "tiny_imagenet_resize",
            "lsun_crop" or "lsun_resize".
        subset: "train" or "test".
        data_dir: A directory with the file `{name}_{subset}.npz`, which contains `images`, `labels`
            and `class_names`. Tiny-ImageNet can also be in its published directory layout. By
            default, the data comes from tensorflow-datasets.
        download: Whether tensorflow-datasets may download missing data.

    Returns:
        A `Dataset` of images, labels and class names.

    Raises:
        FileNotFoundError: If the data is missing. The message names its source.
        ImportError: If `data_dir` is None and tensorflow-datasets is not installed.
        ValueError: If `name`, `subset` or the content of the file is invalid.
    """
    check_choice("name", name, _SOURCES)
    check_choice("subset", subset, ("train", "test"))
    hint = (
        f"Download it from {_SOURCES[name]}, and save it in `data_dir` (--data-dir) as "
        f"{name}_{subset}.npz, with uint8 NHWC `images`, `labels` and `class_names`"
        + (", or as the unzipped tiny-imagenet-200." if name == "tiny_imagenet" else ".")
    )
    if data_dir is None:
        if name not in _TFDS_DATASETS:
            raise FileNotFoundError(f"tensorflow-datasets does not provide {name}. {hint}")
        return _read_tfds(name, subset, download, hint)
    path = Path(data_dir).expanduser() / f"{name}_{subset}.npz"
    if path.exists():
        return _read_npz(path)
    if name == "tiny_imagenet" and (root := tiny_imagenet.find_root(path.parent)):
        return Dataset(*tiny_imagenet.read_subset(root, subset))
    raise FileNotFoundError(f"{path} does not exist. {hint}")


def select_known(labels: ArrayLike, known: Sequence[int]) -> np.ndarray:
    """Maps each label to its index in `known`, and every other label to -1.

    Args:
        labels: The original labels, of any shape.
        known: The labels of the known classes, in the order of the model's outputs.

    Returns:
        int64 class indices with the shape of `labels`.

    Raises:
        ValueError: If `known` is empty, repeats a label or contains -1.

    Examples:
        >>> select_known([7, 3, 5, 7], known=[7, 5])
        array([ 0, -1,  1,  0])
    """
    classes = list(known)
    if not classes or len(set(classes)) < len(classes) or UNKNOWN in classes:
        raise build_argument_error("known", "list one or more distinct labels except -1", classes)
    labels = np.asarray(labels)
    indices = np.full(labels.shape, UNKNOWN, dtype=np.int64)
    for index, label in enumerate(classes):
        indices[labels == label] = index
    return indices


def _read_npz(path: Path) -> Dataset:
    try:
        with np.load(path) as file:
            images, labels, names = (file[key] for key in Dataset._fields)
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} must be an .npz file with the arrays images, labels and class_names. "
            f"Reading it raised: {error}. Rewrite it with `numpy.savez`."
        ) from error
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise ValueError(
            f"`images` in {path} must be uint8 of shape (N, height, width, 1 or 3). Received: "
            f"{images.dtype} of shape {images.shape}. Store raw pixels from 0 to 255."
        )
    if labels.shape != (len(images),) or not np.isin(labels, np.arange(names.size)).all():
        raise ValueError(
            f"`labels` in {path} must have one index into its {names.size} class names for each of "
            f"its {len(images)} images. Received: shape {labels.shape} with values "
            f"{np.unique(labels)[:12].tolist()}. Number the classes from 0."
        )
    return Dataset(images, labels.astype(np.int64), names.astype(str).tolist())


def _read_tfds(name: str, subset: str, download: bool, hint: str) -> Dataset:
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise ImportError(
            f"Loading {name} requires tensorflow-datasets (in keras-osr's source, run "
            f"`pip install '.[datasets]'`), or a local copy. {hint}"
        ) from error

    builder = tfds.builder("svhn_cropped" if name == "svhn" else name, try_gcs=False)
    if not builder.is_prepared():
        if not download:
            raise FileNotFoundError(f"{name} is not prepared, and `download` is False. {hint}")
        try:
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        except (OSError, tfds.download.DownloadError) as error:
            raise FileNotFoundError(f"Downloading {name} failed: {error}. {hint}") from error
    images, labels = tfds.as_numpy(builder.as_dataset(subset, batch_size=-1, as_supervised=True))
    if name == "omniglot":
        # Sort by label, like the file names, and match MNIST: white on black, 28 px.
        order = np.argsort(labels, kind="stable")
        images, labels = resize_images(255 - images[order, ..., :1], (28, 28)), labels[order]
    return Dataset(images, labels, builder.info.features["label"].names)


def resize_images(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes uint8 NHWC images to (height, width), bilinearly and with antialiasing."""
    resized = np.empty((len(images), *size, images.shape[-1]), np.uint8)
    for image, target in zip(images, resized, strict=True):
        pil_image = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
        pixels = np.asarray(pil_image.resize(size[::-1], Image.Resampling.BILINEAR))
        target[:] = np.atleast_3d(pixels)
    return resized
