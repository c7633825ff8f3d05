"""The stages of a probing run: items in, a row per item and model out, a part at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kaname.files import File
from kaname.models.checkpoint import Checkpoint, reachable
from kaname.models.compute import Compute, merge_runtimes
from kaname.models.held import held
from kaname.parquet import read_all, read_parquet, write_parquet
from kaname.probing import priming
from kaname.probing.items import CORE, SCORES, read_items
from kaname.probing.lexicon import Lexicon
from kaname.probing.settings import ProbeSettings
from kaname.run.saved import map_saved
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part

# A small run still gets enough shards to keep its CPU actors equally busy. A GPU takes a part.
MIN_SHARD_ITEMS, MAX_SHARD_ITEMS, MIN_SHARD_COUNT = 128, 4096, 16


class _Shard(NamedTuple):
    model: Checkpoint
    part: Part
    rows: slice


def read(files: Sequence[File], encoding: str, place: Workplace) -> Output:
    reserved = {"model", *SCORES.names}
    tables = (
        table.rename_columns([f"item_{n}" if n in reserved else n for n in table.column_names])
        for table in read_items([file.url for file in files], encoding)
    )
    return _write_items(tables, place)


def prime(lexicon: Lexicon, seed: int, place: Workplace, items: Output) -> Output:
    frequency = Counter[str]()
    for part in items.parts:
        frequency.update(read_parquet(part, ["correct"])["correct"].to_pylist())
    tables = priming.build_variants(map(read_parquet, items.parts), lexicon, frequency, seed)
    return _write_items(tables, place)


def _write_items(tables: Iterable[pa.Table], place: Workplace) -> Output:
    parts, counts, groups = [], [], dict[str, None]()
    for index, table in enumerate(tables):
        parts.append(write_parquet(part_url(place.folder, index), table))
        counts.append(len(table))
        groups |= dict.fromkeys(name for name in table.column_names if name not in CORE.names)
    return Output(parts, {"items": sum(counts), "part_items": counts, "groups": list(groups)})


def score(
    models: Sequence[Checkpoint],
    settings: ProbeSettings,
    compute: Compute,
    place: Workplace,
    items: Output,
) -> Output:
    counts = items.facts["part_items"]
    size = int(np.clip(-(-sum(counts) // MIN_SHARD_COUNT), MIN_SHARD_ITEMS, MAX_SHARD_ITEMS))
    size = max(counts) if compute.on_gpu else size
    ranges = [(n, start) for n, count in enumerate(counts) for start in range(0, count, size)]
    names = [[f"{model.identity}-{n}-{start}-{size}" for n, start in ranges] for model in models]
    with reachable(models, place) as sent:
        tasks = {
            name: _Shard(model, items.parts[n], slice(start, start + size))
            for model, model_names in zip(sent, names, strict=True)
            for name, (n, start) in zip(model_names, ranges, strict=True)
        }
        done = map_saved(place, partial(_score, settings, compute), tasks, "score")
    parts = [done[name].parts[0] for model_names in names for name in model_names]
    metadata = {"part_shards": [-(-count // size) for count in counts]}
    return Output(parts, metadata | merge_runtimes(output.facts for output in done.values()))


def _score(settings: ProbeSettings, compute: Compute, stem: str, shard: _Shard) -> Output:
    from kaname.models.loading import describe_runtime
    from kaname.probing.scorer import Scorer

    scores = held(Scorer.load, shard.model, compute).score(
        read_parquet(shard.part, CORE.names[1:])[shard.rows],
        hide_later=settings.hide_later_pieces,
        per_piece=settings.per_piece,
    )
    return Output(
        [write_parquet(f"{stem}.parquet", scores)], describe_runtime(shard.model, compute)
    )


def join(models: Sequence[str], place: Workplace, items: Output, scores: Output) -> Output:
    """A part for each model and each part of the items, in the order that they were given."""
    parts, shards, groups = list[Part](), iter(scores.parts), items.facts["groups"]
    for model in models:
        for part, shard_count in zip(items.parts, scores.facts["part_shards"], strict=True):
            table, scored = read_parquet(part), read_all(next(shards) for _ in range(shard_count))
            columns = {"id": table["id"], "model": pa.repeat(model, len(table))}
            for source in (table.select(CORE.names), scored):
                columns |= dict(zip(source.column_names, source.columns, strict=True))
            missing = pa.nulls(len(table), pa.string())
            columns |= {n: table[n] if n in table.column_names else missing for n in groups}
            parts.append(write_parquet(part_url(place.folder, len(parts)), pa.table(columns)))
    return Output(
        parts, {"groups": groups, "models": list(models)} | merge_runtimes([scores.facts])
    )
