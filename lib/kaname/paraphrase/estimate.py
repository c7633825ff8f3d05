"""What a run will cost, from trial runs on two small samples of its corpus."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kaname.errors import KanameError
from kaname.paraphrase.align.stages import check_line_count, parse_links
from kaname.paraphrase.corpus.formats import Reader
from kaname.paraphrase.corpus.stages import Source, tokenise_records
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.paraphrase.shards import shard_limits
from kaname.run.manifest import Manifest
from kaname.text import LineFeed, read_lines

SAMPLE_ROWS = 60_000
RUN_ROWS = 256  # neighbours are drawn together, as they share a topic and so their phrases
THINNING = 4
EXPONENTS = 0.9, 1.25  # growth slows with size, so what small samples show is held within these
# A worker at rest, and the peak while aligning, as measured on Japanese and English.
WORKER_BYTES, BYTES_PER_WORK = 500e6, {"hmm": 5, "ibm2": 12}


def sample(corpus: Sequence[Source], settings: ParaphraseSettings) -> tuple[pa.Table, int]:
    """Evenly spread usable records, and how many the corpus has. It is read once.

    With `settings.alignments`, each record has its line of that file in the column `links`.
    """
    kept: list[pa.Table] = []
    total, stride = 0, 1
    blocks = (block for source in corpus for block in Reader(source, settings))
    for block in _attach_links(blocks, settings.alignments) if settings.alignments else blocks:
        block = block.filter(np.asarray(block["dropped"]) == 0)
        run = np.arange(total, total + len(block)) // RUN_ROWS
        kept.append(block.append_column("run", pa.array(run)).filter(run % stride == 0))
        total += len(block)
        while total > stride * SAMPLE_ROWS:
            stride *= 2
            kept = [rows.filter(np.asarray(rows["run"]) % stride == 0) for rows in kept]
    if not total:
        raise KanameError("The corpus has no usable pair.")
    rows = pa.concat_tables(kept)
    if not settings.alignments:
        return rows.select(["pivot", "text"]), total
    # Checked here, so that an error names the user's file and line, not the sample's.
    pairs, _ = tokenise_records(rows, settings, None, 0)
    usable = rows.take(pairs["line"])
    parse_links(settings.alignments, usable["links"], pairs.set_column(0, "line", usable["line"]))
    return rows.select(["pivot", "text", "links"]), total


def _attach_links(blocks: Iterator[pa.Table], url: str) -> Iterator[pa.Table]:
    feed, record_count = LineFeed(read_lines(url)), 0
    for block in blocks:
        lines = np.arange(record_count, record_count + len(block)) + 1
        record_count += len(block)
        if len(links := feed.take(len(block))) == len(block):
            yield block.append_column("links", links).append_column("line", pa.array(lines))
    check_line_count(feed, url, record_count)


def thinned(rows: pa.Table) -> pa.Table:
    return rows.filter(np.arange(len(rows)) // RUN_ROWS % THINNING == 0)


class Projection(NamedTuple):
    small: Manifest
    large: Manifest
    records: int

    def figures(self) -> dict[str, int]:
        stages = self.large.stages
        scale = self.records / stages["clean"].facts["read"]
        pairs = self._grown("pivot", "pairs")
        size = {name: record.size * scale for name, record in stages.items()}
        size["pivot"] = stages["pivot"].size * pairs / max(stages["pivot"].facts["pairs"], 1)
        kept = size["clean"] + size["align"] + size.get("table", 0)
        peaks = (
            size["read"] + size["tokenise"],
            kept + stages["align"].scratch * scale,
            kept + size["extract"] + size["score"] + stages["score"].scratch * scale,
            kept + size["score"] + size["pivot"],
        )
        low, high = shard_limits(round(sum(stages["tokenise"].facts["chunk_work"]) * scale))[0]
        memory = WORKER_BYTES + BYTES_PER_WORK[self.large.settings["aligner"]] * (high - low)
        return {
            "paraphrase_pairs": pairs,
            "output_MB": math.ceil(size["pivot"] / 1e6),
            "peak_disk_MB": math.ceil(max(peaks) / 1e6),
            "memory_per_core_MB": math.ceil(memory / 1e6),
        }

    def _grown(self, stage: str, fact: str) -> int:
        """Follow the power law through the two trials."""
        (few, little), (many, much) = (
            (trial.stages["clean"].facts["read"], trial.stages[stage].facts[fact])
            for trial in (self.small, self.large)
        )
        exponent = (
            math.log(much / little) / math.log(many / few) if little and much and many > few else 1
        )
        return int(much * (self.records / many) ** np.clip(exponent, *EXPONENTS))
