"""Float32 linear layers through oneDNN, which torch ships but uses only when it compiles.

The arithmetic is the same. Torch's default, MKL, runs at half the speed on AMD processors that have
AVX-512. With AVX2 alone, MKL is the faster.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (inputs, weight) = gradients, ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        return (
            product(gradient, weight.t()) if of_inputs else None,
            product(rows.t(), inputs.flatten(0, -2).t()) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


def _live(layer: Any, inputs: Tensor) -> Tensor:
    if not inputs.numel():
        return nn.functional.linear(inputs, _weight(layer), layer.bias)
    return _Differentiable.apply(inputs, _weight(layer), layer.bias)


def _weight(layer: Any) -> Tensor:
    return layer.weight.t() if isinstance(layer, Conv1D) else layer.weight


def is_onednn_faster() -> bool:
    capability = torch.backends.cpu.get_cpu_capability()
    return bool(torch.backends.mkldnn.is_available()) and capability == "AVX512"


def accelerate(model: Any, *, training: bool = False) -> Any:
    """Unless it is training, the weights are also put in the order that the kernels read."""
    if not is_onednn_faster() or model.device.type != "cpu" or model.dtype != torch.float32:
        return model
    for layer in model.modules():
        if type(layer) not in (nn.Linear, Conv1D):
            continue
        # The output layer shares its weights with the embeddings, and a copy would be large.
        if training or layer is model.get_output_embeddings():
            layer.forward = partial(_live, layer)
        else:
            packed = torch.ops.mkldnn._reorder_linear_weight(_weight(layer).contiguous(), 256)
            layer.forward = partial(product, weight=packed, bias=layer.bias)
    return model
