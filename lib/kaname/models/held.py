"""A worker holds one model at a time, and loads it once."""

import gc
from collections.abc import Callable, Hashable
from typing import Any

_held: dict[tuple[Hashable, ...], Any] = {}


def held[Made](make: Callable[..., Made], *arguments: Hashable) -> Made:
    key = (make, *arguments)
    if key not in _held:
        release()
        _held[key] = make(*arguments)
    return _held[key]


def release() -> None:
    if _held:
        _held.clear()
        gc.collect()
