"""A user's Python function. Its code travels with the tasks, so no node needs the file."""

import functools
import hashlib
import inspect
import os
import pickle
import queue
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import regex
import xxhash

from kaname.errors import KanameError
from kaname.sampling.constraints import (
    ACCEPTED,
    Check,
    Constraint,
    SourceFile,
    Verdict,
    modules,
    rejected,
)
from kaname.sampling.constraints.fingerprint import compute_fingerprint

_TRUTHS = (bool, np.bool_, re.Match, regex.Match, types.NoneType)
_read_paths = ContextVar[set[str] | None]("read_paths", default=None)
_Requests = queue.SimpleQueue[tuple[str, Future[Any]] | None]


def serialize_function(function: Check) -> tuple[bytes, str]:
    """Its pickle and its fingerprint. The module that defines it is pickled by value."""
    module = inspect.getmodule(getattr(function, "func", function))
    if is_by_value := modules.is_user_file(getattr(module, "__file__", None)):
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(function), compute_fingerprint(function)
    except (pickle.PicklingError, TypeError) as error:
        raise KanameError(f"The constraint cannot be sent to the workers: {error}") from None
    finally:
        if is_by_value:
            cloudpickle.unregister_pickle_by_value(module)


def load_function(main: SourceFile, name: str, imports: Iterable[SourceFile]) -> Check:
    try:
        module = modules.load_module(main, imports)
    except Exception as error:
        raise KanameError(f"{main.path} fails to load: {type(error).__name__}: {error}") from error
    if not callable(function := getattr(module, name, None)):
        raise KanameError(f"{main.path} has no function named {name}.")
    return function


@functools.cache
def _install_audit_hook() -> None:
    def record_read(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (paths := _read_paths.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                paths.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(record_read)


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def find_dependencies(main: SourceFile, name: str) -> tuple[tuple[SourceFile, ...], str]:
    """The user's modules that `main` imports, and a fingerprint of its libraries and data files.

    Data files are those that it reads while it loads, under its own or the working directory.
    """
    directory, imported_names, read_paths = Path(main.path).parent, list[str](), set[str]()
    with suppress(SyntaxError):  # which `load_function` reports
        imported_names += modules.list_imports(compile(main.content, main.path, "exec"))
    imports, _ = modules.collect_modules(imported_names, str(directory))
    _install_audit_hook()
    token = _read_paths.set(read_paths)
    try:
        load_function(main, name, imports)
    finally:
        _read_paths.reset(token)
    # Again, since loading may have extended `sys.path`.
    imports, library_names = modules.collect_modules(imported_names, str(directory))
    data_hashes = [
        _hash_file(path)
        for path in map(Path, filter(modules.is_user_file, read_paths))
        if path.is_file() and path.stat().st_size and path.suffix not in (".py", ".pyc")
        if path.is_relative_to(directory) or path.is_relative_to(Path.cwd())
    ]
    identity = [*sorted(data_hashes), *modules.list_library_files(library_names)]
    return imports, xxhash.xxh3_128_hexdigest(" ".join(identity).encode())


def _serve_requests(function: Check, requests: _Requests) -> None:
    for text, future in iter(requests.get, None):
        try:
            future.set_result(function(text))
        except Exception as error:
            future.set_exception(error)
        except SystemExit as error:
            future.set_exception(RuntimeError(f"it called exit({error.code!r})"))


class Function(Constraint):
    def __init__(self, function: Check, timeout_seconds: float) -> None:
        self._function, self._timeout_seconds = function, timeout_seconds
        self._start_thread()

    def _start_thread(self) -> None:
        self._requests = _Requests()
        self._stop_thread = weakref.finalize(self, self._requests.put, None)
        arguments = (self._function, self._requests)
        threading.Thread(target=_serve_requests, args=arguments, daemon=True).start()

    def check(self, text: str) -> Verdict:
        self._requests.put((text, future := Future[Any]()))
        try:
            answer = future.result(self._timeout_seconds)
        except TimeoutError:
            # Python cannot interrupt the call, so its thread exits whenever that returns.
            self._stop_thread()
            self._start_thread()
            raise
        passed, reason = answer if isinstance(answer, tuple) else (answer, None)
        # A returned message would otherwise count as true.
        if not isinstance(passed, _TRUTHS):
            raise TypeError(f"return a bool, or a bool and a reason, not {type(passed).__name__}")
        return ACCEPTED if passed else rejected(str(reason or "the function returned False"))
