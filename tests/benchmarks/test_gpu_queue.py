"""The job scheduling of `benchmarks/gpu_queue.py` and the selection of `gpu_search.py`."""

import argparse
import importlib
import json
import sys
from pathlib import Path

import pytest

import keras_osr as osr

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def gpu_queue(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    module = importlib.import_module("gpu_queue")
    monkeypatch.setattr(module, "POLL_INTERVAL_SECONDS", 0.01)
    return module


@pytest.fixture
def options(tmp_path):
    return argparse.Namespace(
        data=tmp_path, out=tmp_path, epochs=None, limit=None, note=[], epoch_factor=1.0, processes=2
    )


def make_job(gpu_queue, name, code="pass", dependencies=()):
    return gpu_queue.Job(name, [sys.executable, "-S", "-c", code], dependencies)


def read_events(capsys):
    """Return the queue's output lines without their timestamps."""
    return [line.split(" ", 1)[1] for line in capsys.readouterr().out.splitlines()]


def test_queue_starts_jobs_in_order_up_to_process_count(gpu_queue, tmp_path, capsys):
    jobs = [make_job(gpu_queue, name) for name in "abcde"]
    assert gpu_queue.run_queue(jobs, 2, tmp_path) == []
    started, running_count, peak_count = [], 0, 0
    for event, name in map(str.split, read_events(capsys)):
        started += [name] * (event == "started")
        running_count += 1 if event == "started" else -1
        peak_count = max(peak_count, running_count)
    assert (started, peak_count, running_count) == (list("abcde"), 2, 0)


def test_failed_job_stops_only_its_dependents(gpu_queue, tmp_path):
    jobs = [
        make_job(gpu_queue, "failing", "raise SystemExit('missing data')"),
        make_job(gpu_queue, "dependent", dependencies=["failing"]),
        make_job(gpu_queue, "independent", "print('trained')"),
    ]
    assert gpu_queue.run_queue(jobs, 1, tmp_path) == ["failing", "dependent"]
    logs = {path.stem: path.read_text().strip() for path in tmp_path.glob("*.log")}
    assert logs == {"failing": "missing data", "independent": "trained"}


def test_waiting_job_does_not_block_later_jobs(gpu_queue, tmp_path, capsys):
    jobs = [
        make_job(gpu_queue, "first", dependencies=["not_selected"]),
        make_job(gpu_queue, "dependent", dependencies=["first"]),
        make_job(gpu_queue, "later"),
    ]
    assert gpu_queue.run_queue(jobs, 2, tmp_path) == []
    events = read_events(capsys)
    assert events[:2] == ["started first", "started later"]
    assert events.index("finished first") < events.index("started dependent")


def test_jobs_have_unique_names_in_priority_order(gpu_queue, options):
    jobs = gpu_queue.build_jobs(options)
    names = [job.name for job in jobs]
    priorities = [name[:2] for name in names]
    assert len(set(names)) == len(names)
    assert priorities == sorted(priorities)
    assert (priorities.count("p1"), priorities.count("p2")) == (15, 1)
    assert all(set(job.dependencies) <= set(names[:index]) for index, job in enumerate(jobs))


def test_paper_runs_name_existing_benchmarks_methods_and_splits(gpu_queue):
    for _, benchmarks, methods, splits in gpu_queue.PAPER_RUNS:
        assert set(methods) <= set(osr.methods.NAMES)
        assert all(max(splits) < osr.protocols.BENCHMARKS[name].num_splits for name in benchmarks)


@pytest.mark.parametrize("process_count", [1, 2])
def test_jobs_note_a_shared_device_only_if_concurrent(gpu_queue, options, process_count):
    options.processes = process_count
    note_argument = f"--note={gpu_queue.SHARED_DEVICE_NOTE}"
    has_note = {note_argument in job.command for job in gpu_queue.build_jobs(options)}
    assert has_note == {process_count > 1}


def test_search_split_is_not_a_published_split(gpu_queue):
    published = [set(osr.protocols.get_split("cifar10", index).known) for index in range(5)]
    assert set(gpu_queue.gpu_search.KNOWN_CLASSES) not in published


def test_selection_takes_highest_auroc_and_is_never_replaced(gpu_queue, options):
    search = gpu_queue.gpu_search

    def write_result(candidate, **aurocs):
        metrics = {scorer: {"auroc": auroc} for scorer, auroc in aurocs.items()}
        search.write_json(search.get_result_path(candidate, options), {"metrics": metrics})

    with pytest.raises(SystemExit, match="No candidate has a result"):
        search.select_candidate(options)
    write_result("base", gen=0.8, energy=0.7)
    write_result("mixup", gen=0.6, energy=0.9)
    search.select_candidate(options)
    write_result("low_weight_decay", gen=1.0)
    search.select_candidate(options)
    selection = json.loads(search.get_selection_path(options).read_text())
    assert selection == {"candidate": "mixup", "scorer": "energy"}


def test_finished_candidate_is_skipped_only_for_equal_settings(gpu_queue, options):
    search = gpu_queue.gpu_search
    options.candidate = "base"
    search.write_json(search.get_result_path("base", options), {})
    search.train_candidate(options)  # `options.data` has no data set, so training would raise.
    options.epochs = 1
    with pytest.raises(FileNotFoundError):
        search.train_candidate(options)
