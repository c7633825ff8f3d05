"""A corpus as one run of pieces, and the windows that a model sees it through."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.models.pieces import pieces_of_words
from kaname.models.ragged import expand_ranges, lengths_to_offsets


class Windows(NamedTuple):
    """Each is the pieces from `start` to `end`, and answers for the words `first` to `last`."""

    start: np.ndarray
    end: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def take(self, rows: Any) -> "Windows":
        return Windows(*(column[rows] for column in self))

    def views(self) -> tuple[np.ndarray, np.ndarray]:
        """The window and the word of each answer, window by window."""
        sizes = self.last - self.first
        return np.repeat(np.arange(len(sizes)), sizes), expand_ranges(self.first, sizes)


def tokenised(tokenizer: Any, documents: pa.Array | Sequence[Sequence[str]]) -> pa.Array:
    """Each word's pieces, by document. Each distinct word is tokenized once."""
    documents = pa.array(documents, pa.list_(pa.string()))
    words = documents.flatten().dictionary_encode()
    composed = [unicodedata.normalize("NFC", word) for word in words.dictionary.to_pylist()]
    pieces = pieces_of_words(tokenizer, composed)
    by_word = pa.array([pieces[word] for word in composed], pa.list_(pa.int32())).take(
        words.indices
    )
    return pa.ListArray.from_arrays(_offsets(documents).astype(np.int32), by_word)


def _offsets(lists: pa.Array) -> np.ndarray:
    return lengths_to_offsets(pc.list_value_length(lists).to_numpy())


class Pieces(NamedTuple):
    ids: np.ndarray
    words: np.ndarray  # each word's first piece, then the end
    documents: np.ndarray  # each document's first word, then the end

    @staticmethod
    def of(documents: pa.Array) -> "Pieces":
        words = pc.list_flatten(documents)
        return Pieces(pc.list_flatten(words).to_numpy(), _offsets(words), _offsets(documents))

    def document_of(self, words: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.documents, words, "right") - 1

    def bounds(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pieces of each word's document."""
        document = self.document_of(words)
        return self.words[self.documents[document]], self.words[self.documents[document + 1]]

    def windows(
        self, documents: Iterable[int], room: int, overlap: float, *, edges: bool = True
    ) -> Windows:
        """With `edges`, windows slide in and out of a document, so all words are seen as often."""
        stride, indices = max(room * (1 - overlap), 1), np.fromiter(documents, np.int64)
        low, high = (self.words[self.documents[indices + n]] for n in (0, 1))
        first_step = -int(room / stride) - 1 if edges else 0
        counts = np.ceil((high - low) / stride + 1 - first_step).astype(np.int64)
        low, high, steps = (
            np.repeat(low, counts),
            np.repeat(high, counts),
            expand_ranges(first_step, counts),
        )
        starts = low + np.floor(steps * stride + 1e-6).astype(np.int64)
        start, end = np.clip([starts, starts + room], low, high)
        if not edges:  # a document's last window is the first that reaches its end
            is_kept = (steps == 0) | (np.roll(end, 1) < high)
            start, end = start[is_kept], end[is_kept]
        windows = Windows(start, end, *np.searchsorted(self.words, [start, end]))
        return windows.take(windows.first < windows.last)

    def best_views(self, windows: Windows) -> np.ndarray:
        """For each word in order, the view with most context on its poorer side."""
        window, word = windows.views()
        start, end, at = windows.start[window], windows.end[window], self.words[word]
        low, high = self.bounds(word)
        # A side that reaches the document's edge lacks nothing.
        whole = len(self.ids)
        poorer = np.minimum(
            np.where(start > low, at - start, whole), np.where(end < high, end - at - 1, whole)
        )
        order = np.lexsort((start - end, -poorer, word))
        return order[np.unique(word[order], return_index=True)[1]]
