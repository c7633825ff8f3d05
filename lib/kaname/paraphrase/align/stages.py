"""The stage that gives every sentence pair its links: trained, from a saved model, or imported."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import owners, values
from kaname.errors import KanameError
from kaname.exchange import read_block, write_blocks
from kaname.paraphrase.align import model
from kaname.paraphrase.align.links import LINE, Links
from kaname.paraphrase.align.train import train
from kaname.paraphrase.corpus.tokenise import token_counts
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.paraphrase.shards import CORPUS_ROW_GROUP
from kaname.parquet import read_all, read_parquet, write_parquet
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part
from kaname.text import LineFeed, read_lines


def sentences(shard: Part) -> list[pa.Array]:
    return list(read_parquet(shard, ["text", "pivot"]).columns)


def align(settings: ParaphraseSettings, place: Workplace, corpus: Output) -> Output:
    assert settings.aligner != "neural"
    aligner = model.aligner_for(settings.aligner, settings.link_threshold)
    shards = [partial(sentences, shard) for shard in corpus.parts]
    training = train(aligner, shards, place.workers, f"{place.folder}/training")
    parts, facts = _store_links(training.link, place, corpus)
    if settings.save_model:
        model.save(training, settings.aligner, place.workers, settings.save_model)
    return Output(parts, facts | {"likelihoods": training.likelihoods})


def apply_model(saved: model.Model, threshold: float, place: Workplace, corpus: Output) -> Output:
    place.workers.require(saved.parts[0].url)
    return _store_links(partial(_apply, saved, threshold, corpus.parts), place, corpus)


def _apply(saved: model.Model, threshold: float, shards: list[Part], shard: int) -> Links:
    return saved.link(partial(sentences, shards[shard]), threshold)


def join_slices(place: Workplace, corpus: Output, slices: Output) -> Output:
    """Store the links that the neural aligner left in slices of each shard."""
    return _store_links(partial(_joined, slices), place, corpus)


def _joined(slices: Output, shard: int) -> Links:
    own = (p for p, n in zip(slices.parts, slices.facts["shards"], strict=True) if n == shard)
    return Links.of(read_all(own)["links"])


def _store_links(link: Callable[[int], Links], place: Workplace, corpus: Output) -> Output:
    stored = place.workers.map(
        partial(_store, link, place.folder), enumerate(corpus.parts), "links"
    )
    return Output([part for part, _ in stored], {"links": sum(count for _, count in stored)})


def _store(link: Callable[[int], Links], folder: str, item: tuple[int, Part]) -> tuple[Part, int]:
    shard, corpus = item
    links = link(shard)
    table = read_parquet(corpus, ["line"]).append_column("links", links.to_arrow())
    part = write_parquet(part_url(folder, shard), table, row_group_size=CORPUS_ROW_GROUP)
    return part, len(links.source)


def import_links(url: str, place: Workplace, corpus: Output) -> Output:
    """Read the file once, dealing its lines to the shards, which check them in parallel."""
    place.workers.require(url)
    deal = partial(_deal_lines, url, corpus.facts["read"], place.folder)
    [dealt] = place.workers.map(deal, [corpus.parts], "read")
    return _store_links(partial(_checked, url, dealt, corpus.parts), place, corpus)


def _deal_lines(url: str, expected: int, folder: str, shards: list[Part]) -> list[Part]:
    feed, dealt = LineFeed(read_lines(url)), []
    for number, shard in enumerate(shards):
        wanted = values(read_parquet(shard, ["line"])["line"]) - 1 - feed.taken
        lines = feed.take(wanted[-1] + 1)
        if len(lines) <= wanted[-1]:
            break
        table = pa.table({"links": lines.take(wanted)})
        dealt.append(write_blocks(f"{folder}/imported/{number}", [table]))
    check_line_count(feed, url, expected)
    return dealt


def check_line_count(feed: LineFeed, url: str, expected: int) -> None:
    """Read the rest of a links file, which must have `expected` lines in all."""
    feed.take(expected - feed.taken)
    if feed.taken < expected or not feed.is_spent():
        total = feed.count_all()
        raise KanameError(
            f"{url} has {total:,} lines but the corpus has {expected:,}. Give a line of links "
            "for every line of the corpus, an empty one where there are none."
        )


def _checked(url: str, dealt: list[Part], shards: list[Part], shard: int) -> Links:
    return parse_links(url, read_block(dealt[shard])["links"], read_parquet(shards[shard]))


def parse_links(url: str, lines: pa.ChunkedArray, corpus: pa.Table) -> Links:
    """Parse one line of links for each tokenised pair of `corpus`, and check its indices."""
    if (bad := pc.index(pc.match_substring_regex(lines, LINE), False).as_py()) >= 0:
        raise KanameError(f"{url}, line {corpus['line'][bad]}: expected links such as `0-0 1-2`.")
    links = Links.parse(lines)
    sentence = owners(links.start)
    height, width = (token_counts(corpus[side])[sentence] for side in ("text", "pivot"))
    for n in np.flatnonzero((links.source >= height) | (links.target >= width))[:1]:
        raise KanameError(
            f"{url}, line {corpus['line'][sentence[n]]}: link {links.source[n]}-{links.target[n]} "
            f"is outside a pair of {height[n]} and {width[n]} tokens. Links count from 0, "
            "with the paraphrased language first."
        )
    return links.distinct()
