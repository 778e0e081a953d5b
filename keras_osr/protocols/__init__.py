"""The published benchmarks: their class splits, their published metrics, and a runner."""

from keras_osr.protocols.benchmarks import BENCHMARKS, PUBLISHED
from keras_osr.protocols.runner import run_benchmark
from keras_osr.protocols.splits import Split, find_repeated_splits, get_split

__all__ = ["BENCHMARKS", "PUBLISHED", "Split", "find_repeated_splits", "get_split", "run_benchmark"]
