"""Expected counts, which are all there is to an alignment model, and their names across shards."""

from typing import NamedTuple

import numpy as np

from kaname.arrays import Array, mix
from kaname.kernels import at, kernel
from kaname.paraphrase.align.bitext import Bitext, Pairs

# The two columns of a pair's or a position's counts: which side is being generated.
SOURCE, TARGET = 0, 1
# The two columns of a word's counts: as the giver of words on the other side, and as NULL's gift.
GIVING, UNLINKED = 0, 1


class Counts(NamedTuple):
    """Rows of two floats. Every row is a plain sum over sentences, so shards add up."""

    pair: Array
    source: Array
    target: Array
    unlinked: Array  # one row: the sum of each side's UNLINKED column
    position: Array

    def stacked(self) -> Array:
        return np.concatenate(self, dtype=np.float32)

    @staticmethod
    def unstack(rows: Array, text: Bitext, pairs: Pairs) -> Counts:
        sizes = [len(pairs.target), len(text.source.key), len(text.target.key), 1]
        return Counts(*np.split(rows, np.cumsum(sizes)))


@kernel
def with_totals(
    pairs: Pairs, pair: Array, source_unlinked: Array, target_unlinked: Array, position: Array
) -> Counts:
    source = np.zeros((len(source_unlinked), 2))
    target = np.zeros((len(target_unlinked), 2))
    for word in range(len(source)):
        giving = 0.0
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            giving += pair[at(slot), TARGET]
            target[at(pairs.target[at(slot)]), GIVING] += pair[at(slot), SOURCE]
        source[word, GIVING], source[word, UNLINKED] = giving, source_unlinked[word]
    for word in range(len(target)):
        target[word, UNLINKED] = target_unlinked[word]
    unlinked = np.empty((1, 2), np.float32)
    unlinked[0, SOURCE], unlinked[0, TARGET] = source_unlinked.sum(), target_unlinked.sum()
    return Counts(pair, source.astype(np.float32), target.astype(np.float32), unlinked, position)


@kernel
def row_keys(text: Bitext, pairs: Pairs, positions: Array) -> Array:
    """A 64-bit name for each stacked row. Two rows that collide merely share their counts."""
    source, target = text.source.key, text.target.key
    keys = np.empty(len(pairs.target) + len(source) + len(target) + 1 + len(positions), np.uint64)
    row = len(pairs.target)
    for word in range(len(source)):
        keys[row + word] = mix(source[word])
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            keys[at(slot)] = mix(keys[row + word] + target[at(pairs.target[at(slot)])])
    row += len(source)
    for word in range(len(target)):
        keys[row + word] = target[word]
    row += len(target)
    keys[row] = 1
    for n in range(len(positions)):
        keys[row + 1 + n] = mix(np.uint64(positions[n] + 2))
    return keys
