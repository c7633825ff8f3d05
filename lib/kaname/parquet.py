"""Parquet parts."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kaname import storage
from kaname.storage import Part


def write_parquet(url: str, table: pa.Table, **options: Any) -> Part:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **{"compression": "zstd", "write_page_checksum": True} | options)
    return storage.write(url, sink.getvalue())


def read_parquet(part: Part, columns: list[str] | None = None) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(part.read()))
    return file.read(columns, use_threads=False).combine_chunks()


def read_all(parts: Iterable[Part], columns: list[str] | None = None) -> pa.Table:
    return pa.concat_tables(read_parquet(part, columns) for part in parts)


def open_parquet(url: str) -> pq.ParquetFile:
    """To read a few row groups, and fetch nothing else."""
    filesystem, path = storage.locate(url)
    with storage.explained("read", url):
        stream = path if storage.is_local(url) else filesystem.open(path, cache_type="none")
        return pq.ParquetFile(stream, pre_buffer=True, page_checksum_verification=True)
