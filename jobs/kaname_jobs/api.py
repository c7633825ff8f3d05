"""Jobs as Python calls."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from kaname import storage
from kaname.files import find
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.probing.settings import BuildSettings, ProbeSettings
from kaname.run import clean
from kaname.sampling.constraints import Check, Verdict
from kaname.sampling.settings import ProposalSettings, SampleSettings
from kaname.tagging.settings import (
    CorpusSettings,
    PositionSettings,
    PredictSettings,
    SweepSettings,
    TaggerSettings,
)
from kaname_jobs.progress import Progress
from kaname_jobs.spark_pool import spark_workers

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from kaname.paraphrase.database import ParaphraseDB
    from kaname.results import Results

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]


def _names(paths: Paths) -> list[str]:
    return [os.fspath(n) for n in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def build_paraphrases(
    corpus: Paths,
    out: Path,
    settings: ParaphraseSettings | None = None,
    *,
    spark: "SparkSession | None" = None,
    quiet: bool = False,
    overwrite: bool = False,
) -> "ParaphraseDB":
    """Run or resume the paraphrase job. A given or active session is used, and left running."""
    settings = settings or ParaphraseSettings()
    url, files = storage.absolute(out), find(_names(corpus))
    shape = {"cores": settings.cores, "partitions": settings.partitions}
    with (
        closing(Progress(quiet=quiet)) as progress,
        spark_workers(spark, files, "kaname_jobs.paraphrase", progress.step, **shape) as workers,
    ):
        # Imported here so that it overlaps with the start of Spark.
        from kaname.paraphrase.database import ParaphraseDB
        from kaname_jobs import paraphrase

        paraphrase.run(
            files,
            url,
            settings,
            workers,
            progress,
            progress.step,
            overwrite=overwrite,
            notify=progress.print_message,
        )
    return ParaphraseDB(url)


def build_items(
    corpus: Paths,
    out: Path,
    settings: BuildSettings | None = None,
    *,
    spark: "SparkSession | None" = None,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    """Make counter items from Japanese text. They are in the result's `items`."""
    from kaname_jobs import probe

    return probe.build(_names(corpus), settings or BuildSettings(), spark).run(
        out, quiet=quiet, overwrite=overwrite
    )


def probe_models(
    items: Paths,
    out: Path,
    settings: ProbeSettings,
    *,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    """Score items. A Ray that is already running is used, and left running."""
    from kaname_jobs import probe

    return probe.run(_names(items), settings).run(out, quiet=quiet, overwrite=overwrite)


def sample_text(
    out: Path,
    settings: SampleSettings,
    *,
    check: Check | None = None,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    """Draw and check sentences. `check` is a function to use as the constraint."""
    from kaname_jobs import sample

    return sample.run(settings, check).run(out, quiet=quiet, overwrite=overwrite)


def train_proposal(
    out: Path,
    settings: ProposalSettings,
    *,
    check: Check | None = None,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    """The run can then be given to `sample_text` as a model."""
    from kaname_jobs import sample

    return sample.train(settings, check).run(out, quiet=quiet, overwrite=overwrite)


def check_texts(
    texts: Iterable[str], constraint: str | Check, *, ape: str | None = None
) -> list[Verdict]:
    from kaname.sampling.judge import check_all

    listed = [texts] if isinstance(texts, str) else texts
    return [verdict for _, verdict in check_all(listed, constraint, ape)]


def sweep_lengths(
    corpus: Paths,
    out: Path,
    settings: SweepSettings,
    *,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    from kaname_jobs import tag

    return tag.sweep(_names(corpus), settings).run(out, quiet=quiet, overwrite=overwrite)


def train_tagger(
    corpus: Paths,
    out: Path,
    settings: TaggerSettings,
    *,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    """The run can then be given to `tag_texts` as a model."""
    from kaname_jobs import tag

    return tag.train(_names(corpus), settings).run(out, quiet=quiet, overwrite=overwrite)


def tag_texts(
    model: Path,
    texts: Paths,
    out: Path,
    settings: PredictSettings | None = None,
    *,
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    from kaname_jobs import tag

    job = tag.label(os.fspath(model), _names(texts), settings or PredictSettings())
    return job.run(out, quiet=quiet, overwrite=overwrite)


def fit_positions(
    counts: Paths,
    out: Path,
    *,
    encoding: str = "utf-8",
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    from kaname_jobs import tag

    settings = PositionSettings.load(encoding=encoding)
    return (
        tag.by_position(_names(counts), settings).job().run(out, quiet=quiet, overwrite=overwrite)
    )


def score_annotators(
    curator: Path,
    annotators: Paths,
    out: Path,
    *,
    word: str | None = None,
    label: str | None = None,
    scheme: str = "auto",
    encoding: str = "utf-8",
    quiet: bool = False,
    overwrite: bool = False,
) -> "Results":
    from kaname_jobs import tag

    settings = CorpusSettings.load(word=word, label=label, scheme=scheme, encoding=encoding)
    return (
        tag.agree(os.fspath(curator), _names(annotators), settings)
        .job()
        .run(out, quiet=quiet, overwrite=overwrite)
    )


def clean_run(url: Path, *, dry_run: bool = False) -> clean.Cleanup:
    """Remove the trials, models and draws that a run kept from earlier settings."""
    return clean.clean_run(storage.absolute(url), dry_run=dry_run)
