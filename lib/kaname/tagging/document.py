"""A document as words, and raw text cut into them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

NONE = "O"
_HAN = r"\p{Han}"
_WORD = regex.compile(
    rf"(?V1)([\w--{_HAN}]+(?:(?:[-'’]|(?<=\d)[.,:](?=\d))[\w--{_HAN}]+)*|(?=\S)\X)"
)
_SPACED = regex.compile(r"(\S+)")
_STOPS = frozenset(".!?。！？")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_JAPANESE = regex.compile(rf"([\p{{Hiragana}}\p{{Katakana}}{_HAN}ー々]{{1,1000}})")
_LINE = regex.compile(r"[^\n\r\x85\u2028\u2029]+")


class Document(NamedTuple):
    name: str
    words: list[str]
    labels: list[str]
    sentences: list[int]  # the first word of each
    text: str | None = None  # if it was raw
    starts: list[int] | None = None  # of the words in it
    # A long raw text comes as segments of whole lines. These place one in the whole.
    first_word: int = 0
    first_character: int = 0

    def by_sentence(self) -> list[range]:
        return list(
            itertools.starmap(range, itertools.pairwise([*self.sentences, len(self.words)]))
        )

    def placed(self) -> "Document":
        """Words that came without a text get one, with a sentence on each line."""
        if self.text is not None:
            return self
        text = "\n".join(" ".join(self.words[s.start : s.stop]) for s in self.by_sentence())
        starts = [0, *itertools.accumulate(len(word) + 1 for word in self.words)][:-1]
        return self._replace(text=text, starts=starts)


def from_sentences(name: str, sentences: Sequence[Sequence[tuple[str, str]]]) -> Document:
    """Of words with their labels."""
    sentences = [sentence for sentence in sentences if sentence]
    words, labels = ([pair[n] for s in sentences for pair in s] for n in (0, 1))
    return Document(name, words, labels, [0, *itertools.accumulate(map(len, sentences))][:-1])


def from_text(name: str, text: str, *, pretokenized: bool = False) -> Document:
    words, starts, sentences = list[str](), list[int](), list[int]()
    for line in _LINE.finditer(text):
        chunks = _SPACED.split(line[0]) if pretokenized else _split_line(line[0])
        line_words = chunks[1::2]
        line_starts = list(itertools.accumulate(map(len, chunks), initial=line.start()))[1:-1:2]
        if line_words:
            sentences.append(len(words))
        is_stop = () if pretokenized else map(_STOPS.__contains__, line_words[:-1])
        for index in itertools.compress(itertools.count(), is_stop):
            following = text[line_starts[index] + 1 : line_starts[index] + 3]
            if not line_words[index].isascii() or (following[:1] == " " and following.isupper()):
                sentences.append(len(words) + index + 1)
        words += line_words
        starts += line_starts
    return Document(name, words, [NONE] * len(words), sentences, text, starts)


def split_segments(
    name: str, lines: Iterable[str], min_characters: int, *, pretokenized: bool
) -> Iterator[Document]:
    """Yield one text as consecutive segments, so that it is never in memory whole."""

    def group_lines() -> Iterator[list[str]]:
        group, size = list[str](), 0
        for line in lines:
            if size >= min_characters and line.strip():
                yield group
                group, size = [], 0
            group.append(line)
            size += len(line.strip())
        yield group

    first_word = first_character = 0
    for text in map("\n".join, group_lines()):
        segment = from_text(name, text, pretokenized=pretokenized)
        yield segment._replace(first_word=first_word, first_character=first_character)
        first_word, first_character = (
            first_word + len(segment.words),
            first_character + len(text) + 1,
        )


def join_segments(segments: Sequence[Document]) -> Document:
    return Document(
        segments[0].name,
        [word for segment in segments for word in segment.words],
        [label for segment in segments for label in segment.labels],
        [segment.first_word + word for segment in segments for word in segment.sentences],
        "\n".join(segment.text or "" for segment in segments),
        [segment.first_character + n for segment in segments for n in segment.starts or ()],
    )


def _split_line(line: str) -> list[str]:
    """Return the gaps and the words in turn, with a gap at each end.

    Japanese goes to MeCab. Elsewhere a word is letters and digits, or one other character.
    """
    if not _KANA.search(line):
        return _WORD.split(line)
    from kaname import mecab

    chunks = []
    for index, run in enumerate(_JAPANESE.split(line)):
        if index % 2 == 0:
            chunks += _WORD.split(run)
            continue
        words = mecab.tagger(mecab.PLAIN, None).parse(run).split()
        chunks += [chunk for word in words for chunk in (word, "")][:-1]
    return chunks
