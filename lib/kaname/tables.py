"""Small tables that people make and edit: TSV, CSV and Excel sheets."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

from kaname.compression import open_bytes, plain_name, zip_names
from kaname.errors import KanameError
from kaname.skipped import log_skipped
from kaname.text import MAX_LINE_CHARACTERS, ended_lines

NUMBERED_COLUMNS = 100  # of a sheet keep their place even if they are empty
QUOTED = r'"([^"]|"")*"'


def csv_rows(text: Iterator[str], name: str) -> Iterator[list[str]]:
    """Rows of quoted cells, split at whichever usual separator gives the most regular table."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    head = list(itertools.islice(text, 100))

    def regularity(delimiter: str) -> int:
        widths = [len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1]
        return max(map(widths.count, widths), default=0)

    rows = csv.reader(
        itertools.chain(head, text), delimiter=max("\t,;|", key=regularity), strict=True
    )
    try:
        yield from rows
    except csv.Error as error:
        raise KanameError(f"{name}, line {rows.line_num}: bad CSV ({error}).") from None


def read_rows(url: str, encoding: str = "utf-8") -> list[list[str]]:
    """Cells without outer blanks. A file whose lines hold tabs is TSV, which has no quoting."""
    with open_bytes(url) as stream:
        if plain_name(url).lower().endswith(".xlsx"):
            return first_sheet(stream, url)
        lines = list(ended_lines(stream, url, encoding))
    tabbed = 2 * sum("\t" in line for line in lines) > sum(bool(line.strip()) for line in lines)
    if tabbed and not plain_name(url).lower().endswith(".csv"):
        return [[unquoted(cell.strip()) for cell in line.split("\t")] for line in lines]
    return [[cell.strip() for cell in row] for row in csv_rows(iter(lines), url)]


def first_sheet(stream: IO[bytes], url: str) -> list[list[str]]:
    import openpyxl

    zip_names(stream, url)  # which refuses one that expands too far
    sheets: Any = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
    sheet = sheets[0]
    log_skipped(url, *(other.title for other in sheets[1:] if any(map(any, other.values))))
    sheet.reset_dimensions()  # which take in every cell that was ever formatted
    rows = [
        {n: str(cell).strip() for n, cell in enumerate(row) if cell is not None}
        for row in sheet.values
    ]
    used = {0}.union(*rows)
    columns = sorted(used.union(range(min(max(used), NUMBERED_COLUMNS))))
    return [[row.get(n, "") for n in columns] if row else [] for row in rows]


def unquoted(cell: str) -> str:
    """Spreadsheets quote cells in TSV too."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(QUOTED, cell) else cell
