"""Scores items with a masked or a causal model. It needs no Ray."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import transformers

from kaname.errors import KanameError
from kaname.models import loading
from kaname.models.batching import HostCopy, prefetch
from kaname.models.causal import CausalModel
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.encoder import EncoderModel
from kaname.models.linear import accelerate
from kaname.models.ragged import Ragged, lengths_to_offsets, split_by_budget
from kaname.probing.filling import CandidateEncoder, EncodedItems, list_candidates
from kaname.probing.items import SCORES
from kaname.probing.masked import CandidateScores, MaskedInputs, mask_pieces, start_scoring

# A chunk is tokenized while the device scores the one before. Its cost bounds its masked tokens.
CHUNK_COST, MIN_ITEM_COST = 1 << 24, 1 << 12
# In mixed precision, the closest verdicts are scored again in float32: at least this many, and
# then all whose margin is below a multiple of the largest error found.
MIN_RESCORED_SHARE, MIN_RESCORED_COUNT, ERROR_MULTIPLE = 0.002, 32, 2


class Scorer:
    def __init__(self, model: Any, tokenizer: Any, compute: Compute) -> None:
        self.model, self.tokenizer, self._is_mixed = model, tokenizer, compute.dtype == "mixed"
        self.engine: EncoderModel | CausalModel
        if loading.is_masked(model.config):
            if tokenizer.mask_token_id is None:
                raise KanameError("The model is a masked one, but its tokeniser has no mask token.")
            self.engine = EncoderModel(model, tokenizer.pad_token_id, compute.batch_tokens)
            self.engine.cast_parameters(loading.get_weight_dtype(compute))
            self._frame, self._method = loading.frame_of(tokenizer), "masked"
        else:
            self.engine = CausalModel(model, compute.batch_tokens)
            starts = {"BOS": tokenizer.bos_token_id, "EOS": tokenizer.eos_token_id}
            name = next((name for name, start in starts.items() if start is not None), None)
            self._frame = [starts[name]] if name else [], []
            self._method = f"causal, after {name}" if name else "causal, first piece unscored"
        if not self._is_mixed:
            accelerate(model)
        max_piece_count = loading.window_of(model, tokenizer) - sum(map(len, self._frame))
        self._candidate_encoder = CandidateEncoder(tokenizer, max_piece_count)

    @staticmethod
    def load(checkpoint: Checkpoint, compute: Compute) -> "Scorer":
        tokenizer = loading.load_tokenizer(checkpoint)
        if loading.is_masked(loading.load_config(checkpoint)):
            full_precision = compute._replace(dtype="float32")
            model = loading.load_model(
                transformers.AutoModelForMaskedLM, checkpoint, full_precision
            )
        else:
            model = loading.load_model(transformers.AutoModelForCausalLM, checkpoint, compute)
        return Scorer(model, tokenizer, compute)

    @torch.no_grad()
    def score(
        self, items: pa.Table, *, hide_later: bool = True, per_piece: bool = False
    ) -> pa.Table:
        """Return a row of `SCORES` for each item."""

        def score_subset(subset: pa.Table) -> tuple[pa.Table, np.ndarray]:
            return self.engine.budget.run_with_oom_retry(
                lambda: self._score_chunks(subset, hide_later, per_piece)
            )

        if not self._is_mixed or len(items) <= MIN_RESCORED_COUNT:
            return score_subset(items)[0]
        with torch.autocast(self.model.device.type, torch.float16):
            table, margins = score_subset(items)
        # An overflow counts as the closest of verdicts, and an unscorable item as none.
        distances = np.where(np.isfinite(margins), np.abs(margins), -1)
        distances[table["right"].is_null().to_numpy()] = np.inf
        order, sources = np.argsort(distances, kind="stable"), np.arange(len(items))
        count = max(int(MIN_RESCORED_SHARE * len(items)), MIN_RESCORED_COUNT)
        done_count, count, max_error = 0, count + int((distances < 0).sum()), 0.0
        while len(rows := order[done_count:count]):
            exact_table, exact_margins = score_subset(items.take(rows))
            sources[rows] = len(table) + np.arange(len(rows))
            table, errors = (
                pa.concat_tables([table, exact_table]),
                abs(exact_margins - margins[rows]),
            )
            max_error = errors[np.isfinite(errors)].max(initial=max_error)
            done_count, count = count, int((distances <= ERROR_MULTIPLE * max_error).sum())
        return table.take(sources)

    def _score_chunks(
        self, items: pa.Table, hide_later: bool, per_piece: bool
    ) -> tuple[pa.Table, np.ndarray]:
        """Return the scores, and each item's margin over its best wrong answer."""
        candidates, owners = list_candidates(items)
        limit = self._candidate_encoder.max_characters
        own, context = (
            pc.utf8_length(x).to_numpy().clip(max=limit) for x in (candidates, items["text"])
        )
        costs = np.bincount(owners, (context[owners] + own) * own.astype(float))
        chunks = split_by_budget(costs.astype(np.int64).clip(min=MIN_ITEM_COST), CHUNK_COST)

        def prepare(chunk: slice) -> tuple[EncodedItems, MaskedInputs | None]:
            encoded = self._candidate_encoder.encode(items[chunk])
            if isinstance(self.engine, CausalModel):
                return encoded, None
            mask_id = self.tokenizer.mask_token_id
            return encoded, mask_pieces(encoded, self._frame, mask_id, hide_later=hide_later)

        started = [(each[0], self._start_scoring(*each)) for each in prefetch(prepare, chunks)]
        results = [self._compare(encoded, wait(), per_piece) for encoded, wait in started]
        tables, margins = zip(*results, strict=True)
        return pa.concat_tables(tables), np.concatenate(margins)

    def _start_scoring(
        self, items: EncodedItems, masked: MaskedInputs | None
    ) -> Callable[[], CandidateScores]:
        if isinstance(self.engine, EncoderModel):
            assert masked
            return start_scoring(self.engine, masked)
        sentences, context = items.sentences, self._frame[0]
        copy, skipped = HostCopy(self.engine.score(context, sentences)), int(not context)
        pieces = Ragged.from_ranges(
            sentences.values, sentences.starts + skipped, sentences.lengths - skipped
        )
        return lambda: CandidateScores(copy.wait()[0], pieces)

    def _compare(
        self, items: EncodedItems, scores: CandidateScores, per_piece: bool
    ) -> tuple[pa.Table, np.ndarray]:
        piece_counts, owners = scores.pieces.lengths, items.item_indices
        values = scores.logprobs / (np.maximum(piece_counts, 1) if per_piece else 1)
        is_correct = np.diff(owners, prepend=-1) > 0
        correct = np.flatnonzero(is_correct)
        # Within each item, the correct answer sorts first and the best wrong one second.
        wrong = np.lexsort((-values, ~is_correct, owners))[correct + 1]
        columns = {
            "right": values[correct] > values[wrong],
            "best_wrong": items.candidates.take(wrong),
            "wrong_scored": np.diff(correct, append=len(owners)) - 1,
            "widened": items.widened[owners[correct]],
            "cut": items.cut[owners[correct]],
        }
        for name, rows in (("correct", correct), ("wrong", wrong)):
            columns[f"{name}_logprob"] = scores.logprobs[rows]
            columns[f"{name}_pieces"] = self._convert_to_pieces(scores.pieces.take(rows))
            if scores.logits is not None:
                columns[f"{name}_logit"] = pa.array(
                    scores.logits[rows], mask=piece_counts[rows] != 1
                )
        if scores.ranks is not None and scores.top_tokens is not None:
            has_no_rank, top = piece_counts[correct] != 1, scores.top_tokens[correct]
            is_listed = (top >= 0) & ~has_no_rank[:, None]
            top_tokens = Ragged(top[is_listed], lengths_to_offsets(is_listed.sum(1)))
            columns["rank"] = pa.array(scores.ranks[correct], mask=has_no_rank)
            columns["top10"] = self._convert_to_pieces(top_tokens, has_no_rank)

        item_count = len(items.unscorable)
        sources, margins = np.full(item_count, -1), np.full(item_count, np.nan)
        sources[owners[correct]] = np.arange(len(correct))
        margins[owners[correct]] = values[correct] - values[wrong]
        table = pa.table(columns).take(pa.array(sources, mask=sources < 0))
        columns = dict.fromkeys(SCORES.names, pa.nulls(item_count))
        columns |= dict(zip(table.column_names, table.columns, strict=True))
        columns |= {
            "method": pa.repeat(self._method, item_count),
            "unscorable": pa.array(items.unscorable, pa.string()),
        }
        return pa.table(columns).cast(SCORES), margins

    def _convert_to_pieces(self, ids: Ragged, is_null: np.ndarray | None = None) -> pa.Array:
        distinct, indices = np.unique(ids.values, return_inverse=True)
        pieces = pa.array(self.tokenizer.convert_ids_to_tokens(distinct.tolist()), pa.string())
        mask = None if is_null is None else pa.array(is_null)
        return pa.ListArray.from_arrays(
            ids.offsets.astype(np.int32), pieces.take(indices), mask=mask
        )
