"""Tiny-ImageNet (Le and Yang, 2015) in its published directory layout."""

from pathlib import Path

import numpy as np

from keras_osr_runtime.image_decoding import read_photo

_IMAGE_SHAPE = (64, 64, 3)


def find_root(data_dir: Path) -> Path | None:
    candidates = data_dir / "tiny-imagenet-200", data_dir
    return next((root for root in candidates if (root / "wnids.txt").exists()), None)


def read_subset(root: Path, subset: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Labels index the sorted WordNet ids. "test" reads val/, since test/ has no labels."""
    names = sorted((root / "wnids.txt").read_text().split())
    if subset == "train":
        files = {path: n for n in names for path in sorted((root / "train" / n).rglob("*.JPEG"))}
    else:
        # Many tools move these images into class directories. The annotations remain valid.
        lines = (root / "val" / "val_annotations.txt").read_text().splitlines()
        annotations = dict(line.split()[:2] for line in lines if line.strip())
        paths = {path.name: path for path in (root / "val").rglob("*.JPEG")}
        if missing := sorted(annotations.keys() - paths.keys()):
            raise FileNotFoundError(
                f"{root / 'val'} is missing {len(missing)} annotated images, such as "
                f"{missing[0]}. Unzip tiny-imagenet-200.zip again."
            )
        files = {paths[file]: name for file, name in annotations.items()}
    if not files:
        raise FileNotFoundError(
            f"{root} has no {subset} images. Unzip tiny-imagenet-200.zip again."
        )
    decoded = (read_photo(path, _IMAGE_SHAPE) for path in files)
    images = np.fromiter(decoded, (np.uint8, _IMAGE_SHAPE), len(files))
    return images, np.array([names.index(name) for name in files.values()], np.int64), names
