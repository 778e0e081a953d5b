"""Run the VGG32 benchmarks on one GPU, in priority order and several processes at a time.

    KERAS_BACKEND=jax python benchmarks/gpu_queue.py --data DIR [--match 'p1-*' ...] [--list]

p1: ARPL + CDLoss and MSP with and without CDLoss on CIFAR-10. p2: SpHOR on CIFAR-10 split 0.
p3: the search of `gpu_search.py`, then the selected recipe. p4: the papers' other tables.

A rerun skips finished runs and resumes interrupted benchmarks from their checkpoints. A job that
fails, for example for lack of a data set, stops only the jobs that depend on it. For a CPU trial,
pass `--epochs 1 --limit 64 --out DIR`.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import gpu_search

POLL_INTERVAL_SECONDS = 0.2
SHARED_DEVICE_NOTE = "Several training processes shared the device, which lengthens the times."
# By default JAX and TensorFlow reserve most of the GPU memory, and BLAS uses every core.
JOB_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "OMP_NUM_THREADS": "3",
    "OPENBLAS_NUM_THREADS": "3",
}

ALL_SPLITS, FIRST_SPLIT = range(5), range(1)
OTHER_HEADS = ("gcpl", "slcpl", "rpl", "arpl", "gcpl+cd", "slcpl+cd", "rpl+cd")
CDLOSS_METHODS = (*OTHER_HEADS, "arpl+cd", "msp+cd", "msp")
# Priority, benchmarks that share a model, methods, splits.
PAPER_RUNS = (
    (1, ["cifar10"], ["arpl+cd", "msp+cd", "msp"], ALL_SPLITS),
    (2, ["cifar10"], ["sphor"], FIRST_SPLIT),
    (4, ["mnist"], CDLOSS_METHODS, ALL_SPLITS),
    (4, ["cifar10"], OTHER_HEADS, ALL_SPLITS),
    (4, ["tiny_imagenet"], CDLOSS_METHODS, FIRST_SPLIT),
    (4, ["tiny_imagenet_ratios"], ["arpl+cd"], FIRST_SPLIT),
    (4, ["cifar+10", "cifar+50"], CDLOSS_METHODS, ALL_SPLITS),
    (4, ["cifar10_ood", "cifar10_closed"], ["msp", "gcpl", "rpl", "arpl"], FIRST_SPLIT),
    (4, ["cifar10_f1"], ["msp"], FIRST_SPLIT),
    (4, ["mnist_f1"], ["msp", "sphor"], FIRST_SPLIT),
    (4, ["cifar10_ood", "cifar10_closed", "cifar10_f1"], ["sphor"], FIRST_SPLIT),
    (4, ["cifar10"], ["sphor"], ALL_SPLITS[1:]),
    (4, ["cifar+10", "cifar+50"], ["sphor"], ALL_SPLITS),
    (4, ["tiny_imagenet"], ["sphor"], FIRST_SPLIT),
    (4, ["mnist"], ["sphor"], ALL_SPLITS),
    (4, ["cifar10_ood_ablation"], ["sphor"], FIRST_SPLIT),
    (4, ["tiny_imagenet_ablation"], ["sphor"], FIRST_SPLIT),
    (4, ["cifar10_ablation"], ["sphor"], ALL_SPLITS),
)
SELECTION_RUNS = (
    (["cifar10"], ALL_SPLITS),
    (["cifar+10", "cifar+50"], ALL_SPLITS),
    (["tiny_imagenet"], FIRST_SPLIT),
)


@dataclass(frozen=True)
class Job:
    """A command that starts after the jobs named in `dependencies` have succeeded."""

    name: str
    command: Sequence[str]
    dependencies: Sequence[str] = ()


def build_jobs(options: argparse.Namespace) -> list[Job]:
    """Return every job, in priority order."""
    notes = [*options.note, SHARED_DEVICE_NOTE] if options.processes > 1 else options.note
    common_arguments = [f"--note={note}" for note in notes] + [
        f"--{name}={value}" for name in ("epochs", "limit") if (value := getattr(options, name))
    ]
    jobs = build_paper_jobs(options, common_arguments)
    jobs += build_search_jobs(options, common_arguments)
    return sorted(jobs, key=lambda job: job.name.partition("-")[0])


def build_paper_jobs(options: argparse.Namespace, common_arguments: list[str]) -> list[Job]:
    program = [sys.executable, "-m", "keras_osr_cli", "benchmark"]
    arguments = ["--encoder=vgg32", f"--data-dir={options.data}", f"--out={options.out / 'papers'}"]
    arguments += common_arguments
    return [
        Job(
            f"p{priority}-{benchmarks[0]}-{method}-split{split}",
            [*program, *benchmarks, "--method", method, "--splits", str(split), *arguments],
        )
        for priority, benchmarks, methods, splits in PAPER_RUNS
        for method in methods
        for split in splits
    ]


def build_search_jobs(options: argparse.Namespace, common_arguments: list[str]) -> list[Job]:
    program = [sys.executable, gpu_search.__file__, f"--data={options.data}"]
    program += [f"--out={options.out}", f"--epoch-factor={options.epoch_factor}", *common_arguments]
    training_jobs = [
        Job(f"p3-search-{candidate}", [*program, "train", candidate])
        for candidate in gpu_search.CANDIDATES
    ]
    selection_job = Job("p3-select", [*program, "select"], [job.name for job in training_jobs])
    test_jobs = [
        Job(
            f"p3-{benchmarks[0]}-selected-split{split}",
            [*program, "test", *benchmarks, f"--split={split}"],
            [selection_job.name],
        )
        for benchmarks, splits in SELECTION_RUNS
        for split in splits
    ]
    return [*training_jobs, selection_job, *test_jobs]


def start_job(job: Job, log_directory: Path) -> subprocess.Popen[bytes]:
    print(time.strftime("%X"), "started", job.name, flush=True)
    with (log_directory / f"{job.name}.log").open("ab") as log_file:
        return subprocess.Popen(
            job.command, stdout=log_file, stderr=log_file, env=JOB_ENVIRONMENT | dict(os.environ)
        )


def run_queue(jobs: Sequence[Job], process_count: int, log_directory: Path) -> list[str]:
    """Run `jobs` in order, at most `process_count` at a time, and return the unsuccessful names.

    A job that waits for a dependency does not block later jobs. A dependency that is not in `jobs`
    counts as satisfied.
    """
    log_directory.mkdir(parents=True, exist_ok=True)
    pending = list(jobs)
    running: dict[str, subprocess.Popen[bytes]] = {}
    incomplete = {job.name for job in jobs}
    while True:
        ready = [job for job in pending if incomplete.isdisjoint(job.dependencies)]
        for job in ready[: process_count - len(running)]:
            pending.remove(job)
            running[job.name] = start_job(job, log_directory)
        if not running:
            return [job.name for job in jobs if job.name in incomplete]
        time.sleep(POLL_INTERVAL_SECONDS)
        for name in [name for name, process in running.items() if process.poll() is not None]:
            exit_code = running.pop(name).returncode
            if exit_code == 0:
                incomplete.remove(name)
            status = f"failed with exit code {exit_code}:" if exit_code else "finished"
            print(time.strftime("%X"), status, name, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    gpu_search.add_common_arguments(parser)
    parser.add_argument("--processes", type=int, default=4, help="number of concurrent jobs")
    parser.add_argument("--match", nargs="+", default=["*"], help="glob patterns of job names")
    parser.add_argument("--logs", type=Path, default=Path("build/gpu_queue"), help="log directory")
    parser.add_argument("--list", action="store_true", help="print the job names and exit")
    options = parser.parse_args(arguments)
    if options.processes < 1:
        parser.error(f"--processes must be at least 1. Received: {options.processes}.")
    jobs = [
        job
        for job in build_jobs(options)
        if any(fnmatchcase(job.name, pattern) for pattern in options.match)
    ]
    if not jobs:
        parser.error(f"--match must match a job name from --list. Received: {options.match}.")
    if options.list:
        print(*(job.name for job in jobs), sep="\n")
    elif unsuccessful := run_queue(jobs, options.processes, options.logs):
        sys.exit(f"Failed or not started (logs in {options.logs}): {', '.join(unsuccessful)}")


if __name__ == "__main__":
    main()
