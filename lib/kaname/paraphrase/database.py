"""Reads a finished database without Spark, and without loading it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from kaname import storage
from kaname.errors import KanameError
from kaname.paraphrase.corpus import languages
from kaname.paraphrase.corpus.tokenise import Tokeniser
from kaname.parquet import open_parquet
from kaname.results import Results
from kaname.sorted_parquet import SortedParquet
from kaname.storage import Part


@dataclass(frozen=True)
class Paraphrase:
    """A row of the database. docs/paraphrase.md defines the columns."""

    phrase: str
    paraphrase: str
    probability: float
    pivots: list[str]
    score: float
    reverse_probability: float
    phrase_count: int
    paraphrase_count: int
    pivot_count: int
    phrase_line: int
    paraphrase_line: int


@dataclass(frozen=True)
class Example:
    """A tokenised sentence pair of the corpus."""

    line: int
    text: str
    pivot: str


@dataclass(frozen=True)
class Rewrite:
    """A sentence with its tokens `start : end` replaced."""

    start: int
    end: int
    sentence: str
    entry: Paraphrase


class ParaphraseDB(Results):
    def __init__(self, url: str | os.PathLike[str]) -> None:
        super().__init__(url)
        if self.manifest.job != "paraphrase":
            raise KanameError(f"{self.url} is not a paraphrase run.")
        settings = self.manifest.settings
        self.language: str = settings["lang"]
        dictionary = self.stage_parts("dictionary")[0] if settings["user_dictionary"] else None
        # Queries are raw text even where the corpus was not, if there is a tokeniser for them.
        self.tokeniser = Tokeniser(
            self.language,
            self.language in languages.WITHOUT_TOKENISER,
            settings["lowercase"],
            settings["normalize"],
            dictionary,
        )
        first_phrases = self.manifest.stages["pivot"].facts["first_phrases"]
        self._pairs = SortedParquet(self.stage_parts("pivot"), first_phrases, "phrase")

    def __len__(self) -> int:
        return int(self.manifest.stages["pivot"].facts["pairs"])

    def stage_parts(self, stage: str) -> list[Part]:
        record = self.manifest.stages.get(stage)
        if record is None or record.parts is None:
            raise KanameError(
                f"The run at {self.url} did not keep its corpus or links. "
                "Run it again with --keep corpus,links."
            )
        return record.parts

    def lookup(self, phrase: str, top: int | None = None) -> list[Paraphrase]:
        """The paraphrases of some raw or tokenised text, best first. `top=0` gives all."""
        return self.lookup_many([phrase], top)[phrase]

    def lookup_many(
        self, phrases: Iterable[str], top: int | None = None
    ) -> dict[str, list[Paraphrase]]:
        asked = [phrases] if isinstance(phrases, str) else list(dict.fromkeys(phrases))
        tokenised = self.tokeniser(pa.array(asked, pa.string()))[0].to_pylist()
        found = {}
        # In sorted order, each row group is decoded once.
        for tokens, phrase in sorted(zip(tokenised, asked, strict=True)):
            entries = (self._entries(spelling, top) for spelling in self._spellings(phrase, tokens))
            found[phrase] = next(filter(None, entries), [])
        return {phrase: found[phrase] for phrase in asked}

    def _spellings(self, phrase: str, tokens: str) -> Iterator[str]:
        typed = " ".join(phrase.split())
        already_cut = " " in typed or self.manifest.settings["pretokenized"]
        yield from (typed, tokens) if already_cut else (tokens, typed)
        # Inside a sentence, MeCab may have cut the phrase otherwise than it does alone.
        yield from self.tokeniser.alternatives(tokens)

    def _entries(self, tokens: str, top: int | None) -> list[Paraphrase]:
        if top is not None and top < 0:
            raise KanameError(f"top must be 0 (for all) or more, not {top}.")
        return [Paraphrase(**row) for row in self._pairs.rows(tokens, top)]

    def rewrite(self, sentence: str, top: int | None = 3) -> list[Rewrite]:
        """The best paraphrases of each phrase of a sentence, put in its place."""
        tokens = self.tokeniser(pa.array([sentence]))[0][0].as_py().split(" ")
        longest = self.manifest.settings["max_phrase_length"]
        return [
            Rewrite(
                start, end, self.join([*tokens[:start], entry.paraphrase, *tokens[end:]]), entry
            )
            for start in range(len(tokens))
            for end in range(start + 1, min(start + longest, len(tokens)) + 1)
            for entry in self._entries(" ".join(tokens[start:end]), top)
        ]

    def join(self, phrases: Iterable[str]) -> str:
        """Tokens as running text."""
        return str(self.as_written(pa.array([" ".join(phrases)]))[0].as_py())

    def as_written(self, phrases: pa.Array) -> pa.Array:
        if self.language not in languages.UNSPACED:
            return phrases
        # A space between two Latin words is a real one.
        latin = r"([\p{Latin}0-9]) ([\p{Latin}])"
        for _ in range(2):
            phrases = pc.replace_substring_regex(phrases, latin, "\\1\t\\2")
        return pc.replace_substring(pc.replace_substring(phrases, " ", ""), "\t", " ")

    def example(self, line: int) -> Example:
        """The sentence pair at an entry's `phrase_line` or `paraphrase_line`."""
        for row in self._corpus.rows(line):
            return Example(line, row["text"], row["pivot"])
        raise KanameError(f"Line {line} is not in the cleaned corpus.")

    @cached_property
    def _corpus(self) -> SortedParquet:
        parts = self.stage_parts("clean")
        return SortedParquet(parts, self.manifest.stages["clean"].facts["first_lines"], "line")

    def scan(self, columns: list[str] | None = None, least: float = 0) -> Iterator[pa.Table]:
        """The pairs with at least some probability, a part at a time. A phrase is in one part."""
        for part in self.stage_parts("pivot"):
            wanted = columns and list(dict.fromkeys([*columns, "probability"]))
            with storage.explained("read", part.url):
                table = open_parquet(part.url).read(wanted)
            yield table.filter(pc.greater_equal(table["probability"], least)).combine_chunks()
