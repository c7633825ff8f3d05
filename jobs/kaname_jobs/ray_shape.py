"""How many actors a cluster has room for, and what each gets."""

import math
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kaname.errors import KanameError
from kaname.models.settings import ModelSettings

CORES_PER_GPU_ACTOR = 12  # to tokenize, and to check draws, as fast as an H100 runs


class Shape(NamedTuple):
    actors: int
    threads: int
    gpus: float


def read_gpu_memory() -> int:
    """Return the bytes of this node's smallest GPU, or 0 if the driver does not say."""
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return min(map(int, subprocess.check_output(command, timeout=30).split())) << 20
    return 0


def choose_gpu_share(
    nodes: Sequence[dict[str, float]], task_count: int, task_bytes: int, gpu_bytes: int
) -> float:
    """Two tasks share a GPU where both fit, so that one computes while the other is on the host."""
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    has_cores = all(node.get("CPU", 0) >= 2 * node["GPU"] for node in gpu_nodes)
    has_tasks = task_count >= 2 * sum(node["GPU"] for node in gpu_nodes)
    return 0.5 if has_cores and has_tasks and 2 * task_bytes <= gpu_bytes else 1


def shape_for(
    nodes: Sequence[dict[str, float]], settings: ModelSettings, tasks: int, memory: int
) -> Shape:
    """As many actors as there is work and room for, sharing out the cores."""
    gpus = settings.gpus_per_actor
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes))

    def room(node: dict[str, float], threads: int, memory: int) -> int:
        by_cores = node.get("CPU", 0) // threads
        if not gpus:
            return int(min(by_cores, max(node.get("memory", 0) // memory, 1)))
        # Shares of two GPUs cannot be added up.
        cards = node.get("GPU", 0)
        return int(
            min(by_cores, cards // gpus if gpus >= 1 else cards * math.floor(1 / gpus + 1e-6))
        )

    def total(threads: int) -> int:
        return sum(room(node, threads, 1 if settings.actors else memory) for node in nodes)

    least, most = settings.threads or 1, total(settings.threads or 1)
    if most < (wanted := settings.actors or 1):
        cores, cards = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        raise KanameError(
            f"{wanted} actors of {least} CPUs and {gpus:g} GPUs each need {wanted * least} CPUs "
            f"and {wanted * gpus:g} GPUs. The cluster has {cores:g} CPUs and {cards:g} GPUs, "
            f"and room for {most}."
        )
    actors = min(settings.actors or most, tasks)
    widest = CORES_PER_GPU_ACTOR if gpus else int(max(node.get("CPU", 0) for node in nodes))
    threads = settings.threads or max(n for n in range(1, widest + 1) if total(n) >= actors)
    return Shape(actors, threads, gpus)
