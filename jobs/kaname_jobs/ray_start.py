"""Joins a Ray cluster, or starts one that listens on loopback and contacts nothing."""

import atexit
import functools
import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil

from kaname.errors import KanameError
from kaname_jobs.watchdog import kill_with_driver

# Torch frees and allocates large buffers all the time. Kept, they cost no page faults.
ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000"
OBJECT_STORE_BYTES = 300_000_000  # results go to storage, so it holds little


@functools.cache
def private_home() -> str:
    """Without this file in its home, Ray asks cloud metadata addresses where it is running."""
    # Not TMPDIR, as a long path breaks Ray's sockets.
    home = tempfile.mkdtemp(prefix="kaname-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    token = Path(home, ".ray", "auth_token")  # which Ray would make too, but with a log line
    token.parent.mkdir(0o700)
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return home


def loopback_environment() -> dict[str, str]:
    return {
        "HOME": private_home(),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", os.path.expanduser("~/.local")),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", ALLOCATOR),
    }


def _running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _named(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")  # which `ray job submit` sets
    return None if address == "local" else address


def is_shared(address: str | None) -> bool:
    """Whether the job runs on a cluster that it does not start."""
    return _running() or bool(_named(address))


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A Ray that the caller has started is used, and left running."""
    if _running():
        yield
        return
    try:
        if address := _named(address):
            _join(address)
            yield
        else:
            earlier_children = set(psutil.Process().children(recursive=True))
            _embed()
            # Left alone, Ray's agents keep retrying to report the death of their cluster.
            ray_processes = set(psutil.Process().children(recursive=True)) - earlier_children
            with kill_with_driver(ray_processes, private_home()):
                yield
    finally:
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise KanameError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _embed() -> None:
    with patch.dict(os.environ, loopback_environment()):
        import ray
        from ray._private import ray_constants

        # The variable is read when ray is imported, which the user's program may have done.
        ray_constants.ENABLE_RAY_CLUSTER = False
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=f"{private_home()}/ray",
        )
