"""Files of named fields: JSON Lines, Parquet, CSV, TSV and sheets."""

import functools
import itertools
import json
import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow.parquet as pq

from kaname.compression import open_bytes, plain_name, seekable
from kaname.errors import KanameError
from kaname.tables import read_rows
from kaname.text import each_line, json_lines, read_lines

JSON = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".xlsx")
Record = dict[str, Any]


def suffix(url: str) -> str:
    return posixpath.splitext(plain_name(url))[1].lower()


def read_records(
    url: str, encoding: str, layouts: Sequence[Collection[str]], optional: Collection[str] = ()
) -> Iterator[tuple[int, Record]]:
    """Each line's number and its fields, which hold all those of some layout.

    The names that the caller knows come back in lower case, and others as they are written.
    """
    known = {name for layout in layouts for name in layout} | set(optional)
    expected = "; or ".join(", ".join(layout) for layout in layouts)

    @functools.lru_cache(1024)
    def folded(name: str) -> str:
        return name.strip().lower() if name.strip().lower() in known else name.strip()

    @functools.lru_cache(1024)
    def fits(names: tuple[str, ...]) -> bool:
        return any(set(layout) <= set(map(folded, names)) for layout in layouts)

    records: Iterator[tuple[int, Record]]
    if suffix(url) in JSON:
        records = enumerate(_json_objects(url, encoding), 1)
    elif suffix(url) in PARQUET:
        records = enumerate(_parquet_rows(url), 1)
    else:
        rows = read_rows(url, encoding)
        header = next((n for n, row in enumerate(rows) if fits(tuple(row))), None)
        if header is None:
            raise KanameError(f"{url} has no header with the columns {expected}.")
        records = _below(rows, header, url)
    for line, record in records:
        if record and not fits(tuple(record)):
            raise KanameError(f"{url}, line {line}: expected the fields {expected}.")
        if record:
            yield line, {folded(name): value for name, value in record.items() if name}


def _json_objects(url: str, encoding: str) -> Iterator[Record]:
    """One on each line, or all in one list."""
    blocks, read = read_lines(url, encoding), []
    for block in blocks:
        read.append(block)
        if first := next(filter(None, (line.as_py().strip() for line in block)), ""):
            break
    else:
        return iter(())
    if first.startswith("["):
        read += blocks
        with suppress(ValueError, RecursionError):
            listed = json.loads("\n".join(each_line(iter(read))))
            if all(isinstance(record, dict) for record in listed):
                return iter(listed)
    return json_lines(itertools.chain(read, blocks), url)


def _parquet_rows(url: str) -> Iterator[Record]:
    with open_bytes(url) as stream:
        for batch in pq.ParquetFile(seekable(stream)).iter_batches():
            yield from batch.to_pylist()


def read_class_names(url: str) -> dict[str, dict[int, str]]:
    """The `ClassLabel` names that `datasets` stores in a Parquet file, by lower-case field."""
    if suffix(url) not in PARQUET:
        return {}
    with open_bytes(url) as stream:
        metadata = pq.read_schema(seekable(stream)).metadata or {}
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    class_names = {}
    for field, feature in features.items():
        match feature:
            case {"names": names} | {"feature": {"names": names}} | [{"names": names}]:
                class_names[field.lower()] = dict(enumerate(names))
    return class_names


def _below(rows: list[list[str]], header: int, url: str) -> Iterator[tuple[int, Record]]:
    names = rows[header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise KanameError(f"{url} has two columns named {twice[0]}.")
    for line, cells in enumerate(rows[header + 1 :], header + 2):
        if any(cells[len(names) :]):
            raise KanameError(f"{url}, line {line}: more cells than the header has columns.")
        if any(cells) and cells != names:
            yield line, dict(zip(names, cells + [""] * len(names), strict=False))
