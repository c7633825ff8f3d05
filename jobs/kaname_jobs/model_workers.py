"""Where a model job runs: on Ray, or in this process if it is too small to gain from Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import NamedTuple

from kaname.extras import require_extra
from kaname.models import held
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.settings import ModelSettings
from kaname.workers import Item, Result, Step, Workers
from kaname_jobs.ray_pool import RayWorkers
from kaname_jobs.ray_start import is_shared
from kaname_jobs.startup import import_torch

PROCESS_BYTES = 1_500_000_000  # torch, a tokeniser and a batch
LEARNING = 3  # a backward pass costs two forward ones
SMALL_OPERATIONS = 1e13  # about half a minute on 2 cores; Ray takes 5 s to start and stop


class Demand(NamedTuple):
    """What a job asks of its workers, roughly. It changes the cost and never the result."""

    models: Sequence[Checkpoint]
    compute: Compute
    tokens: float  # that pass through each model; one that is learnt from counts as LEARNING
    layers: int | None = None  # of each model that are kept
    tasks: int = 1  # the most that a later step will have
    copies: int = 2  # a worker's memory, as a multiple of its model's weights
    gpu_bytes: int = 0  # a task's peak GPU memory, if several tasks may share a GPU

    @property
    def operations(self) -> float:
        return self.tokens * sum(model.size.operations(self.layers) for model in self.models)


@contextmanager
def _own_torch() -> Iterator[None]:
    """The caller's notebook may have seeded torch, or turned its gradients off."""
    import_torch()
    import torch

    with torch.random.fork_rng([]), torch.enable_grad():
        yield


class InProcess:
    count = 1

    def __init__(self, progress: Step, *, needs_torch: bool) -> None:
        self._progress, self._needs_torch = progress, needs_torch

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], step: str) -> list[Result]:
        listed, results = list(items), list[Result]()
        with _own_torch() if listed and self._needs_torch else nullcontext():
            for item in listed:
                self._progress(step, len(results), len(listed))
                results.append(task(item))
        return results

    def require(self, *urls: str) -> None:
        """This process sees what it sees."""

    def close(self) -> None:
        held.release()


def wants_ray(settings: ModelSettings, demand: Demand) -> bool:
    if settings.actors == 0 or not demand.models:
        return False
    shaped = settings.actors or settings.threads or settings.gpus_per_actor is not None
    # It is Ray that deals out the GPUs.
    needed = shaped or is_shared(settings.ray_address) or demand.compute.on_gpu
    is_small = 0 < demand.operations < SMALL_OPERATIONS  # 0 if the model's size is unknown
    return bool(needed) or not is_small


@contextmanager
def model_workers(settings: ModelSettings, demand: Demand, progress: Step) -> Iterator[Workers]:
    workers: InProcess | RayWorkers
    if wants_ray(settings, demand):
        require_extra("ray")
        weights = max(model.size.weights for model in demand.models)
        is_16_bit = demand.compute.dtype == "bfloat16"
        memory = PROCESS_BYTES + demand.copies * weights * (2 if is_16_bit else 4)
        if not demand.compute.on_gpu and settings.gpus_per_actor is None:
            settings = settings.model_copy(update={"gpus_per_actor": 0})
        workers = RayWorkers(settings, memory, demand.tasks, progress, demand.gpu_bytes)
    else:
        workers = InProcess(progress, needs_torch=bool(demand.models))
    with closing(workers):
        yield workers
