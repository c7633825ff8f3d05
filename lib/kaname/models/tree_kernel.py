# mypy: ignore-errors
"""Tree attention as one Triton kernel, which reads keys and values in place in the KV cache."""

import torch
import triton
import triton.language as tl

from kaname.models.tree_plan import KEY_FIELDS

MAX_HEADS_PER_PROGRAM = 4


# A program takes a tile of queries and a few heads that share keys, as the rows of one matrix
# product. It runs an online softmax over the shared prefix and then over the tile's listed keys.
@triton.jit(do_not_specialize=["query_count", "slot_count"])
def _attend_tile(
    queries,  # [query, head, feature]
    key_cache,  # [key head, slot, feature]
    value_cache,
    output,
    positions,
    key_offsets,
    keys,
    prefix_length,
    query_count,
    slot_count,
    scale,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    PROGRAM_HEADS: tl.constexpr,
    TILE: tl.constexpr,
    FIELDS: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    tile, key_head = tl.program_id(0), tl.program_id(1)
    rows, features = tl.arange(0, TILE * PROGRAM_HEADS), tl.arange(0, WIDTH)[None, :]
    query = tile * TILE + rows // PROGRAM_HEADS
    group_head = tl.program_id(2) * PROGRAM_HEADS + rows % PROGRAM_HEADS
    is_row = ((query < query_count) & (group_head < GROUP))[:, None]
    row_index = (query.to(tl.int64) * HEADS + key_head * GROUP + group_head)[:, None]
    q = tl.load(queries + row_index * KEY_WIDTH + features, is_row & (features < KEY_WIDTH), 0.0)
    position = tl.load(positions + query, query < query_count, 0).to(tl.int32)
    shared_count = tl.load(prefix_length).to(tl.int32)
    first_key = tl.load(key_offsets + tile).to(tl.int32)
    key_count = shared_count + tl.load(key_offsets + tile + 1).to(tl.int32) - first_key

    maximum = tl.full([TILE * PROGRAM_HEADS], -1e30, tl.float32)
    total = tl.zeros([TILE * PROGRAM_HEADS], tl.float32)
    attended = tl.zeros([TILE * PROGRAM_HEADS, WIDTH], tl.float32)
    for start in range(0, key_count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        is_key = index < key_count
        is_listed = is_key & (index >= shared_count)
        fields = keys + (first_key + index - shared_count) * FIELDS
        slot = tl.where(is_listed, tl.load(fields, is_listed, 0), index)
        key_position = tl.where(is_listed, tl.load(fields + 1, is_listed, 0).to(tl.int32), index)
        first_query = tl.load(fields + 2, is_listed, 0).to(tl.int32)
        end_query = tl.where(is_key, tl.load(fields + 3, is_listed, 1 << 30).to(tl.int32), 0)
        cell = (key_head.to(tl.int64) * slot_count + slot)[:, None]
        k_mask = is_key[:, None] & (features < KEY_WIDTH)
        v_mask = is_key[:, None] & (features < VALUE_WIDTH)
        k = tl.load(key_cache + cell * KEY_WIDTH + features, k_mask, 0.0)
        v = tl.load(value_cache + cell * VALUE_WIDTH + features, v_mask, 0.0)

        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        if SOFTCAP:
            scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)
        distance = position[:, None] - key_position[None, :]
        is_visible = (query[:, None] >= first_query[None, :]) & (distance >= 0)
        is_visible &= query[:, None] < end_query[None, :]
        if WINDOW:
            is_visible &= distance < WINDOW
        scores = tl.where(is_visible, scores, float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_maximum[:, None]), tl.exp(maximum - new_maximum)
        total = total * rescale + tl.sum(weights, 1)
        attended = tl.dot(
            weights.to(v.dtype), v, attended * rescale[:, None], input_precision="ieee"
        )
        maximum = new_maximum
    result = (attended / tl.maximum(total, 1e-30)[:, None]).to(output.dtype.element_ty)
    tl.store(output + row_index * VALUE_WIDTH + features, result, is_row & (features < VALUE_WIDTH))


def attend_with_kernel(batch, queries, keys, values, scale, window, softcap):
    """The equivalent of `tree_attention.attend_with_torch`, without gradients."""
    query_count, head_count, key_width = queries.shape
    group, value_width = head_count // len(keys), values.shape[2]
    program_heads = min(triton.next_power_of_2(group), MAX_HEADS_PER_PROGRAM)
    width = max(triton.next_power_of_2(max(key_width, value_width)), 16)
    output = queries.new_empty((query_count, head_count, value_width))
    grid = len(batch.key_offsets) - 1, len(keys), triton.cdiv(group, program_heads)
    with torch.cuda.device_of(queries):
        _attend_tile[grid](
            queries.contiguous(),
            keys.contiguous(),
            values.contiguous(),
            output,
            batch.positions,
            batch.key_offsets,
            batch.keys,
            batch.prefix_length,
            query_count,
            keys.shape[1],
            scale,
            WINDOW=window or 0,
            SOFTCAP=softcap or 0,
            HEADS=head_count,
            GROUP=group,
            PROGRAM_HEADS=program_heads,
            TILE=batch.layout.tile_size,
            FIELDS=KEY_FIELDS,
            KEY_WIDTH=key_width,
            VALUE_WIDTH=value_width,
            WIDTH=width,
            # Two blocks of keys and values must fit in shared memory.
            BLOCK=min(max(16384 // (width * queries.element_size()), 16), 64),
            num_stages=2,
            enable_fp_fusion=True,
        )
    return output
