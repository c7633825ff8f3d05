"""The text of many growing token sequences, without decoding each from its start at every step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from kaname.models.ragged import IntArray

Texts = npt.NDArray[np.object_]
REPLACEMENT = "\ufffd"  # what part of a UTF-8 character decodes to


class Detokenizer:
    """Appends each token's own text, and decodes a whole sequence where that may be wrong."""

    def __init__(self, tokenizer: Any, vocabulary_size: int) -> None:
        self._tokenizer = tokenizer
        self._anchor = tokenizer("a", add_special_tokens=False)["input_ids"][-1:]
        self._pieces = np.full(vocabulary_size, "", object)  # a token's text after another token
        self._is_known, self._is_partial = np.zeros((2, vocabulary_size), bool)
        self._is_incremental = bool(tokenizer.is_fast)
        if self._is_incremental:
            self._is_incremental = self._verify(min(vocabulary_size, len(tokenizer)))

    def _verify(self, vocabulary_size: int) -> bool:
        """Some decoders rewrite text across tokens."""
        tokens = np.random.default_rng(0).integers(vocabulary_size, size=(32, 6))
        texts = np.full(len(tokens), "", object)
        for length in range(1, 7):
            texts = self.extend(texts, tokens, np.arange(32), np.full(32, length))
        return texts.tolist() == [self._decode_plainly(row) for row in tokens.tolist()]

    def _decode_plainly(self, ids: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return self._tokenizer.decode(ids, **options)

    def _decode(self, sequences: Sequence[list[int]]) -> list[str]:
        if self._is_incremental:
            return self._tokenizer.backend_tokenizer.decode_batch(sequences)
        return list(map(self._decode_plainly, sequences))

    def extend(self, texts: Texts, tokens: IntArray, rows: IntArray, lengths: IntArray) -> Texts:
        """Return the text of `tokens[row, :length]`, given `texts` without the last token."""
        needs_decode = np.ones(len(rows), bool)
        if self._is_incremental:
            last = tokens[rows, lengths - 1]
            self._load_pieces(np.unique(last[~self._is_known[last]]))
            # A decoder may strip a leading space, or join a token with the bytes before it.
            needs_decode = (texts == "") | self._is_partial[last]
            needs_decode |= np.array([text.endswith(REPLACEMENT) for text in texts], bool)
            texts = texts + self._pieces[last]
        pairs = zip(rows[needs_decode].tolist(), lengths[needs_decode].tolist(), strict=True)
        texts[needs_decode] = np.array(
            self._decode([tokens[r, :n].tolist() for r, n in pairs]), object
        )
        return texts

    def _load_pieces(self, tokens: IntArray) -> None:
        if not len(tokens):
            return
        anchor, *texts = self._decode(
            [self._anchor, *([*self._anchor, t] for t in tokens.tolist())]
        )
        self._pieces[tokens] = np.array([text[len(anchor) :] for text in texts], object)
        self._is_partial[tokens] = [REPLACEMENT in t or not t.startswith(anchor) for t in texts]
        self._is_known[tokens] = True
