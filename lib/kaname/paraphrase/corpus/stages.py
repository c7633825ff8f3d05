"""The stages that read corpus files and tokenise their records."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from kaname import storage
from kaname.arrays import Array, starts, values, whole
from kaname.errors import KanameError, redact
from kaname.exchange import Route, read_block, write_blocks
from kaname.files import File, describe
from kaname.paraphrase.corpus import languages, sources
from kaname.paraphrase.corpus.columns import EXPECTED
from kaname.paraphrase.corpus.formats import Reader
from kaname.paraphrase.corpus.funnel import Drop
from kaname.paraphrase.corpus.tokenise import Tokeniser, token_counts
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.paraphrase.shards import work_of
from kaname.run.stages import Output, Workplace
from kaname.skipped import log_skipped
from kaname.storage import Part

MAX_CHARACTERS = 20_000  # a longer side is dropped without being tokenised
PAIRS_PER_BUCKET = 2_000_000
Source = tuple[File, ...]


def find_sources(files: Sequence[File], settings: ParaphraseSettings) -> list[Source]:
    """Group the files, and refuse at once a corpus that starts in no known form."""
    by_url = {file.url: file for file in files}

    def get_source(urls: tuple[str, ...]) -> Source:
        return tuple(by_url[url] for url in urls)

    def peek(urls: tuple[str, ...]) -> None:
        next(iter(Reader(get_source(urls), settings)), None)

    groups = sources.group_files(list(by_url), settings, peek)
    log_skipped("the corpus", *sorted(set(by_url).difference(*groups)))
    return list(map(get_source, groups))


def read(corpus: Sequence[Source], settings: ParaphraseSettings, place: Workplace) -> Output:
    """One pass over each file, which cuts it into chunks for the parallel stages."""
    place.workers.require(*(file.url for source in corpus for file in source))
    files = place.workers.map(partial(_read, settings, place.folder), enumerate(corpus), "files")
    rows = [count for chunks, _ in files for _, count in chunks]
    notes = [note for _, notes in files for note in notes]
    parts = [part for chunks, _ in files for part, _ in chunks]
    return Output(parts, {"rows": sum(rows), "chunk_rows": rows, "notes": notes})


def _read(
    settings: ParaphraseSettings, folder: str, item: tuple[int, Source]
) -> tuple[list[tuple[Part, int]], list[str]]:
    number, source = item
    reader = Reader(source, settings)
    chunks = [
        (write_blocks(f"{folder}/{number}-{n}", [block]), len(block))
        for n, block in enumerate(reader)
    ]
    for file in source:
        if describe(file.url).version != file.version:
            raise KanameError(f"{file.url} changed while it was read. Run the command again.")
    return chunks, [redact(note) for note in reader.notes]


def store_dictionary(url: str, place: Workplace) -> Output:
    """Look-ups must tokenise as the run did, so the run keeps a copy."""
    return Output([storage.write(f"{place.folder}/user.dic", storage.read(url))], {})


def tokenisers(settings: ParaphraseSettings, dictionary: Part | None) -> list[Tokeniser]:
    """For the paraphrased language, then for the pivot."""
    return [
        Tokeniser(
            language, settings.pretokenized, settings.lowercase, settings.normalize, dictionary
        )
        for language in (settings.lang, settings.pivot_lang)
    ]


def tokenise(
    settings: ParaphraseSettings, place: Workplace, chunks: Output, dictionary: Output | None = None
) -> Output:
    """Tokenise, and drop the pairs that can be judged one by one."""
    first_lines = (starts(chunks.facts["chunk_rows"])[:-1] + 1).tolist()
    buckets = math.ceil(chunks.facts["rows"] / PAIRS_PER_BUCKET)
    task = partial(_tokenise, settings, dictionary and dictionary.parts[0], place.folder, buckets)
    done = place.workers.map(task, zip(first_lines, chunks.parts, strict=True), "chunks")
    dropped: Counter[str] = sum((chunk.dropped for chunk in done), Counter())
    facts = {"read": chunks.facts["rows"], "dropped": dict(dropped), "buckets": buckets}
    facts["notes"] = chunks.facts["notes"]
    if facts["read"] == dropped.total():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        raise KanameError(
            f"The corpus has no usable pair ({reasons or 'no lines'}). "
            + EXPECTED.format(settings.pivot_lang, settings.lang)
        )
    parts = [chunk.pairs for chunk in done] + [chunk.digests for chunk in done]
    return Output(parts, facts | {"chunk_work": [chunk.work for chunk in done]})


class Tokenised(NamedTuple):
    pairs: Part
    digests: Part
    dropped: Counter[str]
    work: int


def tokenise_records(
    raw: pa.Table, settings: ParaphraseSettings, dictionary: Part | None, first_line: int
) -> tuple[pa.Table, Counter[str]]:
    dropped = values(raw["dropped"]).copy()

    def drop(rows: Array, reason: Drop) -> None:
        dropped[rows & (dropped == 0)] = reason

    sides = [whole(raw[name]) for name in ("text", "pivot")]
    for side in sides:
        drop(values(pc.utf8_length(side)) > MAX_CHARACTERS, Drop.too_long)
    (text, tags), (pivot, _) = (
        tokeniser(pc.if_else(dropped == 0, side, ""))
        for tokeniser, side in zip(tokenisers(settings, dictionary), sides, strict=True)
    )
    lengths = token_counts(text), token_counts(pivot)
    shorter, longer = np.minimum(*lengths), np.maximum(*lengths)
    drop(shorter == 0, Drop.empty)
    drop(longer > settings.max_tokens, Drop.too_long)
    drop(longer > settings.max_ratio * shorter, Drop.length_ratio)
    if settings.drop_wrong_script:
        drop(_wrong_script(text, settings.lang), Drop.wrong_script)
        drop(_wrong_script(pivot, settings.pivot_lang), Drop.wrong_script)
    line = np.arange(first_line, first_line + len(raw))
    pairs = {"line": line, "text": text, "pivot": pivot, "tags": tags, "work": work_of(*lengths)}
    reasons = Counter({reason.name: int((dropped == reason).sum()) for reason in Drop})
    return pa.table(pairs).filter(dropped == 0), +reasons


def _wrong_script(sentences: pa.Array, language: str) -> Array:
    """No letter of the language's script, or for Latin, which needs more letters, under half."""
    letters = languages.letter_pattern(language) or r"\pL"
    if languages.uses_other_than_latin(language):
        return ~values(pc.match_substring_regex(sentences, letters))
    own, every = (
        values(pc.utf8_length(sentences))
        - values(pc.utf8_length(pc.replace_substring_regex(sentences, f"{pattern}+", "")))
        for pattern in (letters, r"\pL")
    )
    return np.asarray(2 * own <= every)


def _tokenise(
    settings: ParaphraseSettings,
    dictionary: Part | None,
    folder: str,
    buckets: int,
    item: tuple[int, Part],
) -> Tokenised:
    first_line, chunk = item
    pairs, dropped = tokenise_records(read_block(chunk), settings, dictionary, first_line)
    joined = pc.binary_join_element_wise(pairs["text"], pairs["pivot"], "\t").cast(pa.binary())
    digests = pa.array(list(map(xxhash.xxh3_128_digest, joined.to_pylist())), pa.binary())
    keyed = pa.table({"digest": digests, "line": pairs["line"], "work": pairs["work"]})
    return Tokenised(
        write_blocks(f"{folder}/pairs-{first_line}", [pairs]),
        Route.by(digests, buckets).send(f"{folder}/digests-{first_line}", keyed),
        dropped,
        int(values(pairs["work"]).sum()),
    )
