"""Integer sequences of unequal length, stored in one array."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

IntArray = npt.NDArray[np.int64]


def lengths_to_offsets(lengths: Any) -> IntArray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def expand_ranges(starts: Any, lengths: IntArray) -> IntArray:
    """Concatenate `range(start, start + length)` for each pair."""
    offsets = lengths_to_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def split_by_budget(costs: IntArray, budget: int) -> Iterator[slice]:
    """Yield consecutive slices that cost at most `budget`, or hold one element."""
    offsets, start = lengths_to_offsets(costs), 0
    while start < len(costs):
        stop = int(np.searchsorted(offsets, offsets[start] + budget, "right")) - 1
        yield slice(start, start := max(stop, start + 1))


def pad_to_length(array: IntArray, length: int, value: int = 0) -> IntArray:
    return np.concatenate([array, np.full(length - len(array), value)])


class Ragged(NamedTuple):
    values: IntArray
    offsets: IntArray

    @staticmethod
    def from_lists(rows: Sequence[Sequence[int]]) -> "Ragged":
        offsets = lengths_to_offsets([len(row) for row in rows])
        values = np.fromiter(itertools.chain.from_iterable(rows), np.int64, offsets[-1])
        return Ragged(values, offsets)

    @staticmethod
    def from_ranges(values: npt.NDArray[Any], starts: IntArray, lengths: IntArray) -> "Ragged":
        return Ragged(values[expand_ranges(starts, lengths)], lengths_to_offsets(lengths))

    @property
    def starts(self) -> IntArray:
        return self.offsets[:-1]

    @property
    def lengths(self) -> IntArray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def row_indices(self) -> IntArray:
        """The row of each value."""
        return np.repeat(np.arange(self.row_count), self.lengths)

    @property
    def column_indices(self) -> IntArray:
        """The index of each value within its row."""
        return expand_ranges(0, self.lengths)

    def take(self, rows: IntArray | slice) -> "Ragged":
        starts = self.starts[rows]
        return Ragged.from_ranges(self.values, starts, self.offsets[1:][rows] - starts)

    def surround(self, prefix: Sequence[int], suffix: Sequence[int]) -> "Ragged":
        """Add `prefix` and `suffix` to every row."""
        offsets = lengths_to_offsets(self.lengths + len(prefix) + len(suffix))
        values = np.empty(offsets[-1], np.int64)
        values[expand_ranges(offsets[:-1] + len(prefix), self.lengths)] = self.values
        values[offsets[:-1, None] + np.arange(len(prefix))] = prefix
        values[offsets[1:, None] + np.arange(-len(suffix), 0)] = suffix
        return Ragged(values, offsets)

    def to_matrix(self, padding: int, width: int | None = None) -> IntArray:
        is_present = np.arange(width or self.lengths.max(initial=0)) < self.lengths[:, None]
        matrix = np.full(is_present.shape, padding)
        matrix[is_present] = self.values
        return matrix

    def to_binary(self) -> pa.Array:
        """Return each row as bytes that compare and sort as the row does."""
        buffers = None, pa.py_buffer(self.offsets * 4), pa.py_buffer(self.values.astype(">u4"))
        return pa.Array.from_buffers(pa.large_binary(), self.row_count, buffers)

    def count_shared(self, rows: IntArray, others: IntArray, *, suffix: bool = False) -> IntArray:
        """Return the length of the common prefix, or suffix, of each pair of rows."""
        lengths = self.lengths
        counts = np.minimum(lengths[rows], lengths[others])
        pairs, depths = np.repeat(np.arange(len(rows)), counts), expand_ranges(0, counts)
        origins, steps = (self.offsets[1:] - 1, -depths) if suffix else (self.starts, depths)
        first, second = (self.values[origins[each][pairs] + steps] for each in (rows, others))
        np.minimum.at(counts, pairs[first != second], depths[first != second])
        return counts
