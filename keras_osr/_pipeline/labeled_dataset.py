"""The training data of `train`: a directory, arrays or a dataset, in one form."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from keras_osr._core import duplicates
from keras_osr._core.batching import is_array_data, iterate_batches
from keras_osr._core.types import Data
from keras_osr.data import ImageDecodeError, LazyImageArray, PhotoFolder, load_image_batches
from keras_osr_runtime.image_files import IMAGE_BATCH_SIZE
from keras_osr_runtime.labels import UNKNOWN, LabelEncoder
from keras_osr_runtime.types import Label, StrPath

Groups: TypeAlias = ArrayLike | Callable[[Path], Hashable] | None


@dataclass(frozen=True)
class LabeledDataset:
    """Inputs of known classes.

    Attributes:
        labels: Indices into `class_names`.
        groups: Equal for samples that must stay on one side of every split.
        duplicate_groups: The same for near-duplicates alone, without the user's groups.
        is_copy: Whether an earlier sample has the same input and label.
    """

    x: np.ndarray | LazyImageArray
    labels: np.ndarray
    class_names: list[Label]
    groups: np.ndarray
    duplicate_groups: np.ndarray
    is_copy: np.ndarray

    @property
    def unit_name(self) -> str:
        return "images" if isinstance(self.x, LazyImageArray) else "samples"

    @property
    def representatives(self) -> np.ndarray:
        """The indices of the samples that count as independent."""
        return duplicates.find_representatives(self.groups, self.labels)

    def select(self, indices: np.ndarray) -> "LabeledDataset":
        x = self.x
        x = (
            LazyImageArray(x.paths[indices], x.shape[1:])
            if isinstance(x, LazyImageArray)
            else x[indices]
        )
        arrays = {k: v[indices] for k, v in vars(self).items() if k not in ("x", "class_names")}
        return replace(self, x=x, **arrays)

    def iterate_batches(
        self, title: str, verbose: int, on_error: Callable[[ImageDecodeError], None] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields `(inputs, labels)` in order, with a progress bar on stderr."""
        x, start = self.x, 0
        batches: Iterable[np.ndarray]
        if isinstance(x, LazyImageArray):
            decoded = load_image_batches(x.paths.tolist(), x.shape[1:], on_error=on_error)
            batches = (pixels for _, pixels in decoded)
        else:
            batch_size = IMAGE_BATCH_SIZE if x.ndim > 2 else 1024
            batches = (inputs for inputs, _ in iterate_batches(x, batch_size=batch_size))
        with tqdm(desc=title, total=len(x), unit=f" {self.unit_name}", disable=not verbose) as bar:
            for batch in batches:
                yield batch, self.labels[start : start + len(batch)]
                start += len(batch)
                bar.update(len(batch))

    def validate_and_group(self, verbose: int) -> "LabeledDataset":
        """Reads every input, raises for all invalid ones at once, and groups the duplicates."""
        errors, hashes, descriptors = list[ImageDecodeError](), list[bytes](), list[np.ndarray]()
        for batch, _ in self.iterate_batches("Checking", verbose, errors.append):
            if batch.dtype.kind == "f" and not np.isfinite(batch).all():
                raise ValueError(
                    "`x` must be finite. Received: NaN or infinity. Impute or remove those samples."
                )
            hashes += (hashlib.sha256(sample.tobytes()).digest() for sample in batch)
            descriptors.append(duplicates.compute_descriptors(batch))
        if errors:
            lines = "".join(f"\n  {error}" for error in errors)
            raise ImageDecodeError(
                f"Nothing was trained: cannot read {len(errors)} image(s).{lines}"
            )
        inputs = duplicates.merge_groups(np.array(hashes, "S32"))
        is_copy = np.ones(len(inputs), bool)
        is_copy[duplicates.find_representatives(inputs, self.labels)] = False
        self._warn_label_conflicts(inputs)
        dataset = replace(self, duplicate_groups=inputs, is_copy=is_copy)
        return dataset.group_near_duplicates(np.concatenate(descriptors), len(self.x.shape) == 4)

    def group_near_duplicates(self, descriptors: np.ndarray, are_images: bool) -> "LabeledDataset":
        groups, indices = np.arange(len(self.labels)), np.flatnonzero(~self.is_copy)
        labels = self.labels[indices]
        groups[indices] = indices[
            duplicates.find_near_duplicates(descriptors[indices], labels, are_images)
        ]
        groups = duplicates.merge_groups(self.duplicate_groups, groups)
        return replace(
            self, groups=duplicates.merge_groups(self.groups, groups), duplicate_groups=groups
        )

    def decode_to_memmap(self, verbose: int) -> np.ndarray:
        """Returns the pixels in a temporary file, so that many epochs decode them only once."""
        if not isinstance(self.x, LazyImageArray):
            return self.x
        with tempfile.TemporaryFile() as file:
            for batch, _ in self.iterate_batches("Decoding", verbose):
                file.write(batch.tobytes())
            file.flush()
            return np.memmap(file, self.x.dtype, "r", shape=self.x.shape)

    def _warn_label_conflicts(self, first_indices: np.ndarray) -> None:
        if len(conflicts := np.flatnonzero(self.labels != self.labels[first_indices])):
            pair = [first_indices[conflicts[0]], conflicts[0]]
            first, second = self.x.paths[pair] if isinstance(self.x, LazyImageArray) else pair
            warnings.warn(
                f"{len(conflicts)} {self.unit_name} have an exact duplicate in another class, "
                f"such as {first} and {second}. Check their labels.",
                stacklevel=4,
            )


def load_labeled_dataset(
    x: Data | StrPath, y: ArrayLike | None, groups: Groups = None
) -> LabeledDataset:
    """Encodes the labels and drops the unknown samples. Image files stay on disk."""
    if isinstance(x, str | os.PathLike | PhotoFolder):
        if y is not None:
            raise ValueError("`y` must be None for a directory: its subdirectories are the labels.")
        directory = x if isinstance(x, PhotoFolder) else PhotoFolder(x)
        inputs: np.ndarray | LazyImageArray = directory.images
        labels, class_names = directory.labels, directory.class_names
        if directory.unknown_names:
            warnings.warn(
                f"Skipped the directory {', '.join(directory.unknown_names)}: training uses known "
                "classes only. Rename it if it is a class.",
                stacklevel=4,
            )
    else:
        inputs, y = _to_arrays(x, y)
        encoder, labels = LabelEncoder.fit_transform(y)
        class_names = encoder.names
    if callable(groups) and isinstance(inputs, LazyImageArray):
        groups = np.array([*map(str, map(groups, inputs.paths))])
    groups = duplicates.encode_groups(groups, len(labels))
    indices, is_copy = np.arange(len(labels)), np.zeros(len(labels), bool)
    dataset = LabeledDataset(inputs, labels, class_names, groups, indices, is_copy)
    if len(dataset.class_names) < 2:
        raise ValueError(
            f"Training requires at least two known classes. Received: {dataset.class_names}. "
            "Add a second class, such as inputs that are often mistaken for the first."
        )
    is_known = dataset.labels != UNKNOWN
    return dataset if is_known.all() else dataset.select(np.flatnonzero(is_known))


def _to_arrays(x: Data, y: ArrayLike | None) -> tuple[np.ndarray | LazyImageArray, np.ndarray]:
    if not is_array_data(x):
        batches = list(iterate_batches(x, y))
        if batches and batches[0][1] is not None:
            x, y = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    if y is None:
        raise ValueError("Training requires labels. Received: y=None. Pass `y`, or a directory.")
    inputs, y = x if isinstance(x, LazyImageArray) else np.asarray(x), np.asarray(y)
    if len(inputs.shape) < 2 or inputs.dtype.kind not in "iufb":
        raise ValueError(
            f"`x` must be an array of numbers with shape (N, ...). Received: {inputs.dtype} values "
            f"of shape {inputs.shape}. For image files, pass their directory or a `LazyImageArray`."
        )
    if y.shape[:1] != inputs.shape[:1]:
        raise ValueError(
            f"`y` must have one label for each of {len(inputs)} inputs. Received: shape {y.shape}."
        )
    return inputs, y
