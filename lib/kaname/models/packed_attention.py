"""Attention over sequences that are concatenated without padding, registered with transformers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor

from kaname.models.verification import UnsupportedModelError, reject_unknown_arguments

PACKED_ATTENTION = "kaname_packed"


@dataclass
class PackedBatch:
    offsets: Tensor  # of each sequence in the row, then the end
    token_count: int
    max_length: int
    use_flash: bool  # for 16-bit tensors on a GPU
    layer_count: int = 0  # of the layers that have attended so far

    @cached_property
    def flash_offsets(self) -> Tensor:
        return self.offsets.int()

    @cached_property
    def padding(self) -> tuple[Tensor, Tensor, Tensor]:
        """The indices that pad the row into a matrix, its mask, and the indices that undo it."""
        columns = torch.arange(self.max_length, device=self.offsets.device)
        indices = self.offsets[:-1, None] + columns
        is_present = (indices < self.offsets[1:, None]) | (columns == 0)
        tokens = torch.arange(self.token_count, device=self.offsets.device)
        rows = torch.searchsorted(self.offsets, tokens, right=True) - 1
        inverse = rows * self.max_length + tokens - self.offsets[rows]
        return indices.clamp(max=self.token_count - 1).flatten(), is_present[:, None, None], inverse


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed: PackedBatch,
    scaling: float | None = None,
    dropout: float = 0.0,
    **arguments: Any,
) -> tuple[Tensor, None]:
    """Take [1, head, token, feature], and return [1, token, head, feature]."""
    reject_unknown_arguments(arguments | {"attention_mask": attention_mask})
    if getattr(layer, "is_causal", False) or getattr(layer.config, "sliding_window", None):
        raise UnsupportedModelError("its attention is causal or has a sliding window")
    packed.layer_count += 1
    # Indexing would make the backward pass fill and copy a tensor, where `squeeze` is a view.
    states = [each.squeeze(0).transpose(0, 1).to(value.dtype) for each in (query, key, value)]
    if packed.use_flash and value.element_size() == 2:
        offsets, length = packed.flash_offsets.to(value.device), packed.max_length
        # The public `varlen_attn` calls this operator, but offers no dropout.
        attended = torch.ops.aten._flash_attention_forward(
            *states, offsets, offsets, length, length, dropout, False, False, scale=scaling
        )[0]
        return attended[None], None
    is_uniform = packed.token_count == (len(packed.offsets) - 1) * packed.max_length
    mask = None
    if not is_uniform:
        indices, mask, inverse = (each.to(value.device) for each in packed.padding)
        states = [each.index_select(0, indices) for each in states]
    queries, keys, values = (
        x.unflatten(0, (-1, packed.max_length)).transpose(1, 2) for x in states
    )
    attended = torch.nn.functional.scaled_dot_product_attention(
        queries, keys, values, mask, dropout, scale=scaling
    )
    attended = attended.transpose(1, 2).flatten(0, 1)
    return (attended if is_uniform else attended.index_select(0, inverse))[None], None


transformers.AttentionInterface.register(PACKED_ATTENTION, _attend)
