"""A process that cleans up after a driver that was killed. It runs this file as a script."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def kill_with_driver(processes: Iterable[psutil.Process], directory: str) -> Iterator[None]:
    """Kill `processes` and remove `directory` if this process dies inside the block."""
    command = [sys.executable, "-P", __file__, directory, *(str(p.pid) for p in processes)]
    # In a session of its own, it survives a signal to the driver's process group.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def watch_driver(directory: str, *pids: str) -> None:
    # psutil remembers each start time, so it never signals a process that reuses a pid.
    processes = [process for process in psutil.process_iter() if str(process.pid) in pids]
    sys.stdin.read()  # returns when the driver's death closes the pipe
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    watch_driver(*sys.argv[1:])
