"""Runs methods on benchmarks, and skips the runs that already have a result."""

import itertools
import math
import sys
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_osr import encoders
from keras_osr.methods import Recipe, run
from keras_osr.methods.recipe_hash import hash_json
from keras_osr.protocols import result_store
from keras_osr.protocols.benchmarks import BENCHMARKS, Overrides
from keras_osr.protocols.datasets import BenchmarkDataLoader
from keras_osr.protocols.evaluation import BenchmarkEvaluator
from keras_osr.protocols.recipes import build_recipe, load_method
from keras_osr.protocols.trials import Trial
from keras_osr_runtime.benchmark_results import FORMAT_VERSION, Result, write_result
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import check_choice, check_integer, check_optional_integer

_POLL_SECONDS = 1.0


def run_benchmark(
    benchmarks: str | Sequence[str],
    methods: str | Recipe | Sequence[str | Recipe] | None = None,
    *,
    out: StrPath = "results",
    encoder: str = "compact",
    splits: int | Sequence[int] | None = None,
    epochs: int | None = None,
    seed: int = 0,
    limit: int | None = None,
    overrides: Overrides | None = None,
    data_dir: StrPath | None = None,
    download: bool = True,
    notes: str | Sequence[str] = (),
    verbose: int = 1,
) -> list[Result]:
    """Trains each method on each split, evaluates it through a `Recognizer`, and saves the result.

    All data is validated before any training. A run whose result is in `out` is skipped, a killed
    run resumes, and processes that make the same call divide the runs among themselves.

    Args:
        benchmarks: Names in `BENCHMARKS`. Those that train on the same data share one model.
        methods: Names, recipes, "file.py:variable" or "module:variable". By default, each
            benchmark's `default_method`.
        out: The output directory. It gets one JSON file per benchmark, method and split.
        encoder: One of `osr.encoders.FROM_SCRATCH`. The papers use "vgg32".
        splits: Indices from 0 to 4; by default all. A benchmark without class splits has only 0.
        epochs: The length of the main training stage. By default, the recipe's.
        seed: Seeds the training, and the selection of the limited and the held-out samples.
        limit: The maximum number of samples to take from the training set.
        overrides: Fields of the recipes to replace, such as `{"batch_size": 64}`.
        data_dir: The directory of `.npz` files, as for `osr.data.load_dataset`.
        download: Whether tensorflow-datasets may download, if `data_dir` is None.
        notes: Notes for the table. They are added to each result, including existing ones.
        verbose: 0 hides the progress output, which goes to stderr.

    Returns:
        One dict per distinct run, equal to the content of its JSON file.

    Raises:
        ValueError: If an argument, a dataset or an existing result is invalid. Also if a run
            diverges, after the other runs are saved.
        FileNotFoundError: If a required dataset, or every outlier dataset, is missing.
    """
    check_choice("encoder", encoder, encoders.FROM_SCRATCH)
    seed, overrides = check_integer("seed", seed, minimum=0), overrides or {}
    limit = check_optional_integer("limit", limit)
    epochs = check_optional_integer("epochs", epochs)
    names = [check_choice("benchmarks", name, BENCHMARKS) for name in _to_list(benchmarks)]
    methods = None if methods is None else [*map(load_method, _to_list(methods))]
    loader, paths, notes = BenchmarkDataLoader(data_dir, download), {}, _to_list(notes)
    for name in names:
        benchmark = BENCHMARKS[name]
        for index, method, variant in itertools.product(
            _check_splits(name, splits),
            [benchmark.default_method] if methods is None else methods,
            benchmark.variants,
        ):
            recipe = build_recipe(method, benchmark.dataset, encoder, epochs, overrides | variant)
            hold_out = "macro_f1" in benchmark.reported and recipe.threshold == "quantile"
            known = benchmark.get_known_classes(index)
            train = loader.load_training_subsets(benchmark.dataset, known, limit, hold_out, seed)
            test = loader.load_test_subsets(benchmark, index)
            trial = Trial(
                name, index, recipe, variant, overrides, encoder, seed, limit, *train, *test
            )
            paths[trial] = result_store.get_result_path(Path(out), trial.settings)
    if not paths:
        raise ValueError("`benchmarks`, `methods` and `splits` must not be empty lists.")
    for name, reason in loader.missing.items():
        warnings.warn(f"Skipping the outlier dataset {name}. {reason}", stacklevel=2)
    _run_pending_trials(paths, Path(out), notes, verbose)
    distinct_trials = {path: trial for trial, path in paths.items()}
    return [_add_notes(path, trial, notes) for path, trial in distinct_trials.items()]


def _run_pending_trials(
    paths: dict[Trial, Path], out: Path, notes: list[str], verbose: int
) -> None:
    groups = defaultdict(list)
    for trial, path in paths.items():
        groups[trial.model_key].append(trial)
        if path.exists():
            result_store.read_matching_result(path, trial.settings)
            _log_status("Already finished", trial, verbose)
    queue, awaited_directories, failures = deque(groups.values()), set(), []
    while queue:
        group = queue.popleft()
        directory = out / f".unfinished-{hash_json(sorted(paths[trial].name for trial in group))}"
        if all(paths[trial].exists() for trial in group) and not directory.exists():
            continue
        try:
            with result_store.try_lock_directory(directory) as is_acquired:
                pending = {trial: paths[trial] for trial in group if not paths[trial].exists()}
                if is_acquired and pending:
                    _train_and_evaluate(pending, directory / "checkpoint", notes, verbose)
        except ValueError as error:  # A diverged run must not abort the others.
            _log_status("Failed", group[0], verbose)
            failures.append((group[0], error))
            continue
        if not is_acquired:
            if directory in awaited_directories:
                time.sleep(_POLL_SECONDS)
            else:
                _log_status("Locked by another process", group[0], verbose)
            awaited_directories.add(directory)
            queue.append(group)
    if failures:
        reasons = "".join(f"\n{trial}: {error}" for trial, error in failures)
        raise ValueError(f"These runs failed; any others are saved.{reasons}") from failures[0][1]


def _train_and_evaluate(
    paths: dict[Trial, Path], checkpoint_dir: Path, notes: list[str], verbose: int
) -> None:
    first = next(iter(paths))
    is_resumed = any(path.is_file() for path in checkpoint_dir.rglob("*"))
    _log_status("Resuming" if is_resumed else "Training", first, verbose)
    x, y = first.train.images, first.train.labels
    start_time = time.perf_counter()
    model = run(first.recipe, x, y, first.encoder, first.seed, checkpoint_dir, verbose)
    training_seconds = time.perf_counter() - start_time
    evaluator = BenchmarkEvaluator(model, first.recipe, first.train, first.held_out)
    for trial, path in paths.items():
        benchmark = BENCHMARKS[trial.benchmark_name]
        metrics = evaluator.compute_metrics(benchmark, trial.knowns, trial.unknowns)
        result = Result(
            format=FORMAT_VERSION,
            title=benchmark.title,
            settings=trial.settings,
            sizes=trial.sizes,
            reported=list(benchmark.reported),
            metrics=keras.tree.map_structure(_round_metric, metrics),
            published=trial.publication,
            departures=list(trial.list_departures()),
            notes=notes,
            training_seconds=round(training_seconds, 1),
            resumed=is_resumed,
            versions=result_store.get_versions(),
            hardware=result_store.describe_hardware(),
        )
        write_result(path, result)
        _log_status("Finished", trial, verbose)


def _round_metric(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None  # JSON has no NaN.


def _add_notes(path: Path, trial: Trial, notes: list[str]) -> Result:
    result = result_store.read_matching_result(path, trial.settings)
    if new_notes := [note for note in notes if note not in result["notes"]]:
        result["notes"] += new_notes
        write_result(path, result)
    return result


def _check_splits(name: str, splits: int | Sequence[int] | None) -> list[int]:
    valid = list(range(BENCHMARKS[name].num_splits))
    indices = valid if splits is None else [check_integer("splits", i, 0) for i in _to_list(splits)]
    if set(indices) - set(valid):
        raise ValueError(
            f"`splits` of {name} must be in {valid}. Received: {indices}. Vary `seed` to repeat."
        )
    return indices


def _to_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _log_status(status: str, trial: Trial, verbose: int) -> None:
    if verbose:
        print(f"{status}: {trial}", file=sys.stderr)
