import pytest

from keras_osr.protocols import BENCHMARKS, PUBLISHED, Split, find_repeated_splits, get_split
from keras_osr.protocols.benchmarks import format_method_label

CLASS_COUNTS = {
    "mnist": (6, 4),
    "fashion_mnist": (6, 4),
    "svhn": (6, 4),
    "cifar10": (6, 4),
    "cifar+10": (4, 10),
    "cifar+50": (4, 50),
    "tiny_imagenet": (20, 180),
}


@pytest.mark.parametrize("name", CLASS_COUNTS)
def test_splits_have_published_class_counts(name):
    splits = [get_split(name, index) for index in range(5)]
    assert {(len(split.known), len(split.unknown)) for split in splits} == {CLASS_COUNTS[name]}


def test_find_repeated_splits_lists_published_duplicates():
    first, second = get_split("cifar10", 0), get_split("cifar10", 1)
    assert set(first.known) == set(second.known) == {0, 1, 4, 6, 7, 9}
    assert {
        name: find_repeated_splits(name) for name in CLASS_COUNTS if find_repeated_splits(name)
    } == {
        "svhn": [(0, 1)],
        "cifar10": [(0, 1)],
        "cifar+10": [(1, 2)],
        "cifar+50": [(1, 2)],
    }


@pytest.mark.parametrize(
    ("known", "unknown", "message"),
    [((0, 1), (), "`unknown` must"), ((), (2,), "`known` must"), ((0, 1), (1, 2), "disjoint")],
)
def test_split_with_empty_or_overlapping_classes_raises(known, unknown, message):
    with pytest.raises(ValueError, match=message):
        Split(known, unknown)


@pytest.mark.parametrize("index", [-1, 5])
def test_get_split_with_index_out_of_range_raises(index):
    with pytest.raises(ValueError, match=f"`index` must .*{index}"):
        get_split("mnist", index)


def test_published_values_match_reported_metrics():
    for name, rows in PUBLISHED.items():
        benchmark = BENCHMARKS[name]
        if len(benchmark.variants) > 1:
            labels = {
                format_method_label(benchmark.default_method, variant)
                for variant in benchmark.variants
            }
            assert rows.keys() == labels
        for row in rows.values():
            assert row["metrics"].keys() == set(benchmark.outliers or ["test"])
            for values in row["metrics"].values():
                assert values.keys() - {"macro_f1_sweep"} <= set(benchmark.reported)
