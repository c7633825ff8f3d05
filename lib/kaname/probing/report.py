"""The paper's tables, with intervals, paired tests, a baseline and the effect of priming."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.parquet import read_all, read_parquet
from kaname.probing.baseline import by_frequency
from kaname.probing.items import Item, items_of
from kaname.probing.lexicon import CAVEAT
from kaname.report.chart import Chart, series_by
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.run.stages import Output
from kaname.statistics import compute_paired_interval, mcnemar, mean_interval, wilson
from kaname.storage import Part

BASELINE = "frequency only"
RANKS = (1, 3, 5, 10)
LISTED_ERRORS, PLOTTED_GROUPS, MOST_GROUPS = 200, 12, 500
_LOGPROBS = ["correct_logprob", "wrong_logprob"]
_SUMMARIZED = ["right", *_LOGPROBS, "rank", "widened", "cut", "unscorable"]
Parts = Mapping[str, Sequence[Part]]  # by model
Scored = Mapping[str, pa.Table]
Marks = Mapping[str, np.ndarray]  # by model: 1 for right, 0 for wrong, NaN for unscorable


def describe(items: Output, primed: Output | None = None) -> Report:
    """Only a few numbers for each item are in memory at once."""
    parts = _group_parts(items)
    scored = {model: read_all(own, _SUMMARIZED) for model, own in parts.items()}
    first_parts = next(iter(parts.values()))
    marks = {model: _numbers(table, "right") for model, table in scored.items()}
    marks[BASELINE] = by_frequency(
        lambda: (
            x for part in first_parts for x in items_of(read_parquet(part, list(Item._fields)))
        )
    )
    groups = {name: _read_group(first_parts, name) for name in items.facts["groups"]}
    built = (sources := groups.get("wrong_from")) and "class" in sources.dictionary.to_pylist()
    overall = [{"model": model} | _accuracy(marked) for model, marked in marks.items()]
    sections = [
        Section(
            "Accuracy",
            "An item is right when its correct answer outscores every wrong one. Intervals are "
            f"Wilson's, at 95%, and take the items to be independent. {CAVEAT if built else ''}",
            [Table(overall)],
        ),
        _pairs(marks),
        *(s for name, column in groups.items() if column for s in _grouped(name, column, marks)),
        *_ranks(scored),
        *([_priming(_group_parts(primed))] if primed else []),
        _coverage(parts, scored),
        _errors(parts, scored),
    ]
    shares = (
        f"{row['model']} {row['accuracy']:.1%} of {row['items']:,}"
        for row in overall
        if row["accuracy"] is not None
    )
    return Report("Probing", f"Accuracy on the scored items: {', '.join(shares)}.", sections, "ja")


def _group_parts(output: Output) -> Parts:
    models = output.facts["models"]
    batches = itertools.batched(output.parts, len(output.parts) // len(models))
    return dict(zip(models, batches, strict=True))


def _read_group(parts: Sequence[Part], name: str) -> pa.DictionaryArray | None:
    """None for a column with too many values to be a group."""
    chunks = []
    for part in parts:
        chunks.append(read_parquet(part, [name])[name].combine_chunks().dictionary_encode())
        if len(chunks[-1].dictionary) > MOST_GROUPS:
            return None
    return pa.chunked_array(chunks).combine_chunks()


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    return table[name].cast(pa.float64()).to_numpy()


def _accuracy(marks: np.ndarray) -> dict[str, Any]:
    right, count = int(np.nansum(marks)), int(np.isfinite(marks).sum())
    share, interval = (right / count, wilson(right, count)) if count else (None, None)
    return {"items": count, "right": right, "accuracy": share, "95% interval": interval}


def _plot(label: str, measure: str, rows: list[dict[str, Any]], *, joined: bool) -> Chart:
    return Chart(
        label, measure, series_by("model", rows, label, "accuracy", "95% interval"), joined
    )


def _pairs(marks: Marks) -> Section:
    rows = []
    for (first, a), (second, b) in itertools.combinations(marks.items(), 2):
        gap = (a - b)[np.isfinite(a - b)]
        won, lost = int((gap > 0).sum()), int((gap < 0).sum())
        rows.append(
            {"first": first, "second": second, "items": len(gap), "only first": won}
            | {"only second": lost, "difference": float(gap.mean()) if len(gap) else None}
            | {
                "95% interval": compute_paired_interval(won, lost, len(gap)),
                "p": mcnemar(won, lost),
            }
        )
    text = (
        "The first minus the second, on the items that both could score, with Tango's interval. "
        "p is from McNemar's exact test, uncorrected."
    )
    return Section("Paired tests", text, [Table(rows)])


def _grouped(name: str, column: pa.DictionaryArray, marks: Marks) -> Iterator[Section]:
    values, labels = pc.fill_null(column.indices, -1).to_numpy(), column.dictionary.to_pylist()
    counts = Counter(dict(enumerate(np.bincount(values[values >= 0]).tolist())))
    # A column with a value for nearly every item is a note, not a group.
    if not counts or len(counts) > min(MOST_GROUPS, max(len(values) // 2, PLOTTED_GROUPS)):
        return
    if max(counts.values()) == len(values):
        return
    rows = [
        {name: labels[value], "model": model} | _accuracy(marked[members])
        for value, _ in counts.most_common()
        for members in [values == value]
        for model, marked in marks.items()
    ]
    plot = _plot(name, "accuracy", rows[: PLOTTED_GROUPS * len(marks)], joined=False)
    yield Section(
        f"Accuracy by {name}", "", [plot, Table(rows, None, len(counts) > PLOTTED_GROUPS)]
    )


def _ranks(scored: Scored) -> Iterator[Section]:
    ranks = {model: table["rank"].drop_null().to_numpy() for model, table in scored.items()}
    rows = [
        {"model": model, "top": k} | _accuracy(ranked <= k)
        for model, ranked in ranks.items()
        for k in RANKS
        if len(ranked)
    ]
    if rows:
        text = "Of the items whose correct answer is one masked piece, over the whole vocabulary."
        plot = _plot("top", "correct answer among them", rows, joined=True)
        yield Section("Top 1, 3, 5 and 10", text, [plot, Table(rows)])


def _priming(parts: Parts) -> Section:
    rows = []
    for model, model_parts in parts.items():
        table = read_all(model_parts, [*_LOGPROBS, "edit"])
        margin = _numbers(table, "correct_logprob") - _numbers(table, "wrong_logprob")
        primed, control = margin[0::2], margin[1::2]
        edits = table["edit"]
        for edit in ("replaced", "inserted"):
            kept = pc.equal(edits, edit).to_numpy()[0::2] & np.isfinite(primed - control)
            if kept.any():
                shift = (primed - control)[kept]
                rows.append(
                    {"model": model, "expression": edit, "items": len(shift)}
                    | {"shift": float(shift.mean()), "95% interval": mean_interval(shift)}
                    | {"control accuracy": float((control[kept] > 0).mean())}
                    | {"primed accuracy": float((primed[kept] > 0).mean())}
                )
    text = (
        "The change in log p(correct) − log p(wrong) when another numeral expression carries the "
        "wrong counter rather than a neutral one. Below 0, the model follows the prime."
    )
    return Section("Priming", text, [Table(rows)])


def _coverage(parts: Parts, scored: Scored) -> Section:
    rows = []
    for model, table in scored.items():
        notes = Counter(f"unscorable: {why}" for why in table["unscorable"].drop_null().to_pylist())
        method = read_parquet(parts[model][0], ["method"])["method"][0]
        notes[f"scored as {method}"] = table["unscorable"].null_count
        notes["widened to whole pieces"] = int(np.nansum(_numbers(table, "widened")))
        notes["cut to the window"] = int(np.nansum(_numbers(table, "cut")))
        rows += [{"model": model, "note": note, "items": n} for note, n in (+notes).most_common()]
    return Section("How the items were scored", "", [Table(rows)])


def _errors(parts: Parts, scored: Scored) -> Section:
    rows = []
    for model, table in scored.items():
        margin = _numbers(table, "correct_logprob") - _numbers(table, "wrong_logprob")
        failed = np.flatnonzero(_numbers(table, "right") == 0)
        worst = failed[np.argsort(margin[failed], kind="stable")[:LISTED_ERRORS]]
        rows += [
            {"model": model, "correct": row["correct"], "log p": row["correct_logprob"]}
            | {"preferred": row["best_wrong"], "its log p": row["wrong_logprob"]}
            | {"rank": row["rank"], "top 3": " ".join(map(str, (row["top10"] or [])[:3]))}
            | {"text": row["text"][:400]}
            for row in _read_rows(parts[model], worst)
        ]
    text = f"Each model's {LISTED_ERRORS} worst at most. All are in `items`."
    return Section("Errors", text, [Table(rows, searchable=True)])


def _read_rows(parts: Sequence[Part], indices: np.ndarray) -> list[dict[str, Any]]:
    rows, start = dict[int, dict[str, Any]](), 0
    for table in map(read_parquet, parts):
        chosen = indices[(start <= indices) & (indices < start + len(table))]
        rows.update(zip(chosen.tolist(), table.take(chosen - start).to_pylist(), strict=True))
        start += len(table)
    return [rows[index] for index in indices.tolist()]
