"""CoNLL columns, CoNLL-U and CoNLL-U Plus."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from kaname.errors import KanameError
from kaname.tables import QUOTED, unquoted
from kaname.tagging.document import NONE, Document, from_sentences, from_text
from kaname.tagging.formats import columns
from kaname.tagging.formats.request import ReadRequest
from kaname.tagging.labels import has_span_marker

UNIVERSAL = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|#\s*(?:newdoc\b(?:\s*id\s*=)?|begin document)\s*(.*)", re.I)
_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)", re.I)
_COMMENT = re.compile(r"#\s*[\w.-]+(\s+id)?\s*=|#end document", re.I)
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_WORD_NAMES = ("FORM", "WORD", "WORDS", "TOKEN", "TOKENS")
_SENTENCE_NAMES = tuple(name.upper() for name in columns.SENTENCE_FIELDS)
_HEADINGS = {"LABEL", "LABELS", "TAG", "TAGS", "NER", "NER_TAGS", "ENTITY", "POS", *UNIVERSAL[2:]}
Cells = list[str]


def _splitter(data: Sequence[str]) -> Callable[[str], Cells]:
    """Tabs if most lines have them, or else spaces. Quotes are text unless every cell has them."""
    if 2 * sum("\t" in line for line in data) <= len(data):
        return _build_space_splitter(data)
    quoted = all(re.fullmatch(QUOTED, c) for line in data for c in line.split("\t") if c)
    return lambda line: [unquoted(c) if quoted else c.strip(" ") for c in line.split("\t")]


def _split_at_spaces(line: str) -> Cells:
    return re.split(" +", line.strip(" \t"))


def _build_space_splitter(data: Sequence[str]) -> Callable[[str], Cells]:
    """Keep the spaces in a last column such as `B-Job Title`, or CoNLL-U's MISC."""
    rows = [_split_at_spaces(line) for line in data[:1000]]
    is_universal = statistics.mode(map(len, rows)) == len(UNIVERSAL) and all(
        row[0][:1].isdecimal() for row in rows
    )
    tagged_widths = [len(row) for row in rows if len(row) > 1 and columns.is_tag(row[-1])]
    width = len(UNIVERSAL) if is_universal else min(tagged_widths, default=0)
    # Cells after an `O` are further columns, and not part of a label.
    if not is_universal and (not width or any(NONE in row[width - 1 : -1] for row in rows)):
        return _split_at_spaces

    def split(line: str) -> Cells:
        cells = _split_at_spaces(line)
        last = cells[width - 1 :]
        if last and (
            is_universal or (has_span_marker(last[0]) and not any(map(columns.is_tag, last[1:])))
        ):
            return [*cells[: width - 1], " ".join(last)]
        return cells

    return split


class _Layout(NamedTuple):
    split: Callable[[str], Cells]
    width: int
    first: Cells  # the header or the first word; what stands above it is a title
    header: Cells | None
    names: list[str]
    sample: list[Cells]  # the first rows of words, by column
    numbered: bool  # the first column counts the words

    @staticmethod
    def of(lines: Sequence[str], data: Sequence[str], request: ReadRequest) -> "_Layout":
        split = _splitter(data)
        rows = [split(line) for line in data[:1000]]
        [(width, _)] = Counter(map(len, rows)).most_common(1)
        while width > 1 and not any(any(split(line)[width - 1 : width]) for line in data):
            width -= 1  # a separator ends every line
        header = next((row for row in rows[:5] if _is_header(row, request)), None)
        first = header or next((r for r in rows if len(r) >= width and not _is_title(r)), rows[0])
        names = _names(lines, first[:width], bool(header))
        word_rows = [
            row for row in rows[rows.index(first) :] if row != header and len(row) >= width
        ]
        sample = [[row[index] for row in word_rows if any(row)] for index in range(width)]
        numbered = any(map(str.isdecimal, sample[0])) and (
            names[:1] == ["ID"] or columns.is_counter_column(sample[0])
        )
        return _Layout(split, width, first, header, names, sample, numbered)

    def find_column(self, column: str) -> int | None:
        """The index for a name, or for a number from 1."""
        if column.upper() in self.names:
            return self.names.index(column.upper())
        return int(column) - 1 if column.isdecimal() and 1 <= int(column) <= self.width else None

    def describe_columns(self) -> str:
        names = f", or one of {', '.join(self.names)}" if self.names else ""
        return f"Give a number up to {self.width}{names}."

    def fits(self, cells: Cells) -> bool:
        return len(cells) >= self.width and not any(cells[self.width :])

    def is_comment(self, line: str, cells: Cells) -> bool:
        """In plain columns, `#` can also be a word."""
        return line[0] == "#" and (
            self.numbered or not self.fits(cells) or bool(_COMMENT.match(line))
        )

    def is_word(self, cells: Cells) -> bool:
        """Ranges such as 1-2 and empty nodes such as 1.1 are not."""
        return cells != self.header and not (self.numbered and _NOT_A_WORD.fullmatch(cells[0]))


def read(lines: Sequence[str], request: ReadRequest) -> Iterator[Document]:
    data = [x for x in lines if x.strip() and x[0] != "#" and not _NEW_DOCUMENT.match(x)]
    if not data:
        return
    layout, url, name = _Layout.of(lines, data, request), request.url, request.name
    label_index, label_of = (
        _labeller(layout, request) if request.labelled else (None, lambda _: NONE)
    )
    word = _select_word_column(layout, request, label_index)
    layout = layout._replace(numbered=layout.numbered and word > 0)
    has_texts = not request.labelled and columns.is_text_column(layout.sample[word])
    sentence_index = next(
        (layout.names.index(n) for n in _SENTENCE_NAMES if n in layout.names), None
    )
    sentences: list[list[tuple[str, str]]] = [[]]
    title, count, begun, sentence_id = name, 0, False, ""
    for number, line in enumerate(lines, 1):
        cells = layout.split(line)
        begun = begun or cells == layout.first or (layout.numbered and cells[0].isdecimal())
        if mark := _NEW_DOCUMENT.match(" ".join(cells)):
            yield from_sentences(title, sentences)
            count += 1
            sentences, title = [[]], (mark[1] or "").strip() or f"{name}-{count}"
        elif not any(cells):
            sentences.append([])
        elif layout.is_comment(line, cells) or not (begun or line[0] == "#"):
            continue
        elif not layout.fits(cells):
            raise KanameError(
                f"{url}, line {number}: {len(cells)} columns, where most lines have {layout.width}."
                + " Separate columns with tabs if a cell has spaces." * ("\t" not in line)
            )
        elif has_texts and cells != layout.header:
            yield from_text(cells[0] if word else f"{name}:{number}", cells[word])
        elif layout.is_word(cells):
            if sentence_index is not None and cells[sentence_index] not in ("", sentence_id):
                sentence_id = cells[sentence_index]
                sentences.append([])
            sentences[-1].append((cells[word], label_of(cells)))
    yield from_sentences(title, sentences)


def _select_word_column(layout: _Layout, request: ReadRequest, label_index: int | None) -> int:
    name = request.word or next((name for name in _WORD_NAMES if name in layout.names), None)
    if name is None:
        return columns.infer_word_column(layout.sample, label_index, request)
    index = layout.find_column(name)
    if index is None:
        raise KanameError(
            f"{request.url} has no --word column {name!r}. {layout.describe_columns()}"
        )
    if index == label_index:
        raise KanameError(
            f"{request.url}: column {index + 1} would be both the words and the labels. "
            "Choose different columns with --word and --label."
        )
    return index


def _is_header(row: Cells, request: ReadRequest) -> bool:
    upper = {cell.upper() for cell in row}
    word, label = ((name or "").upper() for name in (request.word, request.label))
    if word and not word.isdecimal() and word in upper:
        return True
    return bool(upper & set(_WORD_NAMES) and upper & {*_HEADINGS, label or "LABEL"})


def _is_title(row: Cells) -> bool:
    return " " in row[0] and not any(row[1:])


def _names(lines: Sequence[str], first: Cells, is_header: bool) -> list[str]:
    if declared := next(filter(None, map(_COLUMNS.match, lines[:20])), None):
        return declared[1].upper().split()
    if is_header:
        return [cell.upper() for cell in first]
    return UNIVERSAL if len(first) == len(UNIVERSAL) and first[0][:1] in ("0", "1") else []


def _labeller(layout: _Layout, request: ReadRequest) -> tuple[int | None, Callable[[Cells], str]]:
    """The index of the label column, or None for a feature, and a function that reads a label."""
    url, label = request.url, request.label
    width, header, names = layout.width, layout.header, layout.names
    if width < 2:
        raise KanameError(f"{url} has one column. Put a label after each word, with a tab between.")
    if label is None:
        if names and not header and names != UNIVERSAL and width > 2 + ("ID" in names):
            raise KanameError(
                f"Say which column of {url} to learn, with --label: {', '.join(names)}."
            )
        label = "UPOS" if names == UNIVERSAL else "LABEL" if "LABEL" in names else str(width)
    if (index := layout.find_column(label)) is not None:
        return index, itemgetter(index)
    column, feature = re.fullmatch(r"(?is)(?:(FEATS|MISC)[:./])?(.*)", label).groups()  # type: ignore[union-attr]
    places = [
        names.index(n) for n in ([column.upper()] if column else ["FEATS", "MISC"]) if n in names
    ]
    if not places or label.isdecimal():
        raise KanameError(f"{url} has no column {label!r}. {layout.describe_columns()}")
    # Some treebanks separate features with a space or a semicolon instead of `|`.
    pattern = re.compile(
        rf"(?:^|[|;\s]){re.escape(feature)} ?=([^|]*?)(?=$|\||[;\s][^\s|;=]+=)", re.I
    )
    return (
        None,
        lambda cells: (
            found[1].strip()
            if (found := pattern.search("|".join(cells[n] for n in places)))
            else NONE
        ),
    )


def write(document: Document, confidences: Sequence[float]) -> str:
    """The word is first and the label last, so the file can be corrected and trained on."""
    words = (" ".join(word.split()) or "_" for word in document.words)
    rows = [
        f"{w}\t{c:.4f}\t{x}\n" for w, c, x in zip(words, confidences, document.labels, strict=True)
    ]
    sentences = ("".join(rows[s.start : s.stop]) for s in document.by_sentence())
    return f"# newdoc id = {' '.join(document.name.split())}\n" + "\n".join(sentences) + "\n"
