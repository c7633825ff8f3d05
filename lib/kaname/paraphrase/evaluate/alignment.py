"""Alignment error rate, against sure and possible gold links (Och and Ney 2003)."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import storage
from kaname.arrays import Array, distinct, intern, owners, values
from kaname.errors import KanameError, redact
from kaname.paraphrase import export
from kaname.paraphrase.database import ParaphraseDB
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table
from kaname.statistics import percentiles, resampled_totals
from kaname.text import LineFeed, read_lines

_LINK = re.compile(r"(\d{1,4})([-?pP])(\d{1,4})(?:-([SP]))?")
PLAINLY_ONE_BASED = 50  # this many links with no 0 among them


class Marked(NamedTuple):
    """Each link once, as the number `sentence << 32 | i << 16 | j`."""

    sure: Array
    possible: Array  # includes the sure ones
    sentences: int

    @staticmethod
    def parse(lines: pa.Array, name: str) -> Marked:
        split = pc.utf8_split_whitespace(lines)
        written = values(pc.not_equal(split.values, ""))
        sentence = owners(values(split.offsets))[written].astype(np.int64)
        form, forms = intern(split.values.filter(written))
        points, is_sure = np.zeros(len(forms), np.int64), np.zeros(len(forms), bool)
        for n, text in enumerate(forms.to_pylist()):
            if not (link := _LINK.fullmatch(text)):
                line = sentence[np.argmax(form == n)] + 1
                raise KanameError(f"{name}, line {line}: {text[:30]!r} is not `i-j` or `i?j`.")
            points[n] = int(link[1]) << 16 | int(link[3])
            is_sure[n] = link[2] == "-" and link[4] != "P"
        links = sentence << 32 | points[form]
        return Marked(distinct(links[is_sure[form]]), distinct(links), len(lines))


def read_gold(url: str, base: int | None = None) -> Marked:
    lines = pa.concat_arrays([pa.array([], pa.string()), *read_lines(url)])
    sure, possible, _ = Marked.parse(lines, url)
    if not len(possible):
        raise KanameError(f"{url} holds no links.")
    with_zero = possible[(possible & 0xFFFF == 0) | (possible & 0xFFFF_0000 == 0)]
    if base is None:
        base = int(not len(with_zero))
        if base and len(possible) < PLAINLY_ONE_BASED:
            raise KanameError(f"{url} may count from 0 or from 1. Say which with --gold-base.")
    if base and len(with_zero):
        raise KanameError(f"{url}, line {(with_zero[0] >> 32) + 1}: a link does not count from 1.")
    shift = base << 16 | base
    return Marked(sure - shift, possible - shift, int(possible[-1] >> 32) + 1)


def error_rate(totals: Array) -> Array:
    """In percent, from |A ∩ S|, |A ∩ P|, |A| and |S| along the last axis."""
    sure, possible, found, gold = totals.T
    return 100 * (1 - (sure + possible) / np.maximum(found + gold, 1))


def _counts(gold: Marked, url: str) -> Array:
    """Those four for each sentence pair."""
    blocks = read_lines(url) if storage.is_file(url) else export.lines(ParaphraseDB(url), "links")
    _, found, lines = Marked.parse(LineFeed(blocks).take(gold.sentences), url)
    if lines < gold.sentences:
        raise KanameError(f"{url} has {lines:,} lines but the gold has {gold.sentences:,}.")
    hits = (
        np.intersect1d(found, links, assume_unique=True) for links in (gold.sure, gold.possible)
    )
    sets = *hits, found, gold.sure
    return np.stack([np.bincount(links >> 32, minlength=lines) for links in sets], 1)


def evaluate(gold: Marked, urls: Sequence[str]) -> Section:
    """Each URL is a file of 0-based links, or a run. Its first lines are those that are judged."""
    rows: list[dict[str, Any]] = []
    for url in urls:
        counts = _counts(gold, url)
        in_sure, in_possible, linked, wanted = counts.sum(0).tolist()
        rows.append(
            {"links": redact(url), "AER": float(error_rate(counts.sum(0)))}
            | {"AER 95%": percentiles(error_rate(resampled_totals(counts)))}
            | {"precision": in_possible / max(linked, 1), "recall": in_sure / max(wanted, 1)}
        )
    series = Series.of("", rows, "links", "AER", "AER 95%")
    return Section(
        "Alignment",
        f"On {gold.sentences:,} sentence pairs, with a 95% bootstrap interval over them.",
        [Table(rows), Chart("links", "AER (%)", [series], joined=False)],
    )
