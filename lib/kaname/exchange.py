"""Arrow tables that tasks hand to each other through storage.

A sender writes one file that holds a block per bucket. The file starts with an index, so the
receiver of a bucket fetches its own block of every file and nothing else.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from kaname import storage
from kaname.arrays import Array, Strings, group, hash_strings, starts, values
from kaname.storage import Part

_ENTRY = struct.Struct("<QQQ")  # start, end, checksum
_FETCHED_AT_ONCE = 32


def write_blocks(url: str, blocks: Sequence[pa.Table], *, codec: str | None = None) -> Part:
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    sink = pa.BufferOutputStream()
    sink.write(bytes(_ENTRY.size * len(blocks)))
    spans = []
    for block in blocks:
        start = sink.tell()
        with pa.ipc.new_stream(sink, block.schema, options=options) as writer:
            writer.write(block)
        spans.append((start, sink.tell()))
    data = memoryview(sink.getvalue()).cast("B")
    for bucket, (start, end) in enumerate(spans):
        checksum = xxhash.xxh3_64_intdigest(data[start:end])
        _ENTRY.pack_into(data, bucket * _ENTRY.size, start, end, checksum)
    return storage.write(url, data)


def cut(table: pa.Table, start: Array) -> list[pa.Table]:
    return [table.slice(first, size) for first, size in zip(start, np.diff(start), strict=False)]


def read_blocks(parts: Sequence[Part], bucket: int) -> Iterator[pa.Table]:
    """One bucket's block from each file, in the order of the files."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for first in range(0, len(parts), _FETCHED_AT_ONCE):
        batch = parts[first : first + _FETCHED_AT_ONCE]
        spans = [(bucket * _ENTRY.size, (bucket + 1) * _ENTRY.size)] * len(batch)
        index = [_ENTRY.unpack(entry) for entry in _fetch(batch, spans)]
        blocks = _fetch(batch, [(start, end) for start, end, _ in index])
        for part, block, (_, _, checksum) in zip(batch, blocks, index, strict=True):
            if xxhash.xxh3_64_intdigest(block) != checksum:
                raise storage.damaged(part.url)
            yield pa.ipc.open_stream(block, options=options).read_all()


def read_bucket(parts: Sequence[Part], bucket: int) -> pa.Table:
    return pa.concat_tables(read_blocks(parts, bucket)).combine_chunks()


def read_block(part: Part, bucket: int = 0) -> pa.Table:
    return read_bucket([part], bucket)


def _fetch(parts: Sequence[Part], spans: Sequence[tuple[int, int]]) -> list[bytes]:
    for part, (start, end) in zip(parts, spans, strict=True):
        if not start < end <= part.size:
            raise storage.damaged(part.url)
    filesystem, _ = storage.locate(parts[0].url)
    paths = [storage.locate(part.url)[1] for part in parts]
    pieces: list[bytes] = filesystem.cat_ranges(paths, *map(list, zip(*spans, strict=True)))
    for part, piece, (start, end) in zip(parts, pieces, spans, strict=True):
        if isinstance(piece, Exception):
            with storage.explained("read", part.url):
                raise piece
        if len(piece) != end - start:
            raise storage.damaged(part.url)
    return pieces


class Route(NamedTuple):
    """Sends each row to the bucket of its key, and puts the buckets' replies back in order."""

    start: Array
    order: Array

    @staticmethod
    def by(keys: pa.Array | Array, buckets: int) -> "Route":
        """Keys are strings, or 64-bit hashes."""
        hashes = keys if isinstance(keys, np.ndarray) else hash_strings(Strings.of(keys))
        bucket = ((hashes >> np.uint64(32)) * np.uint64(buckets)) >> np.uint64(32)
        return Route(*group(bucket, buckets))

    def send(self, url: str, table: pa.Table, *, codec: str | None = None) -> Part:
        rows = pc.take(table, self.order, boundscheck=False)
        return write_blocks(url, cut(rows, self.start), codec=codec)

    def receive(self, replies: Sequence[Part], sender: int) -> dict[str, Array]:
        """A value for each row that was sent, in each column of the replies."""
        table = read_bucket(replies, sender)
        columns = {name: np.empty_like(values(table[name])) for name in table.column_names}
        for name, column in columns.items():
            column[self.order] = values(table[name])
        return columns


def reply(url: str, asked: Sequence[pa.Table], answers: dict[str, Array]) -> Part:
    """Answer the rows of the blocks that a bucket was sent, with one block per sender."""
    return write_blocks(url, cut(pa.table(answers), starts([len(block) for block in asked])))


def write_arrays(url: str, arrays: Sequence[Array | pa.Array]) -> Part:
    return write_blocks(url, [pa.table({"array": array}) for array in arrays])


def read_arrays(part: Part, count: int) -> list[Array]:
    """The first arrays of a file, which must be numeric."""
    return [values(read_block(part, n)["array"]).copy() for n in range(count)]
