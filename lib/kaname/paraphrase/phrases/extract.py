"""The stage that extracts phrase pairs and deals them out, by phrase and by pivot.

Phrases go to buckets by ranges of their text, so everything after this stage is in sorted order.
A phrase is always identified by its text, never by a hash.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kaname import tally
from kaname.arrays import Array, Strings, group, intern, starts, values
from kaname.exchange import Route, cut, write_blocks
from kaname.kernels import at, kernel
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.phrases import filters, spans
from kaname.paraphrase.phrases.spans import LONGEST, Instances, Tokens
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.parquet import read_parquet
from kaname.run.stages import Output, Workplace
from kaname.storage import Part

INSTANCES_PER_BUCKET = 6_000_000
SAMPLED_SENTENCES = 2000
CODEC = "lz4"


class Shard(NamedTuple):
    """A shard's sentences and every phrase pair in them."""

    corpus: pa.Table
    links: Links
    text: Tokens
    pivot: Tokens
    instances: Instances

    @staticmethod
    def of(corpus: pa.Table, linked: pa.ChunkedArray, max_length: int) -> Shard:
        text, pivot, links = Tokens.of(corpus["text"]), Tokens.of(corpus["pivot"]), Links.of(linked)
        return Shard(corpus, links, text, pivot, spans.extract(text, pivot, links, max_length))

    @staticmethod
    def read(parts: Sequence[Part], max_length: int) -> Shard:
        return Shard.of(read_parquet(parts[0]), read_parquet(parts[1])["links"], max_length)

    def pivots(self) -> tuple[Array, pa.Array]:
        """Each instance's pivot, as a number, and the distinct pivots."""
        span_of, distinct = spans.number(self.instances.target, self.pivot.start[-1])
        pivot_of, pivots = intern(self.pivot.phrases(distinct))
        return pivot_of[span_of], pivots


def plan_ranges(
    settings: ParaphraseSettings, place: Workplace, corpus: Output, links: Output, *, filtered: bool
) -> list[str]:
    """The first phrase of each bucket but the first, from a sample of the shards."""
    shards = list(zip(corpus.parts, links.parts, strict=True))
    chosen = shards[:: math.ceil(len(shards) / max(4, len(shards) // 8))]
    samples = place.workers.map(partial(_sample, settings, filtered), chosen, "sample")
    instances = sum(count for _, count in samples) * len(shards) / len(chosen)
    buckets = max(math.ceil(instances / INSTANCES_PER_BUCKET), min(len(shards), 12))
    phrases = sorted(phrase for sample, _ in samples for phrase in sample)
    return sorted({phrases[len(phrases) * n // buckets] for n in range(1, buckets) if phrases})


def _sample(
    settings: ParaphraseSettings, filtered: bool, parts: Sequence[Part]
) -> tuple[list[str], float]:
    corpus, links = map(read_parquet, parts)
    rows = np.arange(0, len(corpus), math.ceil(len(corpus) / SAMPLED_SENTENCES))
    shard = Shard.of(corpus.take(rows), links["links"].take(rows), settings.max_phrase_length)
    found = shard.instances.source
    if filtered:
        found = found[filters.well_spelled(shard.text, found, settings.lang)]
    return shard.text.phrases(found[::23].copy()).to_pylist(), len(found) * len(corpus) / len(rows)


def route_by_range(phrases: pa.Array, limits: list[str]) -> Route:
    bucket = _range_of(Strings.of(phrases), Strings.of(pa.array(limits, pa.string())))
    return Route(*group(bucket, len(limits) + 1))


@kernel
def _range_of(phrases: Strings, limits: Strings) -> Array:
    """How many limits are at or below each phrase, in the order of UTF-8 bytes."""
    found = np.empty(len(phrases.start) - 1, np.int32)
    for n in range(len(found)):
        low, high = 0, len(limits.start) - 1
        while low < high:
            middle = (low + high) // 2
            a, b = phrases.start[n], limits.start[middle]
            a_end, b_end = phrases.start[n + 1], limits.start[middle + 1]
            while a < a_end and b < b_end and phrases.data[at(a)] == limits.data[at(b)]:
                a, b = a + 1, b + 1
            if b == b_end or (a < a_end and phrases.data[at(a)] > limits.data[at(b)]):
                low = middle + 1
            else:
                high = middle
        found[n] = low
    return found


def extract(
    settings: ParaphraseSettings, place: Workplace, corpus: Output, links: Output
) -> Output:
    limits = plan_ranges(settings, place, corpus, links, filtered=True)
    shards = list(zip(corpus.parts, links.parts, strict=True))
    task = partial(_extract, settings, limits, len(shards), place.folder)
    by_phrase, by_pivot, counts = zip(
        *place.workers.map(task, enumerate(shards), "shards"), strict=True
    )
    facts = {"instances": sum(counts), "buckets": len(limits) + 1}
    return Output([*by_phrase, *by_pivot], facts)


def _extract(
    settings: ParaphraseSettings,
    limits: list[str],
    shards: int,
    folder: str,
    item: tuple[int, Sequence[Part]],
) -> tuple[Part, Part, int]:
    number, parts = item
    shard = Shard.read(parts, settings.max_phrase_length)
    pivot, pivots = shard.pivots()
    # Every instance counts towards its pivot's total, whatever becomes of its phrase.
    by_pivot = tally.send(f"{folder}/pivots-{number}", pivots, np.bincount(pivot), shards)
    table = _by_phrase(shard, pivot, pivots, settings, limits)
    by_phrase = write_blocks(f"{folder}/phrases-{number}", table, codec=CODEC)
    return by_phrase, by_pivot, len(pivot)


def _by_phrase(
    shard: Shard, pivot: Array, pivots: pa.Array, settings: ParaphraseSettings, limits: list[str]
) -> list[pa.Table]:
    """Per bucket, a row for each phrase and category: its first line, its pivots, their counts."""
    span_of, found = spans.number(shard.instances.source, shard.text.start[-1])
    spelled = filters.well_spelled(shard.text, found, settings.lang)
    found = found[spelled]
    phrase, phrases = intern(shard.text.phrases(found))
    tags = Strings.of(shard.corpus["tags"])
    tagged = settings.grammar_filter and tags.start[-1] > tags.start[0]
    category = filters.categories(found, tags.data) if tagged else np.zeros(len(found), np.uint8)

    row_of, readings = intern(pa.array(phrase.astype(np.int64) << 8 | category))
    row_phrase = phrases.take(values(readings) >> 8)
    route = route_by_range(row_phrase, limits)
    first_span = np.empty(len(readings), np.int32)
    first_span[row_of[::-1]] = found[::-1]
    sentence = np.searchsorted(shard.text.start, first_span // LONGEST, "right") - 1

    place_of_row = np.empty(len(readings), np.int64)
    place_of_row[route.order] = np.arange(len(readings))
    place_of_span = np.full(len(spelled), -1)
    place_of_span[spelled] = place_of_row[row_of]
    packed = place_of_span[span_of] << 32 | pivot
    pairs, count = np.unique(packed[packed >= 0], return_counts=True)
    start = starts(np.bincount(pairs >> 32, minlength=len(readings))).astype(np.int32)
    table = {
        "phrase": row_phrase.take(route.order),
        "category": values(readings).astype(np.uint8)[route.order],
        "line": values(shard.corpus["line"])[sentence[route.order]],
        "pivots": pa.ListArray.from_arrays(start, pivots.take(pairs.astype(np.int32))),
        "counts": pa.ListArray.from_arrays(start, count.astype(np.int32)),
    }
    return cut(pa.table(table), route.start)
