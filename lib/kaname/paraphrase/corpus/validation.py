"""Repairs and checks the records of one file, whatever its format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, values, whole
from kaname.errors import KanameError
from kaname.paraphrase.corpus import language_id
from kaname.paraphrase.corpus.columns import SAMPLE_ROWS, records
from kaname.paraphrase.settings import ParaphraseSettings

SIDES = ("pivot", "text")
# The pattern of a line number, and how many lines must count up for it not to be text.
_COUNTERS = ((r"^\s*[(\[]?(?P<id>\d{1,15})[.:)\]|,]\s*", 3), (r"^\s*(?P<id>\d{1,15})\s+", 10))
_ID_COLUMN = r"^ *(?P<id>[!-~]*\d[!-~]*)\t"


def strip_line_numbers(
    blocks: Iterator[pa.Table], name: str, notes: list[str]
) -> Iterator[pa.Table]:
    """Remove a line number or an id that starts every line of a side."""
    patterns: dict[str, str] | None = None
    row_count = 0
    for block in blocks:
        if patterns is None:
            sample = block.take(_find_usable_rows(block)[:SAMPLE_ROWS])
            patterns = {s: p for s in SIDES if (p := _detect_numbering(whole(sample[s])))}
            if patterns:
                notes.append(f"{name}: removed the number or id at the start of each line.")
        if len(patterns) == len(SIDES):
            ids = [_extract_ids(whole(block[side]), patterns[side]) for side in SIDES]
            if (row := pc.index(pc.not_equal(*ids), True).as_py()) >= 0:
                raise KanameError(
                    f"{name}, line {row_count + row + 1}: the two sides have the ids {ids[0][row]} "
                    f"and {ids[1][row]}, so they are not parallel. If they are, remove the ids."
                )
        for side, pattern in patterns.items():
            stripped = pc.replace_substring_regex(block[side], pattern, "", max_replacements=1)
            block = block.set_column(SIDES.index(side), side, stripped)
        row_count += len(block)
        yield block


def _extract_ids(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.struct_field(pc.extract_regex(cells, pattern), "id")


def _detect_numbering(cells: pa.Array) -> str | None:
    if len(cells) and not _extract_ids(cells, _ID_COLUMN).null_count:
        return _ID_COLUMN
    for pattern, min_line_count in _COUNTERS:
        ids = _extract_ids(cells, pattern)
        if len(ids) >= min_line_count and not ids.null_count:
            is_consecutive = np.mean(np.diff(values(ids.cast(pa.int64()))) == 1) > 0.8
            if is_consecutive:
                return pattern
    return None


def orient_sides(
    blocks: Iterator[pa.Table], name: str, settings: ParaphraseSettings, notes: list[str]
) -> Iterator[pa.Table]:
    """Swap the sides where they are reversed, and check the languages of the first block."""
    detector = language_id.SwapDetector(settings.pivot_lang, settings.lang)
    usable_count = swapped_count = 0
    for block in blocks:
        if len(rows := _find_usable_rows(block)):
            swapped = np.zeros(len(block), bool)
            usable = block if len(rows) == len(block) else block.take(rows)
            swapped[rows] = detector.find_swapped_rows(*(whole(usable[side]) for side in SIDES))
            if swapped.any():
                pivot, text = (whole(block[side]) for side in SIDES)
                sides = pc.if_else(swapped, text, pivot), pc.if_else(swapped, pivot, text)
                block = records(*sides, block["dropped"])
            if not usable_count:
                sample = block.take(rows[language_id.sample_evenly(len(rows))])
                _check_languages(sample, name, settings)
            usable_count += len(rows)
            swapped_count += int(swapped.sum())
        yield block
    if swapped_count:
        notes.append(
            f"{name}: swapped the sides of {swapped_count:,} of {usable_count:,} pairs, "
            f"which had {settings.lang} where {settings.pivot_lang} was expected."
        )


def _check_languages(sample: pa.Table, name: str, settings: ParaphraseSettings) -> None:
    for side, flag, language in (
        ("text", "--lang", settings.lang),
        ("pivot", "--pivot-lang", settings.pivot_lang),
    ):
        cells = whole(sample[side])
        if mismatch := language_id.find_mismatch(cells, language):
            raise KanameError(
                f"{name}: the side for {flag} {language} holds {mismatch}, such as "
                f"{cells[len(cells) // 2].as_py()[:60]!r}. Name the languages with --lang and "
                "--pivot-lang, or the columns with --columns. To read the file as it is, "
                "pass --set check_languages=false."
            )


def _find_usable_rows(block: pa.Table) -> Array:
    lengths = [values(pc.binary_length(block[side])) for side in SIDES]
    return np.flatnonzero((values(block["dropped"]) == 0) & (np.minimum(*lengths) > 0))
