"""The tagging jobs, on Ray: sweeps, training and prediction; and two that only report."""

from collections.abc import Sequence
from functools import partial

from kaname.errors import redact
from kaname.files import File, find, total_size
from kaname.models.checkpoint import Checkpoint
from kaname.report.stage import report_stage
from kaname.results import published
from kaname.run.stages import Stage
from kaname.tagging import agreement, collect, corpus, positions, predict, report, trials
from kaname.tagging.settings import (
    CorpusSettings,
    PositionSettings,
    PredictSettings,
    SweepSettings,
    TaggerSettings,
    TuningSettings,
)
from kaname_jobs.devices import resolve_compute
from kaname_jobs.job import Job, Reporting
from kaname_jobs.model_workers import LEARNING, Demand, model_workers

_CORPUS = "encoding word label labels document_sentences"
_TUNING = "layers batch_size learning_rate"
BYTES_PER_PIECE = 4  # roughly
# A layer keeps about 20 values for each of its outputs, once eagerly and once in a CUDA graph.
GPU_BYTES_PER_WEIGHT, GPU_BYTES_PER_ACTIVATION, CUDA_CONTEXT_BYTES = 36, 160, 1_500_000_000
TRAINING_COPIES = 6  # weights, their start, gradients, Adam's two moments, and a saved state


def _inputs(files: Sequence[File], model: Checkpoint) -> list[dict[str, object]]:
    return [*(file._asdict() for file in files), model.described()]


def _pieces(files: Sequence[File]) -> float:
    return total_size(files) / BYTES_PER_PIECE


def _tokenising(
    files: Sequence[File],
    model: Checkpoint,
    settings: TuningSettings,
    folds: int = 1,
    seed: int = 0,
) -> list[Stage]:
    return [
        Stage(
            "read",
            partial(corpus.read, files, settings, folds, seed),
            depends_on=settings.chosen(_CORPUS) | {"files": files, "folds": [folds, seed]},
            version=2,
        ),
        Stage(
            "tokenise",
            partial(corpus.tokenise, model),
            after=("read",),
            depends_on={"model": model.identity},
            cached=True,
        ),
    ]


def _estimate_trial_bytes(model: Checkpoint, settings: SweepSettings) -> int:
    """Return an upper bound on a trial's GPU memory, or 0 if the model's size is unknown."""
    size, token_count = model.size, settings.batch_size * max(settings.lengths)
    width = (size.layer / 12) ** 0.5  # a layer has about 12 square matrices
    activation_count = token_count * width * (settings.layers or size.layers)
    total = size.weights * GPU_BYTES_PER_WEIGHT + activation_count * GPU_BYTES_PER_ACTIVATION
    return int(total) + CUDA_CONTEXT_BYTES if activation_count else 0


def sweep(names: Sequence[str], settings: SweepSettings) -> Job:
    files, model, listed = find(names), Checkpoint.find(settings.model), trials.trials_of(settings)
    compute, both = resolve_compute(settings, "bfloat16"), ("tokenise", "trials")
    planned = [
        *_tokenising(files, model, settings, settings.folds, settings.fold_seed),
        Stage(
            "trials",
            partial(trials.sweep, model, settings, compute),
            after=("tokenise",),
            depends_on=settings.chosen(f"{_TUNING} context_words") | compute.identity,
            version=2,
            selection=listed,
            resumable=True,
            cached=True,
        ),
        Stage("collect", partial(collect.predictions, listed), after=both, publish="predictions"),
        Stage("count", partial(collect.positions, listed), after=both, publish="positions"),
        report_stage(
            partial(report.describe, listed, settings.scheme),
            (*both, "count"),
            scheme=settings.scheme,
        ),
    ]
    tokens = LEARNING * _pieces(files) * sum(trial.condition.passes for trial in listed)
    gpu_bytes = _estimate_trial_bytes(model, settings) if compute.on_gpu else 0
    demand = Demand(
        [model], compute, tokens, settings.layers, len(listed), TRAINING_COPIES, gpu_bytes
    )
    return Job(settings, _inputs(files, model), planned, partial(model_workers, settings, demand))


def train(names: Sequence[str], settings: TaggerSettings) -> Job:
    files, model = find(names), Checkpoint.find(settings.model)
    compute = resolve_compute(settings, "bfloat16")
    planned = [
        *_tokenising(files, model, settings),
        Stage(
            "train",
            partial(trials.train, model, settings, compute),
            after=("tokenise",),
            depends_on=settings.chosen(f"{_TUNING} length overlap epochs seed") | compute.identity,
            version=2,
            resumable=True,
            publish="model",
        ),
        report_stage(report.describe_tagger, ("train",)),
    ]
    condition = trials.Condition(settings.length, settings.overlap, settings.epochs)
    tokens = LEARNING * _pieces(files) * condition.passes
    demand = Demand([model], compute, tokens, settings.layers, copies=TRAINING_COPIES)
    return Job(settings, _inputs(files, model), planned, partial(model_workers, settings, demand))


def label(name: str, names: Sequence[str], settings: PredictSettings) -> Job:
    files, model = find(names), Checkpoint.find(name)
    compute = resolve_compute(settings, "bfloat16")
    planned = [
        Stage(
            "read",
            partial(predict.read, files, settings),
            depends_on=settings.chosen("encoding word pretokenized per_line") | {"files": files},
            version=2,
        ),
        Stage(
            "tag",
            partial(predict.tag, model, settings, compute),
            after=("read",),
            depends_on=settings.chosen("length overlap")
            | compute.identity
            | {"model": model.identity},
            resumable=True,
            publish="predictions",
        ),
    ]
    if settings.format != "parquet":
        export = partial(predict.export, settings)
        identity = settings.chosen("format webanno_layer")
        planned.append(Stage("export", export, ("read", "tag"), identity, publish=settings.format))
    planned.append(report_stage(predict.describe, ("tag",)))
    demand = Demand([model], compute, _pieces(files) / (1 - settings.overlap))
    return Job(settings, _inputs(files, model), planned, partial(model_workers, settings, demand))


def by_position(names: Sequence[str], settings: PositionSettings) -> Reporting:
    files = find([published(name, "positions") for name in names])
    urls = [file.url for file in files]
    return Reporting(settings, files, partial(positions.describe, urls, settings.encoding))


def agree(curator: str, annotators: Sequence[str], settings: CorpusSettings) -> Reporting:
    found = {name: find([name]) for name in (curator, *annotators)}
    urls = {name: [file.url for file in files] for name, files in found.items()}

    return Reporting(
        settings,
        [file for files in found.values() for file in files],
        partial(
            agreement.describe, urls[curator], {redact(n): urls[n] for n in annotators}, settings
        ),
        [(name, found[name]) for name in (curator, *annotators)],
    )
