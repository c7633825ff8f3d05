"""Conversion of standoff spans to BIO labels."""

import bisect
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kaname.tagging.document import NONE, Document


class WordSpan(NamedTuple):
    start: int
    stop: int
    label: str | None
    character_count: int
    is_widened: bool


def align_span(document: Document, start: int, end: int, label: str) -> WordSpan:
    """The words that overlap the characters from `start` to `end` of `document.text`."""
    offsets, words = document.starts or [], document.words

    def get_word_end(index: int) -> int:
        return offsets[index] + len(words[index])

    first = bisect.bisect_right(range(len(words)), start, key=get_word_end)
    stop = bisect.bisect_left(offsets, end)
    is_widened = first < stop and (offsets[first] < start or get_word_end(stop - 1) > end)
    return WordSpan(first, stop, label, end - start, is_widened)


def apply_spans(
    document: Document, spans: Iterable[WordSpan], adjustments: Counter[str]
) -> Document:
    """Keep the longest of overlapping spans, and join the sentences that a span crosses."""
    labels = [NONE] * len(document.words)
    for span in sorted(spans, key=lambda s: (s.start - s.stop, s.is_widened, -s.character_count)):
        if not span.label or not span.character_count or span.start >= span.stop:
            adjustments["Spans dropped for having no label or no text"] += 1
        elif any(label != NONE for label in labels[span.start : span.stop]):
            adjustments["Spans dropped for overlapping another"] += 1
        else:
            adjustments["Spans widened to whole words"] += span.is_widened
            labels[span.start : span.stop] = [f"I-{span.label}"] * (span.stop - span.start)
            labels[span.start] = f"B-{span.label}"
    sentences = [start for start in document.sentences if not labels[start].startswith("I-")]
    return document._replace(labels=labels, sentences=sentences)
