"""A shard of sentence pairs as integers, laid out for sweeps in the order of source words.

Both aligners visit all the occurrences of one source word together. That word's row of the
translation table is then spread over a small dense array, so no cell needs a hash look-up.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, Strings, group, hash_strings, intern, owners, values, whole
from kaname.kernels import at, kernel

MAX_TOKENS = 1000


class Side(NamedTuple):
    """Sentence n is `word[start[n] : start[n + 1]]`. A word's `key` is the same in every shard."""

    start: Array
    word: Array
    key: Array

    @staticmethod
    def of(sentences: pa.Array | pa.ChunkedArray, stem: int | None) -> Side:
        """Words are cut to `stem` characters, in lower case, or else taken as they are."""
        tokens = pc.split_pattern(whole(sentences), " ")
        word, vocabulary = intern(tokens.values)
        if stem:
            folded = pc.utf8_lower(pc.utf8_normalize(vocabulary, "NFKC"))
            stem_of, vocabulary = intern(pc.utf8_slice_codeunits(folded, 0, stem))
            word = stem_of[word]
        return Side(
            values(tokens.offsets).copy(), word.copy(), hash_strings(Strings.of(vocabulary))
        )


class Occurrences(NamedTuple):
    """Source word w occurs as the tokens `token[start[w] : start[w + 1]]`."""

    start: Array
    token: Array
    sentence: Array


class Bitext(NamedTuple):
    source: Side
    target: Side
    occurrences: Occurrences
    cells: int

    @staticmethod
    def of(source: Side, target: Side) -> Bitext:
        start, token = group(source.word, len(source.key))
        cells = np.diff(source.start).astype(np.int64) @ np.diff(target.start)
        occurrences = Occurrences(start, token, owners(source.start)[token])
        return Bitext(source, target, occurrences, int(cells))

    @property
    def longest(self) -> int:
        return int(max(np.diff(side.start).max() for side in (self.source, self.target)))


class Pairs(NamedTuple):
    """Source word w may translate the words `target[start[w] : start[w + 1]]`."""

    start: Array
    target: Array

    def select(self, wanted: Array) -> Pairs:
        chosen = np.flatnonzero(wanted)
        return Pairs(np.searchsorted(chosen, self.start), self.target[chosen])


@kernel
def list_pairs(text: Bitext) -> Pairs:
    """Every two words that meet in some sentence pair."""
    words = len(text.source.key)
    occurs, target = text.occurrences, text.target
    start = np.zeros(words + 1, np.int64)
    partner = np.empty(text.cells + 1, np.int32)
    last_met = np.full(len(target.key), -1, np.int32)
    found = 0
    for word in range(words):
        for sentence in occurs.sentence[occurs.start[word] : occurs.start[word + 1]]:
            for token in range(target.start[sentence], target.start[sentence + 1]):
                other = target.word[at(token)]
                partner[at(found)] = other
                found += last_met[at(other)] != word
                last_met[at(other)] = word
        start[word + 1] = found
    return Pairs(start, partner[:found])
