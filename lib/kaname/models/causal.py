"""A causal model that computes equal prefixes once, where that equals its plain forward pass."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from kaname.models.batching import TokenBudget, copy_to_device
from kaname.models.kv_cache import KVCache
from kaname.models.logits import compute_logits, select_log_probabilities
from kaname.models.ragged import IntArray, Ragged, expand_ranges, split_by_budget
from kaname.models.tree_attention import TREE_ATTENTION, Layout, TreeBatch, attend_with_torch
from kaname.models.tree_plan import NO_SLOT, TreePlan, plan_tree
from kaname.models.verification import UnsupportedModelError, check_close, use_attention

logger = logging.getLogger(__name__)

KERNEL_TILE, DECODE_TILE, PREFILL_TILE = 16, 4, 32
# A token with logits costs a row as wide as the vocabulary, so a step has fewer of those.
TOKENS_PER_LOGIT_ROW = 8


class CausalModel:
    def __init__(self, model: Any, batch_tokens: int | None) -> None:
        self.model, self.device = model, model.device
        self.budget, self.cache = TokenBudget(model, batch_tokens), KVCache()
        self._kernel: Any = None
        self._max_tree_length = _get_static_rope_length(model.config.get_text_config())
        self._verify_fast_paths()

    @property
    def uses_kernel(self) -> bool:
        return self._kernel is not None and not torch.is_grad_enabled()

    @property
    def max_logit_rows(self) -> int:
        return max(self.budget.max_tokens // TOKENS_PER_LOGIT_ROW, 1)

    def supports_tree(self, sequence_length: int) -> bool:
        return sequence_length <= self._max_tree_length

    @torch.no_grad()
    def _verify_fast_paths(self) -> None:
        # Two branches after a cached prefix, so that a token which leaks to a sibling shows.
        vocabulary_size = len(self.model.get_input_embeddings().weight)
        sequences = np.array([[1, 2, 3, 4, 5], [1, 2, 6, 7, 8]]) * 37 % vocabulary_size
        inputs = copy_to_device(sequences, self.device)
        expected = self.model(input_ids=inputs, use_cache=False).logits.flatten(0, 1)
        expected, self.logit_count = expected[[1, 2, 3, 4, 7, 8, 9]], expected.shape[1]

        def check_tree() -> None:
            self.cache.resize(8)
            self.prefill_prefix(sequences[0, :1])
            paths = np.array([[1, 2, 3, 4], [1, 5, 6, 7]])
            plan = self.plan(paths, np.array([4, 4]), np.array([4, 3]), 1)
            tokens = np.concatenate([sequences[0, 1:], sequences[1, 2:]])
            check_close(self.run_plan(plan, tokens, np.arange(7)), expected, self.model.dtype)

        # Any failure of an unknown architecture or of Triton's compiler has the same remedy.
        try:
            check_tree()
        except Exception as error:
            self._max_tree_length = 0
            logger.warning("This model runs without shared prefixes: %.300s", error)
            return
        if self.device.type == "cuda":
            try:
                from kaname.models.tree_kernel import attend_with_kernel

                self._kernel = attend_with_kernel
                check_tree()
            except Exception as error:
                self._kernel = None
                logger.warning("This model runs without the attention kernel: %.300s", error)
                check_tree()  # so that the cache has all its layers, which give a slot's size

    def plan(
        self, paths: IntArray, lengths: IntArray, query_counts: IntArray, prefix_length: int
    ) -> TreePlan:
        # With torch, a tile's queries are multiplied with all its keys, which few decodes share.
        tile_size = DECODE_TILE if query_counts.max() == 1 else PREFILL_TILE
        tile_size = KERNEL_TILE if self.uses_kernel else tile_size
        return plan_tree(paths, lengths, query_counts, prefix_length, tile_size)

    def build_inputs(self, plan: TreePlan, tokens: IntArray) -> tuple[Layout, list[IntArray]]:
        """Return the arguments of `forward_tree`. Only the last array varies in length."""
        layout = Layout(plan.tile_size)
        if not self.uses_kernel:
            layout = Layout(
                plan.tile_size, plan.prefix_length, int(np.diff(plan.key_offsets).max())
            )
        arrays = [tokens, np.array([plan.prefix_length]), plan.positions, plan.slots]
        return layout, [*arrays, plan.key_offsets, plan.keys.ravel()]

    def forward_tree(
        self, layout: Layout, indices: Tensor, tokens: Tensor, *plan: Tensor, cached: bool = True
    ) -> Tensor:
        """Add `tokens` to the tree, and return the logits after those at `indices`."""
        attend = self._kernel if self.uses_kernel else attend_with_torch
        tree = TreeBatch(attend, self.cache if cached else None, layout, *plan)
        inputs = {"input_ids": tokens[None], "position_ids": tree.positions[None], "tree": tree}
        with use_attention(self.model, TREE_ATTENTION):
            logits = self._compute_logits(indices, **inputs)
        if tree.layer_count != self.model.config.get_text_config().num_hidden_layers:
            raise UnsupportedModelError("not all its layers use transformers' attention interface")
        return logits

    def _compute_logits(self, indices: Tensor, **inputs: Any) -> Tensor:
        head = self.model.get_output_embeddings()
        return compute_logits(self.model, indices, head, use_cache=False, **inputs)

    def run_plan(
        self, plan: TreePlan, tokens: IntArray, indices: IntArray, *, cached: bool = True
    ) -> Tensor:
        layout, arrays = self.build_inputs(plan, tokens)
        tensors = (copy_to_device(array, self.device) for array in (indices, *arrays))
        return self.forward_tree(layout, *tensors, cached=cached)

    def prefill(self, sequences: Ragged, paths: IntArray, prefix_length: int) -> None:
        """Cache `sequences`, which follow the shared prefix, in the slots of `paths`."""
        lengths, chunk_size = sequences.lengths, self.budget.max_tokens
        # A sequence longer than the budget takes several steps.
        for start in range(0, lengths.max(initial=0), chunk_size):
            counts = np.clip(lengths - start, 0, chunk_size)
            for rows in split_by_budget(counts, chunk_size):
                if counts[rows].any():
                    plan = self.plan(paths[rows], start + counts[rows], counts[rows], prefix_length)
                    chunk = expand_ranges(sequences.starts[rows] + start, counts[rows])
                    self.run_plan(plan, sequences.values[chunk], np.zeros(1, np.int64))

    def prefill_prefix(self, prefix: IntArray) -> None:
        """Cache the shared prefix in the first slots."""
        self.prefill(Ragged(prefix, np.array([0, len(prefix)])), np.arange(len(prefix))[None], 0)

    def score(self, context: Sequence[int], sequences: Ragged) -> Tensor:
        """Return the log-probability of each sequence after `context`. Differentiable.

        With an empty context, the first token of each sequence is not scored.
        """
        totals = torch.zeros(sequences.row_count, dtype=torch.float64, device=self.device)
        order = pc.sort_indices(sequences.to_binary()).to_numpy().astype(np.int64)
        ordered = sequences.take(order)
        lengths = ordered.lengths + len(context)
        is_tree = lengths <= self._max_tree_length
        for is_chosen, run_batches in ((is_tree, self._run_trees), (~is_tree, self._run_rows)):
            if not (chosen := np.flatnonzero(is_chosen & (lengths > max(len(context), 1)))).size:
                continue
            for logits, *arrays in run_batches(context, ordered.take(chosen)):
                logit_rows, tokens, rows = arrays
                on_device = [
                    copy_to_device(array, self.device)
                    for array in (logit_rows, tokens, order[chosen[rows]])
                ]
                scores = select_log_probabilities(logits, *on_device[:2]).double()
                totals = totals.index_put((on_device[2],), scores, accumulate=True)
        return totals

    def _run_trees(self, context: Sequence[int], sequences: Ragged) -> Iterator[tuple[Any, ...]]:
        """Yield logits, and for each scored token its row of them, its id and its sequence."""
        # Gradients must also flow through the context, so it cannot come from the cache.
        prefix_length = 0 if torch.is_grad_enabled() else max(len(context) - 1, 0)
        whole = sequences.surround(context[prefix_length:], [])
        first_scored = max(len(context) - prefix_length, 1)
        indices, lengths = np.arange(whole.row_count), whole.lengths - 1
        shared = np.minimum(whole.count_shared(indices, indices - 1), lengths[indices - 1])
        shared = np.minimum(shared, lengths)
        budget = self.budget.max_tokens if torch.is_grad_enabled() else self.max_logit_rows
        if prefix_length:
            slot_count = prefix_length + min(budget, int(lengths.sum())) + 2 * lengths.max()
            if slot_count > self.cache.slot_count:
                self.cache.resize(int(slot_count))
            self.prefill_prefix(np.array(context[:prefix_length]))
        for rows in split_by_budget(np.maximum(lengths - shared, 1), budget):
            tokens, shared[rows.start] = whole.take(rows).to_matrix(0), 0
            depths = np.arange(tokens.shape[1] - 1)
            is_fed = depths < lengths[rows, None]
            is_new = is_fed & (depths >= shared[rows, None])
            # A shared token is the node of the last row above that had a new token at its depth.
            nodes = np.maximum.accumulate(
                np.where(is_new, is_new.cumsum().reshape(is_new.shape), 0)
            )
            paths = np.where(is_fed, nodes - 1 + prefix_length, NO_SLOT)
            plan = self.plan(paths, lengths[rows], is_new.sum(1), prefix_length)
            is_scored = is_fed & (depths >= first_scored - 1)
            queries, logit_rows = np.unique(nodes[is_scored] - 1, return_inverse=True)
            logits = self.run_plan(plan, tokens[:, :-1][is_new], queries, cached=prefix_length > 0)
            yield logits, logit_rows, tokens[:, 1:][is_scored], is_scored.nonzero()[0] + rows.start

    def _run_rows(self, context: Sequence[int], sequences: Ragged) -> Iterator[tuple[Any, ...]]:
        """The same from plain passes over rows of equal length, as padding may change a result."""
        whole, first_scored = sequences.surround(context, []), max(len(context), 1)
        for length in np.unique(whole.lengths).tolist():
            scored_count = length - first_scored
            batch_size = min(self.budget.max_tokens // length, self.max_logit_rows // scored_count)
            group = np.flatnonzero(whole.lengths == length)
            for rows in map(np.array, itertools.batched(group, max(batch_size, 1))):
                tokens = whole.take(rows).to_matrix(0)
                indices = np.arange(tokens.size).reshape(tokens.shape)[:, first_scored - 1 : -1]
                logits = self._compute_logits(
                    copy_to_device(indices.ravel(), self.device),
                    input_ids=copy_to_device(tokens, self.device),
                )
                scored = tokens[:, first_scored:].ravel()
                yield logits, np.arange(len(scored)), scored, np.repeat(rows, scored_count)


def _get_static_rope_length(config: Any) -> float:
    """Return the length past which rotary frequencies depend on the longest row of a batch."""
    parameters = getattr(config, "rope_parameters", None) or {}
    limits = [float("inf")]
    for rope in (parameters, *(each for each in parameters.values() if isinstance(each, dict))):
        if rope.get("rope_type") == "longrope":
            limits.append(rope["original_max_position_embeddings"])
        elif "dynamic" in rope.get("rope_type", ""):
            limits.append(config.max_position_embeddings)
    return min(limits)
