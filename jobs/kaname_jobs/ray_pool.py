"""Ray actors as the workers of a model job. Each holds a model and takes one shard at a time."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from kaname import storage
from kaname.errors import KanameError
from kaname.models.settings import ModelSettings
from kaname.workers import Item, Result, Step
from kaname_jobs.ray_host import Host
from kaname_jobs.ray_shape import choose_gpu_share, read_gpu_memory, shape_for
from kaname_jobs.ray_start import connected, is_shared

logger = logging.getLogger(__name__)

ATTEMPTS = 3
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
PLACEMENT_SECONDS = 300


class RayWorkers:
    """Ray starts at the first task, so a command that has nothing left to do never waits for it."""

    def __init__(
        self, settings: ModelSettings, memory: int, tasks: int, progress: Step, gpu_bytes: int = 0
    ) -> None:
        """`gpu_bytes` is a task's peak GPU memory, if tasks may share a GPU."""
        self._gpu_bytes = gpu_bytes
        self._settings, self._memory, self._progress = settings, memory, progress
        self._tasks = tasks  # the most that a later step will have
        self._stack = ExitStack()
        self._shared = is_shared(settings.ray_address)
        self._joined = False
        self.actors: list[Any] = []

    @property
    def count(self) -> int:
        return len(self.actors) or self._tasks

    def _ray(self) -> Any:
        if not self._joined:
            self._stack.enter_context(connected(self._settings.ray_address))
            self._joined = True
        import ray

        return ray

    def _nodes(self) -> list[dict[str, Any]]:
        return [node for node in self._ray().nodes() if node["Alive"]]

    def _hire(self, tasks: int) -> None:
        resources = [node["Resources"] for node in self._nodes()]
        settings, tasks = self._settings, max(tasks, self._tasks)
        if self._gpu_bytes and settings.gpus_per_actor is None and not settings.actors:
            capacity = min(self.call_on_nodes("GPU", "find GPUs", read_gpu_memory), default=0)
            share = choose_gpu_share(resources, tasks, self._gpu_bytes, capacity)
            settings = settings.model_copy(update={"gpus_per_actor": share})
        shape = shape_for(resources, settings, tasks, self._memory)
        environment = dict.fromkeys(THREAD_VARIABLES, str(shape.threads))
        # An embedded Ray has a home of its own, but models and credentials are in the user's.
        environment |= {} if self._shared else {"HOME": os.path.expanduser("~")}
        environment |= {} if shape.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        host = self._ray().remote(
            num_cpus=shape.threads,
            num_gpus=shape.gpus,
            max_restarts=-1,
            scheduling_strategy="SPREAD",
        )(Host)
        self.actors = [host.remote(environment) for _ in range(shape.actors)]

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], step: str) -> list[Result]:
        listed = list(items)
        if listed and not self.actors:
            self._hire(len(listed))
        waiting, attempts = deque(range(len(listed))), Counter[int]()
        results: dict[int, Result] = {}
        idle: list[Any] = []
        # Each actor has one call under way: a shard, or a wait for Ray to place or restart it.
        calls: dict[Any, tuple[Any, int | None]] = {_ready(a): (a, None) for a in self.actors}
        last_seen = time.monotonic()
        while len(results) < len(listed):
            self._progress(step, len(results), len(listed))
            while idle and waiting:
                actor, n = idle.pop(), waiting.popleft()
                calls[actor.call.remote(task, listed[n])] = actor, n
            if any(n is not None for _, n in calls.values()):
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > PLACEMENT_SECONDS:
                raise KanameError(
                    f"Ray has placed no actor for {PLACEMENT_SECONDS} s, as other jobs hold the "
                    "cluster or its nodes are gone. The same command resumes."
                )
            for call in self._ray().wait(list(calls), timeout=0.25)[0]:
                actor, shard = calls.pop(call)
                alive, result = self._outcome(call, step, restartable=shard is not None)
                if alive:
                    idle.append(actor)
                    if shard is not None:
                        results[shard], warnings = result
                        for warning in warnings:
                            logger.warning("%s", warning)
                elif shard is not None:
                    attempts[shard] += 1
                    if attempts[shard] == ATTEMPTS:
                        raise KanameError(
                            f"{ATTEMPTS} actors died on one task of step {step!r}. If they ran "
                            f"out of memory, lower --actors or `batch_tokens`.\n{result}"
                        )
                    waiting.appendleft(shard)
                    calls[_ready(actor)] = actor, None
        return [results[n] for n in range(len(listed))]

    def _outcome(self, call: Any, step: str, *, restartable: bool) -> tuple[bool, Any]:
        """Whether the actor lived, and then its result or else how it died."""
        errors = self._ray().exceptions
        try:
            return True, self._ray().get(call)
        except errors.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), KanameError):
                raise cause from None
            if restartable and not isinstance(error, errors.RayTaskError):
                return False, str(error)[:1000]
            if "No module named 'kaname" in str(error):
                raise KanameError(
                    "kaname is not installed on every node. See docs/clusters.md."
                ) from None
            raise KanameError(
                f"Ray could not finish step {step!r}.\n{str(error)[-4000:]}"
            ) from error

    def call_on_nodes(self, resource: str, step: str, function: Callable[[], Any]) -> list[Any]:
        """Call `function` once on each node that has `resource`, without waiting for any of it."""
        ray = self._ray()
        pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        remote = ray.remote(num_cpus=0, max_calls=1)(lambda: function())
        nodes = [node["NodeID"] for node in self._nodes() if node["Resources"].get(resource)]
        calls = [remote.options(scheduling_strategy=pinned(node, True)).remote() for node in nodes]
        return [self._outcome(call, step, restartable=False)[1] for call in calls]

    def require(self, *urls: str) -> None:
        local = [url for url in urls if storage.is_local(url)]
        if not local or not self._shared:
            return
        for url in local:
            if not all(self.call_on_nodes("CPU", "check paths", partial(storage.exists, url))):
                raise KanameError(
                    f"Some Ray nodes cannot see the local path {url}. Use storage that every "
                    "machine reaches, such as s3://, or mount it on all of them."
                )

    def close(self) -> None:
        for actor in self.actors:
            self._ray().kill(actor)
        self._stack.close()


def _ready(actor: Any) -> Any:
    return actor.ready.options(max_task_retries=-1).remote()
