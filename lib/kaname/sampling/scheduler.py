"""Continuous batching over a tree of prefixes.

Draws with the same prompt and tokens are one node, and cost one row of the model. Draws wait in
depth-first order, and pending ones are admitted as finished ones free their slots. No decision
depends on timing, so a shard always runs the same steps.
"""

from collections import deque

import numpy as np

from kaname.models.batching import HostCopy
from kaname.models.ragged import IntArray, Ragged
from kaname.models.tree_plan import NO_SLOT
from kaname.sampling.decoder import Decoder
from kaname.sampling.draw_table import DrawTable

# Prefill is efficient only in bulk, so admission waits for this share of the room to be free.
MIN_ADMISSION_SHARE = 0.25


def _mark_changes(*columns: IntArray) -> np.ndarray:
    """Return whether each row is the first or differs from the one before it."""
    return np.append(True, np.any([column[1:] != column[:-1] for column in columns], 0))


class Scheduler:
    def __init__(
        self, decoder: Decoder, table: DrawTable, prompts: Ragged, prompt_indices: IntArray
    ) -> None:
        """`prompt_indices` gives the prompt of each draw, in ascending order."""
        self._decoder, self._causal, self._table = decoder, decoder.causal, table
        # A prompt's last token is fed by a decode step, which samples after it.
        lengths, rows = prompts.lengths - 1, np.arange(prompts.row_count)
        self._prefix_length = int(min(prompts.count_shared(rows, rows * 0).min(), lengths.min()))
        self._prefix = prompts.values[: self._prefix_length]
        self._suffixes = Ragged.from_ranges(
            prompts.values, prompts.starts + self._prefix_length, lengths - self._prefix_length
        )
        self._prompt_indices, draw_count = prompt_indices, len(prompt_indices)

        # By draw. Two draws are one node if they have the same parent and next token.
        self._path_lengths = self._suffixes.lengths[prompt_indices]
        width = int(self._path_lengths.max()) + table.max_new_tokens
        self._paths = np.full((draw_count, width), NO_SLOT)
        self._next_tokens = prompts.values[prompts.offsets[1:] - 1][prompt_indices]
        self._parents = -1 - prompt_indices
        self._is_live = np.zeros(draw_count, bool)

        self._admitted_count = self._node_count = 0
        self._queue, self._free_slots = np.zeros((2, 0), np.int64)
        most_slots = min(
            min(draw_count, decoder.max_draws) * width,
            draw_count * table.max_new_tokens + len(self._suffixes.values),
        )
        self._slot_count = decoder.reserve_slots(
            *(self._prefix_length + n for n in (width, most_slots))
        )

    def run(self) -> None:
        self._causal.prefill_prefix(self._prefix)
        pending: deque[tuple[IntArray, HostCopy]] = deque()
        while True:
            while len(pending) < self._decoder.max_pending_steps:
                self._admit_draws()
                if not len(self._queue):
                    break
                pending.append(self._start_step())
            if not pending:
                return
            self._finish_step(*pending.popleft())

    def _collect_free_slots(self) -> None:
        is_used = np.zeros(self._slot_count + 1, bool)  # the last one takes NO_SLOT
        is_used[: self._prefix_length] = True
        is_used[self._paths[self._is_live, : self._path_lengths.max()]] = True
        self._free_slots = np.flatnonzero(~is_used[:-1])

    def _allocate_slots(self, count: int) -> IntArray:
        if len(self._free_slots) < count:
            self._collect_free_slots()
        slots, self._free_slots = self._free_slots[:count], self._free_slots[count:]
        return slots

    def _admit_draws(self) -> None:
        """Admit draws only if there are slots for every live draw to reach the token limit."""
        table, max_draws = self._table, self._decoder.max_draws
        live_count = int(self._is_live.sum())
        stop = min(self._admitted_count + max_draws - live_count, len(self._is_live))
        draws = np.arange(self._admitted_count, stop)
        if not len(draws) or len(self._queue) >= self._causal.max_logit_rows:
            return
        self._collect_free_slots()
        reserved_count = (table.max_new_tokens - table.token_counts[self._is_live]).sum()
        is_first = _mark_changes(self._prompt_indices[draws])
        costs = np.cumsum(table.max_new_tokens + self._path_lengths[draws] * is_first)
        count = np.searchsorted(costs, len(self._free_slots) - reserved_count, "right")
        remaining_count = len(self._is_live) - self._admitted_count
        if count < min(max(MIN_ADMISSION_SHARE * live_count, 1), remaining_count):
            return
        draws, is_first = draws[:count], is_first[:count]
        suffixes = self._suffixes.take(self._prompt_indices[draws[is_first]])
        slots = Ragged(self._allocate_slots(len(suffixes.values)), suffixes.offsets)
        paths = slots.to_matrix(NO_SLOT, self._paths.shape[1])
        self._causal.prefill(suffixes, paths, self._prefix_length)
        self._paths[draws], self._is_live[draws] = paths[np.cumsum(is_first) - 1], True
        self._admitted_count += len(draws)
        self._queue = np.concatenate([self._queue, draws])

    def _start_step(self) -> tuple[IntArray, HostCopy]:
        is_leader = _mark_changes(self._parents[self._queue], self._next_tokens[self._queue])
        nodes = np.cumsum(is_leader) - 1
        node_limit = self._decoder.get_node_limit(int(self._is_live.sum()))
        count = np.searchsorted(nodes, node_limit)
        draws, nodes, self._queue = self._queue[:count], nodes[:count], self._queue[count:]
        leaders = draws[is_leader[:count]]
        self._paths[draws, self._path_lengths[draws]] = self._allocate_slots(len(leaders))[nodes]
        self._path_lengths[draws] += 1
        self._parents[draws] = self._node_count + nodes
        self._node_count += len(leaders)

        lengths = self._path_lengths[leaders]
        paths = self._paths[leaders, : lengths.max()]
        plan = self._causal.plan(paths, lengths, np.ones_like(lengths), self._prefix_length)
        keys = self._table.get_token_keys(draws)
        return draws, self._decoder.start_step(plan, self._next_tokens[leaders], nodes, keys)

    def _finish_step(self, draws: IntArray, result: HostCopy) -> None:
        tokens, logprobs = result.wait()[0][:, : len(draws)]
        order = np.lexsort((tokens, self._parents[draws]))
        draws, tokens = draws[order], tokens[order].astype(np.int64)
        self._next_tokens[draws] = tokens
        is_leader = _mark_changes(self._parents[draws], tokens)
        self._is_live[draws] = self._table.append(draws, is_leader, tokens, logprobs[order])
        self._queue = np.concatenate([draws[self._is_live[draws]], self._queue])
