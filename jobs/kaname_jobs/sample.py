"""The sampling jobs, on Ray: drawing controlled language, and training a proposal."""

from collections.abc import Sequence
from functools import partial

from kaname.errors import KanameError
from kaname.extras import require_extra
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.report.stage import report_stage
from kaname.results import Results
from kaname.run.stages import Stage
from kaname.sampling import experiment, report, shards, stages, training
from kaname.sampling.constraints import Check
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.experiment import Cell
from kaname.sampling.judge import Rules
from kaname.sampling.settings import DrawSettings, ProposalSettings, SampleSettings
from kaname_jobs.devices import resolve_compute
from kaname_jobs.job import Job
from kaname_jobs.model_workers import LEARNING, Demand, model_workers


def _rules(settings: DrawSettings, check: Check | None) -> Rules:
    spec = Spec.find(check or settings.constraint, settings.ape, settings.check_seconds)
    spec.open()  # so that a fault in it shows before any model loads
    return Rules.of(settings, spec)


def _resolve_compute(cells: Sequence[Cell], settings: DrawSettings) -> Compute:
    if not isinstance(cells[0].model, Checkpoint):
        return Compute()
    return resolve_compute(settings, "bfloat16")._replace(chat_date=settings.chat_date)


def _drawing(cells: Sequence[Cell], rules: Rules, seed: int, compute: Compute) -> list[Stage]:
    identity = {"constraint": rules.constraint.identity, "rules": rules[1:], "seed": seed}
    identity["chat_date"] = compute.chat_date.isoformat()
    return [
        Stage(
            "draw",
            partial(stages.draw, cells, rules, seed, compute),
            depends_on=identity | compute.identity,
            version=2,
            selection=[cell.described() for cell in cells],
            resumable=True,
            cached=True,
        ),
        Stage("collect", partial(stages.collect, cells), after=("draw",), publish="draws"),
    ]


def run(settings: SampleSettings, check: Check | None = None) -> Job:
    rules, cells = _rules(settings, check), experiment.comparing(settings)
    compute = _resolve_compute(cells, settings)
    planned = _drawing(cells, rules, settings.seed, compute)
    if any(cell.baseline for cell in cells):
        rescore = partial(stages.rescore, cells, compute)
        planned.append(Stage("rescore", rescore, after=("collect",), resumable=True, cached=True))
    describe = partial(report.describe, cells, rules.constraint.criteria)
    planned.append(report_stage(describe, tuple(stage.name for stage in planned[1:])))
    models = experiment.models_of(cells)
    local = [model for model in models if isinstance(model, Checkpoint)]
    draws = sum(cell.likely_draws for cell in cells) / len(models)
    task_count = sum(cell.draws for cell in cells) // shards.get_shard_size(models[0], compute)
    demand = Demand(local, compute, draws * settings.max_new_tokens, tasks=task_count)
    workers = partial(model_workers, settings, demand)
    return Job(settings, [model.described() for model in models], planned, workers)


def check_targets(settings: SampleSettings, results: Results) -> None:
    """Raise if a prompt missed `accepted`. A file of prompts fails only if no draw passed."""
    tables = results.tables()
    short = tables.get(report.SHORT_TITLE, [])
    accepted_count = sum(
        row["accepted"] for row in tables["Acceptance"] if row["prompt"] == "each line"
    )
    if any(row["line"] is None or not accepted_count for row in short):
        raise KanameError(
            f"Fewer than {settings.accepted} draws were accepted for {short[0]['prompt'][:40]!r}. "
            "The draws are kept: raise --draws to add to them."
        )


def train(settings: ProposalSettings, check: Check | None = None) -> Job:
    require_extra("peft")
    rules, (plain, taught) = _rules(settings, check), experiment.teaching(settings)
    compute = _resolve_compute([plain], settings)
    planned = [
        *_drawing([plain, taught], rules, settings.seed, compute),
        Stage(
            "train",
            partial(training.train, plain, taught, rules, settings, compute),
            after=("collect",),
            depends_on=settings.chosen("rank epochs rounds round_draws batch_size learning_rate"),
            resumable=True,
            publish="model",
        ),
        report_stage(training.describe, ("train",)),
    ]
    assert isinstance(plain.model, Checkpoint)
    learnt = settings.epochs * taught.draws + settings.rounds * settings.round_draws
    tokens = (plain.draws + taught.draws + LEARNING * learnt) * settings.max_new_tokens
    task_count = settings.round_draws // training.get_min_shard_size(compute)
    demand = Demand([plain.model], compute, tokens, tasks=task_count)
    workers = partial(model_workers, settings, demand)
    return Job(settings, [plain.model.described()], planned, workers)
