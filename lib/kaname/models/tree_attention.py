"""Attention over a tree of prefixes, registered with transformers.

A step's tokens pass through the model as one row, and each attends to its own ancestors. The
shared prefix is one matrix product for all of them (Hydragen, Juravsky et al. 2024).
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from kaname.models.kv_cache import KVCache
from kaname.models.tree_plan import KEY_FIELDS
from kaname.models.verification import UnsupportedModelError, reject_unknown_arguments

TREE_ATTENTION = "kaname_tree"


class Layout(NamedTuple):
    """What a step's shapes depend on. The kernel reads the last two from the device instead."""

    tile_size: int
    prefix_length: int = 0
    max_tile_keys: int = 0


@dataclass
class TreeBatch:
    """A `TreePlan` on the device."""

    attend: Callable[..., Tensor]
    cache: KVCache | None  # None if the step is a whole tree, whose slots are its query indices
    layout: Layout
    prefix_length: Tensor
    positions: Tensor
    slots: Tensor
    key_offsets: Tensor
    keys: Tensor
    _: KW_ONLY
    layer_count: int = 0  # of the layers that have attended so far
    masks: dict[Any, Any] = field(default_factory=dict)  # shared by the layers

    def move_to(self, device: torch.device) -> "TreeBatch":
        tensors = {n: x.to(device) for n, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **tensors)  # type: ignore[arg-type]


def _build_masks(batch: TreeBatch, window: int | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return each tile's slots, and the additive masks of those and of the shared prefix."""
    tile_size, prefix_length, max_tile_keys = batch.layout
    device, tile_count = batch.keys.device, len(batch.key_offsets) - 1
    index = batch.key_offsets[:-1, None] + torch.arange(max_tile_keys, device=device)
    is_key = index < batch.key_offsets[1:, None]
    fields = batch.keys.view(-1, KEY_FIELDS)[index * is_key][:, None]
    slots, key_positions, first_queries, end_queries = fields.unbind(-1)
    queries = torch.arange(tile_count * tile_size, device=device).view(tile_count, tile_size, 1)
    positions = batch.positions[queries.clamp(max=len(batch.positions) - 1)]
    is_visible = is_key[:, None] & (queries >= first_queries) & (queries < end_queries)
    is_visible &= positions >= key_positions
    masked, prefix_mask = torch.finfo(torch.float32).min, None
    if window:
        is_visible &= positions - key_positions < window
        is_far = positions - torch.arange(prefix_length, device=device) >= window
        prefix_mask = is_far[:, :, None] * masked
    return slots.flatten(), ~is_visible[:, :, None] * masked, prefix_mask


def attend_with_torch(
    batch: TreeBatch,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    """Attend from [query, head, feature] to [key head, slot, feature]. Differentiable."""
    if (mask_key := (window, keys.device)) not in batch.masks:
        batch.masks[mask_key] = _build_masks(batch, window)
    slots, tile_mask, prefix_mask = batch.masks[mask_key]
    tile_size, prefix_length, _ = batch.layout
    (query_count, head_count, width), tile_count = queries.shape, len(tile_mask)
    # The heads that share keys are stacked as further queries, so that no key is repeated.
    shape = len(keys), tile_count, tile_size, head_count // len(keys), -1
    padding = (0, 0, 0, 0, 0, tile_count * tile_size - query_count)
    stacked = torch.nn.functional.pad(queries * scale, padding)
    stacked = stacked.view(tile_count * tile_size, len(keys), -1).transpose(0, 1).contiguous()

    def compute_scores(matrices: Tensor, mask: Tensor | None) -> Tensor:
        scores = (stacked.view(len(matrices), -1, width) @ matrices.mT).float()
        scores = scores.view(*shape[:-1], matrices.shape[1])
        scores = torch.tanh(scores / softcap) * softcap if softcap else scores
        return scores if mask is None else scores + mask

    def sum_values(weights: Tensor, matrices: Tensor) -> Tensor:
        weights = weights.to(matrices.dtype).reshape(len(matrices), -1, matrices.shape[1])
        return (weights @ matrices).view(shape)

    tile_keys, tile_values = (
        each.index_select(1, slots).view(len(keys) * tile_count, -1, each.shape[2])
        for each in (keys, values)
    )
    scores = compute_scores(tile_keys, tile_mask)
    if prefix_length:
        prefix_scores = compute_scores(keys[:, :prefix_length], prefix_mask)
        weights = torch.cat([prefix_scores, scores], -1).softmax(-1)
        attended = sum_values(weights[..., :prefix_length], values[:, :prefix_length])
        attended = attended + sum_values(weights[..., prefix_length:], tile_values)
    else:
        attended = sum_values(scores.softmax(-1), tile_values)
    return attended.permute(1, 2, 0, 3, 4).reshape(-1, head_count, values.shape[2])[:query_count]


def _get_window(layer: Any, passed_window: int | None) -> int | None:
    """Some architectures apply their sliding window in the mask only."""
    config = layer.config
    if layer_types := getattr(config, "layer_types", None):
        if unknown := set(layer_types) - {"full_attention", "sliding_attention"}:
            raise UnsupportedModelError(f"it has layers of type {min(unknown)}")
        is_sliding = layer_types[layer.layer_idx] == "sliding_attention"
        return passed_window or (config.sliding_window if is_sliding else None)
    if not passed_window and getattr(config, "sliding_window", None):
        raise UnsupportedModelError("it does not say which layers have a sliding window")
    return passed_window


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree: TreeBatch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    is_causal: bool | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    """Take [1, head, query, feature], and return [1, query, head, feature]."""
    reject_unknown_arguments(arguments | {"attention_mask": attention_mask})
    if dropout or is_causal is False or not getattr(layer, "is_causal", True):
        raise UnsupportedModelError("its attention is not causal, or has dropout")
    layer_index, tree.layer_count = tree.layer_count, tree.layer_count + 1
    batch = tree if tree.keys.device == query.device else tree.move_to(query.device)
    # Under autocast, rotary embeddings leave queries and keys in float32.
    queries, keys, values = query[0].to(value.dtype), key[0].to(value.dtype), value[0]
    if batch.cache:
        keys, values = batch.cache.update(layer_index, batch.slots, keys, values)
    scale, window = scaling or query.shape[-1] ** -0.5, _get_window(layer, sliding_window)
    attended = batch.attend(batch, queries.transpose(0, 1), keys, values, scale, window, softcap)
    return attended[None], None


transformers.AttentionInterface.register(TREE_ATTENTION, _attend)
