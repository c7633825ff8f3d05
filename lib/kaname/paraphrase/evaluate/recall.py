"""Recall of a gold list, and precision over the pairs that the list can judge."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from kaname.errors import KanameError
from kaname.paraphrase.corpus.columns import NUMBER
from kaname.paraphrase.evaluate.databases import Database
from kaname.paraphrase.phrases import filters
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table
from kaname.statistics import wilson
from kaname.tables import read_rows

Half = Literal["all", "odd", "even"]
MAX_GROUP = 1000
_HEADINGS = {"phrase", "paraphrase", "word", "synonym", "source", "target"}


def _is_number(cell: str) -> bool:
    return not cell or bool(re.match(NUMBER, cell))


def read_gold(url: str, encoding: str = "utf-8") -> dict[int, list[str]]:
    """Groups of synonyms by number: Sudachi's own, or else the line's. A pair is a group of two."""
    rows = [(line, row) for line, row in enumerate(read_rows(url, encoding), 1) if any(row)]
    groups: dict[int, list[str]] = defaultdict(list)
    sudachi = [row for _, row in rows if len(row) >= 9 and all(map(_is_number, row[:3]))]
    if 2 * len(sudachi) > len(rows):
        for row in sudachi:
            if float(row[2] or 0) != 2:  # withdrawn
                groups[int(float(row[0] or 0))].append(row[8])
    else:
        for line, row in rows:
            cells = row[0].split("|||")[:2] if "|||" in row[0] else row
            words = [cell.strip() for cell in cells if cell.strip()]
            if len(words) > 1 and not {word.lower() for word in words} <= _HEADINGS:
                groups[line] = words
    if not groups:
        raise KanameError(
            f"{url} has no synonyms. Expected two or more on a line, or Sudachi's CSV."
        )
    if (largest := max(map(len, groups.values()))) > MAX_GROUP:
        raise KanameError(f"{url} has a group of {largest:,} phrases. The limit is {MAX_GROUP:,}.")
    return groups


class Gold(NamedTuple):
    phrases: set[str]
    asked: set[str]  # the phrases of the chosen half
    pairs: set[tuple[str, str]]  # ordered, and starting with one of those

    @staticmethod
    def of(groups: dict[int, list[str]], database: Database, half: Half, longest: int) -> Gold:
        """Gold phrases get the database's tokeniser and the paper's filters."""
        written = sorted({word for group in groups.values() for word in group})
        tokens = database.tokenise(written)
        texts = pa.array(tokens, pa.string())
        unwanted = filters.has_symbol(texts) | filters.is_foreign(
            texts, database.tokeniser.language
        )
        usable = {
            word: phrase
            for word, phrase, bad in zip(written, tokens, unwanted, strict=True)
            if phrase and not bad and phrase.count(" ") < longest
        }
        sets = {n: {usable[w] for w in group if w in usable} for n, group in groups.items()}
        remainders = {"all": (0, 1), "odd": (1,), "even": (0,)}[half]
        asked = {phrase for n, group in sets.items() if n % 2 in remainders for phrase in group}
        every = (pair for group in sets.values() for pair in itertools.permutations(group, 2))
        return Gold(set(usable.values()), asked, {pair for pair in every if pair[0] in asked})


def evaluate(
    databases: Sequence[Database],
    groups: dict[int, list[str]],
    half: Half = "all",
    longest: int = 7,
    at_hits: int | None = None,
) -> Section:
    rows: list[dict[str, Any]] = []
    recalls, precisions = [], []
    for database in databases:
        gold = Gold.of(groups, database, half, longest)
        if not gold.pairs:
            raise KanameError("No gold pair is left after tokenising and filtering.")
        ranked = database.rank(gold.phrases)
        judged = np.array([pair[0] in gold.asked for pair in ranked.pairs], bool)
        right = np.array([pair in gold.pairs for pair in ranked.pairs], bool)[judged]
        hits = np.concatenate(([0], np.cumsum(right)))
        steps = ranked.steps()
        seen = np.searchsorted(ranked.rank[judged], steps, "right")
        counts = list(zip(hits[seen].tolist(), seen.tolist(), strict=True))
        recalls.append(share_curve(database.name, steps, [(h, len(gold.pairs)) for h, _ in counts]))
        precisions.append(share_curve(database.name, steps, counts))
        row = {"database": database.name, "gold pairs": len(gold.pairs), "hits": int(hits[-1])}
        row |= share("recall", int(hits[-1]), len(gold.pairs))
        row |= share("precision", int(hits[-1]), len(right))
        if at_hits:
            needed = int(np.searchsorted(hits, at_hits)) if hits[-1] >= at_hits else 0
            row |= share(f"precision at {at_hits} hits", at_hits, needed)
        rows.append(row)
    return Section(
        "Recall",
        "Pairs are ordered. Precision is over pairs with both phrases in the list. "
        "Intervals are Wilson's, at 95%.",
        [
            Table(rows),
            Chart("top k pairs", "recall", recalls),
            Chart("top k pairs", "precision", precisions),
        ],
    )


def share(name: str, hits: int, trials: int) -> dict[str, Any]:
    known = trials > 0
    return {
        name: hits / trials if known else None,
        f"{name} 95%": wilson(hits, trials) if known else None,
    }


def share_curve(name: str, steps: Sequence[int], counts: Sequence[tuple[int, int]]) -> Series:
    known = [(k, hits, trials) for k, (hits, trials) in zip(steps, counts, strict=True) if trials]
    shares = [hits / trials for _, hits, trials in known]
    return Series(name, [k for k, _, _ in known], shares, [wilson(h, n) for _, h, n in known])
