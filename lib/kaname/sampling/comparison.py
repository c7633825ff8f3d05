"""Each prompt against its baseline: the report's tables of fidelity, by both estimators."""

from collections.abc import Iterator

import numpy as np

from kaname.parquet import read_parquet
from kaname.report.chart import Chart, series_by
from kaname.report.page import Section, Table
from kaname.run.stages import Output
from kaname.sampling import fidelity
from kaname.sampling.fidelity import Divergence, Estimate, Weights
from kaname.sampling.groups import Group, Row
from kaname.sampling.stages import Tokens

NOT_ESTIMABLE = "not estimable"


def estimated(name: str, estimate: Estimate | None) -> Row:
    value = estimate.value if estimate else NOT_ESTIMABLE
    return {name: value, f"{name} 95%": estimate and estimate.interval}


def _divergence(found: Divergence) -> Row:
    both = estimated("KL(g‖g')", found.filtered) | estimated("KL(g‖a')", found.whole)
    return both | {"why not": found.problem}


def sections(groups: dict[tuple[str, int], Group], rescored: Output) -> Iterator[Section]:
    scores: dict[tuple[str, int], dict[Tokens, float]] = {
        name: {tokens: logprob for tokens, logprob in group.accepted_draws if tokens}
        for name, group in groups.items()
    }
    for (model, key), part in zip(rescored.facts["cells"], rescored.parts, strict=True):
        scored = read_parquet(part).drop_null().to_pylist()
        scores[model, key] |= {tuple(row["token_ids"]): row["logprob"] for row in scored}
    by_baseline, by_proposal = [], []
    for name, group in groups.items():
        if group.cell.baseline:
            plain = group.cell.baseline.name
            direct, snis, weights = _compare(groups[plain], group, scores[plain], scores[name])
            by_baseline.append(group.label | _divergence(direct))
            by_proposal.append(group.label | _diagnostics(weights, group) | _divergence(snis))
    estimable = [row for row in by_baseline if row["KL(g‖a') 95%"]]
    series = series_by("model", estimable, "prompt", "KL(g‖a')", "KL(g‖a') 95%")
    yield Section(
        "Fidelity, direct",
        "In nats, from the baseline's accepted draws, which are exact samples of g. Prefer this "
        "estimate. It is over token sequences, so it bounds the KL over strings from above.",
        [*([Chart("prompt", "KL(g‖a')", series, False)] if series else []), Table(by_baseline)],
    )
    yield Section(
        "Fidelity, by SNIS",
        "The paper's estimator. It cannot see what a proposal never draws, so it is given only "
        "where the weights can be believed. Coverage is the share of g's mass that was drawn.",
        [Table(by_proposal)],
    )


def _compare(
    plain: Group, group: Group, log_a: dict[Tokens, float], log_proposal: dict[Tokens, float]
) -> tuple[Divergence, Divergence, Weights | None]:
    ours, theirs = ([tokens for tokens, _ in each.accepted_draws] for each in (group, plain))
    if group.cell.is_its_baseline:
        same = Divergence(
            Estimate(0.0, 0.0), group.rate.surprisal, None if ours else "no accepted draw"
        )
        return same, same, Weights(float(len(ours)), len(set(ours)), None, None, 1.0)
    if not all(x in log_a and x in log_proposal for x in (*ours, *theirs)):
        blind = Divergence(problem="the endpoint cannot score text")
        return blind, blind, None

    def log_ratios(sequences: list[Tokens]) -> np.ndarray:
        return np.array([log_a[x] - log_proposal[x] for x in sequences])

    direct = fidelity.direct(log_ratios(theirs), plain.rate, group.rate)
    if not ours:
        return direct, Divergence(problem="no accepted draw"), None
    distinct = np.array([log_a[x] for x in dict.fromkeys(ours)])
    weights = Weights.of(log_ratios(ours), distinct, plain.rate, group.rate)
    return direct, fidelity.snis(log_ratios(ours), weights, plain.rate, group.rate, direct), weights


def _diagnostics(weights: Weights | None, group: Group) -> Row:
    return {
        "ESS": weights and weights.effective,
        "ESS / accepted": weights and weights.effective / max(group.accepted_count, 1),
        "distinct": weights and weights.distinct,
        "coverage": weights and weights.coverage,
        "k-hat": weights and weights.k_hat,
    }
