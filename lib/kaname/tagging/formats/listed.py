"""Records that each hold lists of words and labels, a text with spans, or one word."""

import ast
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kaname.errors import KanameError
from kaname.records import Record, read_class_names, read_records
from kaname.tagging.document import NONE, Document, from_sentences, from_text
from kaname.tagging.formats.columns import SENTENCE_FIELDS, is_tag, is_text_column
from kaname.tagging.formats.request import ReadRequest
from kaname.tagging.formats.spans import WordSpan, align_span, apply_spans

SAMPLE_RECORDS = 1000
_WORDS = ("words", "tokens", "word", "token", "form")
_LABELS = ("labels", "tags", "ner_tags", "label", "tag", "entities", "spans")
_LIST = re.compile(r"\[.*\]", re.DOTALL)
_QUOTED_LIST = re.compile(r"""\[\s*['"\[{].*\]""")
# NumPy prints an array without commas, and Python would concatenate its adjacent strings.
_LIST_ITEM = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\d+)(\s+(?=['"\d-]))?""")
NumberedRecord = tuple[int, Record]


def has_header(lines: list[str]) -> bool:
    """Whether lines with tabs are a sheet of named fields, and not CoNLL columns."""
    rows = [[cell.strip().lower() for cell in line.split("\t")] for line in lines[:6]]
    has_lists = any(_QUOTED_LIST.match(cell.strip('"')) for row in rows for cell in row)
    return any(
        {"id", "text"} <= head
        or (("document" in head or has_lists) and head & {"text", *_WORDS} and len(head) > 1)
        for head in map(set, rows[:5])
    )


def _first(record: Record, names: Sequence[str]) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def _parse_list(value: Any) -> Any:
    """A cell in JSON, Python or NumPy notation, or with spaces between items. Else unchanged."""
    if not isinstance(value, str):
        return value
    if not _LIST.fullmatch(value):
        return value if _QUOTED_LIST.search(value) else value.split()
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(_LIST_ITEM.sub(lambda m: m[1] + "," * bool(m[2]), value))
    return value


def read(request: ReadRequest, encoding: str) -> Iterator[Document]:
    reader = _RecordReader(request)
    layouts = [[name] for name in (*reader.word_fields, *([] if request.word else ["text"]))]
    optional = [*reader.label_fields, *SENTENCE_FIELDS, "id", "document", "text"]
    records = read_records(request.url, encoding, layouts, optional)
    sample = list(itertools.islice(records, SAMPLE_RECORDS))
    return reader.iter_documents(itertools.chain(sample, records), [record for _, record in sample])


class _RecordReader:
    def __init__(self, request: ReadRequest) -> None:
        self.request = request
        self.word_fields = (request.word.lower(),) if request.word else _WORDS
        self.label_fields = (request.label.lower(),) if request.label else _LABELS
        self.class_names = read_class_names(request.url) if request.labelled else {}

    def iter_documents(
        self, records: Iterator[NumberedRecord], sample: Sequence[Record]
    ) -> Iterator[Document]:
        """`sample` decides what a string in the word field is: a word, a list or a text."""
        cells = [_first(record, self.word_fields) for record in sample]
        strings = [cell for cell in cells if isinstance(cell, str)]
        has_lists = 2 * sum(bool(_LIST.fullmatch(cell)) for cell in strings) > len(strings)
        has_lists |= any(map(_QUOTED_LIST.fullmatch, strings))
        label_cells = (str(self._get_labels(record)).split() for record in sample)
        has_lists |= any(len(labels) > 1 and all(map(is_tag, labels)) for labels in label_cells)
        has_sentences = not has_lists and is_text_column(strings)
        has_word_rows = bool(strings) and not has_lists and not has_sentences
        has_texts = has_sentences and bool(self.request.word)

        def get_title(item: NumberedRecord) -> str:
            line, record = item
            title = _first(record, ("document",) if has_word_rows else ("document", "id"))
            default = self.request.name if has_word_rows else f"{self.request.name}:{line}"
            return default if title in (None, "") else str(title)

        for title, group in itertools.groupby(records, get_title):
            if has_word_rows:
                yield from_sentences(title, self._read_word_rows(list(group)))
                continue
            sentences = []
            for line, record in group:
                words = _first(record, self.word_fields)
                if words is None or (_has_token_objects(words) and "text" in record):
                    words, is_text = record.get("text"), not isinstance(record.get("text"), list)
                else:
                    is_text = has_texts
                if is_text:
                    yield self._read_text(title, words, line, record)
                else:
                    labels = _parse_list(self._get_labels(record))
                    sentences.append(self._zip_labels(_parse_list(words), labels, line, record))
            if sentences:
                yield from_sentences(title, sentences)

    def _build_error(self, line: int, problem: str) -> KanameError:
        return KanameError(f"{self.request.url}, line {line}: {problem}.")

    def _get_labels(self, record: Record) -> Any:
        return _first(record, self.label_fields) if self.request.labelled else None

    def _read_word_rows(self, rows: Sequence[NumberedRecord]) -> list[list[tuple[str, str]]]:
        """A sentence starts at a new id in a sentence field, or else after an empty row."""
        row_step = min((b - a for (a, _), (b, _) in itertools.pairwise(rows)), default=1)
        sentences: list[list[tuple[str, str]]] = [[]]
        previous_id, previous_line = None, 0
        for line, record in rows:
            word, sentence_id = _first(record, self.word_fields), _first(record, SENTENCE_FIELDS)
            if word in (None, ""):
                raise self._build_error(line, "the word is empty")
            if sentence_id is None:
                sentences += [[]] * (line - previous_line > row_step)
            elif sentence_id not in ("", previous_id):
                sentences.append([])
                previous_id = sentence_id
            label = self._get_labels(record)
            labels = None if label is None else [label]
            sentences[-1] += self._zip_labels([word], labels, line, record)
            previous_line = line
        return sentences

    def _zip_labels(
        self, words: Any, labels: Any, line: int, record: Record
    ) -> list[tuple[str, str]]:
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise self._build_error(line, "the words must be a complete list of strings")
        if not self.request.labelled:
            return [(word, NONE) for word in words]
        if not isinstance(labels, list) or len(labels) != len(words):
            fields = " or ".join(self.label_fields)
            raise self._build_error(line, f"expected a label for each word, in {fields}")
        field = next(name for name in self.label_fields if record.get(name) is not None)
        names = self.class_names.get(field, {})
        labels = [names.get(label, label) if isinstance(label, int) else label for label in labels]
        for label in labels:
            if not isinstance(label, str | None):
                problem = (
                    f"{label!r} is not one of the {len(names)} classes of {field}"
                    if names
                    else "give the labels' names, such as B-PER, not numbers"
                )
                raise self._build_error(line, problem)
        return [(word, label or NONE) for word, label in zip(words, labels, strict=True)]

    def _read_text(self, title: str, text: Any, line: int, record: Record) -> Document:
        document = from_text(title, str(text or ""))
        if not self.request.labelled:
            return document
        # doccano writes an empty `label` beside the `entities` of a project with relations.
        values = [_parse_list(record[name]) for name in self.label_fields if name in record]
        if not values:
            raise self._build_error(line, f"expected spans in {' or '.join(self.label_fields)}")
        annotations: Any = next(filter(None, values), [])
        spans = [
            self._parse_span(annotation, document, line)
            for annotation in (annotations if isinstance(annotations, list) else [annotations])
        ]
        return apply_spans(document, spans, self.request.adjustments)

    def _parse_span(self, annotation: Any, document: Document, line: int) -> WordSpan:
        text = document.text or ""
        match annotation:
            case (
                [int(start), int(end), str(label)]
                | {"start_offset": int(start), "end_offset": int(end), "label": str(label)}
                | {"start": int(start), "end": int(end), "label": str(label)}
                | {"start": int(start), "end": int(end), "labels": [str(label)]}
            ):
                if not 0 <= start <= end <= len(text):
                    problem = f"the span {start}-{end} is outside a text of {len(text)} characters"
                    raise self._build_error(line, problem)
                quoted = annotation.get("text") if isinstance(annotation, dict) else None
                if isinstance(quoted, str) and quoted.strip() != text[start:end].strip():
                    problem = f"the span {start}-{end} is {text[start:end]!r}, not {quoted!r}"
                    raise self._build_error(line, f"{problem}. Offsets must count code points")
                return align_span(document, start, end, label.strip())
        raise self._build_error(
            line, f"expected a span [start, end, label], not {annotation!r:.60}"
        )


def _has_token_objects(words: Any) -> bool:
    """Prodigy lists its tokens as objects, beside a text and its spans."""
    return isinstance(words, list) and any(isinstance(word, dict) for word in words)
