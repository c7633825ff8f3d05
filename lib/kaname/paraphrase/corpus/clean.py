"""The stage that drops repeated pairs and cuts the corpus into shards."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa

from kaname.arrays import Array, intern, starts, values
from kaname.exchange import read_block, read_blocks, write_arrays
from kaname.paraphrase.corpus.funnel import Drop
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.paraphrase.shards import CORPUS_ROW_GROUP, shard_limits
from kaname.parquet import write_parquet
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part


def clean(settings: ParaphraseSettings, place: Workplace, tokens: Output) -> Output:
    """Drop repeats, and cut the rest, in order, into shards of equal work."""
    work = np.array(tokens.facts["chunk_work"])
    chunks, digests = tokens.parts[: len(work)], tokens.parts[len(work) :]
    repeats = []
    if settings.deduplicate:
        find = partial(_find_repeats, digests, place.folder)
        for part, saved in place.workers.map(find, range(tokens.facts["buckets"]), "repeats"):
            repeats.append(part)
            work -= saved
    task = partial(_write_shard, chunks, starts(work), repeats, place.folder)
    shards = place.workers.map(task, enumerate(shard_limits(int(work.sum()))), "shards")
    kept = sum(rows for _, rows, _ in shards)
    dropped = Counter(tokens.facts["dropped"])
    dropped[Drop.repeated.name] = tokens.facts["read"] - dropped.total() - kept
    facts = {
        "read": tokens.facts["read"],
        "kept": kept,
        "dropped": {reason.name: dropped[reason.name] for reason in Drop if dropped[reason.name]},
        "first_lines": [line for _, _, line in shards],
        "notes": tokens.facts["notes"],
    }
    return Output([part for part, _, _ in shards], facts)


def _find_repeats(digests: list[Part], folder: str, bucket: int) -> tuple[Part, Array]:
    """For each chunk, its lines that an earlier line equals, and the work that they held."""
    blocks = list(read_blocks(digests, bucket))
    pairs = pa.concat_tables(blocks)
    number, _ = intern(pairs["digest"])
    repeated = np.zeros(len(number), bool)
    repeated[1:] = number[1:] <= np.maximum.accumulate(number)[:-1]
    ends = starts([len(block) for block in blocks])
    lines = np.split(values(pairs["line"])[repeated], starts(repeated)[ends[1:-1]])
    saved = np.diff(starts(values(pairs["work"]) * repeated)[ends])
    return write_arrays(f"{folder}/repeats/{bucket}", lines), saved


def _write_shard(
    chunks: list[Part],
    chunk_start: Array,
    repeats: list[Part],
    folder: str,
    item: tuple[int, tuple[int, int]],
) -> tuple[Part, int, int]:
    shard, (low, high) = item
    pieces = []
    for chunk in np.flatnonzero((chunk_start[:-1] < high) & (chunk_start[1:] > low)).tolist():
        pairs = read_block(chunks[chunk])
        kept = np.ones(len(pairs), bool)
        for block in read_blocks(repeats, chunk):
            kept[np.searchsorted(values(pairs["line"]), values(block["array"]))] = False
        before = chunk_start[chunk] + starts(values(pairs["work"]) * kept)[:-1]
        pieces.append(pairs.filter(kept & (low <= before) & (before < high)).drop_columns("work"))
    table = pa.concat_tables(pieces).combine_chunks()
    options = {"row_group_size": CORPUS_ROW_GROUP, "use_dictionary": False, "compression": "lz4"}
    part = write_parquet(part_url(folder, shard), table, write_statistics=["line"], **options)
    return part, len(table), table["line"][0].as_py()
