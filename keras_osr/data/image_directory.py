"""A labeled dataset with one subdirectory of images per class."""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from keras_osr._core.types import Shape
from keras_osr_runtime import image_files
from keras_osr_runtime.labels import UNKNOWN, LabelEncoder, is_unknown_label, normalize_unicode
from keras_osr_runtime.types import Label, StrPath
from keras_osr_runtime.validation import check_integer


class ImageRecognizer(Protocol):
    """The attributes of `Recognizer` that this lower package reads."""

    @property
    def input_shape(self) -> Shape: ...

    @property
    def class_names(self) -> Sequence[Label]: ...


class PhotoFolder:
    """A directory with one subdirectory of images per class, as batches of `(images, labels)`.

    It is accepted wherever keras_osr takes a dataset. Its length is the number of batches. A
    subdirectory named "unknown" has the label -1. Directory names are normalized to Unicode NFC.

    Args:
        path: The root directory. Class directories are searched recursively.
        shape: `(height, width, channels)` of the uint8 images, with 1 or 3 channels.
        class_names: The known classes, in the order of a model's outputs. Every other subdirectory
            is unknown. Defaults to the sorted subdirectory names.
        batch_size: Images per batch. Two batches are in memory at a time.

    Attributes:
        root: The root directory.
        paths: The image files, in iteration order.
        labels: Class indices of shape `(num_samples,)`, with -1 for unknown.
        class_names: The name of each class index.
        unknown_names: The names of the subdirectories whose images are unknown.
        images: A `LazyImageArray` for random access.

    Raises:
        ValueError: If `path` has no subdirectory with images, if a class directory is empty and
            `class_names` is None, or if another argument is invalid.
    """

    def __init__(
        self,
        path: StrPath,
        shape: Shape = image_files.DEFAULT_IMAGE_SHAPE,
        class_names: Sequence[Label] | None = None,
        batch_size: int = image_files.IMAGE_BATCH_SIZE,
    ) -> None:
        self.batch_size = check_integer("batch_size", batch_size)
        self.root = Path(path)
        files = _list_files_by_directory(self.root)
        if class_names is None:
            class_names = [name for name in files if not is_unknown_label(name)]
            if empty_names := [name for name in class_names if not files[name]]:
                raise ValueError(
                    f"Each class directory in {path} must contain images. Received empty "
                    f"directories: {', '.join(empty_names)}. Add images, or remove them."
                )
        self.class_names = list(class_names)
        labels = LabelEncoder(self.class_names, len(self.class_names)).match_directory_names(files)
        self.unknown_names = [n for i, n in enumerate(files) if files[n] and labels[i] == UNKNOWN]
        self.paths = [file for paths in files.values() for file in paths]
        self.labels = np.repeat(labels, [*map(len, files.values())])
        self.images = image_files.LazyImageArray(self.paths, shape)

    @classmethod
    def for_recognizer(cls, path: StrPath, recognizer: ImageRecognizer) -> Self:
        """Opens a directory with the input shape and the class names of a recognizer.

        Args:
            path: The root directory.
            recognizer: A `Recognizer` for images of a fixed size.

        Returns:
            A dataset whose labels are the class indices of `recognizer`.
        """
        return cls(path, recognizer.input_shape[1:], recognizer.class_names)

    def __len__(self) -> int:
        return math.ceil(len(self.paths) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        batches = image_files.load_image_batches(self.paths, self.images.shape[1:], self.batch_size)
        for index, (_, images) in enumerate(batches):
            yield images, self.labels[index * self.batch_size :][: self.batch_size]


def check_pixel_range(images: np.ndarray, input_range: tuple[float, float] | None) -> None:
    """Raises if a recognizer's `input_range` shows that it does not take these decoded pixels."""
    if input_range is None:
        return
    low, high = input_range
    # Interpolation overshoots 0..255 a little, and dark images also have a small range.
    if low < -high / 4 or high > 1024 or (high <= 16 and images.max() > 2 * high):
        raise ValueError(
            f"Image files are decoded to pixels in 0..255, but the recognizer was calibrated on "
            f"values in {low:.3g}..{high:.3g}. Move the preprocessing into the classifier, for "
            "example as `keras.layers.Rescaling(1 / 255)`, then wrap it and calibrate on pixels in "
            "0..255. Or pass arrays that are preprocessed as in training."
        )


def _list_files_by_directory(root: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    unlabeled_paths: list[Path] = []
    for entry in image_files.list_visible_entries(root) if root.is_dir() else ():
        name = normalize_unicode(entry.name)
        paths = files.setdefault(name, []) if entry.is_dir() else unlabeled_paths
        paths += image_files.walk_image_files(entry, frozenset([root.resolve()]))
    if not any(files.values()):
        raise ValueError(
            "`path` must be a directory with one subdirectory of images per class. Received: "
            f"{root}, which {'contains none' if root.is_dir() else 'is not a directory'}."
        )
    if unlabeled_paths:
        warnings.warn(
            f"Skipped {len(unlabeled_paths)} image(s) outside the class directories, such as "
            f"{unlabeled_paths[0]}.",
            stacklevel=3,
        )
    return files
