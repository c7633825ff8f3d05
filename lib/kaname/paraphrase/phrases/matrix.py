"""The sparse matrix of counts c(phrase, pivot), one block per range of phrases."""

from typing import NamedTuple

import pyarrow as pa

from kaname.arrays import Array, whole
from kaname.exchange import read_arrays, read_block, write_arrays
from kaname.storage import Part


class Block(NamedTuple):
    """Row e has the entries `start[e] : start[e + 1]`, in the order of their columns.

    Rows are in the order of their text and columns in that of their ids, which all blocks share.
    Totals count every extracted pair, including those that the filters took out of the matrix.
    """

    start: Array
    column: Array
    joint: Array
    phrase_total: Array
    category: Array
    pivot_id: Array
    pivot_total: Array


class Labels(NamedTuple):
    phrases: pa.Array
    pivots: pa.Array
    line: Array  # of the corpus, where each phrase was first extracted
    fan_out: Array  # the phrases of each pivot, in all blocks


def write(url: str, block: Block, labels: Labels) -> Part:
    return write_arrays(url, [*block, *labels])


def read(part: Part) -> Block:
    return Block(*read_arrays(part, len(Block._fields)))


def read_label(part: Part, name: str) -> pa.Array:
    return whole(read_block(part, len(Block._fields) + Labels._fields.index(name))["array"])
