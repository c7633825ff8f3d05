"""Flat views of Arrow arrays for kernels, and the grouping that they all need."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from kaname.kernels import at, inlined, kernel

Array = npt.NDArray[Any]


class Strings(NamedTuple):
    """String n is `data[start[n] : start[n + 1]]`."""

    start: Array
    data: Array

    @staticmethod
    def of(column: pa.Array | pa.ChunkedArray) -> "Strings":
        array = whole(column)
        _, offsets, data = array.buffers()
        start = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
        return Strings(frozen(start), frozen(np.frombuffer(data or b"", np.uint8)))

    def to_arrow(self) -> pa.Array:
        if len(self.data) >= 2**31:
            raise OverflowError("An Arrow string array holds less than 2 GiB.")
        buffers = [None, pa.py_buffer(self.start.astype(np.int32)), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.string(), len(self.start) - 1, buffers)


def frozen(array: Array) -> Array:
    """Numba compiles once per mutability, and whether Arrow's memory is mutable varies."""
    array.flags.writeable = False
    return array


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def values(column: pa.Array | pa.ChunkedArray) -> Array:
    return frozen(whole(column).to_numpy(zero_copy_only=False))


def intern(column: pa.Array | pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Number the distinct values in order of appearance: each row's number, and the values."""
    encoded = whole(column).dictionary_encode()
    return values(encoded.indices), encoded.dictionary


def distinct(numbers: Array) -> Array:
    """`np.unique` for numbers from 0, and far quicker where they are nearly in order already."""
    ordered = np.sort(numbers, kind="stable")
    return ordered[np.diff(ordered, prepend=-1) != 0]


def starts(sizes: npt.ArrayLike) -> Array:
    """Where each of some consecutive runs starts, and then where the last one ends."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


def owners(start: Array) -> Array:
    """The run that each element belongs to."""
    return np.repeat(np.arange(len(start) - 1, dtype=np.int32), np.diff(start))


def group(key: Array, groups: int) -> tuple[Array, Array]:
    """A stable counting sort: rows `order[start[k] : start[k + 1]]` have key k."""
    return _group(frozen(key.astype(np.int32, copy=False).view()), groups)


@kernel
def _group(key: Array, groups: int) -> tuple[Array, Array]:
    cursor = np.zeros(groups + 2, np.int64)
    for k in key:
        cursor[at(k + 2)] += 1
    cursor = np.cumsum(cursor)
    order = np.empty(len(key), np.int32)
    for row in range(len(key)):
        order[at(cursor[at(key[row] + 1)])] = row
        cursor[at(key[row] + 1)] += 1
    return cursor[:-1], order


@inlined
def mix(bits: Any) -> Any:
    """Spread every bit of a 64-bit number over all the others, one to one."""
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return bits ^ (bits >> np.uint64(32))


@inlined
def hash_bytes(data: Array, start: int, end: int) -> Any:
    bits = np.uint64(0xCBF29CE484222325)
    for n in range(start, end):
        bits = (bits ^ np.uint64(data[at(n)])) * np.uint64(0x100000001B3)
    return mix(bits)


@kernel
def hash_strings(strings: Strings) -> Array:
    hashes = np.empty(len(strings.start) - 1, np.uint64)
    for n in range(len(hashes)):
        hashes[n] = hash_bytes(strings.data, strings.start[n], strings.start[n + 1])
    return hashes
