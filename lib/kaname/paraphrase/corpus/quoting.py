"""TSV has no quoting, and a sentence may well be a quotation. Spreadsheets add quotes anyway."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import values
from kaname.tables import QUOTED

MAX_CELL_LINES = 100
_OPEN_CELL = r'(^|\t)"([^"\t]|"")*$'
_INSIDE_CELL = re.compile(r'([^"\t]|"")*')
_CLOSING_CELL = re.compile(r'([^"\t]|"")*"(\t|$)')


def split_tsv(blocks: Iterator[pa.Array]) -> Iterator[pa.Array]:
    """Split blocks of lines into rows of cells, removing the quotes that a spreadsheet added."""
    is_quoted = None
    for cells in _split_rows(blocks):
        if is_quoted is None:
            is_quoted = _detect_quoting(cells.values)
        yield _unquote(cells) if is_quoted else cells


def _split_rows(blocks: Iterator[pa.Array]) -> Iterator[pa.Array]:
    pending = pa.array([], pa.string())
    for block in blocks:
        lines = pa.concat_arrays([pending, block]) if len(pending) else block
        # A cell that opens near the end of a block may close in the next one.
        tail_start = max(len(lines) - MAX_CELL_LINES, 0)
        tail = lines[tail_start:].to_pylist()
        end = len(lines)
        for index in reversed(range(len(tail))):
            if re.search(_OPEN_CELL, tail[index]) and _find_row_end(tail, index) == len(tail):
                end = tail_start + index
        pending = lines[end:]
        if end:
            yield _join_multiline_cells(lines[:end])
    if len(pending):
        yield _join_multiline_cells(pending)


def _find_row_end(lines: list[str], start: int) -> int | None:
    """The index of the line that closes the cell left open in `lines[start]`.

    It is `len(lines)` if the cell is still open at the end, and None if the quote is only text.
    """
    for index in range(start + 1, min(start + MAX_CELL_LINES, len(lines))):
        if closing := _CLOSING_CELL.match(lines[index]):
            if not re.search(_OPEN_CELL, lines[index][closing.end() :]):
                return index
        elif not _INSIDE_CELL.fullmatch(lines[index]):
            return None
    return len(lines) if len(lines) - start <= MAX_CELL_LINES else None


def _join_multiline_cells(lines: pa.Array) -> pa.Array:
    """Join the lines of a quoted cell only where that gives a row of the usual width."""
    cells = pc.split_pattern(lines, "\t")
    widths = values(pc.list_value_length(cells))
    if widths.min() == widths.max():
        return cells
    starts = np.flatnonzero(values(pc.match_substring_regex(lines, _OPEN_CELL))).tolist()
    texts = lines.to_pylist() if starts else []
    spans, previous_end = [], -1
    width_counts = Counter(widths.tolist())
    for start in starts:
        if start > previous_end and (end := _find_row_end(texts, start)) and end < len(texts):
            row = "\n".join(texts[start : end + 1])
            width_counts.subtract(widths[start : end + 1].tolist())
            width_counts[row.count("\t") + 1] += 1
            spans.append((start, end, row))
            previous_end = end
    if not spans:
        return cells
    width = max(width_counts, key=lambda count: (count > 1, width_counts[count]))
    keep = np.ones(len(texts), bool)
    for start, end, row in spans:
        if row.count("\t") + 1 == width:
            texts[start], keep[start + 1 : end + 1] = row, False
    return pc.split_pattern(pa.array(texts, pa.string()).filter(keep), "\t")


def _detect_quoting(cells: pa.Array) -> bool | None:
    """Whether a spreadsheet added the quotes; None if `cells` has no quotes to judge by.

    It encloses every cell that holds a quote, and does so for a reason: inner quotes, which it
    doubles, a line break, a comma, or a setting that quotes all cells.
    """
    has_quote = pc.match_substring(cells, '"')
    if not has_quote.true_count:
        return None
    quoted = cells.filter(has_quote)
    if pc.match_substring_regex(quoted, f"^{QUOTED}$").false_count:
        return False
    unquoted = cells.filter(pc.invert(has_quote))
    return bool(
        pc.match_substring_regex(quoted, r'(?s)^.+"".+$|\n').true_count
        or not pc.match_substring_regex(unquoted, r"\pL").true_count
        or (
            pc.match_substring(quoted, ",").true_count == len(quoted) >= 3
            and not pc.match_substring(unquoted, ",").true_count
        )
    )


def _unquote(cells: pa.Array) -> pa.Array:
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells.values, 1, -1), '""', '"')
    quoted = pc.match_substring_regex(cells.values, f"^{QUOTED}$")
    return pa.ListArray.from_arrays(cells.offsets, pc.if_else(quoted, inner, cells.values))
