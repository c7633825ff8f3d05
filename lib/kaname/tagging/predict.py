"""The stages that tag documents in bulk."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import storage
from kaname.errors import KanameError
from kaname.files import File
from kaname.models.checkpoint import Checkpoint, reachable
from kaname.models.compute import Compute, merge_runtimes
from kaname.models.held import held
from kaname.parquet import read_parquet, write_parquet
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.run.saved import map_saved
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part
from kaname.tagging.document import Document, join_segments
from kaname.tagging.formats import conll, read_texts, webanno
from kaname.tagging.settings import PredictSettings
from kaname.tagging.windows import Pieces, tokenised

# A small input still gets enough shards to keep its actors equally busy.
MIN_SHARD_WORDS, MAX_SHARD_WORDS, SHARD_COUNT, BYTES_PER_WORD = 1000, 200_000, 32, 7
# A segment is tagged with context from its neighbors, which must be little beside its own words.
MIN_SEGMENT_WORDS = 10_000


class _Shard(NamedTuple):
    part: Part
    previous: Part | None  # if this shard continues its last document
    following: Part | None


def read(files: Sequence[File], settings: PredictSettings, place: Workplace) -> Output:
    expected_words = sum(file.size or 0 for file in files) // BYTES_PER_WORD
    size = int(np.clip(expected_words // SHARD_COUNT, MIN_SHARD_WORDS, MAX_SHARD_WORDS))
    segment_characters = max(size, MIN_SEGMENT_WORDS) * BYTES_PER_WORD

    def group_documents() -> Iterator[list[Document]]:
        shard, word_count = list[Document](), 0
        for document in read_texts([file.url for file in files], settings, segment_characters):
            # A compressed file, or one of unknown size, holds more than was expected.
            limit = min(size * (1 + len(parts) // SHARD_COUNT) ** 2, MAX_SHARD_WORDS)
            if word_count >= limit or document.first_word:
                yield shard
                shard, word_count = [], 0
            shard.append(document)
            word_count += len(document.words)
        if shard:
            yield shard

    parts, continues = list[Part](), []
    for shard in group_documents():
        columns = dict(zip(Document._fields, zip(*shard, strict=True), strict=True))
        del columns["labels"]
        parts.append(write_parquet(part_url(place.folder, len(parts)), pa.table(columns)))
        continues.append(shard[0].first_word > 0)
    if not parts:
        raise KanameError(f"{files[0].url} holds no words.")
    return Output(parts, {"continues": continues})


def tag(
    model: Checkpoint, settings: PredictSettings, compute: Compute, place: Workplace, texts: Output
) -> Output:
    parts, continues = texts.parts, [*texts.facts["continues"], False]
    shards = {
        part_url(place.folder, n).rpartition("/")[2]: _Shard(
            part, parts[n - 1] if continues[n] else None, parts[n + 1] if continues[n + 1] else None
        )
        for n, part in enumerate(parts)
    }
    with reachable([model], place) as [sent]:
        done = map_saved(place, partial(_tag, sent, settings, compute), shards, "tag").values()
    labels = sum((Counter(output.facts["labels"]) for output in done), Counter[str]())
    facts = {"labels": labels, "documents": sum(output.facts["documents"] for output in done)}
    facts |= merge_runtimes(output.facts for output in done)
    return Output([output.parts[0] for output in done], facts)


def _read_words(part: Part | None, row: int) -> pa.Array:
    return read_parquet(part, ["words"])["words"][row].values if part else pa.array([], pa.string())


def _tag(
    model: Checkpoint, settings: PredictSettings, compute: Compute, url: str, shard: _Shard
) -> Output:
    from kaname.models.loading import describe_runtime
    from kaname.tagging.tagger import Tagger

    tagger = held(Tagger.load, model, compute)
    documents = read_parquet(
        shard.part, ["name", "words", "starts", "first_word", "first_character"]
    )
    words, margin = documents["words"].combine_chunks(), tagger.room(settings.length) // 2
    before, after = (
        _read_words(shard.previous, -1)[-margin:],
        _read_words(shard.following, 0)[:margin],
    )
    forms, offsets = words.flatten(), words.offsets.to_numpy()
    bounds = np.concatenate(
        [[0], offsets[1:-1] + len(before), [len(before) + len(forms) + len(after)]]
    )
    extended = pa.ListArray.from_arrays(
        bounds.astype(np.int32), pa.concat_arrays([before, forms, after])
    )
    pieces = Pieces.of(tokenised(tagger.tokenizer, extended))
    labels, confidences = (
        values[len(before) :][: len(forms)]
        for values in tagger.tag(pieces, settings.length, settings.overlap)
    )
    rows = pc.list_parent_indices(words).to_numpy()
    starts = pc.add(pc.list_flatten(documents["starts"]), documents["first_character"].take(rows))
    table = pa.table(
        {
            "document": documents["name"].take(rows),
            "word": np.arange(len(forms))
            + (documents["first_word"].to_numpy() - offsets[:-1])[rows],
            "form": forms,
            "start": starts,
            "end": pc.add(starts, pc.utf8_length(forms)),
            "predicted": pa.array(tagger.labels).take(labels),
            "confidence": confidences,
        }
    )
    counts = {
        row["values"]: row["counts"] for row in pc.value_counts(table["predicted"]).to_pylist()
    }
    facts = {"labels": counts, "documents": len(documents) - bool(shard.previous)}
    return Output([write_parquet(url, table)], facts | describe_runtime(model, compute))


def export(settings: PredictSettings, place: Workplace, texts: Output, tagged: Output) -> Output:
    """CoNLL in a file for each shard, or WebAnno TSV in one for each document."""
    parts: list[Part] = []
    pairs = zip(texts.parts, tagged.parts, strict=True)
    for index, documents in enumerate(_join_shards(pairs, texts.facts["continues"])):
        if settings.format == "conll":
            text = "".join(conll.write(*each) for each in documents)
            parts.append(storage.write(f"{place.folder}/{index:05}.conll", text.encode()))
            continue
        for document, confidences in documents:
            name = re.sub(r"[^\w-]+", "_", document.name)[:50]
            text = webanno.write(
                document, confidences, settings.webanno_layer, tagged.facts["labels"]
            )
            parts.append(storage.write(f"{place.folder}/{len(parts):05}-{name}.tsv", text.encode()))
    return Output(parts, {})


def _join_shards(
    pairs: Iterable[tuple[Part, Part]], continues: Sequence[bool]
) -> Iterator[list[tuple[Document, list[float]]]]:
    """Yield the whole documents that end in each shard."""
    segments: list[tuple[Document, list[float]]] = []
    for pair, is_continued in zip(pairs, [*continues[1:], False], strict=True):
        segments += _labelled(*map(read_parquet, pair))
        groups = [list(group) for _, group in itertools.groupby(segments, lambda x: x[0].name)]
        segments = groups.pop() if is_continued else []
        if groups:
            yield [
                (join_segments([each for each, _ in group]), [x for _, each in group for x in each])
                for group in groups
            ]


def _labelled(shard: pa.Table, tagged: pa.Table) -> Iterator[tuple[Document, list[float]]]:
    first = 0
    for row in shard.to_pylist():
        own = tagged[first : (first := first + len(row["words"]))]
        yield Document(**row, labels=own["predicted"].to_pylist()), own["confidence"].to_pylist()


def describe(tagged: Output) -> Report:
    counts = Counter(tagged.facts["labels"])
    rows = [{"label": label, "words": n} for label, n in counts.most_common()]
    summary = f"Tagged {counts.total():,} words in {tagged.facts['documents']:,} documents."
    return Report("Tagged text", summary, [Section("Labels", "", [Table(rows, "words")])])
