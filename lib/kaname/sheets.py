"""Sheets for people to fill in, whose cells stay text."""

import csv
import io
import itertools
import re
from collections.abc import Sequence

from kaname import storage

# What a spreadsheet would take for a formula, a number or a date.
_MISREAD = re.compile(r"['=+\-@＝＋－＠\d]|(?i:true|false)$")


def write_sheet(url: str, rows: Sequence[Sequence[str]]) -> None:
    """Write cells that a spreadsheet keeps as text. `unguarded` undoes what that takes in CSV."""
    if url.lower().endswith(".xlsx"):
        import openpyxl

        book, saved = openpyxl.Workbook(), io.BytesIO()
        sheet = book.worksheets[0]
        for row in rows:
            sheet.append([text or None for text in row])
        for cell in itertools.chain.from_iterable(sheet.iter_rows()):
            if cell.value:
                cell.data_type, cell.number_format = "s", "@"
        for letter in "ABCDEF"[: len(rows[0])]:
            sheet.column_dimensions[letter].width = 28
        book.save(saved)
        storage.write(url, saved.getvalue())
        return
    written = io.StringIO()
    writer = csv.writer(written, delimiter="\t" if url.lower().endswith(".tsv") else ",")
    writer.writerows([f"'{text}" if _MISREAD.match(text) else text for text in row] for row in rows)
    storage.write(url, written.getvalue().encode("utf-8-sig"))


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _MISREAD.match(text[1:]) else text
