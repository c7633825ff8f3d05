"""The reports of a sweep and of a trained tagger."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kaname.parquet import read_all
from kaname.report.chart import Chart, Series, series_by
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.run.stages import Output
from kaname.statistics import (
    bootstrap_p,
    compute_percentile_interval,
    percentiles,
    resampled_totals,
)
from kaname.tagging import positions, scores
from kaname.tagging.collect import final_views, views_of
from kaname.tagging.context_report import describe_context
from kaname.tagging.corpus import Corpus
from kaname.tagging.trials import Condition, Trial

if TYPE_CHECKING:
    from kaname.tagging.settings import SchemeName

PLOTTED_LABELS, LISTED_ROWS = 6, 40
Row = dict[str, Any]


class Result(NamedTuple):
    """A condition's trials, pooled over folds and seeds."""

    shown: Row
    once: np.ndarray  # [document, kind, count]
    in_windows: np.ndarray  # [kind, count]
    samples: np.ndarray  # [resample, kind, count]
    facts: list[Row]

    @property
    def name(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.shown.items())

    @property
    def f1(self) -> float:
        return float(scores.weighted(self.once.sum(0))[2])

    def lead_over(self, other: "Result") -> np.ndarray:
        return scores.weighted(self.samples)[:, 2] - scores.weighted(other.samples)[:, 2]

    @property
    def training_seconds(self) -> float:
        return sum(e["seconds"] for facts in self.facts for e in facts["epochs"]) / len(self.facts)


def _pooled(trials: Sequence[Trial], corpus: Corpus, done: Output) -> dict[Condition, Result]:
    conditions, kinds = sorted({trial.condition for trial in trials}), len(corpus.scheme.kinds)
    once = {c: np.zeros((len(corpus.names), kinds, 3)) for c in conditions}
    in_windows = {c: np.zeros((kinds, 3)) for c in conditions}
    seeds = len({trial.seed for trial in trials})

    def counts(views: Any, sequence: np.ndarray) -> np.ndarray:
        words, predicted = views["word"].to_numpy(), views["predicted"].to_numpy()
        _, starts = np.unique(sequence, return_index=True)
        breaks = np.flatnonzero(corpus.is_sentence_start[words])
        return corpus.scheme.counts(corpus.gold[words], predicted, starts, breaks, breaks) / seeds

    for trial, views in views_of(trials, done):
        final = final_views(views)
        documents = corpus.pieces.document_of(final["word"].to_numpy())
        once[trial.condition][np.unique(documents)] += counts(final, documents)
        in_windows[trial.condition] += counts(views, views["window"].to_numpy()).sum(0)
    varied = [
        n
        for n in Condition._fields
        if n == "length" or len({getattr(c, n) for c in conditions}) > 1
    ]
    return {
        c: Result(
            {name: getattr(c, name) for name in varied},
            once[c],
            in_windows[c],
            resampled_totals(once[c]),
            [f for t, f in zip(trials, done.facts["trials"], strict=True) if t.condition == c],
        )
        for c in conditions
    }


def describe(
    trials: Sequence[Trial],
    scheme_name: "SchemeName",
    source: Output,
    done: Output,
    counted: Output,
) -> Report:
    corpus = Corpus.of(source.parts[0], source.facts["labels"], scheme_name)
    pooled = _pooled(trials, corpus, done)
    results = list(pooled.values())
    best = max(results, key=lambda result: result.f1)
    level = (c for c, r in pooled.items() if percentiles(best.lead_over(r))[0] <= 0)
    chosen = pooled[min(level, key=lambda c: (round(c.passes, 6), c.length))]
    position_rows = read_all(counted.parts).to_pylist()
    sections = [
        _overall(results),
        *_by_label(results, corpus.scheme.kinds),
        *([_pairs(results)] if len(results) > 1 else []),
        *([_recommended(chosen, best), *_context(trials, pooled, corpus, done)] if best.f1 else []),
        _losses(results),
        *positions.sections(positions.tally(position_rows, parse_markers=scheme_name != "plain")),
    ]
    summary = (
        f"{len(trials)} trials on {len(corpus.names):,} documents and {len(corpus.gold):,} words. "
    )
    if best.f1:
        summary += f"Recommended: {chosen.name}, with weighted F1 {chosen.f1:.3f}."
    else:
        summary += "Nothing was learnt. Give more text, --epochs or a higher `learning_rate`."
    summary = " ".join([summary, corpus.scheme.describe_scoring(), *source.facts["notes"]])
    return Report("Sequence length", summary, sections)


def _by_length(rows: list[Row], results: Sequence[Result], name: str = "") -> list[Series]:
    others = [n for n in results[0].shown if n != "length"]

    def series(row: Row) -> str:
        return ", ".join(filter(None, [row.get(name), *(f"{n} {row[n]}" for n in others)]))

    named = [row | {"length": str(row["length"]), "series": series(row)} for row in rows]
    return series_by("series", named, "length", "F1", "F1 95%")


def _overall(results: Sequence[Result]) -> Section:
    rows = [
        r.shown
        | scores.measures(scores.weighted(r.once.sum(0)))
        | {"F1 95%": compute_percentile_interval(scores.weighted(r.samples)[:, 2])}
        | {f"{n} in windows": x for n, x in scores.measures(scores.weighted(r.in_windows)).items()}
        | {"updates": round(sum(e["updates"] for f in r.facts for e in f["epochs"]) / len(r.facts))}
        | {"training s": r.training_seconds}
        for r in results
    ]
    text = (
        "Weighted over labels. Each word counts once, from the window where it has most context; "
        "'in windows' counts it in every window, as the paper does. Intervals resample documents. "
        "Updates and seconds are for one trial: longer windows get fewer updates."
    )
    chart = Chart("length", "weighted F1", _by_length(rows, results))
    return Section("F1 by length", text, [chart, Table(rows)])


def _by_label(results: Sequence[Result], kinds: Sequence[str]) -> Iterator[Section]:
    order = np.argsort(-results[0].once[..., 2].sum(0), kind="stable")
    once = [
        {"label": kinds[kind]}
        | r.shown
        | scores.measures(scores.prf(r.once[:, kind].sum(0)))
        | {"F1 95%": compute_percentile_interval(scores.prf(r.samples[:, kind])[:, 2])}
        | {"support": round(r.once[:, kind, 2].sum())}
        for kind in order
        for r in results
    ]
    in_windows = [
        {"label": kinds[kind]}
        | r.shown
        | scores.measures(scores.prf(r.in_windows[kind]))
        | {"support": round(r.in_windows[kind, 2])}
        for kind in order
        for r in results
    ]
    plotted = _by_length(once[: PLOTTED_LABELS * len(results)], results, "label")
    table = Table(once, searchable=len(once) > LISTED_ROWS)
    yield Section("By label", "Each word once.", [Chart("length", "F1", plotted), table])
    yield Section("By label, in windows", "The paper's count.", [Table(in_windows, None, True)])


def _pairs(results: Sequence[Result]) -> Section:
    rows = [
        {"first": a.name, "second": b.name, "difference": a.f1 - b.f1}
        | {"95% interval": compute_percentile_interval(lead), "p": bootstrap_p(lead)}
        for a, b in itertools.combinations(results, 2)
        for lead in [a.lead_over(b)]
    ]
    text = (
        "The difference in F1 is the first minus the second. A paired bootstrap over documents, "
        "uncorrected. It does not cover the choice of seed."
    )
    return Section("Paired tests", text, [Table(rows, None, len(rows) > LISTED_ROWS)])


def _recommended(chosen: Result, best: Result) -> Section:
    row = chosen.shown | {"F1": chosen.f1, "below the best by": best.f1 - chosen.f1}
    row |= {"95% interval": compute_percentile_interval(best.lead_over(chosen))}
    row |= {"training s": chosen.training_seconds, "the best's training s": best.training_seconds}
    text = "The cheapest setting that the paired test cannot tell from the best."
    return Section("Recommendation", text, [Table([row])])


def _context(
    trials: Sequence[Trial], pooled: dict[Condition, Result], corpus: Corpus, done: Output
) -> Iterator[Section]:
    cut_parts = list(zip(trials, done.parts[1::2], strict=True))
    samples = [
        (result.shown, read_all(part for trial, part in cut_parts if trial.condition == condition))
        for condition, result in pooled.items()
    ]
    if all(len(cuts) for _, cuts in samples):
        yield from describe_context(samples, corpus)


def _losses(results: Sequence[Result]) -> Section:
    rows = [
        {
            "setting": r.name,
            "epoch": str(n),
            "loss": float(np.mean([epoch["loss"] for epoch in own])),
        }
        for r in results
        for n, own in enumerate(zip(*(facts["epochs"] for facts in r.facts), strict=True), 1)
    ]
    chart = Chart("epoch", "training loss", series_by("setting", rows, "epoch", "loss"))
    return Section("Loss by epoch", "The mean over updates and trials.", [chart, Table(rows)])


def describe_tagger(trained: Output) -> Report:
    facts = trained.facts
    rows = [{"epoch": str(n)} | row for n, row in enumerate(facts["epochs"], 1)]
    chart = Chart("epoch", "training loss", [Series.of("", rows, "epoch", "loss")])
    text = "Nothing is held out here. `kaname tag sweep` says how well these settings do."
    summary = (
        f"The tagger is in `model`. It learnt {len(facts['labels']) - 1:,} labels from "
        f"{facts['documents']:,} documents and {facts['words']:,} words."
    )
    summary = " ".join([summary, *facts["notes"]])
    return Report("A tagger", summary, [Section("Loss by epoch", text, [chart, Table(rows)])])
