"""Numerals with their counters, from `<num>` markup or found in raw Japanese text."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from kaname import mecab
from kaname.probing.lexicon import Lexicon

_DIGIT = "[0-9０-９〇零一二三四五六七八九十百千万億兆壱弐参]"
NUMERAL = re.compile(rf"(?:[数何幾](?={_DIGIT}))?{_DIGIT}+(?:[.,．，・]{_DIGIT}+)*")
_MARKED = re.compile(
    rf"(?P<numeral>.*?(?:{NUMERAL.pattern}|[数何幾半]|ひと|ふた)[\s{_DIGIT[1:-1]}]*)(?P<counter>.*)"
)
_ELEMENT = re.compile(r"<num(?P<attributes>\s[^<>]*)?>(?P<content>[^<>]*)</num>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?<![^\s"'])([^\s="']+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")
_ATTRIBUTE_NAMES = {"助数辞": "class", "分類": "class", "出現形式": "position", "用法": "usage"}
TAG = re.compile(r"</?num[\s>]", re.IGNORECASE)
WITH_SPACE_AND_PART = r'-O "" -F "%M\\t%f[1]\\n" -U "%M\\t%f[1]\\n" -E "\\s"'
# IPADIC lists 二つ, 一人 and ３月 as words, beside 一番 and 十分, which count nothing.
_IN_ONE_WORD = ("つ", "人", "月")


class Expression(NamedTuple):
    """A numeral from `start`, and its counter from `counter` to `end`."""

    start: int
    counter: int
    end: int
    annotations: dict[str, str]


def from_markup(tagged: str) -> tuple[str, list[Expression]]:
    """The text without its tags. An element with no counter gives an empty one."""
    text, found, done = "", [], 0
    for element in _ELEMENT.finditer(tagged):
        text += tagged[done : element.start()]
        content, done = element["content"], element.end()
        parts = _MARKED.fullmatch(content.rstrip())
        counter, end = parts.span("counter") if parts else (0, 0)
        annotations = {
            _ATTRIBUTE_NAMES.get(name, name.lower()): html.unescape("".join(value))
            for name, *value in _ATTRIBUTE.findall(element["attributes"] or "")
        }
        found.append(Expression(len(text), len(text) + counter, len(text) + end, annotations))
        text += content
    return text + tagged[done:], found


class Finder:
    """A numeral and a counter of the lexicon, where MeCab agrees that they are those."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._counters = lexicon.class_of
        self._longest = max(map(len, self._counters))

    def __call__(self, text: str) -> Iterator[Expression]:
        candidates = [
            (numeral.start(), numeral.end(), ends)
            for numeral in NUMERAL.finditer(text)
            if (ends := self._ends(text, numeral.end()))
        ]
        words = _words(text) if candidates else {}
        bounds = {0, *(end for end, _ in words.values())}
        for start, counter, ends in candidates:
            word_end, part = words.get(start, (0, ""))
            end = next((end for end in ends if end in bounds), None)
            one_word = word_end == end and text[counter:end] in _IN_ONE_WORD and part != "固有名詞"
            if end and (part == "数" or one_word):
                yield Expression(start, counter, end, {})

    def _ends(self, text: str, start: int) -> list[int]:
        ends = range(min(start + self._longest, len(text)), start, -1)
        return [end for end in ends if text[start:end] in self._counters]


def _words(text: str) -> dict[int, tuple[int, str]]:
    """Each word's end and the kind of its part of speech, by its start."""
    words, end = {}, 0
    plain = re.sub(r"[\s\0]", "　", text)  # MeCab skips some spaces, and stops at NUL
    for line in mecab.tagger(WITH_SPACE_AND_PART, None).parse(plain).split("\n"):
        surface, _, part = line.partition("\t")
        words[end] = end + len(surface), part
        end += len(surface)
    return words
