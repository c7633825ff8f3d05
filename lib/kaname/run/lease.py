"""One writer per run directory, without letting a killed one block the next."""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from kaname import storage
from kaname.errors import KanameError

LEASE = "writer.json"
BEAT_SECONDS = 2.0
SILENT_BEATS = 8  # a writer is taken for dead after this many
SETTLE_SECONDS = 0.2
_active_tokens: set[str] = set()  # of the leases that this process holds


def _machine() -> str:
    """Process ids mean the same within one of these. Containers may share a host name."""
    marks = [socket.gethostname()]
    with suppress(OSError):
        marks.append(os.readlink("/proc/self/ns/pid"))
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return " ".join(marks)


def _holder(url: str) -> dict[str, Any] | None:
    if not storage.exists(f"{url}/{LEASE}") or not (content := storage.read(f"{url}/{LEASE}")):
        return None
    with suppress(ValueError, TypeError):
        if "token" in (holder := dict(json.loads(content))):
            return holder
    raise KanameError(f"{url}/{LEASE} is not a kaname lease. Move it, or give another directory.")


def _age(process: psutil.Process) -> int:
    """When it started, which tells it from a later process with the same id."""
    return round(process.create_time() - psutil.boot_time())


def live_writer(url: str) -> str | None:
    """Who is writing there now. Judging a writer on another machine means waiting for its beat."""
    holder = _holder(url)
    if holder is None:
        return None
    who = f"process {holder['pid']} on {holder['machine'].split()[0]}"
    if holder["machine"] == _machine():
        # A process that is still alive may have failed to remove its lease.
        if holder["pid"] == os.getpid():
            return who if holder["token"] in _active_tokens else None
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(holder["pid"])
            if abs(_age(process) - holder["age"]) <= 1 and process.status() != psutil.STATUS_ZOMBIE:
                is_silent = time.time() - holder["beat"] > SILENT_BEATS * BEAT_SECONDS
                return None if is_silent and process.status() != psutil.STATUS_STOPPED else who
        return None
    for _ in range(SILENT_BEATS):
        time.sleep(BEAT_SECONDS)
        if (latest := _holder(url)) != holder:
            return who if latest else None
    return None


class Lease:
    def __init__(self, url: str) -> None:
        self.url = url
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        if writer := live_writer(self.url):
            raise KanameError(f"Another run is writing to {self.url}: {writer}.")
        _active_tokens.add(self._token)
        try:
            self._beat()
            # Of two that start together, the one that wrote last goes on.
            time.sleep(SETTLE_SECONDS)
            self.confirm()
        except BaseException:
            _active_tokens.discard(self._token)
            raise
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        try:
            with suppress(KanameError):
                self.confirm()
                storage.remove_file(f"{self.url}/{LEASE}")
        finally:
            _active_tokens.discard(self._token)

    def confirm(self) -> None:
        """Called before each change that others can see, as a stalled writer may be replaced."""
        if (_holder(self.url) or {}).get("token") != self._token:
            raise KanameError(f"Another run is writing to {self.url}, so this one has stopped.")

    def _beat(self) -> None:
        process = psutil.Process()
        holder = {"token": self._token, "machine": _machine(), "pid": process.pid}
        holder |= {"age": _age(process), "beat": time.time()}
        storage.write(f"{self.url}/{LEASE}", json.dumps(holder).encode())

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(KanameError):
                self.confirm()
                self._beat()
