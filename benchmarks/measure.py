"""Wall time, CPU time, peak memory and peak disk of a command with all its children."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

POLL_SECONDS = 0.25
ROOT = Path(__file__).parents[1]
KANAME = [sys.executable, "-m", "kaname_jobs"]


class Sample(NamedTuple):
    at: float
    memory: int
    disk: int


class Cost(NamedTuple):
    wall: float
    cpu: float
    samples: list[Sample]

    def peak_gb(self, start: float = 0, end: float = float("inf")) -> tuple[float, float]:
        """The most memory and added disk in use between two clock times."""
        within = [sample for sample in self.samples if start <= sample.at <= end]
        return (
            max((sample.memory for sample in within), default=0) / 1e9,
            max((sample.disk for sample in within), default=0) / 1e9,
        )


def tree_memory(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total


def busy_seconds() -> float:
    # Counted over the machine: Spark's workers are not waited for, so rusage misses them.
    times = psutil.cpu_times()
    return times.user + times.system + times.nice


def measure(command: list[Any], cwd: Path, **options: Any) -> Cost:
    samples = []
    disk_before = shutil.disk_usage(cwd).used
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        options.setdefault("stdout", log)
        started, busy = time.perf_counter(), busy_seconds()
        process = psutil.Popen(command, cwd=cwd, stderr=log, **options)
        while True:
            disk = shutil.disk_usage(cwd).used - disk_before
            samples.append(Sample(time.time(), tree_memory(process), disk))
            with suppress(psutil.TimeoutExpired):
                status = process.wait(POLL_SECONDS)
                break
        cost = Cost(time.perf_counter() - started, busy_seconds() - busy, samples)
        if status:
            log.seek(0)
            print(log.read()[-3000:])
            raise subprocess.CalledProcessError(status, command)
    return cost
