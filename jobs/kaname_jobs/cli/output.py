"""What commands print: results on stdout, everything else on stderr."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rich.cells import cell_len

from kaname import storage
from kaname.compression import compressing
from kaname.report.cells import CONTROL_CHARACTERS, cell, numeric_columns, sanitize_text

LONG_TABLE_ROWS = 6


def note(message: str) -> None:
    print(sanitize_text(message), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    print(sanitize_text(text))


def one_line(text: str) -> str:
    return sanitize_text(text).replace("\t", " ").replace("\n", " ")


def print_json(value: Any, indent: int | None = 1) -> None:
    """Escape every control character: `json.dumps` escapes only those below U+0020."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    print(CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    """Columns as wide as their cells, so nothing is cut or wrapped on its way into a pipe."""
    if not rows:
        return
    names = list(rows[0])
    cells = ([one_line(cell(row.get(name))) for name in names] for row in rows)
    texts = [[one_line(name) for name in names], *cells]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    numeric = numeric_columns(rows)
    for line in texts:
        padded = (
            " " * (width - cell_len(text)) + text
            if name in numeric
            else text + " " * (width - cell_len(text))
            for text, width, name in zip(line, widths, names, strict=True)
        )
        print("  ".join(padded).rstrip())


def print_tables(tables: Sequence[dict[str, Any]]) -> None:
    """A report's tables. A long one is cut short, as the page has it whole."""
    for table in tables:
        if rows := table["rows"]:
            shown = rows[:LONG_TABLE_ROWS] if table["long"] else rows
            row_count = f" ({len(shown)} of {len(rows):,} rows)" * (shown != rows)
            print(one_line(table["title"]) + row_count)
            print_table(shown)
            print_text(textwrap.fill(table["text"], 100) + "\n" * bool(table["text"]))


def write_lines(blocks: Iterable[pa.Array], url: str | None) -> None:
    """To a file, which appears whole or not at all, or else to stdout."""
    chunks = (_bytes(lines) for lines in blocks if len(lines))
    if url in (None, "-"):
        if sys.stdout.isatty():  # a pipe gets the exact bytes
            chunks = (memoryview(sanitize_text(str(chunk, "utf-8")).encode()) for chunk in chunks)
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    with storage.writing(url) as raw, compressing(raw, url) as stream:
        for chunk in chunks:
            stream.write(chunk)


def _bytes(lines: pa.Array) -> memoryview:
    ended = pc.binary_join_element_wise(lines, "", "\n")
    return memoryview(ended.buffers()[2])[: pc.sum(pc.binary_length(ended)).as_py()]
