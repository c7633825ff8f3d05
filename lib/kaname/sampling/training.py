"""The stages that train a proposal, and their report."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kaname import storage
from kaname.errors import KanameError, redact
from kaname.models.checkpoint import Checkpoint, reachable
from kaname.models.compute import Compute, merge_runtimes
from kaname.models.held import held
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.run.saved import load_finished, map_saved
from kaname.run.stages import Output, Workplace
from kaname.sampling import fidelity, shards
from kaname.sampling.comparison import estimated
from kaname.sampling.experiment import Cell, Prompt, Request
from kaname.sampling.fidelity import Rate
from kaname.sampling.groups import read_groups
from kaname.sampling.judge import Rules
from kaname.sampling.settings import ProposalSettings
from kaname.sampling.stages import Tokens, get_judge, read_accepted_tokens

if TYPE_CHECKING:
    from kaname.sampling.guard import Proposal

MEASURED_EVERY, MEASURED_DRAWS = 5, 300
DPG_RATE = 0.5  # of the learning rate, as its gradients are noisier
CheckedDraw = tuple[Tokens, float, bool]


class _ProposalState(NamedTuple):
    """What any worker needs to hold the proposal as it is after some step."""

    model: Checkpoint
    compute: Compute
    prompt: Prompt
    settings: ProposalSettings
    url: str | None

    def load(self) -> "Proposal":
        from kaname.sampling.guard import Proposal

        proposal = held(Proposal, *self[:3], self.settings.rank, self.settings.seed)
        proposal.load_state(self.url)
        return proposal


def _build_row(
    step: str, rate: Rate | None, divergence: fidelity.Estimate | None
) -> dict[str, Any]:
    row = {"step": step, "acceptance": rate and rate.value, "95% interval": rate and rate.interval}
    return row | estimated("KL(g‖a')", divergence)


def train(
    plain: Cell,
    taught: Cell,
    rules: Rules,
    settings: ProposalSettings,
    compute: Compute,
    place: Workplace,
    draws: Output,
) -> Output:
    """Each step is a task that saves the adapter. A DPG round first draws on all workers."""
    accepted = read_accepted_tokens([plain, taught], draws)
    groups, _ = read_groups([plain, taught], draws)
    if not accepted[taught.name]:
        raise KanameError(
            f"None of {taught.draws:,} draws was accepted, so there is nothing to learn from. "
            "Raise --draws, or give a --prompt that describes the constraint."
        )
    rate, finished = groups[plain.name].rate, load_finished(place)
    start = Output([], {"log": [_build_row("baseline", rate, rate.surprisal)]})
    steps = (output for name, output in finished.items() if name.startswith("step-"))
    latest = max([start, *steps], key=lambda output: len(output.facts["log"]))
    assert isinstance(plain.model, Checkpoint)
    with reachable([plain.model], place) as [sent]:
        state = _ProposalState(sent, compute, plain.prompt, settings, None)
        for step in range(len(latest.facts["log"]) - 1, settings.epochs + settings.rounds):
            state = state._replace(url=latest.parts[0].url if latest.parts else None)
            data: Sequence[Any] = accepted[taught.name]
            if step >= settings.epochs:
                data = _draw_round(state, rules, step - settings.epochs, place)
            held_out = accepted[plain.name][:MEASURED_DRAWS]
            task = partial(_run_step, state, latest.facts, held_out, rate)
            [latest] = map_saved(place, task, {f"step-{step}": data}, "train").values()
            if state.url:
                storage.remove(state.url)
        state = state._replace(url=latest.parts[0].url if latest.parts else None)
        task = partial(_save_adapter, plain.model)
        [output] = map_saved(place, task, {"adapter": state}, "save").values()
    metadata = {"log": latest.facts["log"], "prompted": groups[taught.name].rate}
    return Output(output.parts, metadata | merge_runtimes([output.facts]))


def get_min_shard_size(compute: Compute) -> int:
    """Fewer draws take a worker no less time."""
    return shards.MIN_GPU_ROUND_DRAWS if compute.on_gpu else shards.MIN_CPU_ROUND_DRAWS


def _draw_round(
    state: _ProposalState, rules: Rules, index: int, place: Workplace
) -> list[CheckedDraw]:
    draw_count = state.settings.round_draws
    size = get_min_shard_size(state.compute)
    if not state.compute.on_gpu:  # where the size of a shard changes only the last bits of a score
        size = max(-(-draw_count // max(place.workers.count, 1)), size)
    numbers = range(index * draw_count, (index + 1) * draw_count)
    ranges = [numbers[first : first + size] for first in range(0, draw_count, size)]
    results = place.workers.map(partial(_draw_shard, state, rules), ranges, "draw")
    return [draw for result in results for draw in result]


def _draw_shard(state: _ProposalState, rules: Rules, numbers: range) -> list[CheckedDraw]:
    request = Request(state.prompt._replace(name="DPG"), numbers)
    judge = get_judge(rules, state.model, state.compute)
    draws = state.load().sampler.draw([request], state.settings.seed, judge)
    return [
        (draw.token_ids or (), draw.logprob or 0.0, verdict.state == "accepted")
        for draw, verdict in zip(draws, judge.get_verdicts(draws), strict=True)
        if verdict.state != "unchecked"
    ]


def _run_step(
    state: _ProposalState,
    previous: dict[str, Any],
    held_out: list[Tokens],
    baseline_rate: Rate,
    stem: str,
    data: Sequence[Any],
) -> Output:
    """`data` is the accepted draws to fine-tune on, or a round's checked draws."""
    proposal, settings, step = state.load(), state.settings, len(previous["log"]) - 1
    baseline_scores = (
        previous.get("baseline_scores") or proposal.score_with_baseline(held_out).tolist()
    )
    if (index := step - settings.epochs) < 0:
        proposal.run_sft_epoch(
            data, [settings.seed, step], settings.batch_size, settings.learning_rate
        )
        row = _build_row(f"epoch {step + 1}", None, None)
    else:
        proposal.run_dpg_step(
            data, DPG_RATE * settings.learning_rate * (1 - index / settings.rounds)
        )
        row = _build_row(f"round {index + 1}", Rate(sum(draw[2] for draw in data), len(data)), None)
    if index < 0 or (index + 1) % MEASURED_EVERY == 0 or index + 1 == settings.rounds:
        log_ratios = np.array(baseline_scores) - proposal.score(held_out)
        row |= estimated(
            "KL(g‖a')", fidelity.direct(log_ratios, baseline_rate, baseline_rate).whole
        )
    else:
        row["KL(g‖a')"] = None
    metadata = {"log": [*previous["log"], row], "baseline_scores": baseline_scores}
    return Output([proposal.save_state(f"{stem}.state")], metadata)


def _save_adapter(original: Checkpoint, stem: str, state: _ProposalState) -> Output:
    from kaname.models import loading

    adapted = state.load().adapted
    config = adapted.peft_config["default"]
    config.base_model_name_or_path = redact(original.source)
    config.revision = original.revision if original.on_hub else None
    parts = loading.save(stem, adapted, save_embedding_layers=False)
    return Output(parts, loading.describe_runtime(original, state.compute))


def describe(trained: Output) -> Report:
    log, prompted = trained.facts["log"], Rate(*trained.facts["prompted"])
    numbered = [row | {"n": n} for n, row in enumerate(log)]
    measured = [row for row in numbered if row["KL(g‖a') 95%"]]
    axis = "epochs and rounds"
    acceptance = Series.of("", numbered, "n", "acceptance", "95% interval")
    divergence = Series.of("", measured, "n", "KL(g‖a')", "KL(g‖a') 95%")
    charts = [Chart(axis, "acceptance rate", [acceptance]), Chart(axis, "KL(g‖a')", [divergence])]
    text = (
        f"Fine-tuning used {prompted.accepted:,} accepted draws of {prompted.checked:,}. A round's "
        "acceptance is from before its update. KL is the direct estimate, on baseline draws that "
        "are never trained on."
    )
    rates = [row["acceptance"] for row in log if row["acceptance"] is not None]
    change = f" Acceptance went from {rates[0]:.1%} to {rates[-1]:.1%}." if len(rates) > 1 else ""
    summary = f"The proposal is in `model`; use it with the baseline prompt.{change}"
    return Report("A trained proposal", summary, [Section("Training", text, [*charts, Table(log)])])
