import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from keras_osr.data import load_dataset, select_known

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 1), dtype=np.uint8)
ARRAYS = {"images": IMAGES, "labels": [0, 1, 2, 0, 1, 2], "class_names": ["a", "b", "c"]}


def test_load_dataset_reads_npz(tmp_path):
    np.savez(tmp_path / "mnist_test.npz", **ARRAYS)
    images, labels, class_names = load_dataset("mnist", "test", tmp_path)
    np.testing.assert_array_equal(images, IMAGES)
    assert (labels.tolist(), class_names) == (ARRAYS["labels"], ARRAYS["class_names"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"images": IMAGES / 255}, "must be uint8"),
        ({"images": IMAGES[..., 0]}, "must be uint8 of shape"),
        ({"labels": [1, 2, 3, 1, 2, 3]}, "Number the classes from 0"),
        ({"labels": [0, 1]}, "each of its 6 images"),
        ({"class_names": np.array(["a", "b", "c"], object)}, "must be an .npz file"),
    ],
)
def test_load_dataset_invalid_arrays_raise(tmp_path, overrides, message):
    np.savez(tmp_path / "mnist_test.npz", **ARRAYS | overrides)
    with pytest.raises(ValueError, match=message):
        load_dataset("mnist", "test", tmp_path)


@pytest.mark.parametrize("content", [b"", b"text", b"PK\x03\x04 truncated"])
def test_load_dataset_corrupt_file_raises(tmp_path, content):
    (tmp_path / "mnist_test.npz").write_bytes(content)
    with pytest.raises(ValueError, match=r"must be an \.npz file"):
        load_dataset("mnist", "test", tmp_path)


def test_load_dataset_missing_data_error_names_source(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(FileNotFoundError, match=r"housenumbers.*svhn_train\.npz"):
        load_dataset("svhn", "train", tmp_path)
    with pytest.raises(FileNotFoundError, match=r"tiny-imagenet-200\.zip"):
        load_dataset("tiny_imagenet", "train", download=False)
    with pytest.raises(ImportError, match=r"\.\[datasets\]"):
        load_dataset("mnist", "train", download=False)


@pytest.mark.parametrize("val_directories", [("images", "images"), ("n02/images", "n01")])
def test_tiny_imagenet_labels_index_sorted_ids_in_both_subsets(tmp_path, val_directories):
    root = tmp_path / "tiny-imagenet-200"
    gray_values = {
        "train/n01/images/a.JPEG": 50,
        "train/n02/images/b.JPEG": 200,
        f"val/{val_directories[0]}/val_0.JPEG": 200,
        f"val/{val_directories[1]}/val_1.JPEG": 50,
    }
    for name, gray_value in gray_values.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 64), gray_value).save(root / name)
    (root / "wnids.txt").write_text("n02\nn01\n")
    (root / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t1\nval_1.JPEG\tn01\t0\t1\n")
    for subset, directory in (("train", tmp_path), ("test", root)):
        images, labels, class_names = load_dataset("tiny_imagenet", subset, directory)
        assert (images.shape, class_names) == ((2, 64, 64, 3), ["n01", "n02"])
        assert dict(zip(labels, images.mean(axis=(1, 2, 3)), strict=True)) == {0: 50, 1: 200}
    next(root.rglob("val_1.JPEG")).unlink()
    with pytest.raises(FileNotFoundError, match=r"val_1\.JPEG"):
        load_dataset("tiny_imagenet", "test", root)


def test_load_dataset_reads_prepared_tfds_data(tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))

    def raise_download_error(builder, download_config):
        raise tfds.download.DownloadError("no network")

    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", raise_download_error)

    def write_records(name, examples):
        """Writes records in the layout that the tensorflow-datasets builder reads."""
        import tensorflow as tf

        builder = tfds.builder(name, try_gcs=False)
        directory, features = builder.data_path, builder.info.features
        assert str(tmp_path) in str(directory)
        directory.mkdir(parents=True)
        with tf.io.TFRecordWriter(
            str(directory / f"{name}-test.tfrecord-00000-of-00001")
        ) as writer:
            for example in examples:
                writer.write(features.serialize_example(example))
        split = tfds.core.SplitInfo("test", shard_lengths=[len(examples)], num_bytes=1)
        tfds.folder_dataset.write_metadata(
            data_dir=directory, features=features, split_infos=[split], check_data=False
        )

    with pytest.raises(FileNotFoundError, match="`download` is False"):
        load_dataset("svhn", "test", download=False)
    with pytest.raises(FileNotFoundError, match=r"no network.*housenumbers"):
        load_dataset("svhn", "test")  # The mock raises, so nothing is downloaded.

    digits = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), dtype=np.uint8)
    write_records("svhn_cropped", [{"image": digits[i], "label": i, "id": ""} for i in range(3)])
    images, labels, class_names = load_dataset("svhn", "test", download=False)
    np.testing.assert_array_equal(images, digits[labels])
    assert (sorted(labels), class_names) == ([0, 1, 2], list("0123456789"))

    metadata = {"alphabet": 0, "alphabet_char_id": 0}
    characters = {label: np.full((105, 105, 3), 255 - label, np.uint8) for label in (9, 4)}
    write_records(
        "omniglot",
        [{"image": characters[label], "label": label, **metadata} for label in characters],
    )
    images, labels, _ = load_dataset("omniglot", "test", download=False)
    assert images.shape == (2, 28, 28, 1)
    assert labels.tolist() == images.mean(axis=(1, 2, 3)).tolist() == [4, 9]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(-1, 9)), st.lists(st.integers(0, 9), min_size=1, unique=True))
def test_select_known_returns_indices(labels, known):
    expected = [known.index(label) if label in known else -1 for label in labels]
    assert select_known(labels, known).tolist() == expected


@pytest.mark.parametrize("known", [[], [1, 1], [0, -1]])
def test_select_known_invalid_classes_raise(known):
    with pytest.raises(ValueError, match="distinct labels"):
        select_known([0, 1], known)
