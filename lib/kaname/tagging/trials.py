"""The stages that train: a sweep's trials, or one tagger to keep."""

import itertools
import math
import time
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from kaname import storage
from kaname.models.checkpoint import Checkpoint, reachable
from kaname.models.compute import Compute, merge_runtimes
from kaname.models.held import held, release
from kaname.parquet import write_parquet
from kaname.run.saved import map_saved
from kaname.run.stages import Output, Workplace
from kaname.storage import Part
from kaname.tagging import context
from kaname.tagging.corpus import Corpus
from kaname.tagging.settings import SweepSettings, TaggerSettings

if TYPE_CHECKING:
    from kaname.tagging.trainer import Trainer


class Condition(NamedTuple):
    length: int
    overlap: float
    epochs: int

    @property
    def passes(self) -> float:
        """How often training sees each word."""
        return self.epochs / (1 - self.overlap)


class Trial(NamedTuple):
    condition: Condition
    seed: int
    fold: int

    @property
    def name(self) -> str:
        return "-".join(map(str, (*self.condition, self.seed, self.fold)))


def trials_of(settings: SweepSettings) -> list[Trial]:
    """The costliest first, so that no actor is left with a long one at the end."""
    conditions = itertools.product(settings.lengths, settings.overlaps, settings.epochs)
    trials = {
        Trial(Condition(*condition), seed, fold)
        for condition in conditions
        for seed in settings.seeds
        for fold in range(settings.folds)
    }
    return sorted(trials, key=lambda t: (-t.condition.passes, -t.condition.length, t))


def _prepared(
    model: Checkpoint, part: Part, labels: tuple[str, ...], layers: int | None, compute: Compute
) -> tuple["Trainer", Corpus]:
    from kaname.tagging.trainer import Trainer, load_untrained

    corpus = Corpus.of(part, labels)
    tagger = load_untrained(model, labels, layers, compute)
    return Trainer(tagger, corpus.pieces, corpus.gold, compute), corpus


def sweep(
    model: Checkpoint, settings: SweepSettings, compute: Compute, place: Workplace, corpus: Output
) -> Output:
    trials = {trial.name: trial for trial in trials_of(settings)}
    with reachable([model], place) as [sent]:
        done = map_saved(
            place, partial(_trial, sent, settings, compute, corpus), trials, "trials"
        ).values()
    parts = [part for output in done for part in output.parts]
    metadata = [output.facts for output in done]
    return Output(parts, {"trials": metadata} | merge_runtimes(metadata))


def _trial(
    model: Checkpoint,
    settings: SweepSettings,
    compute: Compute,
    source: Output,
    stem: str,
    trial: Trial,
) -> Output:
    from kaname.models.loading import describe_runtime
    from kaname.tagging.trainer import Schedule

    labels = tuple(source.facts["labels"])
    trainer, corpus = held(_prepared, model, source.parts[0], labels, settings.layers, compute)
    (length, overlap, epochs), tagger, pieces = trial.condition, trainer.tagger, corpus.pieces
    started, room = time.perf_counter(), tagger.room(length)
    taught, tested = (
        pieces.windows(np.flatnonzero(chosen), room, overlap)
        for chosen in (corpus.folds != trial.fold, corpus.folds == trial.fold)
    )
    seed = trial.seed, trial.fold
    schedule = Schedule(epochs, settings.batch_size, settings.learning_rate, seed)
    log = trainer.fit(taught, schedule, f"{stem}.state")

    predicted, confidence = tagger.classify(pieces, tested)
    window, word = tested.views()
    best = np.zeros(len(word), bool)
    best[pieces.best_views(tested)] = True
    position = pieces.words[word] - tested.start[window] + len(tagger.before)
    views = {"window": window, "word": word, "position": position, "predicted": predicted}
    views |= {"confidence": confidence, "best": best}
    parts = [write_parquet(f"{stem}.views", pa.table(views))]

    context_started = time.perf_counter()
    if settings.context_words is None:
        count = context.get_default_word_count(taught, epochs, room, settings.folds)
    else:
        count = math.ceil(settings.context_words / settings.folds)
    labelled = (predicted[best] > 0) | (corpus.gold[word[best]] > 0)
    chosen = context.sample(word[best], labelled, count)
    parts.append(write_parquet(f"{stem}.cuts", context.cut_around(tagger, pieces, *chosen, room)))
    storage.remove(f"{stem}.state")
    ended = time.perf_counter()
    metadata = {
        "epochs": log,
        "seconds": ended - started,
        "context_seconds": ended - context_started,
    }
    return Output(parts, metadata | describe_runtime(model, compute))


def train(
    model: Checkpoint, settings: TaggerSettings, compute: Compute, place: Workplace, corpus: Output
) -> Output:
    with reachable([model], place) as [sent]:
        task = partial(_train, sent, settings, compute)
        output = map_saved(place, task, {"model": corpus}, "train")["model"]
    return Output(output.parts, output.facts | corpus.facts)


def _train(
    model: Checkpoint, settings: TaggerSettings, compute: Compute, stem: str, source: Output
) -> Output:
    from kaname.models.loading import describe_runtime, save
    from kaname.tagging.trainer import Schedule

    release()
    labels = tuple(source.facts["labels"])
    trainer, corpus = _prepared(model, source.parts[0], labels, settings.layers, compute)
    room = trainer.tagger.room(settings.length)
    windows = corpus.pieces.windows(range(len(corpus.names)), room, settings.overlap)
    schedule = Schedule(
        settings.epochs, settings.batch_size, settings.learning_rate, (settings.seed,)
    )
    log = trainer.fit(windows, schedule, f"{stem}.state")
    parts = save(stem, trainer.finished_model(settings.length), trainer.tagger.tokenizer)
    storage.remove(f"{stem}.state")
    return Output(parts, {"epochs": log} | describe_runtime(model, compute))
