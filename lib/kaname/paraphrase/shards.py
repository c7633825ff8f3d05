"""How a corpus is cut into shards. The cuts depend on its sentences, never on the workers."""

import itertools
import math

import numpy as np

from kaname.arrays import Array

# A sentence pair costs about its cells, plus some for each word.
SMALLEST_SHARD, LARGEST_SHARD = 25_000_000, 200_000_000
PREFERRED_SHARDS = 12
CORPUS_ROW_GROUP = 4096


def work_of(source_length: Array, target_length: Array) -> Array:
    return (source_length.astype(np.int64) + 10) * (target_length + 10)


def shard_limits(work: int) -> list[tuple[int, int]]:
    """Each shard's range of cumulative work. Larger shards exchange less, and need more memory."""
    shards = max(min(work // SMALLEST_SHARD, PREFERRED_SHARDS), math.ceil(work / LARGEST_SHARD), 1)
    shards += shards % 2 * (shards > 1)  # few machines have an odd number of cores
    return list(itertools.pairwise(work * n // shards for n in range(shards + 1)))
