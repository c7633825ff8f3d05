"""Equation 1, p(e2|e1) = Σ_f p(e2|f) p(f|e1), for one tile: some rows e1 by a block of e2.

A full product costs the square of a pivot's fan-out. Here only the heavy entries of a pivot, of
which there are at most 1 / cut, name candidates. What the light ones could add has a bound, so
most candidates fall at once, and the others are summed over all their pivots. Nothing is lost.
"""

from typing import NamedTuple

import numpy as np

from kaname.arrays import Array
from kaname.kernels import at, kernel
from kaname.paraphrase.corpus.grammar import FAMILIES
from kaname.paraphrase.phrases.matrix import Block

CUT = 0.25  # of the threshold
# Sums are rounded to 15 decimals, so that 0.05 + 0.05 is at the threshold 0.1 in any order.
PLACES = 1e15
MARGIN = 1e-12


class Found(NamedTuple):
    """Pair n has the `min(shared[n], max_pivots)` next columns in `pivots`, strongest first."""

    phrase: Array
    paraphrase: Array
    probability: Array
    shared: Array
    overlap: Array  # Σ_f sqrt(c(e1, f) c(e2, f))
    pivots: Array


class Heavy(NamedTuple):
    """By column of the e1 block: its e2 with p(e2|f) at or above the cut, and the most below."""

    start: Array
    row: Array
    probability: Array
    lightest: Array


@kernel
def match_columns(own_ids: Array, other_ids: Array) -> Array:
    """For each of the other block's columns, the same pivot's column here, or -1."""
    here = np.full(len(other_ids), -1, np.int32)
    own = other = 0
    while own < len(own_ids) and other < len(other_ids):
        own_id, other_id = own_ids[at(own)], other_ids[at(other)]
        if own_id == other_id:
            here[at(other)] = own
        own += own_id <= other_id
        other += other_id <= own_id
    return here


@kernel
def restrict(own: Block, other: Block) -> Block:
    """The other block with only the pivots that this one has, in this one's columns."""
    here = match_columns(own.pivot_id, other.pivot_id)
    start = np.zeros_like(other.start)
    column = np.empty(len(other.column) + 1, np.int32)
    count = np.empty(len(other.joint) + 1, np.int64)
    size = 0
    for row in range(len(start) - 1):
        for entry in range(other.start[row], other.start[row + 1]):
            column[at(size)] = here[at(other.column[at(entry)])]
            count[at(size)] = other.joint[at(entry)]
            size += column[at(size)] >= 0
        start[row + 1] = size
    return Block(
        start,
        column[:size],
        count[:size],
        other.phrase_total,
        other.category,
        own.pivot_id,
        own.pivot_total,
    )


@kernel
def _heavy(block: Block, cut: float) -> Heavy:
    cursor = np.zeros(len(block.pivot_id) + 2, np.int32)
    lightest = np.zeros(len(block.pivot_id))
    for entry, f in enumerate(block.column):
        given = block.joint[entry] / block.pivot_total[at(f)]
        if given >= cut:
            cursor[at(f + 2)] += 1
        else:
            lightest[at(f)] = max(lightest[at(f)], given)
    for f in range(1, len(cursor)):
        cursor[f] += cursor[f - 1]
    row, probability = np.empty(cursor[-1], np.int32), np.empty(cursor[-1])
    for e2 in range(len(block.start) - 1):
        for entry in range(block.start[e2], block.start[e2 + 1]):
            f = block.column[at(entry)]
            given = block.joint[at(entry)] / block.pivot_total[at(f)]
            if given >= cut:
                row[at(cursor[at(f + 1)])], probability[at(cursor[at(f + 1)])] = e2, given
                cursor[at(f + 1)] += 1
    return Heavy(cursor[:-1], row, probability, lightest)


@kernel
def multiply(
    own: Block,
    rows: tuple[int, int],
    other: Block,
    same_block: bool,
    threshold: float,
    max_pivots: int,
    capacity: int,
) -> Found:
    """The pairs that share a family and reach the threshold. `other` is in `own`'s columns."""
    heavy = _heavy(other, threshold * CUT)
    phrase, paraphrase, shared = np.empty((3, capacity), np.int32)
    probability, overlap = np.empty((2, capacity))
    pivots = np.empty((capacity + 1) * max_pivots + 1, np.int32)
    strength = np.empty(max_pivots + 1)
    partial = np.zeros(len(other.phrase_total))
    candidates = np.empty(len(other.phrase_total) + 1, np.int32)
    own_count = np.zeros(len(own.pivot_id), np.int64)
    found = listed = 0

    for e1 in range(*rows):
        first, end = own.start[e1], own.start[e1 + 1]
        named, slack = 0, 0.0
        for entry in range(first, end):
            f = at(own.column[at(entry)])
            own_count[f] = own.joint[at(entry)]
            slack += own_count[f] * heavy.lightest[f]
            for n in range(heavy.start[f], heavy.start[f + at(1)]):
                e2 = heavy.row[at(n)]
                candidates[at(named)] = e2
                named += partial[at(e2)] == 0
                partial[at(e2)] += own_count[f] * heavy.probability[at(n)]

        needed = (threshold - MARGIN) * own.phrase_total[e1] - slack
        for n in range(named):
            e2 = candidates[at(n)]
            shared_families = FAMILIES[other.category[at(e2)]] & FAMILIES[own.category[e1]]
            hopeless = partial[at(e2)] < needed or shared_families == 0
            partial[at(e2)] = 0
            if hopeless or (same_block and e2 == e1):
                continue
            total, common, agreed = 0.0, 0, 0.0
            entry, last, mine = other.start[at(e2)], other.start[at(e2 + 1)], first
            leaping = last - entry > 8 * (end - first)
            while entry < last:
                if leaping:
                    # A short row against a long one: search for each of its few pivots.
                    if mine == end:
                        break
                    low, high = entry, last
                    while low < high:
                        middle = (low + high) // 2
                        if other.column[at(middle)] < own.column[at(mine)]:
                            low = middle + 1
                        else:
                            high = middle
                    entry, mine = low, mine + 1
                    if entry == last or other.column[at(entry)] != own.column[at(mine - 1)]:
                        continue
                column, count = other.column[at(entry)], other.joint[at(entry)]
                entry += 1
                if own_count[at(column)] == 0:
                    continue
                term = own_count[at(column)] * (count / own.pivot_total[at(column)])
                total += term
                agreed += np.sqrt(float(own_count[at(column)]) * count)
                place = min(common, max_pivots)
                while place > 0 and strength[place - 1] < term:
                    strength[place] = strength[place - 1]
                    pivots[at(listed + place)] = pivots[at(listed + place - 1)]
                    place -= 1
                strength[place], pivots[at(listed + place)] = term, column
                common += 1
            total = np.rint(total / own.phrase_total[e1] * PLACES) / PLACES
            if total >= threshold:
                phrase[found], paraphrase[found], probability[found] = e1, e2, total
                shared[found], overlap[found] = common, agreed
                found, listed = found + 1, listed + min(common, max_pivots)
        for entry in range(first, end):
            own_count[at(own.column[at(entry)])] = 0

    return Found(
        phrase[:found],
        paraphrase[:found],
        probability[:found],
        shared[:found],
        overlap[:found],
        pivots[:listed],
    )
