"""Replaces RMSNorm modules, which transformers writes as seven kernels, with torch's fused one."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.nn.functional import rms_norm

from kaname.models.verification import UnsupportedModelError, check_close, is_on_one_gpu


@torch.no_grad()
def fuse_rms_norms(model: Any) -> Any:
    """Modules that compute something else, as Gemma's do, are left as they are."""
    if not is_on_one_gpu(model):
        return model
    for module in model.modules():
        weight, epsilon = (getattr(module, name, None) for name in ("weight", "variance_epsilon"))
        if type(module).__name__.endswith("RMSNorm") and weight is not None and epsilon:
            fused = partial(rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)
            states = torch.randn((2, *weight.shape), device=weight.device) + 1
            with suppress(UnsupportedModelError):
                # In float32, so that even a small difference in the formula shows.
                check_close(fused(states, weight=weight.float()), module(states), torch.float32)
                module.forward = fused
    return model
