"""Runs a constraint in this process while it is cheap, and in a process pool once it is not."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from kaname.errors import KanameError
from kaname.sampling.constraints import Constraint, Verdict
from kaname.sampling.constraints.spec import Spec

CACHE_SIZE = 200_000
# A pool pays once calls have taken about as long as its start, and each outweighs its pickling.
MIN_POOL_SECONDS, MIN_CALL_SECONDS = 0.5, 25e-6
CHUNK_SIZE = 32
IDLE_TIMEOUT_SECONDS = 30  # after which a checker process exits, even if its parent was killed


def check_text(constraint: Constraint, text: str) -> Verdict:
    try:
        return constraint.check(text)
    except KanameError:
        raise
    except TimeoutError:
        return Verdict("unchecked", "the checker ran out of time")
    except Exception as error:
        return Verdict("unchecked", f"the checker failed: {type(error).__name__}: {error}")


def _check_prefix(constraint: Constraint, prefix: str) -> bool:
    return not prefix or constraint.viable(prefix)


_open_constraint = functools.cache(Spec.open)


def _run_chunk(function: Callable[..., Any], spec: Spec, texts: Sequence[str]) -> list[Any]:
    return [function(_open_constraint(spec), text) for text in texts]


class ConstraintChecker:
    """Where a text is checked depends on timing, but no result does."""

    def __init__(self, spec: Spec, process_count: int = 0) -> None:
        self._spec, self._constraint, self._process_count = spec, spec.open(), process_count
        self._results: dict[str, tuple[Future[list[Verdict]], int]] = {}
        self._costs = {check_text: [0.0, 0], _check_prefix: [0.0, 0]}  # seconds and calls

    def submit(self, texts: Iterable[str]) -> None:
        """Start checking the texts that have not been submitted yet."""
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._results]
        for chunk in itertools.batched(new_texts, CHUNK_SIZE):
            future = self._start(check_text, chunk)
            self._results.update((text, (future, index)) for index, text in enumerate(chunk))

    def get_verdicts(self, texts: Sequence[str]) -> list[Verdict]:
        self.submit(texts)
        results, self._results = self._results, {}  # so that no failure stays in the cache
        verdicts = [_wait(future)[index] for future, index in map(results.__getitem__, texts)]
        if len(results) <= CACHE_SIZE:
            self._results = results
        return verdicts

    def check_prefixes(self, prefixes: Sequence[str]) -> list[bool]:
        """Return False for each prefix with which no accepted text starts."""
        size = max(len(prefixes) // (4 * self._process_count or 1), CHUNK_SIZE)
        futures = [self._start(_check_prefix, chunk) for chunk in itertools.batched(prefixes, size)]
        return [is_viable for future in futures for is_viable in _wait(future)]

    def _start(self, function: Callable[..., Any], texts: Sequence[str]) -> Future[list[Any]]:
        seconds, call_count = cost = self._costs[function]
        if self._process_count and seconds > max(MIN_POOL_SECONDS, call_count * MIN_CALL_SECONDS):
            # Unlike multiprocessing, loky neither forks CUDA's state nor imports the user's script.
            from joblib.externals.loky import get_reusable_executor

            pool = get_reusable_executor(self._process_count, timeout=IDLE_TIMEOUT_SECONDS)
            return pool.submit(_run_chunk, function, self._spec, texts)
        started, future = time.perf_counter(), Future[list[Any]]()
        future.set_result([function(self._constraint, text) for text in texts])
        cost[:] = seconds + time.perf_counter() - started, call_count + len(texts)
        return future


def _wait[Result](future: Future[Result]) -> Result:
    try:
        return future.result()
    except BrokenExecutor:
        raise KanameError(
            "A checker process died, perhaps for lack of memory. Lower `threads` to run fewer."
        ) from None
