import threading
import unicodedata

import numpy as np
import pytest
from PIL import Image

from keras_osr._core.batching import iterate_batches
from keras_osr.data import (
    ImageDecodeError,
    LazyImageArray,
    PhotoFolder,
    list_image_files,
    load_image_batches,
)

SHAPE = (4, 4, 3)


def write_images(root, *names):
    """The gray value of each image is its index in `names`."""
    for value, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3 + value, 5), value).save(root / name, format="PNG")
    return [root / name for name in names]


def test_photo_folder_ignores_hidden_and_system_files(tmp_path):
    paths = write_images(
        tmp_path, "a b/1.JPG", "a b/2024/june/é.Png", "a b/z.webp", "ромашка/花.TIFF", "花/x.jpeg"
    )
    for ignored_name in (
        ".DS_Store",
        "._1.JPG",
        "Thumbs.db",
        "notes.txt",
        ".cache/1.jpg",
        "__MACOSX/a.jpg",
    ):
        for directory in (tmp_path, tmp_path / "a b"):
            (directory / ignored_name).parent.mkdir(exist_ok=True)
            (directory / ignored_name).write_text("not an image")
    dataset = PhotoFolder(tmp_path, SHAPE, batch_size=2)
    assert dataset.class_names == ["a b", "ромашка", "花"]
    assert dataset.paths == paths == list_image_files(tmp_path)
    assert len(dataset) == 3
    for _ in range(2):
        images, labels = map(np.concatenate, zip(*iterate_batches(dataset), strict=True))
        assert images.shape == (5, *SHAPE)
        assert images[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
        assert labels.tolist() == dataset.labels.tolist() == [0, 0, 0, 1, 2]


def test_photo_folder_matches_names_in_either_unicode_form(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "œillet é") for form in ("NFC", "NFD"))
    write_images(tmp_path, f"{decomposed}/1.png", f"{composed}/2.png", "rose/3.png")
    assert PhotoFolder(tmp_path).class_names == ["rose", composed]
    assert PhotoFolder(tmp_path, class_names=[decomposed, "rose"]).labels.tolist() == [1, 0, 0]


def test_photo_folder_labels_unlisted_directories_as_unknown(tmp_path):
    write_images(tmp_path, "3/a.png", "42/a.png", "Unknown/a.png", "cat/a.png")
    assert PhotoFolder(tmp_path).labels.tolist() == [0, 1, -1, 2]
    (tmp_path / "empty").mkdir()
    dataset = PhotoFolder(tmp_path, class_names=[42, 7, 3])
    assert dataset.labels.tolist() == [2, 0, -1, -1]
    assert dataset.unknown_names == ["Unknown", "cat"]


def test_photo_folder_invalid_layout_raises_or_warns(tmp_path):
    with pytest.raises(ValueError, match="missing, which is not a directory"):
        PhotoFolder(tmp_path / "missing")
    write_images(tmp_path, "loose.png")
    with pytest.raises(ValueError, match="which contains none"):
        PhotoFolder(tmp_path)
    write_images(tmp_path, "a/1.png")
    with pytest.warns(UserWarning, match=r"outside the class directories.*loose\.png"):
        assert len(PhotoFolder(tmp_path).paths) == 1
    (tmp_path / "loose.png").unlink()
    (tmp_path / "b").mkdir()
    with pytest.raises(ValueError, match="empty directories: b"):
        PhotoFolder(tmp_path)


def test_photo_folder_follows_symlinks_without_cycles(tmp_path):
    write_images(tmp_path, "images/a/1.png", "elsewhere/2.png")
    (tmp_path / "images/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "images/a/up").symlink_to(tmp_path / "images")
    assert PhotoFolder(tmp_path / "images").labels.tolist() == [0, 1]


def test_lazy_image_array_indexes_like_ndarray(tmp_path):
    lazy = LazyImageArray(write_images(tmp_path, *(f"{i}.png" for i in range(5))), SHAPE)
    array = np.broadcast_to(np.arange(5, dtype="uint8")[:, None, None, None], lazy.shape)
    for indices in (2, -1, slice(1, 4), slice(0, 0), np.array([4, 0, 4]), np.arange(5) > 2):
        np.testing.assert_array_equal(lazy[indices], array[indices], strict=True)
    np.testing.assert_array_equal(np.concatenate([x for x, _ in iterate_batches(lazy)]), array)


def test_load_image_batches_corrupt_file_raises_or_calls_on_error(tmp_path):
    valid_paths = write_images(tmp_path, "a.png", "d.png")
    for name in ("b.heic", "c.jpg", "e.jpg"):
        (tmp_path / name).write_text("corrupt")
    with pytest.raises(ImageDecodeError, match=r"b\.heic"):
        list(load_image_batches(list_image_files(tmp_path), SHAPE))
    errors = []
    batches = list(load_image_batches(list_image_files(tmp_path), SHAPE, 2, errors.append))
    assert [(paths, x[0, 0, 0, 0]) for paths, x in batches] == [
        (valid_paths[:1], 0),
        (valid_paths[1:], 1),
    ]
    assert len(errors) == 3


def test_load_image_batches_prefetches_exactly_one_batch(monkeypatch):
    decoded_paths, prefetch_done = [], threading.Event()

    def read_photo(path, shape):
        decoded_paths.append(path)
        if len(decoded_paths) == 8:
            prefetch_done.set()
        return np.zeros(shape, "uint8")

    monkeypatch.setattr("keras_osr_runtime.image_files.read_photo", read_photo)
    batches = load_image_batches(range(100_000), SHAPE, batch_size=4)
    next(batches)
    assert prefetch_done.wait(10)
    batches.close()
    assert sorted(decoded_paths) == list(range(8))
