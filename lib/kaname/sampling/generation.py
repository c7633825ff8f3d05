"""Sampling through transformers' `generate` and its cache, for models that cannot run as a tree."""

import itertools
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from kaname.models.batching import copy_to_device
from kaname.models.causal import CausalModel
from kaname.models.ragged import IntArray, Ragged
from kaname.sampling.draw_table import DrawTable
from kaname.sampling.random_streams import sample_tokens

CACHED_TOKENS_PER_BATCH_TOKEN = 8


def generate_draws(
    causal: CausalModel, table: DrawTable, prompts: Ragged, prompt_indices: IntArray
) -> None:
    """A batch holds prompts of one length, as not every architecture ignores padding."""
    lengths = prompts.lengths[prompt_indices]
    for length in np.unique(lengths).tolist():
        cached_tokens = CACHED_TOKENS_PER_BATCH_TOKEN * causal.budget.max_tokens
        batch_size = min(cached_tokens // (length + table.max_new_tokens), causal.max_logit_rows)
        for batch in itertools.batched(np.flatnonzero(lengths == length), max(batch_size, 1)):
            draws = np.array(batch)
            _generate_batch(causal, table, draws, prompts.take(prompt_indices[draws]).to_matrix(0))


def _generate_batch(causal: CausalModel, table: DrawTable, draws: IntArray, ids: IntArray) -> None:
    is_running = np.ones(len(draws), bool)

    def force_sampled_tokens(_: Tensor, logits: Tensor) -> Tensor:
        rows = np.flatnonzero(is_running)
        arrays = rows, table.get_token_keys(draws[rows])
        device_rows, keys = (copy_to_device(array, logits.device) for array in arrays)
        sampled = sample_tokens(logits, device_rows, keys)
        tokens, logprobs = sampled.cpu().numpy()
        is_leader = np.ones(len(rows), bool)
        is_running[rows] = table.append(draws[rows], is_leader, tokens.astype(np.int64), logprobs)
        forced = torch.zeros_like(logits)
        forced[device_rows, sampled[0].long()] = 1
        return forced

    def is_finished(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.full((len(ids),), not is_running.any(), device=ids.device)

    # `generate` fills unset options from the checkpoint's, which may truncate or penalize.
    causal.model.generation_config = transformers.GenerationConfig()
    inputs = copy_to_device(ids, causal.device)
    causal.model.generate(
        input_ids=inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=table.max_new_tokens,
        use_cache=True,
        logits_processor=[force_sampled_tokens],
        stopping_criteria=[is_finished],
    )
