"""WebAnno TSV 3, as WebAnno and INCEpTION read and write it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kaname.errors import KanameError
from kaname.tagging.document import NONE, Document, from_sentences
from kaname.tagging.formats.request import ReadRequest
from kaname.tagging.formats.spans import WordSpan, apply_spans
from kaname.tagging.scores import Scheme

_STACKED = re.compile(r"(?:\\.|[^|\\])+")
_NUMBERED = re.compile(r"((?:\\.|[^\\])*?)(?:\[(\d+)\])?")
_RESERVED = re.compile(r"[\\\[\]|_;*\t\n\r]|->")
_ROW_ID = re.compile(r"(?P<sentence>\d+)-\d+(?P<subtoken>\.\d+)?")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r"}


def is_webanno(lines: Sequence[str]) -> bool:
    return any(line.lower().startswith("#format=webanno") for line in lines[:3])


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _CONTROLS.get(found[1], found[1]), text)


def _escaped(text: str) -> str:
    letters = {control: letter for letter, control in _CONTROLS.items()}
    return _RESERVED.sub(lambda found: "\\" + letters.get(found[0], found[0]), text)


def _column(lines: Sequence[str], url: str, label: str | None) -> tuple[int, str | None]:
    """Where the feature is, and what to call a span of a layer that has no features."""
    features = [
        (layer.rpartition(".")[2], feature)
        for line in lines
        if line.startswith("#T_SP=")
        for layer, *named in [line.removeprefix("#T_SP=").strip().split("|")]
        for feature in named or [""]
    ]
    wanted = {label.lower()} if label else {"label", "value"}
    matching = [
        n
        for n, (layer, feature) in enumerate(features)
        if wanted & {feature.lower(), layer.lower(), f"{layer}.{feature}".lower(), str(n + 4)}
        or (not label and len(features) == 1)
    ]
    if len(matching) != 1:
        known = ", ".join(f"{layer}.{feature}" for layer, feature in features) or "it has none"
        raise KanameError(f"Say which span feature of {url} to learn, with --label: {known}.")
    layer, feature = features[matching[0]]
    return matching[0] + 3, None if feature else layer


def read(lines: Sequence[str], request: ReadRequest) -> Iterator[Document]:
    """Spans become BIO labels. A subtoken row, such as `1-1.1`, annotates the token above it."""
    url, labelled = request.url, request.labelled
    column, unnamed = _column(lines, url, request.label) if labelled else (2, None)
    sentences: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    spans: dict[tuple[str | None, str], WordSpan] = {}
    word = -1
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if not line.strip() or line[0] == "#":
            continue
        row_id = _ROW_ID.fullmatch(cells[0])
        if len(cells) <= column or not row_id or (row_id["subtoken"] and word < 0):
            raise KanameError(f"{url}, line {number}: not a token's row in WebAnno TSV 3.")
        if not row_id["subtoken"]:
            sentences[row_id["sentence"]].append((_unescaped(cells[2]), NONE))
            word += 1
        for stacked in _STACKED.findall(cells[column]) if labelled else ():
            value, span_id = _NUMBERED.fullmatch(stacked).groups()  # type: ignore[union-attr]
            if value != "_":
                label = unnamed if value == "*" else _unescaped(value)
                key = label, span_id or cells[0]
                span = spans.get(key, WordSpan(word, word, label, 0, is_widened=False))
                spans[key] = span._replace(
                    stop=word + 1,
                    character_count=span.character_count + len(cells[2]),
                    is_widened=span.is_widened or bool(row_id["subtoken"]),
                )
    document = from_sentences(request.name, list(sentences.values()))
    yield apply_spans(document, spans.values(), request.adjustments)


def write(
    document: Document, confidences: Sequence[float], layer: str, label_set: Iterable[str] = ()
) -> str:
    """`label_set` has the labels of the other documents, from which the notation is inferred."""
    text, starts = document.text or "", document.starts or []
    # Offsets count UTF-16 units, as Java does.
    units = [0, *itertools.accumulate(1 + (character > "\uffff") for character in text)]
    cells = ["_\t_"] * len(document.words)
    scheme = Scheme.of([*label_set, *document.labels])
    found = scheme.spans(scheme.ids(document.labels), [0])
    for number, (first, last, kind) in enumerate(zip(*found, strict=True), 1):
        mark = f"[{number}]" if last - first > 1 else ""
        cell = f"{_escaped(scheme.kinds[kind])}{mark}\t{min(confidences[first:last]):.4f}{mark}"
        cells[first:last] = [cell] * (last - first)
    lines = ["#FORMAT=WebAnno TSV 3.3", f"#T_SP={layer}|label|confidence", ""]
    for number, sentence in enumerate(document.by_sentence(), 1):
        ends = {n: starts[n] + len(document.words[n]) for n in sentence}
        shown = text[starts[sentence[0]] : ends[sentence[-1]]]
        lines += ["", "#Text=" + re.sub(r"[\\\t\n\r]", lambda found: _escaped(found[0]), shown)]
        lines += [
            f"{number}-{n - sentence.start + 1}\t{units[starts[n]]}-{units[ends[n]]}\t"
            f"{_escaped(document.words[n])}\t{cells[n]}\t"
            for n in sentence
        ]
    return "\n".join(lines) + "\n"
