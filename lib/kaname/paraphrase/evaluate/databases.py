"""A database to evaluate: one of our runs, or a file in the published text format."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import storage
from kaname.arrays import Array, intern, values
from kaname.errors import KanameError, redact
from kaname.paraphrase.corpus import languages
from kaname.paraphrase.corpus.columns import NUMBER
from kaname.paraphrase.corpus.tokenise import Tokeniser
from kaname.paraphrase.database import ParaphraseDB
from kaname.text import read_lines

Ranking = Literal["score", "probability"]
STEPS = 20
_COARSE_BITS = 10  # ranks are counted in bins of the float32 without these bits: 1 part in 8,000


class Ranked(NamedTuple):
    """Some pairs of a database, best first. A pair is among its top k if `rank <= k`."""

    pairs: list[tuple[str, str]]
    rank: Array
    total: int

    def steps(self) -> list[int]:
        return sorted({math.ceil(self.total * n / STEPS) for n in range(1, STEPS + 1)})


class Database:
    def __init__(self, url: str, language: str, ranking: Ranking) -> None:
        self.name, self._url = redact(url), url
        self._run = None if storage.is_file(url) else ParaphraseDB(url)
        self._ranking = ranking if self._run is not None else "probability"
        language = self._run.language if self._run is not None else languages.code(language)
        plain = Tokeniser(language, language in languages.WITHOUT_TOKENISER)
        self.tokeniser = self._run.tokeniser if self._run is not None else plain
        self.threshold: float = (
            self._run.manifest.settings["threshold"] if self._run is not None else 0
        )

    def tokenise(self, texts: Sequence[str]) -> list[str]:
        return list(self.tokeniser(pa.array(texts, pa.string()))[0].to_pylist())

    def scan(self, least: float = 0) -> Iterator[pa.Table]:
        """Blocks of `phrase`, `paraphrase`, `probability`, and for a run `score`."""
        if self._run is not None:
            yield from self._run.scan(["phrase", "paraphrase", "score"], least)
            return
        done = found = 0
        for lines in read_lines(self._url):
            pairs = self._parse(lines, done)
            done, found = done + len(lines), found + len(pairs)
            yield pairs.filter(values(pairs["probability"]) >= least)
        if not found:
            raise KanameError(f"{self._url} holds no pairs.")

    def _parse(self, lines: pa.Array, done: int) -> pa.Table:
        written = np.flatnonzero(pc.not_equal(pc.utf8_trim_whitespace(lines), ""))
        fields = pc.split_pattern(
            pc.binary_join_element_wise(lines.take(written), "", "", "|||"), "|||", max_splits=3
        )
        phrase, paraphrase, number = (
            pc.utf8_trim_whitespace(pc.list_element(fields, n)) for n in range(3)
        )
        for n in np.flatnonzero(~values(pc.match_substring_regex(number, NUMBER)))[:1]:
            raise KanameError(
                f"{self._url}, line {done + written[n] + 1}: expected "
                "`phrase ||| paraphrase ||| probability ||| pivots`."
            )
        probability = number.cast(pa.float64())
        return pa.table({"phrase": phrase, "paraphrase": paraphrase, "probability": probability})

    def rank(self, phrases: set[str], least: float = 0, *, both: bool = True) -> Ranked:
        """The pairs whose phrase, and with `both` whose paraphrase too, is among those given."""
        histogram = np.zeros(1 << (31 - _COARSE_BITS), np.int64)
        kept = []
        for pairs in self.scan(least):
            np.add.at(histogram, _bin(values(pairs[self._ranking])), 1)
            for column in ("phrase", "paraphrase")[: 1 + both]:
                # Not `pc.is_in`, which would hash all the given phrases again for every block.
                number, distinct = intern(pairs[column])
                wanted = np.fromiter(map(phrases.__contains__, distinct.to_pylist()), bool)
                pairs = pairs.filter(wanted[number])
            kept.append(pairs)
        table = pa.concat_tables(kept).sort_by([(self._ranking, "descending")])
        at_or_above = np.cumsum(histogram[::-1])[::-1]
        found = zip(table["phrase"].to_pylist(), table["paraphrase"].to_pylist(), strict=True)
        return Ranked(
            list(found), at_or_above[_bin(values(table[self._ranking]))], int(at_or_above[0])
        )


def _bin(ranking: Array) -> Array:
    return np.maximum(ranking.astype(np.float32).view(np.int32), 0) >> _COARSE_BITS
