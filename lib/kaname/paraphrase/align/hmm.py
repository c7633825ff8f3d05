"""An HMM in each direction, trained by agreement (Liang, Taskar and Klein 2006)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kaname.arrays import Array
from kaname.kernels import at, kernel
from kaname.paraphrase.align import ibm
from kaname.paraphrase.align.bitext import Bitext, Pairs, list_pairs
from kaname.paraphrase.align.chain import Moves, Trellis, forward_backward
from kaname.paraphrase.align.counts import GIVING, SOURCE, TARGET, UNLINKED, Counts, with_totals
from kaname.paraphrase.align.ibm import Lexicon
from kaname.paraphrase.align.links import Links

JUMPS = 201  # from -100 to 100; longer jumps share the outermost weights
FLAT_JUMPS = 0.01
NULL = 0.12
SMOOTHING = 5.0
UNSEEN = 0.1
AGREED_MODEL1_PASSES = 2
MIN_COUNT = 2e-5
MIN_LIFT = 0.3


class Cells(NamedTuple):
    """The live cells of source token t are `first[t] : end[t]`: a target position and a pair."""

    first: Array
    end: Array
    position: Array
    slot: Array


class Expectation(NamedTuple):
    counts: Counts
    likelihood: float
    links: Links


@dataclass(frozen=True)
class Hmm:
    """Each shard starts alone with Model 1 and drops its dead pairs; the rest are exchanged."""

    threshold: float
    stem = 5
    exchanges = 4

    def positions(self, text: Bitext) -> Array:
        return np.arange(JUMPS)

    def start(self, text: Bitext) -> tuple[Pairs, Counts, list[float]]:
        pairs = list_pairs(text)
        counts, _ = ibm.expect(text, pairs, Lexicon.uniform(text, pairs), None, False)
        likelihoods = []
        for _ in range(AGREED_MODEL1_PASSES):
            lexicon = Lexicon.estimate(pairs, counts)
            counts, likelihood = ibm.expect(text, pairs, lexicon, None, True)
            likelihoods.append(likelihood)
        live = counts.pair[:, SOURCE] > MIN_COUNT
        near = 1 / (1 + np.abs(np.arange(JUMPS, dtype=np.float32) - JUMPS // 2 - 0.5))
        counts = counts._replace(
            pair=np.compress(live, counts.pair, 0), position=np.stack([near, near], 1)
        )
        return pairs.select(live), counts, likelihoods

    def improve(
        self, text: Bitext, pairs: Pairs, counts: Counts, exchange: int
    ) -> tuple[Counts, float]:
        return self._expect(text, pairs, counts)[:2]

    def link(self, text: Bitext, pairs: Pairs, counts: Counts) -> Links:
        return self._expect(text, pairs, counts).links

    def _expect(self, text: Bitext, pairs: Pairs, counts: Counts) -> Expectation:
        lexicon = _estimate(pairs, counts)
        cells = _live_cells(text, pairs, lexicon)
        jump = counts.position / (counts.position.sum(0) + 1) + FLAT_JUMPS / JUMPS
        moves = tuple(Moves.of(jump[:, side], text.longest) for side in (SOURCE, TARGET))
        trellises = Trellis.empty(text.longest), Trellis.empty(text.longest)
        pair, source_unlinked, target_unlinked, likelihood, links = _agree(
            text, cells, lexicon, trellises, moves, self.threshold
        )
        jumps = np.stack([side.jump_counts(JUMPS) for side in moves], 1).astype(np.float32)
        counts = with_totals(pairs, pair, source_unlinked, target_unlinked, jumps)
        return Expectation(counts, likelihood, links)


@kernel
def _estimate(pairs: Pairs, counts: Counts) -> Lexicon:
    """Emission weights with the odds of NULL folded in, smoothed towards NULL's own.

    A pair that explains its words clearly worse than NULL does is dead, and gets 0.
    """
    source, target = counts.source, counts.target
    source_null = (source[:, UNLINKED] + UNSEEN) / (counts.unlinked[0, SOURCE] + 1)
    target_null = (target[:, UNLINKED] + UNSEEN) / (counts.unlinked[0, TARGET] + 1)
    table = np.zeros((len(pairs.target), 2), np.float32)
    for word in range(len(source)):
        for slot in range(pairs.start[word], pairs.start[word + 1]):
            other = at(pairs.target[at(slot)])
            taken = counts.pair[at(slot), SOURCE] + SMOOTHING * source_null[word]
            taken /= target[other, GIVING] + SMOOTHING
            given = counts.pair[at(slot), TARGET] + SMOOTHING * target_null[other]
            given /= source[word, GIVING] + SMOOTHING
            if taken * given > MIN_LIFT * source_null[word] * target_null[other]:
                table[at(slot), SOURCE] = (1 - NULL) * taken
                table[at(slot), TARGET] = (1 - NULL) * given
    return Lexicon(
        table, (NULL * source_null).astype(np.float32), (NULL * target_null).astype(np.float32)
    )


@kernel
def _live_cells(text: Bitext, pairs: Pairs, lexicon: Lexicon) -> Cells:
    source, target, occurs, cells = text
    first, end = np.empty(len(source.word), np.int32), np.empty(len(source.word), np.int32)
    position, slot = np.empty(cells + 1, np.int16), np.empty(cells + 1, np.int32)
    slot_of = np.full(len(target.key), -1, np.int32)
    found = 0
    for word in range(len(source.key)):
        for pair in range(pairs.start[word], pairs.start[word + 1]):
            live = lexicon.pair[at(pair), SOURCE] > 0
            slot_of[at(pairs.target[at(pair)])] = pair if live else -1
        for n in range(occurs.start[word], occurs.start[word + 1]):
            first[occurs.token[n]] = found
            opening = target.start[occurs.sentence[n]]
            for token in range(opening, target.start[occurs.sentence[n] + 1]):
                # Always written and kept only if live: a branch here would be a coin toss.
                candidate = slot_of[at(target.word[at(token)])]
                position[at(found)], slot[at(found)] = token - opening, candidate
                found += candidate >= 0
            end[occurs.token[n]] = found
        for pair in range(pairs.start[word], pairs.start[word + 1]):
            slot_of[at(pairs.target[at(pair)])] = -1
    return Cells(first, end, position[:found], slot[:found])


@kernel
def _agree(
    text: Bitext,
    cells: Cells,
    lexicon: Lexicon,
    trellises: tuple[Trellis, ...],
    moves: tuple[Moves, ...],
    threshold: float,
) -> tuple[Array, Array, Array, float, Links]:
    """Count each cell as the product of its posteriors; link it if their mean is high enough."""
    source, target = text.source, text.target
    rows, columns = trellises
    pair_count = np.zeros(len(lexicon.pair))
    source_unlinked, target_unlinked = np.zeros(len(source.key)), np.zeros(len(target.key))
    link_start = np.zeros(len(source.start), np.int32)
    link_source, link_target = np.empty((2, len(cells.slot)), np.int16)
    slot, twin = np.empty((2, len(rows.giver)), np.int32)  # twin: the same cell among the columns
    linked, likelihood = 0, 0.0

    for sentence in range(len(source.start) - 1):
        first_source, first_target = source.start[sentence], target.start[sentence]
        height = source.start[sentence + 1] - first_source
        width = target.start[sentence + 1] - first_target
        live = 0
        columns.start[: width + 2] = 0
        for j in range(height):
            for cell in range(cells.first[first_source + j], cells.end[first_source + j]):
                slot[at(live)] = cells.slot[at(cell)]
                rows.giver[at(live)] = cells.position[at(cell)] + 1
                columns.start[at(cells.position[at(cell)] + 2)] += 1
                live += 1
            rows.start[j + 1] = live
            rows.null_emission[j] = lexicon.source_null[source.word[first_source + j]]
        for i in range(width):
            columns.start[i + 2] += columns.start[i + 1]
            columns.null_emission[i] = lexicon.target_null[target.word[first_target + i]]
        for j in range(height):
            for n in range(rows.start[j], rows.start[j + 1]):
                place = columns.start[at(rows.giver[at(n)])]
                columns.start[at(rows.giver[at(n)])] += 1
                twin[at(n)], columns.giver[at(place)] = place, j + 1
                rows.emission[at(n)] = lexicon.pair[at(slot[at(n)]), SOURCE]
                columns.emission[at(place)] = lexicon.pair[at(slot[at(n)]), TARGET]

        likelihood += forward_backward(rows, height, width, moves[SOURCE])
        likelihood += forward_backward(columns, width, height, moves[TARGET])

        for j in range(height):
            unlinked = 1.0
            for n in range(rows.start[j], rows.start[j + 1]):
                taken, given = rows.posterior[at(n)], columns.posterior[at(twin[at(n)])]
                pair_count[at(slot[at(n)])] += taken * given
                columns.posterior[at(twin[at(n)])] = taken * given
                unlinked -= taken * given
                if taken + given > 2 * threshold:
                    link_source[linked], link_target[linked] = j, rows.giver[n] - 1
                    linked += 1
            source_unlinked[source.word[first_source + j]] += unlinked
        for i in range(width):
            unlinked = 1.0
            for n in range(columns.start[i], columns.start[i + 1]):
                unlinked -= columns.posterior[at(n)]
            target_unlinked[target.word[first_target + i]] += unlinked
        link_start[sentence + 1] = linked

    both_ways = np.empty((len(pair_count), 2), np.float32)
    for pair in range(len(pair_count)):
        both_ways[pair, SOURCE] = both_ways[pair, TARGET] = pair_count[pair]
    links = Links(link_start, link_source[:linked], link_target[:linked])
    return both_ways, source_unlinked, target_unlinked, likelihood, links
