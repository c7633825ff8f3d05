"""Aligns a file of `source ||| target` lines on this machine's threads."""

import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import starts, values, whole
from kaname.errors import KanameError
from kaname.paraphrase.align import model, neural
from kaname.paraphrase.align.bitext import MAX_TOKENS
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.align.train import train
from kaname.paraphrase.corpus.columns import split_bitext
from kaname.paraphrase.corpus.tokenise import single_spaced, token_counts
from kaname.paraphrase.shards import shard_limits, work_of
from kaname.workers import Threads, Workers

EXPECTED = "Expected `source ||| target`."


def parse(blocks: Iterator[pa.Array], name: str) -> pa.Table:
    """A row per line. Its `work` is 0 where there is nothing to align."""
    tables, done = [], 0
    for lines in blocks:
        cells = split_bitext(lines)
        width = values(pc.list_value_length(cells))
        blank = values(pc.equal(pc.utf8_trim_whitespace(lines), ""))
        for n in np.flatnonzero((width != 2) & ~blank)[:1]:
            problem = "no `|||`" if width[n] == 1 else "several `|||`"
            raise KanameError(f"{name}, line {done + n + 1}: {problem}. {EXPECTED}")
        first = values(cells.offsets)[:-1]
        source, target = (single_spaced(cells.values.take(first + n * ~blank)) for n in (0, 1))
        lengths = token_counts(source), token_counts(target)
        too_long = np.maximum(*lengths) > MAX_TOKENS
        work = work_of(*lengths) * ((np.minimum(*lengths) > 0) & ~too_long & ~blank)
        columns = {"source": source, "target": target, "work": work, "too_long": too_long}
        tables.append(pa.table(columns))
        done += len(lines)
    if not any(values(table["work"]).any() for table in tables):
        raise KanameError(f"{name} has no pair to align. {EXPECTED}")
    return pa.concat_tables(tables)


def align(
    bitext: pa.Table,
    method: model.Method,
    threshold: float,
    *,
    saved: model.Model | None = None,
    save_to: str | None = None,
    threads: int | None = None,
) -> Iterator[pa.Array]:
    """Blocks of `i-j` lines, one line for each row of the bitext."""
    before = starts(values(bitext["work"]))
    cuts = [int(np.searchsorted(before, low)) for low, _ in shard_limits(int(before[-1]))]
    shards = [bitext[a:b] for a, b in zip(cuts, [*cuts[1:], len(bitext)], strict=True)]
    sentences = [partial(_usable, shard) for shard in shards]
    workers = Threads(threads)
    if saved:
        links = workers.map(partial(saved.link, threshold=threshold), sentences, "links")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            training = train(model.aligner_for(method, threshold), sentences, workers, scratch)
            links = workers.map(training.link, range(len(shards)), "links")
            if save_to:
                model.save(training, method, workers, save_to)
    return map(_lines, shards, links, strict=False)


def align_neurally(
    bitext: pa.Table, encoder: neural.Encoder, workers: Workers
) -> Iterator[pa.Array]:
    workers.require(*encoder.checkpoint.folders)
    slices = [bitext.slice(n, neural.SLICE) for n in range(0, len(bitext), neural.SLICE)]
    links = workers.map(partial(neural.link, encoder), map(_usable, slices), "links")
    return map(_lines, slices, links, strict=False)


def _usable(shard: pa.Table) -> list[pa.Array]:
    return [whole(shard[side].filter(values(shard["work"]) > 0)) for side in ("source", "target")]


def _lines(shard: pa.Table, links: Links) -> pa.Array:
    return links._replace(start=links.start[starts(values(shard["work"]) > 0)]).format()
