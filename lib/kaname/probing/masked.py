"""Scores candidates with a masked model. Only a few numbers for each piece leave the device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kaname.models.batching import HostCopy, copy_to_device
from kaname.models.encoder import EncoderModel
from kaname.models.logits import select_log_probabilities
from kaname.models.ragged import IntArray, Ragged, expand_ranges
from kaname.probing.filling import EncodedItems

TOP_COUNT = 10


class CandidateScores(NamedTuple):
    logprobs: np.ndarray
    pieces: Ragged
    logits: np.ndarray | None = None  # these three hold only for a candidate of one masked piece
    ranks: IntArray | None = None  # and these two only for a correct one
    top_tokens: IntArray | None = None


class MaskedInputs(NamedTuple):
    """The distinct masked sentences, and for each scored piece the one that predicts it."""

    sentences: Ragged
    mask_positions: IntArray
    pieces: Ragged  # by candidate
    sentence_indices: IntArray  # by piece
    needs_rank: np.ndarray  # by piece


def mask_pieces(
    items: EncodedItems, frame: tuple[list[int], list[int]], mask_id: int, *, hide_later: bool
) -> MaskedInputs:
    candidates, words = items.words.row_indices, items.words.values
    positions = (items.starts + len(frame[0]))[candidates] + items.words.column_indices
    hidden_counts = np.ones_like(positions)
    if hide_later:
        word_ends = np.flatnonzero(np.diff(words, append=-1) | np.diff(candidates, append=-1))
        pieces = np.arange(len(words))
        hidden_counts += word_ends[np.searchsorted(word_ends, pieces)] - pieces
    sentences = items.sentences.surround(*frame).take(candidates)
    sentences.values[expand_ranges(sentences.starts + positions, hidden_counts)] = mask_id
    # Candidates that leave the same masked sentence share its pass through the model.
    indices = sentences.to_binary().dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(indices, return_index=True)
    is_correct = np.diff(items.item_indices, prepend=-1) > 0
    needs_rank = (is_correct & (items.words.lengths == 1))[candidates]
    return MaskedInputs(
        sentences.take(firsts), positions[firsts], items.scored_pieces, indices, needs_rank
    )


def start_scoring(encoder: EncoderModel, inputs: MaskedInputs) -> Callable[[], CandidateScores]:
    """Queue every batch on the device, and return a function that waits for the scores."""
    tokens, copies = inputs.pieces.values, []
    order = np.argsort(inputs.sentence_indices, kind="stable")
    bounds = np.searchsorted(
        inputs.sentence_indices[order], np.arange(inputs.sentences.row_count + 1)
    )
    pieces_by_sentence = Ragged(order, bounds)
    for batch in encoder.split_batches(inputs.sentences.lengths):
        sentences, pieces = inputs.sentences.take(batch), pieces_by_sentence.take(batch)
        logits = encoder.run(sentences, sentences.starts + inputs.mask_positions[batch])
        ranked = np.flatnonzero(inputs.needs_rank[pieces.values])
        arrays = pieces.row_indices, tokens[pieces.values], ranked
        rows, ids, ranked_indices = (copy_to_device(array, logits.device) for array in arrays)
        selected, ranked_logits = logits[rows, ids], logits.index_select(0, rows[ranked_indices])
        copy = HostCopy(
            select_log_probabilities(logits, rows, ids),
            selected.float(),
            (ranked_logits > selected[ranked_indices, None]).count_nonzero(-1) + 1,
            ranked_logits.topk(min(TOP_COUNT, logits.shape[1])).indices,
        )
        copies.append((pieces.values, pieces.values[ranked], copy))

    def wait_for_scores() -> CandidateScores:
        # A candidate with no piece reads the extra last entry.
        logprobs, logits = np.zeros((2, len(tokens) + 1))
        ranks, top_tokens = np.zeros_like(logits, int), np.full((len(logits), TOP_COUNT), -1)
        for pieces, ranked, copy in copies:
            logprobs[pieces], logits[pieces], ranks[ranked], top = copy.wait()
            top_tokens[ranked, : top.shape[1]] = top
        totals = np.bincount(inputs.pieces.row_indices, logprobs[:-1], inputs.pieces.row_count)
        firsts = inputs.pieces.starts
        return CandidateScores(
            totals, inputs.pieces, logits[firsts], ranks[firsts], top_tokens[firsts]
        )

    return wait_for_scores
