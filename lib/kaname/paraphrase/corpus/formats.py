"""Readers for each corpus format. All give blocks of `columns.records`."""

import itertools
import math
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kaname import storage
from kaname.compression import decompress_member, open_bytes, plain_name, seekable
from kaname.errors import KanameError
from kaname.files import File, is_corpus
from kaname.paraphrase.corpus import sources, tmx, validation
from kaname.paraphrase.corpus.columns import (
    SAMPLE_ROWS,
    Layout,
    NoColumnsError,
    find_named,
    records,
    split_bitext,
)
from kaname.paraphrase.corpus.funnel import Drop
from kaname.paraphrase.corpus.quoting import split_tsv
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.records import JSON, PARQUET
from kaname.skipped import format_skipped
from kaname.tables import csv_rows, first_sheet
from kaname.text import LineFeed, ended_lines, line_blocks, read_json_values

BLOCK_ROWS = 25_000
_NOT_SEPARATOR = re.compile(r"^\s*\d+\t|\t\|\|\|\t")  # tabs that a bitext may hold
_BY_SUFFIX = (
    {".csv": "csv", ".xlsx": "xlsx", ".tmx": "tmx"}
    | dict.fromkeys(PARQUET, "parquet")
    | dict.fromkeys(JSON, "jsonl")
)


Opener = Callable[[str], AbstractContextManager[IO[bytes]]]


class Reader:
    """Iterates over the records of one file, or of two line-parallel ones."""

    def __init__(self, source: tuple[File, ...], settings: ParaphraseSettings) -> None:
        self.source, self.settings = source, settings
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[pa.Table]:
        urls = tuple(file.url for file in self.source)
        if len(urls) == 1 and plain_name(urls[0]).endswith(".tar"):
            return self._read_tar(urls[0])
        return self._read_group(open_bytes, urls)

    def _read_group(self, open_file: Opener, names: tuple[str, ...]) -> Iterator[pa.Table]:
        with ExitStack() as stack:
            streams = [stack.enter_context(open_file(name)) for name in names]
            if len(names) == 2:
                blocks = self._parallel(streams, names)
            else:
                blocks = self._read(streams[0], plain_name(names[0]), names[0])
            yield from self._validate(blocks, " and ".join(names))

    def _read_tar(self, url: str) -> Iterator[pa.Table]:
        """One pass, except that line-parallel members are read last, each from its own stream."""
        deferred, skipped = {}, []
        with open_bytes(url) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                name = f"{re.split(r'[?]|::', url)[0]}:{member.name}"
                if not is_corpus(member.name):
                    skipped.append(member.name)
                elif sources.may_be_parallel(name, self.settings):
                    deferred[name] = member
                else:
                    try:
                        content = _extract_member(archive, member)
                        yield from self._validate(self._read(content, plain_name(name), name), name)
                    except NoColumnsError:
                        deferred[name] = member
            # The compressed stream's checksum comes after the archive's end.
            while stream.read(1 << 20):
                pass
        open_member = partial(_open_member, url, deferred)

        def peek(names: tuple[str, ...]) -> None:
            next(Reader(self.source, self.settings)._read_group(open_member, names), None)

        groups = sources.group_files(sorted(deferred), self.settings, peek) if deferred else []
        for group in groups:
            yield from self._read_group(open_member, group)
        grouped = set().union(*groups)
        skipped += [member.name for name, member in deferred.items() if name not in grouped]
        if skipped:
            self.notes.append(format_skipped(url, skipped))

    def _validate(self, blocks: Iterator[pa.Table], name: str) -> Iterator[pa.Table]:
        if not self.settings.alignments:  # whose indices count every token
            blocks = validation.strip_line_numbers(blocks, name, self.notes)
        if self.settings.check_languages:
            blocks = validation.orient_sides(blocks, name, self.settings, self.notes)
        return blocks

    def _read(self, stream: IO[bytes], path: str, name: str) -> Iterator[pa.Table]:
        form: str = self.settings.format
        if form == "auto":
            form = _BY_SUFFIX.get(posixpath.splitext(path)[1].lower(), "auto")
        if named := {"tmx": self._tmx, "jsonl": self._jsonl, "parquet": self._parquet}.get(form):
            self._note_no_scores(name)
            return named(stream, name)
        if form == "xlsx":
            return self._delimited(_cells(first_sheet(stream, name)), name)
        if form == "csv":
            lines = ended_lines(stream, name, self.settings.encoding)
            return self._delimited(_cells(csv_rows(lines, name)), name)
        return self._delimited(self._split(stream, name, form), name)

    def _note_no_scores(self, name: str) -> None:
        # A JSON array of arrays reaches this twice.
        note = f"{name} has no JParaCrawl scores, so --min-score drops none of it."
        if self.settings.min_score is not None and note not in self.notes:
            self.notes.append(note)

    def _delimited(self, blocks: Iterator[pa.Array], name: str) -> Iterator[pa.Table]:
        layout, row = None, 0
        for cells in blocks:
            if layout is None:
                layout = Layout.detect(cells, name, self.settings)
                if layout.score is None:
                    self._note_no_scores(name)
                if layout.is_inferred:
                    self.notes.append(
                        f"{name}: read columns {layout.pivot + 1} and {layout.text + 1}, "
                        "as the others hold no text."
                    )
            pairs = layout.pick(cells, row, self.settings.min_score)
            malformed = np.flatnonzero(pc.equal(pairs["dropped"], Drop.malformed.value))
            if len(malformed) > max(len(cells) / 2, 10):
                raise KanameError(
                    f"{name}, line {row + malformed[0] + 1}: this line and most after it do not "
                    f"have {layout.width} columns, as the first ones do."
                )
            row += len(cells)
            yield pairs

    def _split(self, stream: IO[bytes], name: str, form: str) -> Iterator[pa.Array]:
        blocks = line_blocks(stream, name, self.settings.encoding)
        first = list(itertools.islice(blocks, 1))
        if form == "auto" and first:
            head = first[0][:SAMPLE_ROWS].to_pylist()
            tabbed = sum("\t" in _NOT_SEPARATOR.sub("", line).strip() for line in head)
            form = "bitext" if sum("|||" in line for line in head) > tabbed else "tsv"
        blocks = itertools.chain(first, blocks)
        return map(split_bitext, blocks) if form == "bitext" else split_tsv(blocks)

    def _parallel(self, streams: list[IO[bytes]], names: tuple[str, ...]) -> Iterator[pa.Table]:
        self._note_no_scores(names[0])
        feeds = [
            LineFeed(_read_side_lines(stream, name, self.settings.encoding))
            for stream, name in zip(streams, names, strict=True)
        ]
        while True:
            first, second = (feed.take(BLOCK_ROWS) for feed in feeds)
            if len(first) != len(second):
                counts = [feed.count_all() for feed in feeds]
                raise KanameError(
                    f"{names[0]} has {counts[0]:,} lines but {names[1]} has {counts[1]:,}. "
                    "Line-parallel files must have the same number."
                )
            if not len(first):
                return
            yield records(first, second)

    def _named(self, names: list[str], name: str) -> list[str]:
        if places := find_named(names, self.settings, name):
            return [names[place] for place in places]
        wanted = self.settings.columns or self.settings.language_tags
        raise KanameError(
            f"{name} has no columns {' and '.join(wanted)}, only {', '.join(names)}. "
            "Name the two with --columns, the pivot's first."
        )

    def _parquet(self, stream: IO[bytes], name: str) -> Iterator[pa.Table]:
        file = pq.ParquetFile(seekable(stream))
        columns = self._named(file.schema_arrow.empty_table().flatten().column_names, name)
        for batch in file.iter_batches(BLOCK_ROWS, columns=columns):
            yield records(*pa.table(batch).flatten().select(columns).columns)

    def _jsonl(self, stream: IO[bytes], name: str) -> Iterator[pa.Table]:
        items = read_json_values(stream, name, self.settings.encoding)
        leading = []
        for item in items:
            leading.append(item)
            if item:
                break
        items = itertools.chain(leading, items)
        if leading and isinstance(leading[-1], list):
            rows = (list(map(_format_cell, row)) if isinstance(row, list) else [] for row in items)
            return self._delimited(_cells(rows), name)
        return map(_from_pairs, _batched(self._select_fields(items, name)))

    def _select_fields(self, items: Iterator[Any], name: str) -> Iterator[list[str]]:
        columns: list[str] = []
        for number, item in enumerate(items, 1):
            if not isinstance(item, dict):
                raise KanameError(f"{name}, record {number}: not a JSON object, as the first is.")
            fields = _flattened(item)
            if fields and not columns:
                columns = self._named(list(fields), name)
            cells = [fields.get(column) for column in columns or ("", "")]
            if any(isinstance(cell, list | dict) for cell in cells):
                raise KanameError(
                    f"{name}, record {number}: the fields {' and '.join(columns)} must be strings. "
                    "Write one object per sentence pair."
                )
            yield list(map(_format_cell, cells))

    def _tmx(self, stream: IO[bytes], name: str) -> Iterator[pa.Table]:
        pairs = tmx.read_segments(stream, name, self.settings, self.notes)
        return map(_from_pairs, _batched(pairs))


def _extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(member)
    assert content is not None
    return decompress_member(content, member.name, member.size)


@contextmanager
def _open_member(url: str, members: dict[str, tarfile.TarInfo], name: str) -> Iterator[IO[bytes]]:
    with open_bytes(url) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        yield _extract_member(archive, members[name])


def _read_side_lines(stream: IO[bytes], name: str, encoding: str) -> Iterator[pa.Array]:
    """With two files open, an I/O error must be attributed where it is raised."""
    with storage.explained("read", name):
        yield from line_blocks(stream, name, encoding)


def _batched(rows: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    remaining = iter(rows)
    return iter(lambda: list(itertools.islice(remaining, BLOCK_ROWS)), [])


def _cells(rows: Iterable[list[str]]) -> Iterator[pa.Array]:
    return (pa.array(block, pa.list_(pa.string())) for block in _batched(rows))


def _from_pairs(pairs: list[list[str]]) -> pa.Table:
    return records(*(pa.array(side, pa.string()) for side in zip(*pairs, strict=True)))


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """One level of nesting, as in Hugging Face's `{"translation": {"en": ..., "ja": ...}}`."""
    nested = {
        f"{outer}.{inner}": value
        for outer, group in fields.items()
        if isinstance(group, dict)
        for inner, value in group.items()
    }
    return fields | nested


def _format_cell(value: Any) -> str:
    # JSON can spell half a surrogate pair, which is not text. pandas writes NaN for a missing cell.
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else str(value).encode(errors="replace").decode()
