import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_osr._pipeline.calibration_split import split_calibration_set
from keras_osr._pipeline.labeled_dataset import load_labeled_dataset
from keras_osr.thresholds import Conformal


def split_groups(groups, labels, accept_rate=0.95, confidence=None, seed=0):
    names = np.array(list("abcdef"))[labels]
    dataset = load_labeled_dataset(np.zeros((len(labels), 1)), names, groups)
    return split_calibration_set(dataset, Conformal(accept_rate, confidence=confidence), seed)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(counts=st.lists(st.integers(4, 300), min_size=2, max_size=6), seed=st.integers(0, 99))
def test_split_is_stratified_partition(counts, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    training, held_out = split_groups(None, labels, accept_rate=0.75, seed=seed)
    assert sorted([*training, *held_out]) == list(range(len(labels)))
    assert len(held_out) == max(3, round(len(labels) / 5))
    expected = len(held_out) * np.array(counts) / len(labels)
    assert np.abs(np.bincount(labels[held_out], minlength=len(counts)) - expected).max() < 3
    assert np.bincount(labels[training]).min() >= 2


def test_split_depends_on_seed_only():
    splits = [split_groups(None, np.arange(200) % 2, seed=s)[1].tolist() for s in (0, 0, 1)]
    assert splits[0] == splits[1] != splits[2]


def test_groups_never_cross_split_and_calibrate_once():
    groups = np.tile(np.arange(100), 3)
    training, held_out = split_groups(groups, groups % 2)
    assert len(set(groups[held_out])) == len(held_out) == 20
    assert not set(groups[training]) & set(groups[held_out])
    assert len(training) == 300 - 3 * 20


def test_groups_that_contain_every_class_calibrate_once_per_class():
    groups, labels = np.repeat(range(20), 12), np.arange(240) % 6
    training, held_out = split_groups(groups, labels)
    assert np.bincount(labels[held_out]).tolist() == [4] * 6
    assert len(set(groups[training])) == 16
    assert not set(groups[training]) & set(groups[held_out])


def test_too_few_samples_raise_with_supported_rate():
    labels = np.arange(30) % 3
    with pytest.raises(ValueError, match=r"requires 19 calibration.*15 can.*to 0\.93\."):
        split_groups(None, labels)
    assert len(split_groups(None, labels, accept_rate=0.93)[1]) == 14
    with pytest.raises(ValueError, match="requires 16"):
        split_groups(None, labels, accept_rate=0.94)
    with pytest.raises(ValueError, match="requires 59"):
        split_groups(None, np.arange(100) % 2, confidence=0.95)


def test_group_counts_once_toward_class_size():
    with pytest.raises(ValueError, match="'b' has 1"):
        split_groups([*range(50), *[99] * 50], [0] * 50 + [1] * 50)
