"""A run's results as text that other tools read. Each format streams, a part at a time."""

import tempfile
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import values, whole
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.database import ParaphraseDB
from kaname.paraphrase.phrases.table import phrase_table
from kaname.paraphrase.schema import SCHEMA
from kaname.paraphrase.settings import ParaphraseSettings
from kaname.parquet import read_parquet
from kaname.run.stages import Output, Workplace
from kaname.workers import Threads

Format = Literal["ppdb", "tsv", "solr", "moses", "links", "corpus"]
Lines = Iterator[pa.Array]


def lines(database: ParaphraseDB, form: Format, least: float = 0) -> Lines:
    """Blocks of lines. `least` is the lowest probability in the three formats that hold pairs."""
    if pairs := {"ppdb": _published, "tsv": _tsv, "solr": _synonyms}.get(form):
        return pairs(database, least)
    return {"moses": _moses, "links": _links, "corpus": _corpus}[form](database)


def _joined(separator: str, *fields: pa.Array | str) -> pa.Array:
    texts = [f if isinstance(f, str) else whole(f).cast(pa.string()) for f in fields]
    return pc.binary_join_element_wise(*texts, separator)


def _without_bars(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(texts, "|", "&#124;")


def _published(database: ParaphraseDB, least: float) -> Lines:
    for pairs in database.scan(["phrase", "paraphrase", "pivots"], least):
        pivots = _without_bars(pc.binary_join(pairs["pivots"], ", "))
        yield _joined(" ||| ", pairs["phrase"], pairs["paraphrase"], pairs["probability"], pivots)


def _tsv(database: ParaphraseDB, least: float) -> Lines:
    """Pivots are a JSON list. Phrases hold no symbols, so no cell can start a formula."""
    yield pa.array(["\t".join(SCHEMA.names)])
    for pairs in database.scan(None, least):
        pivots = pc.binary_join(pairs["pivots"], "\t")
        pivots = pc.replace_substring_regex(pivots, r'["\\]', r"\\\0")
        pivots = pc.replace_substring_regex(
            pc.replace_substring(pivots, "\t", '", "'), r"\p{Cc}", ""
        )
        cells = pairs.set_column(
            SCHEMA.names.index("pivots"), "pivots", _joined("", '["', pivots, '"]')
        )
        yield _joined("\t", *cells.columns)


def _synonyms(database: ParaphraseDB, least: float) -> Lines:
    """One-way rules that keep the phrase itself. The engine's analyser cuts the words again."""
    for pairs in database.scan(["phrase", "paraphrase"], least):
        runs = pc.run_end_encode(whole(pairs["phrase"]))
        start = np.concatenate(([0], values(runs.run_ends))).astype(np.int32)
        phrases = database.as_written(runs.values)
        paraphrases = pa.ListArray.from_arrays(
            start, database.as_written(whole(pairs["paraphrase"]))
        )
        yield _joined("", phrases, " => ", phrases, ", ", pc.binary_join(paraphrases, ", "))


def _moses(database: ParaphraseDB) -> Lines:
    def printed(numbers: np.ndarray) -> pa.Array:
        distinct, place = np.unique(numbers.astype(np.float32), return_inverse=True)
        return pa.array([f"{number:g}" for number in distinct.tolist()], pa.string()).take(place)

    for table in _phrase_table(database):
        counts = [table[name] for name in ("pivot_count", "phrase_count", "count")]
        pivot_count, phrase_count, count = (values(c).astype(np.float32) for c in counts)
        scores = (  # Moses divides and prints in single precision
            count / pivot_count,
            values(table["lexical_phrase_given_pivot"]),
            count / phrase_count,
            values(table["lexical_pivot_given_phrase"]),
        )
        yield _joined(
            " ||| ",
            _without_bars(table["phrase"]),
            _without_bars(table["pivot"]),
            _joined(" ", *map(printed, scores)),
            table["links"],
            _joined(" ", *counts),
            "|||",
        )


def _phrase_table(database: ParaphraseDB) -> Iterator[pa.Table]:
    """The run's own table if it kept one, or else one made here from its corpus and links."""
    if "table" in database.manifest.stages:
        yield from map(read_parquet, database.stage_parts("table"))
        return
    settings = ParaphraseSettings(max_phrase_length=database.manifest.settings["max_phrase_length"])
    inputs = [Output(database.stage_parts(stage), {}) for stage in ("clean", "align")]
    with tempfile.TemporaryDirectory() as scratch:
        built = phrase_table(settings, Workplace(Threads(), f"{scratch}/table-0"), *inputs)
        yield from map(read_parquet, built.parts)


def _links(database: ParaphraseDB) -> Lines:
    return _by_line(database, "align", lambda table: Links.of(table["links"]).format())


def _corpus(database: ParaphraseDB) -> Lines:
    return _by_line(database, "clean", lambda table: _joined("\t", table["pivot"], table["text"]))


def _by_line(database: ParaphraseDB, stage: str, text: Callable[[pa.Table], pa.Array]) -> Lines:
    """A line for each record that was read: an empty one where the pair was dropped."""
    written = 0
    for table in map(read_parquet, database.stage_parts(stage)):
        line = values(table["line"])
        row = np.full(line[-1] - written, -1)
        row[line - written - 1] = np.arange(len(line))
        yield text(table).take(pa.array(row, mask=row < 0)).fill_null("")
        written = line[-1]
    yield pa.repeat("", database.manifest.stages["clean"].facts["read"] - written)
