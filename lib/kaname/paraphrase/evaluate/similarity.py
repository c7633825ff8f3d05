"""Sentence similarity by equation 2: the share of the two sentences' words that are aligned."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kaname.arrays import Array
from kaname.errors import KanameError
from kaname.paraphrase.evaluate.databases import Database, Ranked
from kaname.paraphrase.schema import SIZES
from kaname.records import read_records
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table
from kaname.statistics import bootstrap, pearson

JSTS = ("sentence1", "sentence2", "label")
JSICK = ("sentence_a_ja", "sentence_b_ja", "relatedness_score_ja", "data")


class Split(NamedTuple):
    first: list[str]
    second: list[str]
    label: Array

    def tokenised(self, database: Database) -> list[tuple[list[str], list[str]]]:
        pairs = zip(database.tokenise(self.first), database.tokenise(self.second), strict=True)
        return [(first.split(), second.split()) for first, second in pairs]


def read_splits(urls: Sequence[str], encoding: str = "utf-8") -> tuple[Split, Split]:
    """Two files, the one to choose k on first, or JSICK's one file, which names its splits."""
    files = [_read(url, encoding) for url in urls]
    if len(files) == 1:
        files = [[row for row in files[0] if row[3].lower() == name] for name in ("train", "test")]
    if len(files) != 2 or min(map(len, files)) < 3:
        raise KanameError("Give a training and a test file of sentence pairs, or JSICK's one file.")
    train, test = (
        Split([r[0] for r in rows], [r[1] for r in rows], np.array([r[2] for r in rows]))
        for rows in files
    )
    return train, test


def _read(url: str, encoding: str) -> list[tuple[str, str, float, str]]:
    parsed = []
    for line, record in read_records(url, encoding, [JSTS, JSICK]):
        names = JSICK if set(JSICK) <= set(record) else JSTS
        first, second, label, *split = (str(record[name]) for name in names)
        try:
            score = float(label.replace(",", "."))
        except ValueError:
            score = math.nan
        if not (first and second and math.isfinite(score)):
            raise KanameError(f"{url}, line {line}: expected two sentences and a numeric score.")
        parsed.append((first, second, score, "".join(split)))
    return parsed


def _phrases(tokens: Sequence[str], longest: int) -> Iterator[tuple[str, int, int]]:
    """Each with its first token and its length."""
    for start, phrase in enumerate(tokens):
        yield phrase, start, 1
        for length, token in enumerate(tokens[start + 1 : start + longest], 2):
            yield (phrase := f"{phrase} {token}"), start, length


class Aligned(NamedTuple):
    """For each word of each pair, the least k that aligns it; 0 if both sentences have it."""

    needed: Array
    pair: Array

    @staticmethod
    def of(pairs: list[tuple[list[str], list[str]]], ranked: Ranked, longest: int) -> Aligned:
        partners: dict[str, dict[str, int]] = defaultdict(dict)
        for (a, b), rank in zip(ranked.pairs, ranked.rank.tolist(), strict=True):
            partners[a].setdefault(b, rank)
            partners[b].setdefault(a, rank)

        @functools.cache
        def listed(tokens: tuple[str, ...]) -> list[tuple[str, int, int]]:
            return [found for found in _phrases(tokens, longest) if found[0] in partners]

        needed: list[float] = []
        for first, second in pairs:
            for tokens, other in ((first, second), (second, first)):
                opposite = {phrase for phrase, _, _ in listed(tuple(other))}
                least = [0 if token in other else math.inf for token in tokens]
                for phrase, start, length in listed(tuple(tokens)):
                    span, known = slice(start, start + length), partners[phrase]
                    if any(least[span]) and (met := known.keys() & opposite):
                        rank = min(map(known.__getitem__, met))
                        least[span] = [min(k, rank) for k in least[span]]
                needed += least
        owner = np.repeat(np.arange(len(pairs)), [len(a) + len(b) for a, b in pairs])
        return Aligned(np.array(needed), owner)

    def similarity(self, k: int, pairs: int) -> Array:
        words = np.maximum(np.bincount(self.pair, minlength=pairs), 1)
        return np.asarray(np.bincount(self.pair, self.needed <= k, pairs) / words)


def evaluate(databases: Sequence[Database], train: Split, test: Split, longest: int = 7) -> Section:
    rows: list[dict[str, Any]] = []
    curves = []
    for database in databases:
        splits = [split.tokenised(database) for split in (train, test)]
        sentences = {tuple(tokens) for split in splits for pair in split for tokens in pair}
        phrases = {phrase for tokens in sentences for phrase, _, _ in _phrases(tokens, longest)}
        ranked = database.rank(phrases, SIZES["XL"])
        on_train, on_test = (Aligned.of(split, ranked, longest) for split in splits)
        steps = [0, *ranked.steps()]
        fit = {k: pearson(on_train.similarity(k, len(train.label)), train.label) for k in steps}
        curves.append(Series(database.name, steps, [fit[k] for k in steps]))
        best = max(steps[1:], key=fit.__getitem__)
        for name, k in [("no database", 0)] * (not rows) + [(database.name, best)]:
            scores = on_test.similarity(k, len(test.label))
            rows.append(
                {"database": name, "k": k, "train": fit[k], "Pearson": pearson(scores, test.label)}
                | {"Pearson 95%": bootstrap(pearson, scores, test.label)}
            )
    tested = Series.of("", rows, "database", "Pearson", "Pearson 95%")
    return Section(
        "Similarity",
        "k, the top pairs of size XL, is chosen on the training split. Pearson is on the other, "
        "with a 95% bootstrap interval.",
        [
            Table(rows),
            Chart("database", "Pearson, test split", [tested], joined=False),
            Chart("top k pairs", "Pearson, training split", curves),
        ],
    )
