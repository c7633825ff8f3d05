"""Exact sampling on the device, from a counter-based generator (SplitMix64).

A token's randomness depends only on the seed, the prompt, the draw's number and the position.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from kaname.models.ragged import IntArray
from kaname.sampling.experiment import Request

# SplitMix64's constants, as the signed integers that torch has.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def generate_bits(keys: Any, counters: Any) -> Any:
    """Return output number `counters` of the generators seeded with `keys`, in NumPy or torch."""
    bits = keys + (counters + 1) * _INCREMENT
    for shift, multiplier in _ROUNDS:
        bits ^= (bits >> shift) & (2 ** (64 - shift) - 1)
        bits *= multiplier
    return bits


def derive_draw_keys(requests: Sequence[Request], seed: int) -> IntArray:
    digests = b"".join(xxhash.xxh3_64_digest(f"{seed} {r.prompt.key}".encode()) for r in requests)
    keys = np.repeat(np.frombuffer(digests, "<i8"), [len(r.numbers) for r in requests])
    return generate_bits(keys, np.array([n for request in requests for n in request.numbers]))


def sample_tokens(logits: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """Draw a token from the softmax of each of `rows`. Return float64 [ids, log-probabilities].

    The Gumbel-max trick picks a block of the vocabulary, then a token in it. Unlike a search of the
    cumulative sum, its result does not change with the last bits of the logits.
    """
    probabilities = logits.softmax(-1, torch.float32)
    vocabulary_size = logits.shape[1]
    block_size = 1 << round(math.log2(vocabulary_size) / 2)
    whole = vocabulary_size - vocabulary_size % block_size
    blocks = probabilities[:, :whole].unflatten(1, (-1, block_size)).sum(-1)
    blocks = torch.cat([blocks, probabilities[:, whole:].sum(-1, keepdim=True)], 1)

    counters = torch.arange(block_size + blocks.shape[1], device=logits.device)
    bits = generate_bits(keys[:, None], counters) & (2**52 - 1)
    exponential = bits.double().add_(0.5).mul_(2.0**-52).log_().neg_()
    block = (blocks.index_select(0, rows) / exponential[:, block_size:]).argmax(-1, keepdim=True)
    tokens = block * block_size + counters[:block_size]
    cells = rows[:, None] * vocabulary_size + tokens.clamp(max=vocabulary_size - 1)
    weights = probabilities.take(cells) * (tokens < vocabulary_size)
    chosen = (weights / exponential[:, :block_size]).argmax(-1, keepdim=True)
    ids, probability = (each.gather(1, chosen)[:, 0].double() for each in (tokens, weights))
    return torch.stack([ids, probability.log()])
