"""Spark as the workers of a job. It places and retries tasks; their data goes through storage."""

import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from kaname import storage
from kaname.errors import KanameError
from kaname.files import File, total_size
from kaname.workers import Item, Result, Step, Threads, Workers
from kaname_jobs.spark_start import SUBMITTED, own_spark

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

SMALL_BYTES = 5_000_000  # threads are done with this much before Spark has started
ERROR_PREFIX = "kaname task error: "


class SparkWorkers:
    def __init__(
        self, context: "Callable[[], SparkContext]", partitions: int | None, progress: Step
    ) -> None:
        self._context, self._partitions, self._progress = context, partitions, progress

    @property
    def count(self) -> int:
        return self._context().defaultParallelism

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], step: str) -> list[Result]:
        listed = list(items)
        if not listed:
            return []
        context = self._context()
        # A cluster gets a task per item, as it may yet grow. Here, fewer tasks start sooner.
        few = max(2 * context.defaultParallelism, len(listed) // 8)
        slices = min(len(listed), self._partitions or (few if _is_local(context) else len(listed)))
        done = context.accumulator(0)
        tasks = context.parallelize(listed, slices).map(partial(_counted, task, done))
        job_tag = f"kaname-{uuid.uuid4().hex}"

        def collect_results() -> list[Result]:
            context.addJobTag(job_tag)  # applies to the jobs of this thread only
            return tasks.collect()

        with ThreadPoolExecutor(1) as collector:
            results = collector.submit(collect_results)
            try:
                while not results.done():
                    self._progress(step, min(done.value, len(listed)), len(listed))
                    wait([results], 0.25)
                return results.result()
            except KeyboardInterrupt:
                while not results.done():  # the job may not have been submitted yet
                    context.cancelJobsWithTag(job_tag)
                    wait([results], 0.25)
                raise
            except Exception as error:
                raise _explained(error, step) from error

    def require(self, *urls: str) -> None:
        local = [url for url in urls if "::" not in url and storage.is_local(url)]
        if not local or _is_local(self._context()):
            return
        probes = [local] * (2 * self._context().defaultParallelism)
        for unseen in self.map(_unseen, probes, "check paths"):
            if unseen:
                raise KanameError(
                    f"The executors cannot see the local path {unseen[0]}. Use storage that "
                    "every machine reaches, such as s3://, or mount it on all of them."
                )


def _is_local(context: "SparkContext") -> bool:
    return bool(re.fullmatch(r"local(\[.*])?", str(context.master)))


def _counted(task: Callable[[Item], Result], done: Any, item: Item) -> Result:
    try:
        result = task(item)
    except KanameError as error:
        # Spark returns only a traceback, where this is one line for any subclass and message.
        raise RuntimeError(ERROR_PREFIX + json.dumps(str(error))) from None
    done.add(1)
    return result


def _unseen(urls: list[str]) -> list[str]:
    return [url for url in urls if not storage.exists(url)]


def _explained(error: Exception, step: str) -> KanameError:
    """A task's own message, out of the Java and Python tracebacks around it."""
    text = str(error)
    if ours := re.search(f'^RuntimeError: {ERROR_PREFIX}(".*")', text, re.MULTILINE):
        return KanameError(json.loads(ours[1]))
    if "No module named 'kaname" in text:
        return KanameError("kaname is not installed on the executors. See docs/clusters.md.")
    cause = "\n".join(line for line in text.splitlines() if not line.startswith("\tat "))
    return KanameError(
        f"Spark could not finish step {step!r}. Run the command again to resume.\n{cause[:4000]}"
    )


@contextmanager
def spark_workers(
    session: "SparkSession | None",
    files: Sequence[File],
    module: str,
    progress: Step,
    *,
    cores: int | None,
    partitions: int | None = None,
) -> Iterator[Workers]:
    """A given or active session is used, and left running. `module` holds the job's tasks."""
    if session is None and "pyspark.sql" in sys.modules:
        session = sys.modules["pyspark.sql"].SparkSession.getActiveSession()
    if session:
        yield SparkWorkers(lambda: session.sparkContext, partitions, progress)
    elif SUBMITTED in os.environ or partitions or total_size(files) >= SMALL_BYTES:
        with own_spark(cores, module) as context:
            yield SparkWorkers(context, partitions, progress)
    else:
        yield Threads(cores)
