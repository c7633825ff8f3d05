"""The probing jobs: a corpus into items on Spark, and items through models on Ray."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from kaname.files import find, total_size
from kaname.models.checkpoint import Checkpoint
from kaname.probing import report, stages
from kaname.probing.lexicon import Lexicon
from kaname.probing.settings import BuildSettings, ProbeSettings
from kaname.report.stage import report_stage
from kaname.results import published
from kaname.run.stages import Stage
from kaname_jobs.devices import resolve_compute
from kaname_jobs.job import Job
from kaname_jobs.model_workers import Demand, model_workers
from kaname_jobs.spark_pool import spark_workers

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def build(
    names: Sequence[str], settings: BuildSettings, spark: "SparkSession | None" = None
) -> Job:
    from kaname.probing import build  # which loads numba, as `run` need not

    files, lexicon = find(names), Lexicon.load(settings.lexicon)
    planned = [
        Stage(
            "read",
            partial(build.read, files, settings.encoding),
            depends_on=settings.chosen("encoding") | {"files": files},
        ),
        Stage(
            "find",
            partial(build.find, settings, lexicon),
            after=("read",),
            depends_on=settings.chosen("max_characters") | {"lexicon": lexicon.identity},
            version=2,
        ),
        Stage(
            "choose",
            partial(build.choose, settings, lexicon),
            after=("find",),
            depends_on=settings.chosen("wrong_count seed"),
            publish="items",
        ),
        report_stage(build.describe, ("choose",)),
    ]
    workers = partial(spark_workers, spark, files, build.__name__, cores=settings.cores)
    return Job(settings, [file._asdict() for file in files], planned, workers)


def run(names: Sequence[str], settings: ProbeSettings) -> Job:
    files = find([published(name, "items") for name in names])
    models = [Checkpoint.find(name) for name in dict.fromkeys(settings.models)]
    compute = resolve_compute(settings, "mixed")

    def scoring(source: str, name: str, folder: str) -> list[Stage]:
        return [
            Stage(
                name,
                partial(stages.score, models, settings, compute),
                after=(source,),
                depends_on=settings.chosen("hide_later_pieces per_piece") | compute.identity,
                selection=[model.identity for model in models],
                resumable=True,
                cached=True,
            ),
            Stage(
                folder,
                partial(stages.join, [model.name for model in models]),
                after=(source, name),
                depends_on=settings.chosen("models"),
                publish=folder,
            ),
        ]

    planned = [
        Stage(
            "read",
            partial(stages.read, files, settings.encoding),
            version=2,
            depends_on=settings.chosen("encoding") | {"files": files},
        ),
        *scoring("read", "score", "items"),
    ]
    if settings.priming:
        lexicon = Lexicon.load(settings.lexicon)
        prime = partial(stages.prime, lexicon, settings.seed)
        identity = settings.chosen("seed") | {"lexicon": lexicon.identity}
        planned.insert(1, Stage("prime", prime, after=("read",), depends_on=identity))
        planned += scoring("prime", "rescore", "priming")
    planned.append(report_stage(report.describe, tuple(s.name for s in planned if s.publish)))
    inputs = [*(file._asdict() for file in files), *(model.described() for model in models)]
    # A piece has several bytes, and goes through the model several times.
    demand = Demand(models, compute, total_size(files) * (3 if settings.priming else 1))
    return Job(settings, inputs, planned, partial(model_workers, settings, demand))
