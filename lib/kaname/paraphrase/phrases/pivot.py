"""The stage that pivots the matrix and writes the database.

A task owns a block of phrases. It takes them a slice at a time, small enough for its pairs to fit
in memory, and streams every block past that slice. Partial sums never leave the task.
"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kaname.arrays import Array, owners, starts, values
from kaname.paraphrase.phrases import matrix, product, ranking
from kaname.paraphrase.phrases.matrix import Block
from kaname.paraphrase.schema import ROW_GROUP, SCHEMA, SIZES
from kaname.parquet import write_parquet
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part

CELLS_PER_SLICE = 80_000_000  # a pair costs about 5, and 1 for each pivot that it may list
ROWS_PER_PART = 1_000_000


class Written(NamedTuple):
    part: Part
    first_phrase: str
    rows: int
    sizes: list[int]


def pivot(threshold: float, max_pivots: int, place: Workplace, scored: Output) -> Output:
    task = partial(_pivot_block, scored.parts, threshold, max_pivots, place.folder)
    written = [w for ws in place.workers.map(task, range(len(scored.parts)), "blocks") for w in ws]
    if not written:
        written = [_write(part_url(place.folder, 0, 0), SCHEMA.empty_table())]
    sizes = np.sum([w.sizes for w in written], 0).tolist()
    facts: dict[str, Any] = {
        "pairs": sum(w.rows for w in written),
        "sizes": {n: size for n, size in zip(SIZES, sizes, strict=True) if SIZES[n] >= threshold},
        "first_phrases": [w.first_phrase for w in written],
    }
    return Output([w.part for w in written], facts)


def most_pairs(block: Block, fan_out: Array, threshold: float) -> Array:
    """A bound for each phrase: its probabilities sum to 1, and each pair needs a heavy entry."""
    limit = int(1 / max(threshold, 1e-12)) + 1
    reach = np.bincount(owners(block.start), np.minimum(fan_out[block.column] - 1, limit))
    return np.asarray(np.minimum(reach, limit).astype(np.int64))


def _pivot_block(
    blocks: list[Part], threshold: float, max_pivots: int, folder: str, number: int
) -> list[Written]:
    own = matrix.read(blocks[number])
    phrases, pivots, line, fan_out = (
        matrix.read_label(blocks[number], name) for name in matrix.Labels._fields
    )
    bound = starts(most_pairs(own, values(fan_out), threshold))
    written: list[Written] = []
    for first, end in _slices(bound, CELLS_PER_SLICE // (5 + max_pivots)):
        tiles, rows_before = [], 0
        for part in blocks:
            other = product.restrict(own, matrix.read(part))
            capacity = int(bound[end] - bound[first])
            found = product.multiply(
                own, (first, end), other, part == blocks[number], threshold, max_pivots, capacity
            )
            tiles.append(_tile(found, own, other, part, rows_before, max_pivots))
            rows_before += len(other.phrase_total)
        pairs = pa.concat_tables(tiles).combine_chunks()
        del tiles
        phrase = values(pairs["phrase"])
        order = ranking.order(phrase, values(pairs["score"]), values(pairs["tie"]))
        row_start = starts(np.bincount(phrase - first))
        for low, high in _slices(row_start, ROWS_PER_PART):
            rows = pairs.take(order[row_start[low] : row_start[high]])
            table = _spelled_out(rows, own, phrases, pivots, line)
            written.append(_write(part_url(folder, number, len(written)), table))
    return written


def _slices(cumulative: Array, size: int) -> list[tuple[int, int]]:
    """Runs of whole rows that hold about `size` each, and never nothing."""
    pieces = -(-int(cumulative[-1]) // size)
    limits = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], pieces + 1))
    return list(itertools.pairwise(np.unique(limits).tolist()))


def _tile(
    found: product.Found, own: Block, other: Block, part: Part, rows_before: int, max_pivots: int
) -> pa.Table:
    listed = starts(np.minimum(found.shared, max_pivots)).astype(np.int32)
    # Copies, so that the kernel's roomy buffers can go.
    return pa.table(
        {
            "phrase": found.phrase.copy(),
            "paraphrase": matrix.read_label(part, "phrases").take(found.paraphrase),
            "tie": (found.paraphrase + rows_before).astype(np.uint32),
            "probability": found.probability.copy(),
            "pivots": pa.ListArray.from_arrays(listed, found.pivots.copy()),
            "score": ranking.score(found, own, other),
            "paraphrase_count": other.phrase_total[found.paraphrase],
            "paraphrase_line": matrix.read_label(part, "line").take(found.paraphrase),
            "pivot_count": found.shared.copy(),
        }
    )


def _spelled_out(
    rows: pa.Table, own: Block, phrases: pa.Array, pivots: pa.Array, line: pa.Array
) -> pa.Table:
    phrase, listed = values(rows["phrase"]), rows["pivots"].chunk(0)
    total = own.phrase_total[phrase]
    # p(e1) p(e2|e1) is symmetric in the two phrases.
    reverse = values(rows["probability"]) * total / values(rows["paraphrase_count"])
    columns = {name: rows[name] for name in rows.column_names} | {
        "phrase": phrases.take(phrase),
        "pivots": pa.ListArray.from_arrays(listed.offsets, pivots.take(listed.values)),
        "reverse_probability": np.rint(reverse * product.PLACES) / product.PLACES,
        "phrase_count": total,
        "phrase_line": line.take(phrase),
    }
    return pa.table([columns[name] for name in SCHEMA.names], SCHEMA.names).cast(SCHEMA)


def _write(url: str, table: pa.Table) -> Written:
    options = {"row_group_size": ROW_GROUP, "write_statistics": ["phrase"], "use_dictionary": False}
    probability = values(table["probability"])
    return Written(
        write_parquet(url, table, **options),
        table["phrase"][0].as_py() if len(table) else "",
        len(table),
        [int((probability >= least).sum()) for least in SIZES.values()],
    )
