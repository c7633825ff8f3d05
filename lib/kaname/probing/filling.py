"""Each candidate tokenized inside its sentence, and the pieces that are to be scored.

A piece may hold text from both sides of the mask's edge, as `▁3年` does. The scored stretch then
widens for every candidate alike, so that all are scored on the same text and see the same context.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.errors import KanameError
from kaname.models.pieces import get_backend, tokenize_texts
from kaname.models.ragged import IntArray, Ragged, lengths_to_offsets
from kaname.probing.items import MASK

CHARACTERS_PER_PIECE = 32  # context beyond this many for each piece of the window is never seen
MAX_UNKNOWN_SHARE, MIN_CHECKED_PIECES = 0.25, 40
TOO_LONG = "longer than the window"


class EncodedItems(NamedTuple):
    """The candidates that can be scored: for each item the correct one, then wrong ones."""

    unscorable: np.ndarray  # by item: the reason, or None
    widened: np.ndarray
    cut: np.ndarray
    item_indices: IntArray  # by candidate, as are the next four
    candidates: pa.Array
    sentences: Ragged
    starts: IntArray  # of the scored pieces in the sentence
    words: Ragged  # for each scored piece, the word that it is hidden with

    @property
    def scored_pieces(self) -> Ragged:
        starts = self.sentences.starts + self.starts
        return Ragged.from_ranges(self.sentences.values, starts, self.words.lengths)


class _Tokenized(NamedTuple):
    sentences: Ragged
    before: IntArray  # the number of pieces that lie wholly before the candidate
    after: IntArray
    words: IntArray  # by piece


def list_candidates(items: pa.Table) -> tuple[pa.Array, IntArray]:
    """Return every item's correct and wrong answers in one array, and the item of each."""
    correct, wrong = (items[name].combine_chunks() for name in ("correct", "wrong"))
    owners = np.append(np.arange(len(items)), pc.list_parent_indices(wrong).to_numpy())
    order = np.argsort(owners, kind="stable")
    return pa.concat_arrays([correct, wrong.flatten()]).take(order), owners[order]


def _count_characters(texts: pa.Array) -> IntArray:
    return pc.utf8_length(texts).to_numpy().astype(np.int64)


def _count_in_ranges(flags: np.ndarray, starts: IntArray, stops: IntArray) -> IntArray:
    totals = lengths_to_offsets(flags)
    return totals[np.maximum(starts, stops)] - totals[starts]


class CandidateEncoder:
    def __init__(self, tokenizer: Any, max_piece_count: int) -> None:
        self._tokenizer, self._max_piece_count = tokenizer, max_piece_count
        self.max_characters = max_piece_count * CHARACTERS_PER_PIECE

    def encode(self, items: pa.Table) -> EncodedItems:
        candidates, owners = list_candidates(items)
        corrects = np.searchsorted(owners, np.arange(len(items)))
        halves = pc.split_pattern(items["text"].combine_chunks(), MASK, max_splits=1)
        left = pc.utf8_slice_codeunits(pc.list_element(halves, 0), -self.max_characters)
        right = pc.utf8_slice_codeunits(pc.list_element(halves, 1), 0, self.max_characters)
        is_sentence = (_count_characters(left) + _count_characters(right) == 0)[owners]
        is_too_long = _count_characters(candidates) > self.max_characters
        middle = pc.if_else(is_too_long, "", candidates)
        tokenized = self._tokenize(left.take(owners), middle, right.take(owners), is_sentence)
        sentences, before, after, words = tokenized
        is_unknown = sentences.values == self._tokenizer.unk_token_id
        if len(is_unknown) >= MIN_CHECKED_PIECES and is_unknown.mean() > MAX_UNKNOWN_SHARE:
            raise KanameError(
                f"{is_unknown.mean():.0%} of the items' pieces are unknown to the tokenizer of "
                f"{self._tokenizer.name_or_path}. Use a model of the items' language. A Japanese "
                "BERT needs the tokenizer_config.json that names its word tokenizer."
            )

        def reduce_items(function: np.ufunc, values: np.ndarray) -> np.ndarray:
            return function.reduceat(values, corrects)

        rows, lengths = np.arange(len(owners)), sentences.lengths
        prefixes, suffixes = (
            sentences.count_shared(rows, corrects[owners], suffix=suffix)
            for suffix in (False, True)
        )
        differs = (prefixes < lengths) | (lengths != lengths[corrects[owners]])
        # What two whole sentences share may be unknown. A correct one uses its first wrong one's.
        rivals = rows.copy()
        rivals[corrects] = reduce_items(np.minimum, np.where(differs, rows, rows[-1]))
        starts = sentences.starts + np.where(is_sentence, prefixes[rivals], before)
        stops = sentences.offsets[1:] - np.where(is_sentence, suffixes[rivals], after)
        is_known = _count_in_ranges(is_unknown, starts, stops) == 0
        is_known &= np.where(is_sentence, lengths > 0, stops > starts)
        is_kept = differs & is_known
        problems = {
            TOO_LONG: reduce_items(np.logical_or, is_too_long),
            "the same pieces": ~reduce_items(np.logical_or, differs),
            "correct unknown to the vocabulary": ~is_known[corrects],
            "wrong unknown to the vocabulary": ~reduce_items(np.logical_or, is_kept),
        }
        is_kept[corrects] = True

        # The pieces that all kept candidates share outside the mask are context.
        shared_before, shared_after = (
            reduce_items(np.minimum, np.where(is_kept, np.minimum(own, shared), lengths.max()))
            for own, shared in ((before, prefixes), (after, suffixes))
        )
        longest = reduce_items(np.maximum, lengths * is_kept)
        spare = self._max_piece_count - (longest - shared_before - shared_after)
        kept_before = np.minimum(shared_before, np.maximum(spare // 2, spare - shared_after))
        kept_after = np.minimum(shared_after, spare - kept_before)
        is_widened = (before != shared_before[owners]) | (after != shared_after[owners])
        reasons = np.array([*problems, TOO_LONG, None], object)
        unscorable = reasons[np.argmax([*problems.values(), spare < 0, spare >= 0], 0)]

        kept = np.flatnonzero(is_kept & np.equal(unscorable, None)[owners])  # type: ignore[call-overload]
        kept_owners = owners[kept]
        scored_starts = sentences.starts[kept] + shared_before[kept_owners]
        scored_counts = lengths[kept] - (shared_before + shared_after)[kept_owners]
        context_counts = (kept_before + kept_after)[kept_owners]
        return EncodedItems(
            unscorable,
            reduce_items(np.logical_or, is_widened & is_kept),
            (kept_before != shared_before) | (kept_after != shared_after),
            kept_owners,
            candidates.take(kept),
            Ragged.from_ranges(
                sentences.values,
                scored_starts - kept_before[kept_owners],
                scored_counts + context_counts,
            ),
            kept_before[kept_owners],
            Ragged.from_ranges(words, scored_starts, np.maximum(scored_counts, 0)),
        )

    def _tokenize(
        self, left: pa.Array, middle: pa.Array, right: pa.Array, is_sentence: np.ndarray
    ) -> _Tokenized:
        texts = pc.binary_join_element_wise(left, middle, right, "").to_pylist()
        if not self._tokenizer.is_fast:
            return self._tokenize_without_offsets(texts, left, right, is_sentence)
        backend = get_backend(self._tokenizer, split_special_tokens=True)
        encodings = backend.encode_batch(texts, add_special_tokens=False)
        sentences = Ragged.from_lists([encoding.ids for encoding in encodings])
        pairs = itertools.chain.from_iterable(encoding.offsets for encoding in encodings)
        offsets = np.fromiter(
            itertools.chain.from_iterable(pairs), np.int64, 2 * len(sentences.values)
        )
        rows, bounds = sentences.row_indices, (sentences.starts, sentences.offsets[1:])
        mask_starts = _count_characters(left)
        mask_ends = mask_starts + _count_characters(middle)
        before = _count_in_ranges(offsets[1::2] <= mask_starts[rows], *bounds) * ~is_sentence
        after = _count_in_ranges(offsets[0::2] >= mask_ends[rows], *bounds) * ~is_sentence
        words = np.zeros_like(sentences.values)
        whole = itertools.compress(encodings, is_sentence)
        words[is_sentence[rows]] = [word for encoding in whole for word in encoding.word_ids]
        return _Tokenized(sentences, before, after, words)

    def _tokenize_without_offsets(
        self, texts: list[str], left: pa.Array, right: pa.Array, is_sentence: np.ndarray
    ) -> _Tokenized:
        """A piece is outside the candidate if the context alone has it too."""
        every = pa.concat_arrays([pa.array(texts), left, right]).dictionary_encode()
        texts = every.dictionary.to_pylist()
        distinct = tokenize_texts(self._tokenizer, texts, split_special_tokens=True)
        ragged = Ragged.from_lists(distinct)
        rows, left_rows, right_rows = every.indices.to_numpy().reshape(3, -1)
        sentences, before = ragged.take(rows), ragged.count_shared(rows, left_rows)
        after = ragged.count_shared(rows, right_rows, suffix=True)
        words = np.zeros_like(sentences.values)
        for row in np.flatnonzero(is_sentence):
            pieces = self._tokenizer.convert_ids_to_tokens(distinct[rows[row]])
            marks_starts = any(piece.startswith("▁") for piece in pieces)
            starts = [p.startswith("▁") if marks_starts else not p.startswith("##") for p in pieces]
            words[slice(*sentences.offsets[row : row + 2])] = np.cumsum(starts)
        return _Tokenized(sentences, before, np.minimum(after, sentences.lengths - before), words)
