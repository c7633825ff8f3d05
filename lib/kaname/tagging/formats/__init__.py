"""Annotated corpora, in the formats that people keep them in."""

from __future__ import annotations

import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kaname import records
from kaname.compression import plain_name
from kaname.errors import KanameError
from kaname.tables import read_rows
from kaname.tagging.document import NONE, Document, from_text, split_segments
from kaname.tagging.formats import conll, listed, medcollect, webanno
from kaname.tagging.formats.request import ReadRequest
from kaname.tagging.labels import parse_labels
from kaname.tagging.scores import Scheme
from kaname.text import each_line, read_lines

if TYPE_CHECKING:
    from kaname.tagging.settings import PredictSettings, ReaderSettings

MOST_LABELS = 2000
_ANNOTATED = re.compile(r"\.(conll\w*|tsv|iob2?|bio)")
_RECORDS = (".csv", ".xlsx", *records.JSON, *records.PARQUET)


def stem(url: str) -> str:
    return posixpath.splitext(posixpath.basename(plain_name(url)))[0]


def _lines(url: str, encoding: str) -> list[str]:
    return list(each_line(read_lines(url, encoding)))


def _documents(
    url: str,
    encoding: str,
    label: str | None,
    *,
    labelled: bool,
    word: str | None = None,
    adjustments: Counter[str] | None = None,
) -> Iterator[Document]:
    adjustments = Counter() if adjustments is None else adjustments
    request = ReadRequest(url, stem(url), word, label, labelled, adjustments)
    ending = records.suffix(url)
    lines = [] if ending in _RECORDS else _lines(url, encoding)
    if ending in _RECORDS or (ending == ".tsv" and listed.has_header(lines)):
        return listed.read(request, encoding)
    return (webanno.read if webanno.is_webanno(lines) else conll.read)(lines, request)


def _uniquely_named(documents: Iterator[Document]) -> Iterator[Document]:
    seen, name = Counter[str](), ""
    for document in documents:
        if document.first_word:  # a later segment of the document before
            yield document._replace(name=name)
            continue
        name = document.name
        while seen[name]:
            seen[document.name] += 1
            name = f"{document.name}~{seen[document.name]}"
        seen[name] += 1
        if document.words:
            yield document._replace(name=name)


def format_notes(adjustments: Counter[str]) -> list[str]:
    return [f"{description}: {count:,}." for description, count in (+adjustments).items()]


def read_corpus(
    urls: Sequence[str], settings: ReaderSettings, adjustments: Counter[str] | None = None
) -> list[Document]:
    """`adjustments` counts the annotations that could not be read exactly, by description."""
    encoding, label = settings.encoding, settings.label
    adjustments = Counter() if adjustments is None else adjustments
    texts = [url for url in urls if records.suffix(url) == ".txt"]
    tables = (url for url in urls if records.suffix(url) in records.DELIMITED)
    sheets = [url for url in tables if medcollect.is_sheet(read_rows(url, encoding))]
    found = [
        document
        for url in urls
        if not sheets or url not in (*sheets, *texts)
        for document in _documents(
            url, encoding, label, labelled=True, word=settings.word, adjustments=adjustments
        )
    ]
    if sheets:
        raw = [from_text(stem(url), "\n".join(_lines(url, encoding))) for url in texts]
        found += medcollect.annotate(raw, sheets, encoding, label)
    if size := settings.document_sentences:
        found = [part for document in found for part in _cut(document, size)]
    documents = _relabelled(list(_uniquely_named(iter(found))), settings.labels, urls)
    adjustments["Spans split at a sentence boundary"] += _count_split_spans(documents)
    return documents


def _count_split_spans(documents: Sequence[Document]) -> int:
    """Sentences whose first label would otherwise continue the previous sentence's last span."""
    scheme = Scheme.of(label for document in documents for label in document.labels)
    return sum(
        len(scheme.spans(ids, document.sentences).first) - len(scheme.spans(ids, [0]).first)
        for document in documents
        if len(document.sentences) > 1
        for ids in [scheme.ids(document.labels)]
    )


def _cut(document: Document, size: int) -> Iterator[Document]:
    sentences = document.by_sentence()
    for n, first in enumerate(range(0, len(sentences), size), 1):
        own = sentences[first : first + size]
        words = slice(own[0].start, own[-1].stop)
        starts = [sentence.start - words.start for sentence in own]
        yield Document(
            f"{document.name}/{n}", document.words[words], document.labels[words], starts
        )


def _relabelled(
    documents: list[Document], kept: Sequence[str] | None, urls: Sequence[str]
) -> list[Document]:
    if not documents:
        raise KanameError(f"{', '.join(urls[:3])} holds no words.")
    given = {label for document in documents for label in document.labels}
    parsed = parse_labels(given - {"", "_", "o", "0", "-"})
    if not any(label.marker for label in parsed.values()):  # `0` and `-` can be plain labels
        parsed = parse_labels(given - {"", "_", "o"})
    kinds = {label: parsed[label].kind for label in parsed}
    if unknown := sorted(set(kept or ()) - set(kinds.values())):
        known = ", ".join(sorted(set(kinds.values()))[:30])
        raise KanameError(f"The corpus has no label {unknown[0]!r}. It has: {known}.")
    names = {label: label for label, kind in kinds.items() if not kept or kind in kept}
    if not names:
        raise KanameError(
            f"No word in {', '.join(urls[:3])} has a label. Name its column with --label."
        )
    if len(names) > MOST_LABELS:
        raise KanameError(
            f"The corpus has {len(names):,} labels, and the limit is {MOST_LABELS:,}. "
            "Is --label the right column?"
        )
    return [d._replace(labels=[names.get(label, NONE) for label in d.labels]) for d in documents]


def read_texts(
    urls: Sequence[str], settings: PredictSettings, segment_characters: int = sys.maxsize
) -> Iterator[Document]:
    """Documents to be tagged: raw text, or any corpus, whose labels are ignored."""

    def documents(url: str) -> Iterator[Document]:
        ending, name, split = records.suffix(url), stem(url), settings.pretokenized
        if ending in _RECORDS or _ANNOTATED.fullmatch(ending):
            yield from _documents(url, settings.encoding, None, labelled=False, word=settings.word)
        elif settings.per_line:
            for n, line in enumerate(each_line(read_lines(url, settings.encoding)), 1):
                yield from_text(f"{name}:{n}", line, pretokenized=split)
        else:
            lines = each_line(read_lines(url, settings.encoding))
            yield from split_segments(name, lines, segment_characters, pretokenized=split)

    return _uniquely_named(document.placed() for url in urls for document in documents(url))
