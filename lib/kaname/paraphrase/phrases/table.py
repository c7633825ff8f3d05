"""The optional stage that writes the whole phrase table, unfiltered, with lexical weights."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import tally
from kaname.arrays import Array, intern, values
from kaname.exchange import read_block, read_bucket, write_blocks
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.phrases import lexical
from kaname.paraphrase.phrases.extract import CODEC, Shard, plan_ranges, route_by_range
from kaname.paraphrase.phrases.lexical import WordLinks
from kaname.paraphrase.phrases.spans import Tokens
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.parquet import read_parquet, write_parquet
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part

Numbered = tuple[int, Sequence[Part]]


def phrase_table(
    settings: ParaphraseSettings, place: Workplace, corpus: Output, links: Output
) -> Output:
    workers, folder = place
    shards = list(enumerate(zip(corpus.parts, links.parts, strict=True)))
    limits = plan_ranges(settings, place, corpus, links, filtered=False)
    words = workers.map(partial(_count_words, folder, len(shards)), shards, "words")
    word_totals = tally.answer(words, words, workers, f"{folder}/word-totals")
    extract = partial(_extract, settings.max_phrase_length, limits, word_totals, folder)
    instances, pivots = map(list, zip(*workers.map(extract, shards, "shards"), strict=True))
    counted = workers.map(partial(_count_pairs, instances, folder), range(len(limits) + 1), "pairs")
    drafts, questions = map(list, zip(*counted, strict=True))
    totals = tally.answer(pivots, questions, workers, f"{folder}/pivot-totals")
    written = workers.map(partial(_finish, totals, folder), enumerate(drafts), "write")
    return Output([part for part, _ in written], {"pairs": sum(rows for _, rows in written)})


def _count_words(folder: str, buckets: int, item: Numbered) -> Part:
    corpus, linked = map(read_parquet, item[1])
    tokens = Tokens.of(corpus["text"]), Tokens.of(corpus["pivot"])
    words = WordLinks.of(*tokens, Links.of(linked["links"]))
    return tally.send(f"{folder}/words/{item[0]}", words.keys, words.counts(), buckets)


def _moses_order(texts: pa.Array) -> pa.Array:
    """Moses sorts whole lines, so what follows a field takes part."""
    return pc.binary_join_element_wise(texts, "|||", " ")


def _extract(
    max_length: int, limits: list[str], word_totals: list[Part], folder: str, item: Numbered
) -> tuple[Part, Part]:
    number, parts = item
    shard = Shard.read(parts, max_length)
    words = WordLinks.of(shard.text, shard.pivot, shard.links)
    source_factor, target_factor = words.factors(
        tally.receive(words.keys, word_totals, number)["total"]
    )
    source, target = shard.instances
    backward, by_source = lexical.describe(
        source, target, words.source, words.target, source_factor
    )
    forward, by_target = lexical.describe(target, source, words.target, words.source, target_factor)
    phrases, (pivot, pivots) = shard.text.phrases(source), shard.pivots()
    table = pa.table(
        {"phrase": phrases, "pivot": pivots.take(pivot)}
        | {"backward": backward, "by_source": by_source, "forward": forward, "by_target": by_target}
    )
    route = route_by_range(_moses_order(phrases), limits)
    return (
        route.send(f"{folder}/instances/{number}", table, codec=CODEC),
        tally.send(f"{folder}/pivots/{number}", pivots, np.bincount(pivot), len(word_totals)),
    )


def _ranks(texts: pa.ChunkedArray) -> Array:
    number, distinct = intern(texts)
    return values(pc.rank(_moses_order(distinct))).astype(np.int64)[number]


def _commonest(pair: Array, pattern: Array) -> Array:
    """For each pair, an instance with its most frequent alignment; the greatest, in a tie."""
    order = np.lexsort((pattern, pair))
    changes = (np.diff(pair[order], prepend=-1) != 0) | (
        np.diff(pattern[order], prepend=np.uint64(0)) != 0
    )
    first = np.flatnonzero(changes)
    instance, count = order[first], np.diff(first, append=len(order))
    by_count = instance[np.lexsort((count, pair[instance]))]
    return by_count[np.diff(pair[by_count], append=-1) != 0]


def _count_pairs(instances: list[Part], folder: str, bucket: int) -> tuple[Part, Part]:
    rows = read_bucket(instances, bucket)
    phrase = _ranks(rows["phrase"])
    pair = phrase << 32 | _ranks(rows["pivot"])
    best = _commonest(pair, values(rows["by_target"]))
    table = {
        "phrase": rows["phrase"].take(best),
        "pivot": rows["pivot"].take(best),
        "count": np.unique(pair, return_counts=True)[1],
        "phrase_count": np.bincount(phrase)[phrase[best]],
        "links": lexical.spell(values(rows["by_target"])[best]),
        "lexical_pivot_given_phrase": rows["forward"].take(best),
        "lexical_phrase_given_pivot": rows["backward"].take(
            _commonest(pair, values(rows["by_source"]))
        ),
    }
    return (
        write_blocks(f"{folder}/drafts/{bucket}", [pa.table(table)], codec=CODEC),
        tally.send(f"{folder}/questions/{bucket}", table["pivot"], table["count"], len(instances)),
    )


def _finish(totals: list[Part], folder: str, item: tuple[int, Part]) -> tuple[Part, int]:
    bucket, draft = item
    table = read_block(draft)
    pivot_count = tally.receive(table["pivot"], totals, bucket)["total"]
    count = values(table["count"])
    added = {
        "pivot_count": pivot_count,
        "pivot_given_phrase": count / values(table["phrase_count"]),
        "phrase_given_pivot": count / pivot_count,
    }
    for place, (name, column) in enumerate(added.items(), table.column_names.index("links")):
        table = table.add_column(place, name, pa.array(column))
    return write_parquet(part_url(folder, bucket), table), len(table)
