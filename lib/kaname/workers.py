"""The one thing that the algorithms ask of an engine: a way to map over shards."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
Step = Callable[[str, int, int], None]  # is told a step's name, its tasks done, its tasks in all


def unwatched(step: str, done: int, total: int) -> None:
    """For a caller that shows no progress."""


class Workers(Protocol):
    @property
    def count(self) -> int:
        """The number of tasks that can run at once, as far as it is known yet."""

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], step: str) -> list[Result]:
        """Run a task per item, perhaps more than once, and return the small results in order.

        The task is a module-level function or a `partial` of one. `step` names it for people.
        """

    def require(self, *urls: str) -> None:
        """Refuse files that this process can see and the workers cannot."""


class Threads:
    """Workers in this process. Kernels and Arrow functions release the GIL."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or pa.cpu_count()

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], step: str) -> list[Result]:
        with ThreadPoolExecutor(self.count, step) as pool:
            return list(pool.map(task, items))

    def require(self, *urls: str) -> None:
        """Threads see what their process sees."""
