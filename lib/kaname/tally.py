"""Exact totals by string key, over more keys than one task could hold.

Tasks send counts, and ask about the keys that they need. A question carries a count of its own,
which is totalled apart.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, intern, values
from kaname.exchange import Route, read_blocks, reply
from kaname.storage import Part
from kaname.workers import Workers


def send(url: str, keys: pa.Array, counts: Array, buckets: int) -> Part:
    table = pa.table({"key": keys, "count": counts.astype(np.int32)})
    return Route.by(keys, buckets).send(url, table, codec="lz4")


def answer(counts: list[Part], questions: list[Part], workers: Workers, folder: str) -> list[Part]:
    """There are as many buckets as files of counts."""
    return workers.map(partial(_answer, counts, questions, folder), range(len(counts)), "totals")


def receive(keys: pa.Array, answers: list[Part], asker: int) -> dict[str, Array]:
    """For each key asked about: a unique `id`, its `total`, and the total of what was `asked`."""
    return Route.by(keys, len(answers)).receive(answers, asker)


def _answer(counts: list[Part], questions: list[Part], folder: str, bucket: int) -> Part:
    blocks = list(read_blocks(questions, bucket))
    asked, counted = pa.concat_tables(blocks), pa.concat_tables(read_blocks(counts, bucket))
    key, keys = intern(asked["key"])
    known = values(pc.index_in(counted["key"], keys).fill_null(len(keys)))
    answers = {
        "id": key.astype(np.int64) | bucket << 32,
        "total": np.bincount(known, values(counted["count"])).astype(np.int64)[key],
        "asked": np.bincount(key, values(asked["count"])).astype(np.int64)[key],
    }
    return reply(f"{folder}/{bucket}", blocks, answers)
