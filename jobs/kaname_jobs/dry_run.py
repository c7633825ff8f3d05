"""What a command would do and cost. It starts no Spark and writes nothing to the run."""

import tempfile
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from kaname import storage
from kaname.files import find
from kaname.paraphrase import estimate
from kaname.paraphrase.corpus.stages import find_sources
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.parquet import write_parquet
from kaname.run.manifest import Manifest
from kaname.workers import Threads
from kaname_jobs import paraphrase
from kaname_jobs.job import planned
from kaname_jobs.progress import Progress


def _trial(rows: pa.Table, settings: ParaphraseSettings) -> Manifest:
    changes: dict[str, Any] = dict.fromkeys(["min_score", "save_model"])
    changes |= {"format": "parquet", "columns": ("pivot", "text"), "check_languages": False}
    if settings.aligner == "neural":  # the HMM stands in for an encoder, which would take minutes
        changes["aligner"] = "hmm"
    with tempfile.TemporaryDirectory() as scratch:
        corpus = write_parquet(f"{scratch}/sample.parquet", rows)
        if settings.alignments:
            lines = "".join(f"{links}\n" for links in rows["links"].to_pylist())
            changes["alignments"] = storage.write(f"{scratch}/sample.links", lines.encode()).url
        return paraphrase.run(
            find([corpus.url]),
            f"{scratch}/run",
            settings.model_copy(update=changes),
            Threads(settings.cores),
            Progress(quiet=True),
        )


def plan_paraphrase(names: Sequence[str], out: str, settings: ParaphraseSettings) -> dict[str, Any]:
    corpus = find_sources(find(names), settings)
    stages = planned(paraphrase.stages(corpus, settings), out, settings.job)
    rows, records = estimate.sample(corpus, settings)
    large = _trial(rows, settings)
    small = _trial(estimate.thinned(rows), settings) if len(rows) < records else large
    return {
        "stages": stages,
        "records": records,
        "sampled": len(rows),
        "estimates": estimate.Projection(small, large, records).figures(),
    }
