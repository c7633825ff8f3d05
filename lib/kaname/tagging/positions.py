"""P, R and F1 by a word's place in its window, with the paper's polynomial fits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from kaname import records
from kaname.errors import KanameError
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.tables import read_rows
from kaname.tagging import scores
from kaname.tagging.document import NONE
from kaname.tagging.labels import parse_labels

ALL = "all"
ORDERS = {3: "cubic", 5: "quintic"}
PLOTTED_LABELS, FITTED_LABELS = 3, 20
_CONDITION = ("length", "overlap", "epochs")
_COUNTED = ("length", "position", "gold", "predicted", "count")
Row = dict[str, Any]


class Counts(NamedTuple):
    """Of one length. A label's array is [position, (hits, predicted, gold)]."""

    condition: Row
    by_label: Mapping[str, np.ndarray]


def tally(rows: Sequence[Row], *, parse_markers: bool = True) -> list[Counts]:
    """From rows of `position`, `gold`, `predicted` and `count`, with their condition."""
    conditions = defaultdict(list)
    for row in rows:
        condition = tuple((name, row[name]) for name in _CONDITION if name in row)
        conditions[condition].append(row)
    shared = set.intersection(*map(set, conditions))
    labels = {row[name] for row in rows for name in ("gold", "predicted")}
    parsed = parse_labels(labels) if parse_markers else {}
    kinds = {label: parsed[label].kind if label in parsed else label for label in labels}
    found = []
    for condition, own in sorted(conditions.items()):
        by_label: dict[str, np.ndarray] = {}
        for row in own:
            gold, predicted = row["gold"], row["predicted"]
            for column, label in enumerate((gold if gold == predicted else NONE, predicted, gold)):
                if label != NONE:
                    if (kind := kinds[label]) not in by_label:
                        by_label[kind] = np.zeros((row["length"], 3))
                    by_label[kind][row["position"], column] += row["count"]
        shown: Row = {
            name: x for name, x in condition if name == "length" or (name, x) not in shared
        }
        found.append(Counts(shown, dict(sorted(by_label.items()))))
    return found


def read_counts(url: str, encoding: str) -> list[Row]:
    """A run's `positions`, or the authors' table: `true`, `pred`, then a column per position."""
    if records.suffix(url) in records.PARQUET:
        return [row for _, row in records.read_records(url, encoding, [_COUNTED])]
    table = read_rows(url, encoding)
    top = next(
        (n for n, row in enumerate(table) if {"true", "pred"} <= {c.lower() for c in row}), None
    )
    header = [] if top is None else [cell.lower() for cell in table[top]]
    places = {n: int(cell) - 1 for n, cell in enumerate(header) if cell.isdecimal() and int(cell)}
    if top is None or not places or max(places.values()) != len(places) - 1:
        raise KanameError(f"{url} needs the columns true, pred, 1, 2, ..., or must be a sweep.")
    rows = []
    for line, cells in enumerate(table[top + 1 :], top + 2):
        if not any(cells) or cells == table[top] or cells[0].lower() in ("total", "sum"):
            continue
        try:
            pair = [cells[header.index(name)] for name in ("true", "pred")]
            counts = {x: int(float(cells[n] or 0)) for n, x in places.items()}
        except (ValueError, IndexError, OverflowError):
            raise KanameError(f"{url}, line {line}: expected a count for each position.") from None
        if pair[0].upper() not in ("X", "S") or pair[0] != pair[1]:  # the authors' rows of sums
            gold, predicted = (NONE if label in ("0", "_") else label for label in pair)
            named = {"length": len(places), "gold": gold, "predicted": predicted}
            rows += [
                named | {"position": x, "count": count} for x, count in counts.items() if count
            ]
    if not rows:
        raise KanameError(f"{url} holds no counts.")
    return rows


class Fit(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    curves: dict[int, np.ndarray]

    def mse(self, order: int) -> float:
        return float(np.mean((self.curves[order] - self.y) ** 2))


def fits(counts: np.ndarray) -> dict[str, Fit]:
    """A position where P or R is undefined is left out of that fit, and of F1's."""
    defined, values = counts[:, 1:] > 0, scores.prf(counts)
    usable, found = {"P": defined[:, 0], "R": defined[:, 1], "F1": defined.all(1)}, {}
    for n, (name, kept) in enumerate(usable.items()):
        x, y = np.flatnonzero(kept), values[kept, n]
        found[name] = Fit(x, y, {k: Polynomial.fit(x, y, k)(x) for k in ORDERS if len(x) > k + 1})
    return found


def _plot(title: str, measure: str, fit: Fit) -> Chart:
    x = fit.x.tolist()
    curves = [
        Series(f"{ORDERS[order]}, MSE {fit.mse(order):.4f}", x, y.tolist(), style="-")
        for order, y in fit.curves.items()
    ]
    points = Series("observed", x, fit.y.tolist(), style=".")
    return Chart("position in the window", measure, [points, *curves], title=title)


def sections(tallied: Sequence[Counts]) -> Iterator[Section]:
    rows, charts = [], []
    for condition, by_label in (each for each in tallied if each.by_label):
        common = sorted(by_label, key=lambda label: -by_label[label][:, 2].sum())[:FITTED_LABELS]
        named = ", ".join(f"{name} {value}" for name, value in condition.items())
        for label in (ALL, *common):
            counts = np.sum(list(by_label.values()), 0) if label is ALL else by_label[label]
            for measure, fit in fits(counts).items():
                rows += [
                    condition
                    | {"label": label, "measure": measure, "order": order, "points": len(fit.x)}
                    | {"MSE": fit.mse(order), "peak at": int(fit.x[curve.argmax()])}
                    for order, curve in fit.curves.items()
                ]
                plotted = label is ALL or (measure == "F1" and label in common[:PLOTTED_LABELS])
                if fit.curves and plotted:
                    charts.append(_plot(f"{measure}, {named}, label {label}", measure, fit))
    text = "Word labels, micro-averaged at each position. The first special piece is at 0."
    yield Section("Fits by position", text, [Table(rows, searchable=True), *charts])


def describe(urls: Sequence[str], encoding: str) -> Report:
    tallied, pooled = tally([row for url in urls for row in read_counts(url, encoding)]), []
    for condition, by_label in (each for each in tallied if each.by_label):
        totals = np.array([counts.sum(0) for counts in by_label.values()])
        values = [scores.weighted(totals), *scores.prf(totals)]
        supports = [totals[:, 2].sum(), *totals[:, 2]]
        pooled += [
            condition | {"label": label} | scores.measures(value) | {"support": int(support)}
            for label, value, support in zip(["weighted", *by_label], values, supports, strict=True)
        ]
    means = ", ".join(f"{r['F1']:.3f} at {r['length']}" for r in pooled if r["label"] == "weighted")
    first = Section("Pooled over positions", "", [Table(pooled)])
    summary = f"Weighted F1: {means}. Mode: word-level, not spans."
    return Report("Accuracy by position", summary, [first, *sections(tallied)])
