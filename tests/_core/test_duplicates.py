import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from keras_osr._core import duplicates


def find_groups(x, labels):
    descriptors = duplicates.compute_descriptors(x)
    return duplicates.find_near_duplicates(descriptors, labels, are_images=x.ndim == 4)


def make_scene(seed, size=96):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), "uint8")
    return Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC)


def reencode(image):
    file = io.BytesIO()
    image.resize((40, 40)).save(file, "JPEG", quality=50)
    return Image.open(file)


@pytest.mark.parametrize(
    "make_copies",
    [
        lambda image: [image.crop((k, k, 96, 96)) for k in range(3)],
        lambda image: [image, reencode(image)],
        # The frames outnumber the neighbors, and the last is far from the first.
        lambda image: [image.transform((96, 96), 0, (1, 0, k / 4, 0, 1, 0), 3) for k in range(60)],
    ],
    ids=["burst", "reencoded", "video"],
)
def test_copies_of_each_scene_form_one_group(make_copies):
    scenes = [make_copies(make_scene(seed)) for seed in range(24)]
    x = np.stack([image.resize((48, 48)) for copies in scenes for image in copies])
    scene_indices = np.repeat(range(24), len(scenes[0]))
    assert find_groups(x, scene_indices % 2).tolist() == (scene_indices * len(scenes[0])).tolist()


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.sampled_from([16, 64, 1000]), st.integers(2, 5), st.floats(-6, 6), st.integers(0, 99))
def test_jittered_vectors_are_grouped_at_any_scale(dimension, copy_count, exponent, seed):
    rng, sources = np.random.default_rng(seed), np.repeat(range(60), copy_count)
    x = rng.normal(size=(60, dimension))[sources] + rng.normal(0, 0.05, (len(sources), dimension))
    groups = find_groups(10**exponent * x, sources % 2)
    assert (groups == groups[sources * copy_count]).all()
    assert len(set(groups)) >= 58


@pytest.mark.parametrize(("dimension", "min_count"), [(1, 280), (2, 340), (8, 390), (64, 400)])
def test_independent_vectors_are_rarely_grouped(dimension, min_count):
    x = np.random.default_rng(0).normal(size=(400, dimension))
    assert len(set(find_groups(x, np.arange(400) % 2))) >= min_count


def test_modes_of_a_class_are_not_groups():
    x = np.random.default_rng(0).normal(100 * np.eye(16)[np.arange(90) % 3])
    assert len(set(find_groups(x, np.zeros(90, int)))) == 90


def test_large_class_is_searched_in_blocks(monkeypatch):
    monkeypatch.setattr(duplicates, "_MAX_BLOCK_SIZE", 150)
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(300, 32)), 2, axis=0) + rng.normal(0, 0.01, (600, 32))
    groups = find_groups(x, np.zeros(600, int))
    assert np.mean(groups[::2] == groups[1::2]) > 0.97


def test_merge_groups_follows_chains():
    merged = duplicates.merge_groups(np.array([5, 5, 6, 7, 8]), np.array(list("abbcc")))
    assert merged.tolist() == [0, 0, 0, 3, 3]


@pytest.mark.parametrize("groups", [[1, 2], [1, None, 2], [1.0, np.nan, 2.0], "abc", len])
def test_invalid_groups_raise(groups):
    with pytest.raises(ValueError, match="`groups` must have one value"):
        duplicates.encode_groups(groups, 3)
