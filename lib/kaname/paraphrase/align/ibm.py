"""IBM Models 1 and 2 in both directions at once, as GIZA++ trains them under Moses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kaname.arrays import Array
from kaname.kernels import at, inlined, kernel
from kaname.paraphrase.align import symmetrise
from kaname.paraphrase.align.bitext import Bitext, Pairs, list_pairs
from kaname.paraphrase.align.counts import GIVING, SOURCE, TARGET, UNLINKED, Counts, with_totals
from kaname.paraphrase.align.links import Links

FLOOR = np.float32(1e-7)
LAST_POSITION = 100  # later positions, and longer lengths, share the parameters of this one


class Positions(NamedTuple):
    """a(giver's position | own position, giver's length), where position 0 is NULL.

    Both directions are laid out as [side, length, source position, target position], so that a
    sweep over a target sentence reads consecutive floats.
    """

    size: int
    table: Array


class Lexicon(NamedTuple):
    """t(source | target) and t(target | source) for each pair, and t(word | NULL) for each word."""

    pair: Array
    source_null: Array
    target_null: Array

    @staticmethod
    def uniform(text: Bitext, pairs: Pairs) -> Lexicon:
        sizes = (len(pairs.target), 2), len(text.source.key), len(text.target.key)
        return Lexicon(*(np.ones(size, np.float32) for size in sizes))

    @staticmethod
    def estimate(pairs: Pairs, counts: Counts) -> Lexicon:
        return Lexicon(
            _conditional(pairs, counts),
            np.maximum(counts.source[:, UNLINKED] / counts.unlinked[0, SOURCE], FLOOR),
            np.maximum(counts.target[:, UNLINKED] / counts.unlinked[0, TARGET], FLOOR),
        )


@dataclass(frozen=True)
class Ibm2:
    """Exact EM: the shards exchange all their counts after every pass."""

    model1_passes: int = 5
    model2_passes: int = 5
    stem = None

    @property
    def exchanges(self) -> int:
        # The last pass gives the links, and its counts are not needed.
        return self.model1_passes + self.model2_passes - 1

    def positions(self, text: Bitext) -> Array:
        every = np.arange((LAST_POSITION + 1) ** 3).reshape((LAST_POSITION + 1,) * 3)
        size = _table_size(text)
        return every[:size, :size, :size].ravel()

    def start(self, text: Bitext) -> tuple[Pairs, Counts, list[float]]:
        pairs = list_pairs(text)
        counts, _ = expect(text, pairs, Lexicon.uniform(text, pairs), None, False)
        return pairs, counts._replace(position=_no_position_counts(text)), []

    def improve(
        self, text: Bitext, pairs: Pairs, counts: Counts, exchange: int
    ) -> tuple[Counts, float]:
        lexicon = Lexicon.estimate(pairs, counts)
        if exchange >= self.model1_passes:
            return expect(text, pairs, lexicon, _positions(text, counts), False)
        counts, likelihood = expect(text, pairs, lexicon, None, False)
        return counts._replace(position=_no_position_counts(text)), likelihood

    def link(self, text: Bitext, pairs: Pairs, counts: Counts) -> Links:
        best = _best_links(text, pairs, Lexicon.estimate(pairs, counts), _positions(text, counts))
        return symmetrise.grow_diag_final(text.source.start, text.target.start, *best)


def _table_size(text: Bitext) -> int:
    return min(text.longest, LAST_POSITION) + 1


def _no_position_counts(text: Bitext) -> Array:
    return np.zeros((_table_size(text) ** 3, 2), np.float32)


def _positions(text: Bitext, counts: Counts) -> Positions:
    size = _table_size(text)
    table = np.ascontiguousarray(counts.position.T).reshape(2, size, size, size)
    uniform = 1 / np.arange(1, size + 1, dtype=np.float32)[:, None, None]
    for side, giver_axis in ((SOURCE, 2), (TARGET, 1)):
        total = table[side].sum(giver_axis, keepdims=True)
        table[side] = np.where(total > 0, table[side] / np.maximum(total, FLOOR), uniform)
    return Positions(size, np.maximum(table, FLOOR).ravel())


@kernel
def _conditional(pairs: Pairs, counts: Counts) -> Array:
    table = np.empty((len(pairs.target), 2), np.float32)
    for word in range(len(counts.source)):
        own = max(counts.source[word, GIVING], FLOOR)
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            other = max(counts.target[at(pairs.target[at(slot)]), GIVING], FLOOR)
            table[at(slot), SOURCE] = max(counts.pair[at(slot), SOURCE] / other, FLOOR)
            table[at(slot), TARGET] = max(counts.pair[at(slot), TARGET] / own, FLOOR)
    return table


@inlined
def _place(side: int, size: int, length: int, j: int, i: int) -> int:
    """Where a position table, flattened, holds an entry. Positions count from 1."""
    last = size - 1
    return at(((side * size + min(length, last)) * size + min(j, last)) * size + min(i, last))


@inlined
def _prior(position: Positions | None, side: int, length: int, j: int, i: int) -> np.float32:
    """Model 1 has no table. Numba compiles each case apart, so it pays for none."""
    if position is None:
        return np.float32(1)
    return position.table[_place(side, position.size, length, j, i)]


@kernel
def _null_weights(text: Bitext, lexicon: Lexicon, position: Positions | None) -> Array:
    """The weight of NULL as the giver of each target token."""
    source, target = text.source, text.target
    weight = np.empty(len(target.word), np.float32)
    for sentence in range(len(source.start) - 1):
        length = source.start[sentence + 1] - source.start[sentence]
        for token in range(target.start[sentence], target.start[sentence + 1]):
            prior = _prior(position, TARGET, length, 0, token - target.start[sentence] + 1)
            weight[token] = lexicon.target_null[target.word[token]] * prior
    return weight


@kernel
def _column_totals(
    text: Bitext, pairs: Pairs, lexicon: Lexicon, position: Positions | None
) -> Array:
    """The summed weight of all givers, for each target token."""
    source, target, occurs, _ = text
    total = _null_weights(text, lexicon, position)
    row = np.zeros(len(target.key), np.float32)
    for word in range(len(source.key)):
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            row[at(pairs.target[at(slot)])] = lexicon.pair[at(slot), TARGET]
        for n in range(occurs.start[word], occurs.start[word + 1]):
            sentence = occurs.sentence[n]
            j = occurs.token[n] - source.start[sentence] + 1
            length = source.start[sentence + 1] - source.start[sentence]
            first = target.start[sentence]
            for token in range(first, target.start[sentence + 1]):
                prior = _prior(position, TARGET, length, j, token - first + 1)
                total[at(token)] += row[at(target.word[at(token)])] * prior
    return total


@kernel
def expect(
    text: Bitext, pairs: Pairs, lexicon: Lexicon, position: Positions | None, agree: bool
) -> tuple[Counts, float]:
    """One E-step over all pairs: the counts, and the log-likelihood of both directions.

    With `agree`, each cell counts as the product of its two posteriors.
    """
    source, target, occurs, _ = text
    column_share = np.float32(1) / _column_totals(text, pairs, lexicon, position)
    likelihood = -float(np.log(column_share).astype(np.float64).sum())
    pair_count = np.empty_like(lexicon.pair)
    size = 0 if position is None else position.size
    position_count = np.zeros(2 * size**3)
    source_unlinked, target_unlinked = np.zeros(len(source.key)), np.zeros(len(target.key))
    # Two floats a word, in one complex number: the real part is SOURCE's, the other TARGET's.
    weights = lexicon.pair.ravel().view(np.complex64)
    pair_sums = pair_count.ravel().view(np.complex64)
    row = np.zeros(len(target.key), np.complex64)
    row_count = np.zeros(len(target.key), np.complex128)

    for word in range(len(source.key)):
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            row[at(pairs.target[at(slot)])] = weights[at(slot)]
            row_count[at(pairs.target[at(slot)])] = 0
        for n in range(occurs.start[word], occurs.start[word + 1]):
            sentence = occurs.sentence[n]
            j = occurs.token[n] - source.start[sentence] + 1
            source_length = source.start[sentence + 1] - source.start[sentence]
            first = target.start[sentence]
            length = target.start[sentence + 1] - first
            null = lexicon.source_null[word] * _prior(position, SOURCE, length, j, 0)
            total = null
            for i in range(length):
                prior = _prior(position, SOURCE, length, j, i + 1)
                total += row[at(target.word[at(first + i)])].real * prior
            row_share = np.float32(1) / total
            for i in range(length):
                other = at(target.word[at(first + i)])
                taken = row[other].real * _prior(position, SOURCE, length, j, i + 1) * row_share
                given = row[other].imag * _prior(position, TARGET, source_length, j, i + 1)
                given *= column_share[at(first + i)]
                if agree:
                    taken = given = taken * given
                row_count[other] += complex(taken, given)
                if position is not None:
                    position_count[_place(SOURCE, size, length, j, i + 1)] += taken
                    position_count[_place(TARGET, size, source_length, j, i + 1)] += given
            source_unlinked[word] += null * row_share
            if position is not None:
                position_count[_place(SOURCE, size, length, j, 0)] += null * row_share
            likelihood += np.log(total)
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            pair_sums[at(slot)] = row_count[at(pairs.target[at(slot)])]

    null_share = _null_weights(text, lexicon, position) * column_share
    for sentence in range(len(source.start) - 1):
        source_length = source.start[sentence + 1] - source.start[sentence]
        first = target.start[sentence]
        length = target.start[sentence + 1] - first
        for i in range(length):
            share = null_share[first + i]
            target_unlinked[target.word[first + i]] += share
            if position is not None:
                position_count[_place(TARGET, size, source_length, 0, i + 1)] += share
        if position is None:
            likelihood -= source_length * np.log(length + 1) + length * np.log(source_length + 1)
    by_position = np.ascontiguousarray(position_count.reshape(2, -1).T).astype(np.float32)
    counts = with_totals(pairs, pair_count, source_unlinked, target_unlinked, by_position)
    return counts, likelihood


@kernel
def _best_links(
    text: Bitext, pairs: Pairs, lexicon: Lexicon, position: Positions | None
) -> tuple[Array, Array]:
    """Each token's likeliest giver. A tie goes to the earliest, and NULL comes first."""
    source, target, occurs, _ = text
    target_of = np.full(len(source.word), symmetrise.UNLINKED, np.int32)
    source_of = np.full(len(target.word), symmetrise.UNLINKED, np.int32)
    column_best = _null_weights(text, lexicon, position)
    slot_of = np.zeros(len(target.key), np.int64)
    for word in range(len(source.key)):
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            slot_of[pairs.target[slot]] = slot
        for n in range(occurs.start[word], occurs.start[word + 1]):
            sentence = occurs.sentence[n]
            j = occurs.token[n] - source.start[sentence]
            source_length = source.start[sentence + 1] - source.start[sentence]
            first = target.start[sentence]
            length = target.start[sentence + 1] - first
            best = lexicon.source_null[word] * _prior(position, SOURCE, length, j + 1, 0)
            for i in range(length):
                token = at(first + i)
                cell = at(slot_of[at(target.word[token])])
                taken = lexicon.pair[cell, SOURCE] * _prior(position, SOURCE, length, j + 1, i + 1)
                if taken > best:
                    best, target_of[occurs.token[n]] = taken, i
                prior = _prior(position, TARGET, source_length, j + 1, i + 1)
                given = lexicon.pair[cell, TARGET] * prior
                tied = given == column_best[token] and j < source_of[token]
                if given > column_best[token] or tied:
                    column_best[token], source_of[token] = given, j
    return target_of, source_of
