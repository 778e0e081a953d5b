"""Lists image files and decodes them one batch at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from keras_osr_runtime.image_decoding import ImageDecodeError, check_image_shape, read_photo
from keras_osr_runtime.labels import normalize_unicode
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import check_integer

DEFAULT_IMAGE_SHAPE = (224, 224, 3)
IMAGE_BATCH_SIZE = 32

_EXTENSIONS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
# These formats cannot be decoded. Listing them raises an error instead of silently skipping them.
_EXTENSIONS |= {".heic", ".heif", ".avif"}
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
# Each thread holds one image at full resolution.
_THREAD_COUNT = min(8, os.cpu_count() or 1)


class LazyImageArray:
    """Image files that index like a uint8 array, and are decoded on access.

    An integer index returns one image. A slice, an index array or a boolean mask returns a batch.

    Args:
        paths: The image files.
        shape: `(height, width, channels)` of each decoded image, with 1 or 3 channels.

    Attributes:
        paths: Object array of `Path`, of shape `(num_samples,)`.
        shape: `(num_samples, height, width, channels)`.

    Raises:
        ValueError: If `shape` is invalid.
    """

    dtype = np.dtype("uint8")

    def __init__(
        self, paths: Iterable[StrPath], shape: Sequence[int] = DEFAULT_IMAGE_SHAPE
    ) -> None:
        self.paths = np.array([Path(path) for path in paths], dtype=object)
        self.shape = (len(self.paths), *check_image_shape(shape))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: int | slice | np.ndarray) -> np.ndarray:
        paths = self.paths[indices]
        if isinstance(paths, Path):
            return read_photo(paths, self.shape[1:])
        for _, images in load_image_batches(paths.tolist(), self.shape[1:], len(paths) or 1):
            return images
        return np.empty((0, *self.shape[1:]), self.dtype)


def load_image_batches(
    paths: Sequence[Path],
    shape: Sequence[int],
    batch_size: int = IMAGE_BATCH_SIZE,
    on_error: Callable[[ImageDecodeError], None] | None = None,
) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Decodes images in a thread pool, and prefetches one batch.

    Args:
        paths: The image files.
        shape: `(height, width, channels)` of each decoded image, with 1 or 3 channels.
        batch_size: The maximum number of images per batch.
        on_error: If set, it receives the error of each unreadable file, and that file is skipped.

    Yields:
        The paths of a batch, and its uint8 images of shape `(len(paths), height, width, channels)`.

    Raises:
        ImageDecodeError: If a file is unreadable and `on_error` is None.
        ValueError: If `shape` or `batch_size` is invalid.
    """
    shape, batch_size = check_image_shape(shape), check_integer("batch_size", batch_size)
    pool = ThreadPoolExecutor(_THREAD_COUNT)

    def submit_batch(start: int) -> list[tuple[Path, Future[np.ndarray]]]:
        return [(p, pool.submit(read_photo, p, shape)) for p in paths[start : start + batch_size]]

    try:
        next_batch = submit_batch(0)
        for start in range(0, len(paths), batch_size):
            batch, next_batch = next_batch, submit_batch(start + batch_size)
            decoded_paths, images = [], []
            for path, future in batch:
                try:
                    images.append(future.result())
                    decoded_paths.append(path)
                except ImageDecodeError as error:
                    if on_error is None:
                        raise
                    on_error(error)
            if images:
                yield decoded_paths, np.stack(images)
    finally:
        pool.shutdown(cancel_futures=True)


def list_image_files(path: StrPath) -> list[Path]:
    """Lists the image files under a directory, recursively, without hidden and system files.

    Args:
        path: A directory. Any other path is treated as one image, regardless of its extension.

    Returns:
        The paths, sorted by name within each directory.
    """
    path = Path(path)
    return list(walk_image_files(path, frozenset())) if path.is_dir() else [path]


def walk_image_files(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yields the image files at or under `path`. Resolved `ancestors` break symlink cycles."""
    if not path.is_dir():
        if path.suffix.lower() in _EXTENSIONS:
            yield path
    elif (resolved := path.resolve()) not in ancestors:
        for entry in list_visible_entries(path):
            yield from walk_image_files(entry, ancestors | {resolved})


def list_visible_entries(directory: Path) -> list[Path]:
    """Returns the sorted entries of `directory`, without hidden and system entries."""
    entries = (e for e in directory.iterdir() if e.name[0] != "." and e.name not in _SYSTEM_NAMES)
    return sorted(entries, key=lambda entry: (normalize_unicode(entry.name), entry.name))
