"""Time `preprocess` on six 1 mm heads beside its peers. Run it on an idle machine with 2 cores.

python -m benchmarks.speed [--peer-python PYTHON] [--slow-heads 6] [--long-run 50]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from benchmarks import pipelines
from benchmarks.pipelines import find_test_data, get_scan_name, link_scans, run_neurodx, run_peer


def sample_worker_memory_mb(scans: Path, output_directory: Path, *options: str) -> list[float]:
    """The worker's resident memory, twenty times a second."""
    command = [
        sys.executable,
        "-m",
        "neurodx",
        "preprocess",
        scans,
        output_directory,
        "--jobs",
        "1",
        *options,
    ]
    process, readings, workers = subprocess.Popen(command), [], []
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            if len(readings) < 100:  # Looking for them costs time, and they start at once.
                workers = psutil.Process(process.pid).children(recursive=True)
            readings.append(max((w.memory_info().rss for w in workers), default=0) / 1e6)
        time.sleep(0.05)
    return readings


def main() -> None:
    parser = pipelines.create_parser(__doc__)
    parser.add_argument("--slow-heads", type=int, default=6, help="heads for `ants` and stock")
    parser.add_argument("--long-run", type=int, default=50, help="scans in the memory run")
    options = parser.parse_args()
    heads = find_test_data("heads/*.mgz")
    with tempfile.TemporaryDirectory() as scratch:
        directories = (Path(scratch, str(number)) for number in count())
        full_input, slow_input = (
            link_scans(heads, next(directories)),
            link_scans(heads[: options.slow_heads], next(directories)),
        )
        os.environ["NUMBA_CACHE_DIR"] = str(next(directories))
        first, _ = run_neurodx("preprocess", heads[0], next(directories), "--jobs", 1)
        print(f"first scan ever, with compilation: {first:.1f} s")

        def time_preprocess(scans: Path, jobs: int) -> NDArray:
            times = [
                run_neurodx("preprocess", scans, next(directories), "--jobs", jobs)
                for _ in range(3)
            ]
            return np.median(times, axis=0)

        for name, scans in (("one scan", heads[0]), ("six heads", full_input)):
            (wall_1, cpu_1), (wall_2, _) = time_preprocess(scans, 1), time_preprocess(scans, 2)
            print(f"{name}: {wall_1:.1f} s on 1 core, {wall_2:.1f} s on 2 ({wall_1 / wall_2:.2f}x)")
        cpu_s = {"fast": cpu_1 / len(heads)}
        if options.slow_heads:
            _, total = run_neurodx(
                "preprocess", slow_input, next(directories), "--config", "ants", "--jobs", 1
            )
            cpu_s["ants"] = total / options.slow_heads
        for peer, subset in (("assembled", heads), ("stock", heads[: options.slow_heads])):
            if options.peer_python and subset:
                directory = options.work / "speed" / peer
                times = [
                    run_peer(options.peer_python, peer, [h], directory / get_scan_name(h))
                    for h in subset
                ]
                cpu_s[peer] = np.mean(times)
        for method, seconds in cpu_s.items():
            print(f"{method}: {seconds:.1f} CPU s a head ({seconds / cpu_s['fast']:.1f}x)")

        if options.long_run:
            long_input = link_scans([], next(directories))
            for number, head in enumerate(islice(cycle(heads), options.long_run)):
                (long_input / f"{number}.mgz").symlink_to(head)
            start = time.perf_counter()
            peaks = [
                max(part)
                for part in np.array_split(
                    sample_worker_memory_mb(long_input, next(directories)), 5
                )
            ]
            print(f"worker's peak MB in each fifth of {options.long_run} scans:", np.round(peaks))
            wall_1 = time.perf_counter() - start
            wall_2, _ = run_neurodx("preprocess", long_input, next(directories), "--jobs", 2)
            print(f"those scans: {wall_1:.0f} s on 1 core, {wall_2:.0f} s on 2")


if __name__ == "__main__":
    main()
