"""Times keras_osr and a peer alternately in one process, and prints a Markdown row per case."""

import argparse
import statistics
import threading
import time

import psutil

HEADER = (
    "| Case | Peer | keras_osr (s) | Peer (s) | Speedup | Added memory, keras_osr / peer (MB) |\n"
    "|---|---|---|---|---|---|"
)


def compare_speed(case, function, peer_function, peer_name, check_results, repeats=3):
    """Prints the median times. `check_results` gets both results, and raises if they differ.

    The first call of each function is a warm-up, and measures its increase in resident memory.
    """
    (result, memory), (peer_result, peer_memory) = map(measure_memory, (function, peer_function))
    check_results(result, peer_result)
    times = [(measure_seconds(function), measure_seconds(peer_function)) for _ in range(repeats)]
    seconds, peer_seconds = map(statistics.median, zip(*times, strict=True))
    print(
        f"| {case} | {peer_name} | {seconds:.3g} | {peer_seconds:.3g} | "
        f"{peer_seconds / seconds:.3g} | {memory:.0f} / {peer_memory:.0f} |",
        flush=True,
    )


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_memory(function):
    """Returns the result of `function`, and its peak increase in resident memory in MB."""
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def poll_memory():
        while not finished.wait(0.005):
            sizes.append(process.memory_info().rss)

    thread = threading.Thread(target=poll_memory, daemon=True)
    thread.start()
    result = function()
    finished.set()
    thread.join()
    return result, (max(sizes) - sizes[0]) / 1e6


def parse_cases(description, **cases):
    """Returns the functions in `cases` that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="+", choices=cases)
    return [cases[name] for name in parser.parse_args().cases]
