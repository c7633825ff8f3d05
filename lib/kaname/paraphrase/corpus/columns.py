"""Which cells of a delimited file hold the two languages."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, values
from kaname.errors import KanameError
from kaname.paraphrase.corpus import language_id, languages
from kaname.paraphrase.corpus.funnel import Drop
from kaname.paraphrase.settings import ParaphraseSettings

SAMPLE_ROWS = 1000
HEADER_ROWS = 10  # a title or notes may stand above the header
EXPECTED = (
    "Expected `{0}<TAB>{1}` lines, `{0} ||| {1}` lines, JParaCrawl, two line-parallel files, "
    "or CSV, TMX, JSON Lines or Parquet named by the suffix or by --format."
)
NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_GENERIC_HEADING = re.compile(
    r"(source|target|src|tgt|trg|pivot|paraphrased?|text|sentence|original|translation|"
    r"lang(uage)?|col(umn)?|input|output|原文|訳文)([ _-]?(text|sentence|\d))?"
)


class NoColumnsError(KanameError):
    """The file holds lines, but not pairs."""


def split_bitext(lines: pa.Array) -> pa.Array:
    """Split at ` ||| `, or at a bare `|||` in a line that has no spaced one."""
    spaced = pc.split_pattern(lines, " ||| ")
    bare = pc.equal(pc.list_value_length(spaced), 1)
    return pc.if_else(bare, pc.split_pattern(lines, "|||"), spaced) if bare.true_count else spaced


def records(pivot: pa.Array, text: pa.Array, dropped: Array | None = None) -> pa.Table:
    """What every reader gives: a row per record of the file, usable or not."""
    sides = {"pivot": pivot, "text": text}
    table = {name: side.cast(pa.string()).fill_null("") for name, side in sides.items()}
    return pa.table(
        table | {"dropped": np.zeros(len(text), np.int8) if dropped is None else dropped}
    )


def _heading(cell: str) -> str:
    return cell.strip().strip('"').lower()


def _get_heading_tag(cell: str) -> str:
    words = _GENERIC_HEADING.sub("", _heading(cell)).strip(" _-()")
    return words if re.fullmatch(r"[^\W\d]+([-_]([a-z]{2}|han[st]|latn|cyrl))?", words) else ""


def find_named(
    names: list[str], settings: ParaphraseSettings, file_name: str
) -> tuple[int, int] | None:
    """The indices of the pivot and the paraphrased language among some column names."""
    if settings.columns:
        requested, headings = ([_heading(n) for n in group] for group in (settings.columns, names))
        if all(headings.count(name) == 1 for name in requested):
            return headings.index(requested[0]), headings.index(requested[1])
        return None
    tags = [_get_heading_tag(name.rpartition(".")[2]) for name in names]
    # `en_id` and `ja_id` are ids, unless Indonesia was requested.
    tags = [
        t if t in map(str.lower, settings.language_tags) or t[-3:] != "_id" else "" for t in tags
    ]
    if not {settings.lang, settings.pivot_lang} <= set(map(languages.code, tags)):
        return None
    pivot, text = (languages.find_tag(tags, tag, file_name) for tag in settings.language_tags)
    return None if pivot is None or text is None else (pivot, text)


class Layout(NamedTuple):
    width: int
    pivot: int
    text: int
    score: int | None = None
    header: int = -1  # the header's row; it and all rows above it are dropped
    headings: tuple[str, ...] = ()  # of `pivot` and `text`, which concatenated files repeat
    is_inferred: bool = False  # the columns were chosen by their content

    @staticmethod
    def detect(cells: pa.Array, name: str, settings: ParaphraseSettings) -> Layout:
        rows = [_trimmed(row) for row in cells[:SAMPLE_ROWS].to_pylist()]
        widths = Counter(len(row) for row in rows if row)
        width = max(widths, key=lambda n: (widths[n] * (3 if n > 1 else 1), -n), default=2)
        if width < 2:
            line, row = next((n, row) for n, row in enumerate(rows, 1) if len(row) == 1)
            expected = EXPECTED.format(settings.pivot_lang, settings.lang)
            raise NoColumnsError(f"{name}, line {line}: {row[0][:60]!r} is not a pair. {expected}")
        full = [(n, row) for n, row in enumerate(rows) if len(row) == width]
        scored = width in (4, 5) and (
            2 * sum(bool(re.match(NUMBER, row[-3])) for _, row in full) >= len(full)
        )
        score = width - 3 if scored else None
        for n, row in enumerate(rows[:HEADER_ROWS]):
            if len(row) >= width and (named := find_named(row, settings, name)):
                return Layout(len(row), *named, score, n, tuple(row[i] for i in named))
        is_inferred = False
        if settings.columns:
            if not all(c.isdecimal() and 1 <= int(c) <= width for c in settings.columns):
                raise KanameError(f"{name} has no columns {' and '.join(settings.columns)}.")
            indices = [int(column) - 1 for column in settings.columns]
        elif width == 2 and settings.format != "jparacrawl":
            indices = [0, 1]
        else:
            # The first row may be a header, whose cells are all text.
            columns = [pa.array(c) for c in zip(*(row for _, row in full[1:] or full), strict=True)]
            indices = [n for n, column in enumerate(columns) if not language_id.is_metadata(column)]
            if scored and indices[-2:] == [width - 2, width - 1] and _has_domains(columns[0]):
                indices = indices[-2:][:: -1 if settings.lang == "en" else 1]  # English is first
            elif (
                len(indices) == 2
                and settings.format != "jparacrawl"
                and all(4 * len(columns[n].unique()) >= len(columns[n]) for n in indices)
            ):
                is_inferred = True
            else:
                raise KanameError(
                    f"{name}, line {full[0][0] + 1 if full else 1}: {width} columns, and not "
                    f"JParaCrawl's. Say which hold {settings.pivot_lang} and {settings.lang}, "
                    "as in --columns 1,2."
                )
        header = _find_header(full, indices)
        headings = tuple(rows[header][n] for n in indices) if header >= 0 else ()
        return Layout(width, indices[0], indices[1], score, header, headings, is_inferred)

    def pick(self, cells: pa.Array, first_row: int, min_score: float | None) -> pa.Table:
        start, flat = values(cells.offsets), cells.values
        written = np.concatenate(([0], np.cumsum(values(pc.binary_length(flat)) > 0)))
        width = np.diff(start)

        def column(n: int) -> pa.Array:
            return flat.take(pa.array(start[:-1] + n, mask=width <= n))

        dropped = np.zeros(len(cells), np.int8)
        if min_score is not None and self.score is not None:
            score = column(self.score)
            score = pc.if_else(pc.match_substring_regex(score, NUMBER), score, None)
            low = ~(values(pc.utf8_trim_whitespace(score).cast(pa.float64())) >= min_score)
            dropped[low] = Drop.low_score
        # Spreadsheets pad rows with empty cells; text in an extra cell makes a row ambiguous.
        extra = written[start[1:]] > written[np.minimum(start[:-1] + self.width, start[1:])]
        dropped[extra | (width <= max(self.pivot, self.text))] = Drop.malformed
        dropped[written[start[1:]] == written[start[:-1]]] = Drop.empty
        dropped[: max(self.header + 1 - first_row, 0)] = Drop.header
        pairs = records(column(self.pivot), column(self.text))
        if self.headings:
            matches = map(pc.equal, pairs.columns[:2], self.headings, strict=True)
            dropped[values(pc.and_(*matches))] = Drop.header
        return records(pairs["pivot"], pairs["text"], dropped)


def _has_domains(column: pa.Array) -> bool:
    return language_id.compute_match_rate(column, r"^\s*[!-~]*\s*$") > 0.5


def _find_header(rows: list[tuple[int, list[str]]], text_columns: list[int]) -> int:
    """The index of a header that does not name both languages, or -1. `rows` are indexed."""
    for index, row in reversed(rows[:HEADER_ROWS]):
        if all(_GENERIC_HEADING.fullmatch(_heading(row[n])) for n in text_columns):
            return index
    # A first row with a word above a column of numbers is a header too.
    for n, cell in enumerate(rows[0][1] if len(rows) > 2 else []):
        is_numeric = n not in text_columns and all(re.match(NUMBER, row[n]) for _, row in rows[1:])
        if is_numeric and re.match(r"[^\W\d]", cell):
            return rows[0][0]
    return -1


def _trimmed(row: list[str]) -> list[str]:
    while row and not row[-1].strip():
        row.pop()
    return row
