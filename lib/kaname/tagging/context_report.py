"""The sweep report's sections on how much context a tagger uses."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kaname.report.chart import Chart, series_by
from kaname.report.page import Section, Table
from kaname.tagging import context
from kaname.tagging.corpus import Corpus

CANNOT_TELL = "cannot tell"
MAX_F1_LOSS = 0.05
# With no change among n words, the 95% bound on the rate of change is 3 / n.
MIN_LABELED_WORDS = round(3 / MAX_F1_LOSS)
Row = dict[str, Any]


def estimate_context_size(curves: list[Row], side: str, labeled_word_count: int) -> int | str:
    """The size at which F1 levels off, if the sample rules out a further gain of `MAX_F1_LOSS`."""
    size = context.levels_off(curves, side)
    plateau = [row for row in curves if row["side"] == side and row["pieces"] >= size]
    is_conclusive = (
        labeled_word_count >= MIN_LABELED_WORDS
        and len(plateau) > 1  # or F1 still rises at the largest size
        and plateau[-1]["F1"] > 0
        and all(row["loss 95%"][1] <= MAX_F1_LOSS for row in plateau)
    )
    return size if is_conclusive else CANNOT_TELL


def describe_context(samples: Sequence[tuple[Row, pa.Table]], corpus: Corpus) -> Iterator[Section]:
    """Each sample is the settings of a condition, and its rows from `context.cut_around`."""
    curve_rows, size_rows, charts = [], [], []
    for condition, cuts in samples:
        curves = list(context.curves(cuts, corpus.gold, corpus.pieces))
        word_count = int(np.count_nonzero(corpus.gold[np.unique(cuts["word"])]))
        size_rows.append(
            condition
            | {side: estimate_context_size(curves, side, word_count) for side in context.SIDES}
            | {f"{side} at least": context.levels_off(curves, side) for side in context.SIDES}
            | {"most tried": curves[-1]["pieces"], "F1 there": curves[-1]["F1"]}
            | {"labelled words": word_count}
        )
        curve_rows += [condition | row for row in curves]
        categories = [row | {"pieces": str(row["pieces"])} for row in curves]
        series = series_by("side", categories, "pieces", "F1", "F1 95%")
        title = ", ".join(["Context", *(f"{name} {value}" for name, value in condition.items())])
        charts.append(Chart("pieces kept on that side", "F1", series, title=title))
    text = (
        "The pieces on each side at which F1 levels off, when that side is cut around a sample of "
        "held-out words. It is what the model uses, which may be less than the task needs. "
        f"'{CANNOT_TELL.capitalize()}' means that the sample does not rule out a further gain of "
        f"{MAX_F1_LOSS} in F1: raise `context_words`, or give more text or a greater length."
    )
    yield Section("Context used", text, [Table(size_rows), *charts])
    yield Section("F1 by context", "", [Table(curve_rows, searchable=True)])
