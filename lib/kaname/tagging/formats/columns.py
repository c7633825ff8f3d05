"""What an unnamed column holds, inferred from a sample of its cells."""

import itertools
import re
from collections.abc import Sequence

import regex

from kaname.errors import KanameError
from kaname.tagging.document import NONE
from kaname.tagging.formats.request import ReadRequest
from kaname.tagging.labels import has_span_marker

SENTENCE_FIELDS = ("sentence", "sentence_id", "sentence_idx", "sent_id", "sentence #")
# Three words; two and a final stop; CJK punctuation after a word; or a long unspaced run.
_SENTENCE = regex.compile(
    r"\S \S+ \S|\w \w+[.!?]$|\w[。！？、，]|[\p{Han}\p{Hiragana}\p{Katakana}]{8}|\p{Thai}{20}"
)
_NUMBER = re.compile(r"(\d{1,18})(?:[-.]\d*)?")


def is_tag(cell: str) -> bool:
    return cell == NONE or has_span_marker(cell)


def is_text_column(cells: Sequence[str]) -> bool:
    """Whether most cells are sentences rather than words."""
    return 2 * sum(bool(_SENTENCE.search(cell)) for cell in cells) > len(cells)


def is_counter_column(cells: Sequence[str]) -> bool:
    """Word or sentence numbers: most values are the previous one, one more, or a restart."""
    numbers = [0, *(int(match[1]) for match in map(_NUMBER.fullmatch, cells) if match)]
    if len(numbers) - 1 <= 0.8 * len(cells):
        return False
    steps = [b <= 1 or b - a in (0, 1) for a, b in itertools.pairwise(numbers)]
    return 2 * sum(steps) >= len(steps)


def _is_id_column(cells: Sequence[str]) -> bool:
    """Ids have digits or repeat from row to row, as a document's name does."""
    repeat_count = sum(a == b for a, b in itertools.pairwise(cells))
    digit_count = sum(bool(re.search(r"\d", cell)) for cell in cells)
    return max(digit_count, repeat_count) > 0.7 * len(cells)


def _is_tag_column(cells: Sequence[str]) -> bool:
    return 2 * sum(is_tag(cell) or cell in ("", "_") for cell in cells) > len(cells)


def infer_word_column(
    sample: Sequence[Sequence[str]], label_index: int | None, request: ReadRequest
) -> int:
    """The first column that is not a counter or the labels. Raises if it is not like words."""
    candidates = [
        index
        for index, cells in enumerate(sample)
        if index != label_index and any(cells) and not is_counter_column(cells)
    ]
    advice = "Choose the columns with --word" + " and --label" * request.labelled
    if not candidates:
        raise KanameError(f"{request.url} has no words besides its counters and labels. {advice}.")
    index, *other_indices = candidates
    cells = sample[index]
    if not request.labelled and (texts := [n for n in candidates if is_text_column(sample[n])]):
        if len(texts) == 1 and (texts[0] == index or len(set(cells)) == len(cells)):
            return texts[0]  # rows of an id and a text
        content = "one of several columns of text" if texts[0] == index else "repeated values"
    elif _is_tag_column(cells):
        content = "labels"
    elif is_text_column(cells):
        content = "whole sentences"
    elif _is_id_column(cells) and not all(
        _is_id_column(sample[n]) or _is_tag_column(sample[n]) for n in other_indices
    ):
        content = "ids"
    else:
        return index
    raise KanameError(
        f"{request.url}: column {index + 1} looks like {content} ({cells[0]!r:.40}), "
        f"not one word per row. {advice}."
    )
