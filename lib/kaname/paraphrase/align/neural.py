"""Word links from a multilingual encoder, a slice of sentence pairs at a time."""

from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kaname.models.checkpoint import Checkpoint, reachable
from kaname.models.compute import Compute
from kaname.models.held import held
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.parquet import open_parquet, write_parquet
from kaname.run.saved import map_saved
from kaname.run.stages import Output, Workplace
from kaname.storage import Part

PIECES_PER_PAIR = 50  # roughly
SLICE = 256  # the pairs of a task when links come back to the caller


class Encoder(NamedTuple):
    checkpoint: Checkpoint
    layer: int | None
    compute: Compute

    @staticmethod
    def find(settings: ParaphraseSettings, compute: Compute) -> Encoder:
        return Encoder(Checkpoint.find(settings.encoder), settings.encoder_layer, compute)


def link(encoder: Encoder, sides: list[pa.Array]) -> Links:
    from kaname.paraphrase.align.similarity import SimilarityAligner

    return held(SimilarityAligner, *encoder).link(*(side.to_pylist() for side in sides))


def link_corpus(encoder: Encoder, place: Workplace, corpus: Output) -> Output:
    groups = [
        (shard, part, group)
        for shard, part in enumerate(corpus.parts)
        for group in range(open_parquet(part.url).num_row_groups)
    ]
    with reachable([encoder.checkpoint], place) as [checkpoint]:
        task = partial(_link_group, encoder._replace(checkpoint=checkpoint))
        named = {f"{shard}-{group}": (part, group) for shard, part, group in groups}
        done = map_saved(place, task, named, "links").values()
    facts = {"shards": [shard for shard, _, _ in groups]} | checkpoint.described()
    return Output([output.parts[0] for output in done], facts)


def _link_group(encoder: Encoder, stem: str, item: tuple[Part, int]) -> Output:
    part, group = item
    pairs = pq.ParquetFile(pa.BufferReader(part.read())).read_row_group(group, ["text", "pivot"])
    links = link(encoder, pairs.columns)
    return Output([write_parquet(f"{stem}.parquet", pa.table({"links": links.to_arrow()}))], {})
