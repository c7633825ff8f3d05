"""The stage that totals the counts, and keeps the part of the phrase table that can be pivoted."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import tally
from kaname.arrays import Array, group, intern, owners, starts, values, whole
from kaname.exchange import read_block, read_bucket, write_blocks
from kaname.kernels import kernel
from kaname.paraphrase.corpus.grammar import BROKEN
from kaname.paraphrase.phrases import matrix
from kaname.run.stages import Output, Workplace
from kaname.storage import Part


def score(min_count: int, place: Workplace, extracted: Output) -> Output:
    shards = len(extracted.parts) // 2
    by_phrase, by_pivot = extracted.parts[:shards], extracted.parts[shards:]
    count = partial(_count_phrases, by_phrase, min_count, place.folder)
    counted = place.workers.map(count, range(extracted.facts["buckets"]), "phrases")
    drafts, questions, figures = zip(*counted, strict=True)
    answers = tally.answer(by_pivot, list(questions), place.workers, f"{place.folder}/answers")
    blocks = place.workers.map(partial(_finish, answers, place.folder), enumerate(drafts), "matrix")
    facts = sum(map(Counter, (*figures, *(more for _, more in blocks))), Counter[str]())
    return Output([part for part, _ in blocks], dict(facts))


def _count_phrases(
    sent: list[Part], min_count: int, folder: str, bucket: int
) -> tuple[Part, Part, dict[str, int]]:
    rows = read_bucket(sent, bucket)
    phrase, phrases = intern(rows["phrase"])
    counts = whole(rows["counts"])
    row_total = np.diff(starts(values(counts.values))[values(counts.offsets)])
    row_start, by_phrase = group(phrase, len(phrases))
    total, category = _vote(row_start, by_phrase, row_total, values(rows["category"]))
    rare, broken = total < min_count, category == BROKEN

    kept = np.flatnonzero(~rare & ~broken)
    kept = kept[values(pc.sort_indices(phrases.take(kept)))]
    rank = np.full(len(phrases), -1)
    rank[kept] = np.arange(len(kept))
    wanted = rank[phrase] >= 0
    entries = rows.select(["pivots", "counts"]).filter(wanted)
    pivot, pivots = intern(pc.list_flatten(entries["pivots"]))
    row = np.repeat(rank[phrase[wanted]], values(pc.list_value_length(entries["pivots"])))
    start, column, count = sum_rows(
        *group(row, len(kept)), pivot, values(pc.list_flatten(entries["counts"])), len(pivots)
    )

    line = values(rows["line"])[by_phrase[row_start[kept]]]
    draft = [
        {
            "phrase": phrases.take(kept),
            "total": total[kept],
            "category": category[kept],
            "line": line,
        },
        {"row": owners(start), "column": column, "count": count},
        {"pivot": pivots},
    ]
    fan_out = np.bincount(column, minlength=len(pivots))
    return (
        write_blocks(f"{folder}/drafts/{bucket}", list(map(pa.table, draft))),
        tally.send(f"{folder}/questions/{bucket}", pivots, fan_out, len(sent)),
        {"phrases": len(phrases), "rare": int(rare.sum()), "broken": int((broken & ~rare).sum())},
    )


@kernel
def _vote(start: Array, rows: Array, row_total: Array, row_category: Array) -> tuple[Array, Array]:
    """Each phrase's count, and the category that it has most often (the lowest, in a tie)."""
    total, category = np.zeros(len(start) - 1, np.int64), np.empty(len(start) - 1, np.uint8)
    votes = np.zeros(256, np.int64)
    for phrase in range(len(total)):
        own = rows[start[phrase] : start[phrase + 1]]
        best = row_category[own[0]]
        for row in own:
            vote = row_category[row]
            total[phrase] += row_total[row]
            votes[vote] += row_total[row]
            if votes[vote] > votes[best] or (votes[vote] == votes[best] and vote < best):
                best = vote
        for row in own:
            votes[row_category[row]] = 0
        category[phrase] = best
    return total, category


@kernel
def sum_rows(
    start: Array, entries: Array, column: Array, count: Array, columns: int
) -> tuple[Array, Array, Array]:
    """Add up the entries of each row that have the same column."""
    summed_start = np.zeros(len(start), np.int64)
    summed_column, summed = np.empty(len(entries), np.int32), np.zeros(len(entries), np.int64)
    place = np.full(columns, -1, np.int64)
    size = 0
    for row in range(len(start) - 1):
        for entry in entries[start[row] : start[row + 1]]:
            if place[column[entry]] < summed_start[row]:
                place[column[entry]], summed_column[size] = size, column[entry]
                size += 1
            summed[place[column[entry]]] += count[entry]
        summed_start[row + 1] = size
    return summed_start, summed_column[:size], summed[:size]


def _finish(
    answers: list[Part], folder: str, item: tuple[int, Part]
) -> tuple[Part, dict[str, int]]:
    """Drop the pivots that have one phrase, as they give no pair, then the phrases with none."""
    bucket, draft = item
    phrases, entries, pivots = (read_block(draft, n) for n in range(3))
    known = tally.receive(pivots["pivot"], answers, bucket)
    shared = np.flatnonzero(known["asked"] > 1)
    shared = shared[np.argsort(known["id"][shared])]
    renumbered = np.full(len(pivots), -1, np.int32)
    renumbered[shared] = np.arange(len(shared))
    row, column = values(entries["row"]), renumbered[values(entries["column"])]
    live = np.flatnonzero(column >= 0)
    live = live[np.argsort(row[live].astype(np.int64) << 32 | column[live])]
    size = np.bincount(row[live], minlength=len(phrases))
    phrases = phrases.filter(size > 0)
    block = matrix.Block(
        starts(size[size > 0]),
        column[live],
        values(entries["count"])[live],
        values(phrases["total"]),
        values(phrases["category"]),
        known["id"][shared],
        known["total"][shared],
    )
    labels = matrix.Labels(
        phrases["phrase"], pivots["pivot"].take(shared), phrases["line"], known["asked"][shared]
    )
    facts = {"pivotable": len(phrases), "entries": len(live)}
    return matrix.write(f"{folder}/{bucket}", block, labels), facts
