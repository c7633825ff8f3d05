"""The paraphrase job: a parallel corpus in, a paraphrase database out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kaname import storage
from kaname.errors import KanameError
from kaname.files import File, describe
from kaname.outputs import RESERVED_NAMES, check_not_run_file, is_within
from kaname.paraphrase import report
from kaname.paraphrase.align import model, neural
from kaname.paraphrase.align import stages as alignment
from kaname.paraphrase.corpus import stages as corpus
from kaname.paraphrase.corpus.clean import clean
from kaname.paraphrase.phrases.extract import extract
from kaname.paraphrase.phrases.pivot import pivot
from kaname.paraphrase.phrases.score import score
from kaname.paraphrase.phrases.table import phrase_table
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.run.directory import Observer, Run, ignore_message
from kaname.run.manifest import FINISHED, Manifest, Record
from kaname.run.publication import Notify
from kaname.run.stages import Output, Stage, Workplace
from kaname.workers import Step, Workers, unwatched
from kaname_jobs.devices import resolve_compute
from kaname_jobs.job import versions
from kaname_jobs.model_workers import Demand, model_workers

PACKAGES = ("kaname", "pyspark", "pyarrow", "numpy", "numba", "fugashi", "ipadic", "sacremoses")
RESULT_DIRECTORIES = ("dictionary", "corpus", "links", "phrase_table", "paraphrases")


def stages(
    files: Sequence[corpus.Source], settings: ParaphraseSettings, progress: Step = unwatched
) -> list[Stage]:
    chosen = settings.chosen

    def if_kept(folder: str) -> str | None:
        return folder if folder in settings.keep else None

    dictionary = [
        Stage(
            "dictionary",
            partial(corpus.store_dictionary, url),
            depends_on={"file": describe(url)},
            publish="dictionary",
        )
        for url in filter(None, [settings.user_dictionary])
    ]
    table = Stage(
        "table",
        partial(phrase_table, settings),
        after=("clean", "align"),
        depends_on=chosen("max_phrase_length"),
        publish="phrase_table",
    )
    return [
        *dictionary,
        Stage(
            "read",
            partial(corpus.read, files, settings),
            depends_on=chosen("lang pivot_lang format columns encoding min_score")
            | chosen("language_variants check_languages")
            | {"files": files, "keeps_line_numbers": bool(settings.alignments)},
            version=2,
        ),
        Stage(
            "tokenise",
            partial(corpus.tokenise, settings),
            after=("read", *(stage.name for stage in dictionary)),
            depends_on=chosen("pretokenized lowercase normalize max_tokens max_ratio")
            | chosen("drop_wrong_script"),
            version=2,
        ),
        Stage(
            "clean",
            partial(clean, settings),
            after=("tokenise",),
            depends_on=chosen("deduplicate"),
            publish=if_kept("corpus"),
        ),
        *_encoding(settings, progress),
        Stage(
            "align",
            **_alignment(settings),
            after=("clean", "encode") if settings.aligner == "neural" else ("clean",),
            publish=if_kept("links"),
        ),
        *([table] if "phrase_table" in settings.keep else []),
        Stage(
            "extract",
            partial(extract, settings),
            after=("clean", "align"),
            depends_on=chosen("max_phrase_length grammar_filter"),
        ),
        Stage(
            "score",
            partial(score, settings.min_count),
            after=("extract",),
            depends_on=chosen("min_count"),
            cached=True,
        ),
        Stage(
            "pivot",
            partial(pivot, settings.threshold, settings.max_pivots),
            after=("score",),
            depends_on=chosen("threshold max_pivots"),
            publish="paraphrases",
        ),
    ]


def _encoding(settings: ParaphraseSettings, progress: Step) -> list[Stage]:
    """The neural aligner's stage, the one that runs on Ray."""
    if settings.aligner != "neural":
        return []
    encoder = neural.Encoder.find(settings, resolve_compute(settings, "float32"))

    def encode(place: Workplace, cleaned: Output) -> Output:
        demand = Demand(
            [encoder.checkpoint], encoder.compute, cleaned.facts["kept"] * neural.PIECES_PER_PAIR
        )
        with model_workers(settings, demand, progress) as workers:
            return neural.link_corpus(encoder, place._replace(workers=workers), cleaned)

    identity = (
        settings.chosen("encoder_layer")
        | encoder.compute.identity
        | {"encoder": encoder.checkpoint.identity}
    )
    return [Stage("encode", encode, after=("clean",), depends_on=identity, resumable=True)]


def _alignment(settings: ParaphraseSettings) -> dict[str, Any]:
    if settings.aligner == "neural":
        return {"work": alignment.join_slices}
    if settings.alignments:
        work = partial(alignment.import_links, settings.alignments)
        return {"work": work, "depends_on": {"file": describe(settings.alignments)}}
    identity: dict[str, Any] = {"threshold": settings.link_threshold}
    if settings.model:
        saved = model.Model.load(settings.model)
        identity["model"] = [part.checksum for part in saved.parts]
        work = partial(alignment.apply_model, saved, settings.link_threshold)
        return {"work": work, "depends_on": identity, "version": 2}
    identity["aligner"] = settings.aligner
    if not (model_url := settings.save_model):
        return {"work": partial(alignment.align, settings), "depends_on": identity}
    check_not_run_file(model_url)
    model.check_destination(model_url)

    def align_and_save(context: Workplace, cleaned: Output) -> Output:
        parts, facts = alignment.align(settings, context, cleaned)
        return Output(parts, facts | {"saved_model": _get_saved_checksums(model_url)})

    def is_unsaved(record: Record) -> bool:
        return record.facts.get("saved_model") != _get_saved_checksums(model_url)

    return {"work": align_and_save, "depends_on": identity, "redo": is_unsaved}


def _get_saved_checksums(model_url: str) -> list[str]:
    """Empty unless all the parts of a model are there."""
    parts = model.Model.load(model_url).parts if model.is_saved(model_url) else []
    return [part.checksum for part in parts] if storage.all_present(parts) else []


def _check_model_url(model_url: str, run_url: str) -> None:
    reserved_urls = (f"{run_url}/{name}" for name in (*RESERVED_NAMES, *RESULT_DIRECTORIES))
    if is_within(run_url, model_url) or any(is_within(model_url, url) for url in reserved_urls):
        raise KanameError(
            f"--save-model {model_url} overlaps the files of the run at {run_url}. "
            "Give the model a directory of its own."
        )


def _keep_published(settings: ParaphraseSettings, url: str) -> ParaphraseSettings:
    """Add the optional results that the run already has to `keep`, so that none is deleted."""
    finished = Manifest.load(url, FINISHED)
    kept_before = finished.settings.get("keep", []) if finished else []
    keep = [*settings.keep, *(name for name in kept_before if storage.children(f"{url}/{name}"))]
    return settings.model_copy(update={"keep": tuple(dict.fromkeys(keep))})


def run(
    files: Sequence[File],
    url: str,
    settings: ParaphraseSettings,
    workers: Workers,
    observer: Observer,
    progress: Step = unwatched,
    *,
    overwrite: bool = False,
    notify: Notify = ignore_message,
) -> Manifest:
    if settings.save_model:
        _check_model_url(settings.save_model, url)
    settings = settings if overwrite else _keep_published(settings, url)
    sources = corpus.find_sources(files, settings)
    planned = stages(sources, settings, progress)
    manifest = Manifest(
        settings.job,
        settings.model_dump(mode="json"),
        [file._asdict() for source in sources for file in source],
        versions(PACKAGES),
        [stage.name for stage in planned],
    )
    runner = Run(url, manifest, workers, observer, overwrite=overwrite, notify=notify)
    runner.execute(planned, report.summary, report.render)
    return manifest
