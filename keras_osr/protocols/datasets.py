"""Loads, validates and subsets the datasets of a benchmark."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keras_osr._core.sampling import order_round_robin
from keras_osr.data.datasets import load_dataset, resize_images, select_known
from keras_osr.protocols.benchmarks import Benchmark
from keras_osr.protocols.splits import get_split
from keras_osr_runtime.labels import UNKNOWN
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import format_truncated

_FULL_SIZES = {
    "mnist_train": 60_000,
    "fashion_mnist_train": 60_000,
    "svhn_train": 73_257,
    "svhn_test": 26_032,
    "cifar10_train": 50_000,
    "tiny_imagenet_train": 100_000,
}
_TEST_SIZE = 10_000  # The size of every other dataset.
_IMAGE_SIZE = 32
_HELD_OUT_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class ImageDataset:
    name: str
    images: np.ndarray
    labels: np.ndarray
    derived_from: str | None = None

    @cached_property
    def fingerprint(self) -> dict[str, int | str]:
        checksum = hashlib.sha256(np.ascontiguousarray(self.images).data)
        checksum.update(self.labels.astype("<i8").tobytes())
        return {"size": len(self.images), "sha256": checksum.hexdigest()[:16]}

    def find_indices(self, classes: tuple[int, ...]) -> np.ndarray:
        if missing := sorted(set(classes) - set(self.labels.tolist())):
            raise ValueError(
                f"{self.name} must contain every class of the split. Missing: "
                f"{format_truncated(missing)}. Use the full dataset, or another split."
            )
        return np.flatnonzero(np.isin(self.labels, classes))

    def list_departures(self) -> Iterator[str]:
        size, full_size = len(self.images), _FULL_SIZES.get(self.name, _TEST_SIZE)
        if size != full_size:
            yield f"{self.name} has {size:,} images; the full dataset has {full_size:,}."
        if self.derived_from:
            yield f"{self.name} was generated from {self.derived_from}; it is not ODIN's file."


@dataclass(frozen=True, eq=False)
class DatasetSubset:
    """The samples of `dataset` at `indices`. Without `known`, all of them are unknown."""

    dataset: ImageDataset
    indices: np.ndarray
    known: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def images(self) -> np.ndarray:
        return self.dataset.images[self.indices]

    @property
    def labels(self) -> np.ndarray:
        if not self.known:
            return np.full(len(self), UNKNOWN)
        return select_known(self.dataset.labels[self.indices], self.known)


class BenchmarkDataLoader:
    """Reads each dataset once. `missing` maps an absent outlier dataset to its error message."""

    def __init__(self, data_dir: StrPath | None, download: bool) -> None:
        self._data_dir, self._download = data_dir, download
        self._cache: dict[tuple[str, str], ImageDataset] = {}
        self.missing: dict[str, str] = {}

    def load_training_subsets(
        self, name: str, known: tuple[int, ...], limit: int | None, hold_out: bool, seed: int
    ) -> tuple[DatasetSubset, DatasetSubset]:
        """Returns the known samples to train on, and those held out to fit a threshold."""
        dataset = self._load(name, "train")
        indices = np.random.default_rng(seed).permutation(dataset.find_indices(known))
        indices = indices[order_round_robin(dataset.labels[indices])][:limit]
        count = max(round(_HELD_OUT_FRACTION * len(indices)), len(known)) if hold_out else 0
        held_out, train = np.sort(indices[:count]), np.sort(indices[count:])
        if len(np.unique(dataset.labels[train])) < len(known):
            raise ValueError(
                f"Each of the {len(known)} known classes requires a training image"
                f"{' and a held-out image' * hold_out}. Received: {len(indices)} images. "
                "Increase `limit`, or use the full dataset."
            )
        return DatasetSubset(dataset, train, known), DatasetSubset(dataset, held_out, known)

    def load_test_subsets(
        self, benchmark: Benchmark, index: int
    ) -> tuple[DatasetSubset, dict[str, DatasetSubset]]:
        """Returns the known test samples, and each available set of unknown samples."""
        dataset, known = self._load(benchmark.dataset, "test"), benchmark.get_known_classes(index)
        unknowns = {}
        if benchmark.splits:
            split = get_split(benchmark.splits, index)
            source = self._load_unknowns(split.unknown_dataset or benchmark.dataset, dataset)
            unknowns["test"] = DatasetSubset(source, source.find_indices(split.unknown))
        for name in benchmark.outliers:
            if name not in self.missing:
                try:
                    source = self._load_unknowns(name, dataset)
                    unknowns[name] = DatasetSubset(source, np.arange(len(source.images)))
                except FileNotFoundError as error:
                    self.missing[name] = str(error)
        if benchmark.outliers and not unknowns:
            reasons = "\n".join(self.missing[name] for name in benchmark.outliers)
            raise FileNotFoundError(f"At least one outlier dataset is required.\n{reasons}")
        _check_image_shape(dataset, self._load(benchmark.dataset, "train"))
        return DatasetSubset(dataset, dataset.find_indices(known), known), unknowns

    def _load_unknowns(self, name: str, knowns: ImageDataset) -> ImageDataset:
        unknowns = self._load(name, "test")
        if not len(unknowns.images):
            raise ValueError(f"{unknowns.name} must contain images. Received: 0. Recreate it.")
        if unknowns is not knowns and np.array_equal(unknowns.images, knowns.images):
            raise ValueError(
                f"{unknowns.name} must differ from {knowns.name}. Received: the same images. "
                "Replace it with the actual dataset."
            )
        _check_image_shape(unknowns, knowns)
        return unknowns

    def _load(self, name: str, subset: str) -> ImageDataset:
        if (name, subset) not in self._cache:
            self._cache[name, subset] = self._read(name, subset)
        return self._cache[name, subset]

    def _read(self, name: str, subset: str) -> ImageDataset:
        full_name = f"{name}_{subset}"
        if name in ("noise", "mnist_noise"):
            digits = self._load("mnist", "test")
            noise = np.random.default_rng(0).uniform(0, 255, digits.images.shape)
            pixels = noise if name == "noise" else (digits.images + noise) / 2
            return ImageDataset(full_name, pixels.round().astype(np.uint8), digits.labels)
        try:
            images, labels, _ = load_dataset(name, subset, self._data_dir, download=self._download)
        except FileNotFoundError as error:
            if name not in ("tiny_imagenet_crop", "tiny_imagenet_resize"):
                raise
            try:
                source = self._load("tiny_imagenet", "test")
            except FileNotFoundError as source_error:
                raise FileNotFoundError(f"{error} To generate it: {source_error}") from error
            transform = _crop_images if name.endswith("crop") else resize_images
            images = transform(source.images, (_IMAGE_SIZE, _IMAGE_SIZE))
            return ImageDataset(full_name, images, source.labels, derived_from=source.name)
        count = _TEST_SIZE if name == "omniglot" else None  # The protocol uses the first 10,000.
        return ImageDataset(full_name, images[:count], labels[:count])


def _crop_images(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    max_offsets = np.subtract(images.shape[1:3], size)
    offsets = np.random.default_rng(0).integers(max_offsets, size=(len(images), 2), endpoint=True)
    pairs = zip(images, offsets, strict=True)
    return np.stack([image[y : y + size[0], x : x + size[1]] for image, (y, x) in pairs])


def _check_image_shape(dataset: ImageDataset, reference: ImageDataset) -> None:
    actual, expected = dataset.images.shape[1:], reference.images.shape[1:]
    if actual != expected:
        raise ValueError(
            f"The images of {dataset.name} must have the shape of {reference.name}, {expected}. "
            f"Received: {actual}. Resize them."
        )
