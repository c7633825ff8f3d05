"""Precision as people judge it: a blind sheet to rate, and the scores from the rated copies."""

import itertools
import random
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc

from kaname.arrays import Array, Strings, hash_strings
from kaname.errors import KanameError, redact
from kaname.paraphrase.evaluate.databases import Database
from kaname.paraphrase.evaluate.recall import share, share_curve
from kaname.paraphrase.schema import SIZES
from kaname.records import read_records
from kaname.report.chart import Chart
from kaname.report.page import Section, Table
from kaname.sheets import unguarded
from kaname.statistics import average_precision, bootstrap, weighted_kappa

COLUMNS = ("phrase", "paraphrase", "rating")
SCALE = (
    "1: not equivalent. 2: equivalent, but not substitutable. "
    "3: substitutable in some contexts. 4: always substitutable."
)
RIGHT = 3
Pair = tuple[str, str]


def draw(databases: Sequence[Database], phrases: int = 100, seed: int = 0) -> list[list[str]]:
    """Every XL pair of some phrases that all the databases have, in an order that tells nothing."""
    common = reduce(np.intersect1d, map(_phrase_hashes, databases))
    if not len(common):
        raise KanameError("The databases have no phrase in common at size XL.")
    chosen = np.random.default_rng(seed).choice(common, min(phrases, len(common)), replace=False)
    found: set[Pair] = set()
    for pairs in (block for database in databases for block in database.scan(SIZES["XL"])):
        pairs = pairs.filter(np.isin(hash_strings(Strings.of(pairs["phrase"])), chosen))
        found.update(zip(pairs["phrase"].to_pylist(), pairs["paraphrase"].to_pylist(), strict=True))
    rows = [[phrase, paraphrase, ""] for phrase, paraphrase in sorted(found)]
    random.Random(seed).shuffle(rows)
    return [list(COLUMNS), *sorted(rows, key=lambda row: row[0])]


def _phrase_hashes(database: Database) -> Array:
    distinct = (pc.unique(pairs["phrase"]) for pairs in database.scan(SIZES["XL"]))
    return np.unique(np.concatenate([hash_strings(Strings.of(phrases)) for phrases in distinct]))


def read_sheet(url: str, encoding: str = "utf-8") -> dict[Pair, int]:
    ratings: dict[Pair, int] = {}
    for line, record in read_records(url, encoding, [COLUMNS]):
        phrase, paraphrase, rating = (str(record[name]) for name in COLUMNS)
        digit = rating.removeprefix("'").removesuffix(".0").removesuffix(",0")
        if not (digit.isdecimal() and 1 <= int(digit) <= 4):
            raise KanameError(f"{url}, line {line}: the rating is {rating!r}, not 1, 2, 3 or 4.")
        if ratings.setdefault((unguarded(phrase), unguarded(paraphrase)), int(digit)) != int(digit):
            raise KanameError(f"{url}, line {line}: this pair has another rating further up.")
    return ratings


def evaluate(databases: Sequence[Database], sheets: dict[str, dict[Pair, int]]) -> Section:
    pairs = sorted({pair for sheet in sheets.values() for pair in sheet})
    for name, sheet in sheets.items():
        for pair in pairs:
            if pair not in sheet:
                raise KanameError(f"{name} has no rating for {' → '.join(pair)}.")
    votes = {redact(name): np.array([sheet[p] for p in pairs]) for name, sheet in sheets.items()}
    majority = 2 * np.sum([vote >= RIGHT for vote in votes.values()], 0) > len(votes)
    verdict = dict(zip(pairs, majority.tolist(), strict=True))

    rows: list[dict[str, Any]] = []
    curves = []
    for database in databases:
        ranked = database.rank({phrase for phrase, _ in pairs}, SIZES["XL"], both=False)
        rated = np.array([pair in verdict for pair in ranked.pairs], bool)
        right = np.array([verdict[pair] for pair in ranked.pairs if pair in verdict], bool)
        if not len(right):
            raise KanameError(f"No rated pair is in {database.name}.")
        seen = np.searchsorted(ranked.rank[rated], ranked.steps(), "right").tolist()
        curves.append(
            share_curve(database.name, ranked.steps(), [(int(right[:n].sum()), n) for n in seen])
        )
        rows.append(
            {"database": database.name, "rated": len(right), "unrated": int((~rated).sum())}
            | share("precision", int(right.sum()), len(right))
            | {"average precision": average_precision(right)}
            | {"average precision 95%": bootstrap(partial(_in_order, right), np.arange(len(right)))}
        )
    agreement = [
        {"raters": f"{a}, {b}", "linear kappa": weighted_kappa(votes[a], votes[b], 1)}
        | {"quadratic kappa": weighted_kappa(votes[a], votes[b], 2)}
        | {"quadratic kappa 95%": bootstrap(partial(weighted_kappa, power=2), votes[a], votes[b])}
        for a, b in itertools.combinations(votes, 2)
    ]
    return Section(
        "Precision by people",
        f"A pair is right if most raters gave it 3 or 4. {SCALE}",
        [Table(rows), Table(agreement), Chart("top k pairs", "precision", curves)],
    )


def _in_order(right: Array, places: Array) -> float:
    return average_precision(right[np.sort(places)])
