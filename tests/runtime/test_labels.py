import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_osr_runtime.labels import LabelEncoder


@pytest.mark.parametrize(
    ("names", "labels", "indices"),
    [
        (None, [2, -1, 0], [2, -1, 0]),
        ([3, 7, 42], [42, 3, -1], [2, 0, -1]),
        ([3, 7, 42], [2, 0, -1], [2, 0, -1]),
        ([3, 7, 42], [[42.0], [7.0]], [2, 1]),
        ([3, 7, 42], [42, "unknown"], [2, -1]),
        ([1, 2, 3], [1, 2, 3], [0, 1, 2]),
        ([1, 2, 3], [0, 1, 2], [0, 1, 2]),
        ([0, 1, 5], [0, 1], [0, 1]),
        (["b", "a", "c"], ["a", "unknown", "b", -1], [1, -1, 0, -1]),
        (["b", "a", "c"], [[0, 0, 1], [0, 0, 0]], [2, -1]),
        (["2", "1", "0"], [0, 1], [0, 1]),
        (["2", "1", "0"], ["0", "1"], [2, 1]),
        (["a", "b", "c"], ["Unknown", "UNKNOWN", "-1", "c"], [-1, -1, -1, 2]),
        (["a", "b", "Unknown"], ["Unknown", "unknown"], [2, -1]),
    ],
)
def test_to_indices_reads_names_or_indices(names, labels, indices):
    assert LabelEncoder(names, 3).to_indices(labels).tolist() == indices


@pytest.mark.parametrize(
    ("names", "labels"), [(None, [0, 5]), ([3, 7, 42], [0, 42]), (None, ["cat"]), (None, [0.5])]
)
def test_to_indices_unrecognized_label_raises(names, labels):
    with pytest.raises(ValueError, match="must all be class names"):
        LabelEncoder(names, 3).to_indices(labels)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("abc", "must be a list"),
        ({"a", "b", "c"}, "must be a list"),
        (["a", "b"], "3 outputs"),
        (["a", "b", "a"], "'a' repeatedly"),
        (["a", "b", "unknown"], "mark rejected"),
        ([-1, 0, 1], "mark rejected"),
        (["a", "b", None], "string or a number"),
    ],
)
def test_invalid_class_names_raise(names, message):
    with pytest.raises(ValueError, match=message):
        LabelEncoder(names, 3)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(0, 2**70) | st.text("aé ,0"), min_size=2, max_size=6, unique=True))
def test_names_round_trip(names):
    class_names, indices = LabelEncoder(names, len(names)), np.arange(-1, len(names))
    returned = class_names.to_names(indices)
    assert returned.tolist() == ["unknown", *names]
    np.testing.assert_array_equal(class_names.to_indices(returned, "names"), indices)
    np.testing.assert_array_equal(class_names.to_indices(returned.tolist(), "names"), indices)


@pytest.mark.parametrize(
    ("labels", "indices", "names"),
    [
        ([7, -1, 3, 7], [1, -1, 0, 1], [3, 7]),
        (["b", "Unknown", "a", -1], [1, -1, 0, -1], ["a", "b"]),
        (np.array([b"b", b"a", b"a"], object), [1, 0, 0], ["a", "b"]),
        ([[0, 0, 1], [0, 0, 0], [1, 0, 0]], [1, -1, 0], [0, 2]),
        ([[5.0], [-1.0], [2.0]], [1, -1, 0], [2, 5]),
        ([True, False], [1, 0], [False, True]),
    ],
)
def test_fit_transform_sorts_known_classes(labels, indices, names):
    encoder, actual = LabelEncoder.fit_transform(labels)
    assert (actual.tolist(), encoder.names) == (indices, names)


def test_directory_names_match_numbers_and_unicode_forms():
    encoder = LabelEncoder([7, "caf\u00e9"], 2)
    assert encoder.match_directory_names(["cafe\u0301", "7", "other"]).tolist() == [1, 0, -1]
