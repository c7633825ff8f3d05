"""The actor. It imports nothing until its environment is set, as libraries read it on import."""

import logging.handlers
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kaname_jobs.startup import import_torch


class Host:
    def __init__(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        self._log = logging.handlers.BufferingHandler(sys.maxsize)
        logging.getLogger("kaname").addHandler(self._log)
        # Now, or an actor that the first step leaves idle would hold up the second.
        with suppress(ImportError):  # which the first task then explains
            import_torch()

    def ready(self) -> None:
        """Returns once Ray has placed or restarted this actor."""

    def call(self, task: Callable[[Any], Any], item: Any) -> tuple[Any, list[str]]:
        """Return the result and the task's warnings, as an actor's output reaches no terminal."""
        self._log.flush()
        return task(item), [record.getMessage() for record in self._log.buffer]
