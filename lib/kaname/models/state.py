"""The state of a training task, kept in storage so that a killed one goes on."""

import io
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

from kaname import storage

SAVE_INTERVAL_SECONDS = 120


def save_state(url: str, state: dict[str, Any]) -> storage.Part:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return storage.write(url, buffer.getbuffer())


def load_state(url: str) -> dict[str, Any] | None:
    """None if there is none, or if it is damaged."""
    if not storage.exists(url):
        return None
    data = storage.read(url)
    try:
        return torch.load(io.BytesIO(data), "cpu", weights_only=True)
    except Exception:
        return None


class StateWriter:
    """Saves in a background thread, at most once every `SAVE_INTERVAL_SECONDS`."""

    def __init__(self, url: str) -> None:
        self._url, self._last_save = url, time.monotonic()
        self._executor = ThreadPoolExecutor(1, "save-state")
        self._pending: Future[storage.Part] | None = None

    @property
    def is_due(self) -> bool:
        is_idle = self._pending is None or self._pending.done()
        return is_idle and time.monotonic() - self._last_save >= SAVE_INTERVAL_SECONDS

    def save(self, state: dict[str, Any]) -> None:
        """Copy `state` to the host, so that training can go on changing it."""
        self._wait()
        snapshot = tree_map_only(torch.Tensor, lambda x: x.detach().to("cpu", copy=True), state)
        self._pending = self._executor.submit(save_state, self._url, snapshot)
        self._last_save = time.monotonic()

    def _wait(self) -> None:
        """Raise the error of the last save, if it failed."""
        if self._pending:
            self._pending.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()
        self._wait()
