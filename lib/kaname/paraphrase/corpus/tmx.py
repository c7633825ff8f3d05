"""Translation memories in TMX."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import IO
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, iterparse

from kaname.errors import KanameError
from kaname.paraphrase.corpus import languages
from kaname.paraphrase.settings import ParaphraseSettings

MAX_DEPTH = 100
CHUNK_BYTES = 1 << 16
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_MARKUP = {"bpt", "ept", "it", "ph", "ut"}
_BREAK_MARKUP = re.compile(r"(?i)</?(br|p|div|li|t[dhr]|h\d)\b|\\(par|line|tab)\b")
_DECLARED_ENCODING = re.compile(rb"<\?xml[^>]*encoding=[\"'](?!(?i:utf))([\w.-]+)")
# Translation tools export these, literally or as character references, although XML forbids them.
_FORBIDDEN_CHARACTER = re.compile("[\0-\b\v\f\x0e-\x1f\ufffe\uffff]")
_FORBIDDEN_REFERENCE = re.compile(
    r"&#(?:x0*(?i:[0-8bcef]|1[\da-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));"
)


class _SanitizedXml:
    """A text stream in which the control characters that XML forbids are replaced by spaces."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        head = stream.read(CHUNK_BYTES)
        if encoding == "utf-8":  # the default, which a BOM or the XML declaration overrides
            declared = _DECLARED_ENCODING.match(head)
            encoding = declared[1].decode() if declared else json.detect_encoding(head)
        chunks = itertools.chain([head], iter(partial(stream.read, CHUNK_BYTES), b""))
        self._chunks = codecs.iterdecode(chunks, encoding)
        self._pending = ""
        self.replacement_count = 0

    def read(self, size: int) -> str:
        text, self._pending = self._pending + next(self._chunks, ""), ""
        if (start := text.rfind("&", -16)) > 0:  # the reference may end in the next chunk
            text, self._pending = text[:start], text[start:]
        for pattern in (_FORBIDDEN_CHARACTER, _FORBIDDEN_REFERENCE):
            text, count = pattern.subn(" ", text)
            self.replacement_count += count
        return text


def read_segments(
    stream: IO[bytes], name: str, settings: ParaphraseSettings, notes: list[str]
) -> Iterator[list[str]]:
    """Yield the pivot and text of each translation unit, and append any remarks to `notes`."""
    requested_tags = settings.language_tags
    file_tags: set[str] = set()

    @cache
    def select_tags(unit_tags: tuple[str, ...]) -> list[int | None]:
        file_tags.update(unit_tags)
        for requested in requested_tags:
            # Regional variants in different units can share a corpus, but two scripts cannot.
            matches = sorted(tag for tag in file_tags if languages.matches_tag(tag, requested))
            if len({languages.get_script(tag) for tag in matches if "-" in tag}) > 1:
                raise languages.make_variant_error(name, matches)
        return [languages.find_tag(unit_tags, requested, name) for requested in requested_tags]

    source = _SanitizedXml(stream, settings.encoding)
    try:
        for unit in _units(iterparse(source, ("start", "end")), name):
            segments = {
                (variant.get(_XML_LANG) or variant.get("lang", "")).replace("_", "-").lower(): seg
                for variant in unit
                for seg in variant
                if _local(seg) == "seg"
            }
            tags = tuple(segments)
            yield ["" if n is None else _text(segments[tags[n]]) for n in select_tags(tags)]
    except (UnicodeError, LookupError) as error:
        raise KanameError(
            f"Cannot decode {name} ({getattr(error, 'reason', error)}). "
            "Name its encoding with --encoding, such as cp932."
        ) from None
    except DefusedXmlException:
        raise KanameError(f"{name} defines entities, which are never expanded.") from None
    except ParseError as error:
        raise KanameError(f"{name} is not well-formed XML ({error}).") from None
    for requested in requested_tags:
        matches = sorted(tag for tag in file_tags if languages.matches_tag(tag, requested))
        if file_tags and not matches:
            raise KanameError(
                f"{name} has no segments in {requested}, only in {', '.join(sorted(file_tags))}. "
                "Choose two with --lang and --pivot-lang."
            )
        if len(matches) > 1:
            notes.append(f"{name}: read {', '.join(matches)} as one language.")
    if source.replacement_count:
        notes.append(f"{name}: read {source.replacement_count:,} control characters as spaces.")


def _units(events: Iterator[tuple[str, Element]], name: str) -> Iterator[Element]:
    path: list[Element] = []
    for event, element in events:
        if event == "start":
            path.append(element)
            if len(path) > MAX_DEPTH:
                raise KanameError(f"{name} is nested over {MAX_DEPTH} elements deep.")
        elif _local(path.pop()) == "tu" and path:
            yield element
            path[-1].clear()


def _local(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: Element) -> str:
    """Without the source document's own markup. A placeholder or a line break separates words."""
    if _local(element) in _MARKUP:
        is_break = _local(element) == "ph" or _BREAK_MARKUP.search(element.text or "")
        return " " if is_break else ""
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)
