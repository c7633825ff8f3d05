"""Resolves a job's device and precision before it is planned, as both enter its fingerprints."""

import logging
import os
import shutil
from contextlib import closing

from kaname.models.compute import Compute, Precision
from kaname.models.settings import ModelSettings
from kaname.workers import unwatched
from kaname_jobs.ray_pool import RayWorkers
from kaname_jobs.ray_start import is_shared
from kaname_jobs.startup import import_torch

logger = logging.getLogger(__name__)


def _can_use_gpu() -> bool:
    import_torch()
    import torch

    return torch.cuda.is_available()


def _can_node_use_gpu() -> bool:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # which Ray may empty for a task with no GPU
    return _can_use_gpu()


def _has_gpus(settings: ModelSettings) -> bool:
    if settings.gpus_per_actor == 0:
        return False
    if settings.actors != 0 and is_shared(settings.ray_address):
        with closing(RayWorkers(settings, 0, 0, unwatched)) as workers:
            usable = workers.call_on_nodes("GPU", "find GPUs", _can_node_use_gpu)
        if usable and not any(usable):
            logger.warning("torch cannot use the cluster's GPUs, so this job runs on its CPUs.")
        return any(usable) if usable else bool(settings.gpus_per_actor)
    if settings.gpus_per_actor:
        return True
    # Without NVIDIA's driver, a job on Ray spares this process the import of torch.
    has_driver = shutil.which("nvidia-smi") or os.path.exists("/dev/nvidiactl")
    return bool(settings.actors == 0 or has_driver) and _can_use_gpu()


def resolve_compute(settings: ModelSettings, gpu_dtype: Precision) -> Compute:
    """`gpu_dtype` is what `dtype=auto` means for this job on a GPU."""
    has_gpus = _has_gpus(settings)
    default: Precision = gpu_dtype if has_gpus else "float32"
    dtype = default if settings.dtype == "auto" else settings.dtype
    return Compute(dtype, settings.batch_tokens, "cuda" if has_gpus else "cpu")
