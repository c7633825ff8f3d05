"""Checks of a fast path against the plain computation, made on the model that is in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# Arguments of transformers' attention functions that do not change the result.
_INERT_ARGUMENTS = {
    *("position_ids", "use_cache", "cache_position", "logits_to_keep", "return_dict"),
    *("output_attentions", "output_hidden_states", "output_router_logits", "deterministic"),
}


class UnsupportedModelError(Exception):
    """A fast path does not reproduce this model. The caller uses the plain path."""


def reject_unknown_arguments(arguments: dict[str, Any]) -> None:
    unknown = {name for name, value in arguments.items() if value is not None} - _INERT_ARGUMENTS
    if unknown:
        raise UnsupportedModelError(f"its attention takes {', '.join(sorted(unknown))}")


def check_close(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    """Raise unless the error is small beside the spread of `expected` along its last axis.

    Rounding over many layers stays well below the square root of `dtype`'s epsilon: 3e-4 in
    float32, and 0.09 in bfloat16. An offset that all logits share adds only its own rounding.
    """
    if actual.shape != expected.shape:
        raise UnsupportedModelError(f"shape {tuple(actual.shape)} is not {tuple(expected.shape)}")
    if actual.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
        dtype = torch.float16 if dtype == torch.float32 else dtype  # which has TF32's mantissa
    epsilon, expected = torch.finfo(dtype).eps, expected.to(actual.device, torch.float32)
    spread = expected - expected.mean(-1, keepdim=True) if expected.ndim > 1 else expected
    limit = float(spread.norm() * epsilon**0.5 + expected.norm() * epsilon)
    if not (error := float((actual - expected).norm())) <= limit:
        raise UnsupportedModelError(f"its error is {error:.3g}, and the limit {limit:.3g}")


@contextmanager
def use_attention(model: Any, name: str) -> Iterator[None]:
    """Select an attention function. `set_attn_implementation` is too slow to call for each step."""
    previous, model.config._attn_implementation = model.config._attn_implementation, name
    try:
        yield
    finally:
        model.config._attn_implementation = previous


def is_on_one_gpu(model: Any) -> bool:
    return model.device.type == "cuda" and len({p.device for p in model.parameters()}) == 1
