"""The stages that turn a corpus into counter items. Each task has a chunk or a bucket of it."""

import itertools
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from kaname import records
from kaname.compression import plain_name
from kaname.errors import KanameError
from kaname.exchange import Route, read_block, read_bucket, write_blocks
from kaname.files import File
from kaname.parquet import write_parquet
from kaname.probing import numerals
from kaname.probing.items import CORE, MASK, as_text, candidates, to_table
from kaname.probing.lexicon import CAVEAT, Lexicon, draw
from kaname.probing.settings import BuildSettings
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.run.stages import Output, Workplace, part_url
from kaname.storage import Part
from kaname.text import each_line, read_lines

CHUNK_RECORDS = 20_000
MOST_BUCKETS = 256
_SENTENCE = re.compile(r"[^。！？\n]+[。！？]*[」』）]*")
_FOUND = pa.schema({"text": pa.string(), "correct": pa.string(), "fields": pa.string()})
_CLASS_NAMES = {
    "分類辞": "classifier",
    "単位形成辞": "unit",
    "計量辞": "measure",
    "順序数辞": "ordinal",
    "序数辞": "ordinal",
}


def read(files: Sequence[File], encoding: str, place: Workplace) -> Output:
    place.workers.require(*(file.url for file in files))
    task = partial(_read_file, encoding, len(files) > 1, place.folder)
    chunked = place.workers.map(task, enumerate(files), "read")
    return Output([part for parts in chunked for part in parts], {})


def _read_file(encoding: str, several: bool, folder: str, item: tuple[int, File]) -> list[Part]:
    number, file = item
    stream = _records(file.url, encoding)
    parts: list[Part] = []
    prefix = f"{number + 1}:{posixpath.basename(plain_name(file.url))}:" if several else ""
    while chunk := list(itertools.islice(stream, CHUNK_RECORDS)):
        lines, texts, fields = zip(*chunk, strict=True)
        table = pa.table({"line": [f"{prefix}{n}" for n in lines], "text": texts, "fields": fields})
        parts.append(write_blocks(f"{folder}/{number}-{len(parts)}", [table], codec="lz4"))
    return parts


def _records(url: str, encoding: str) -> Iterator[tuple[int, str, str]]:
    """A line's number, its text, and its other fields as JSON."""
    if records.suffix(url) not in (*records.JSON, *records.PARQUET, *records.DELIMITED):
        yield from zip(
            itertools.count(1), each_line(read_lines(url, encoding)), itertools.repeat("{}")
        )
        return
    known = ["id", "class", "position", "usage", "wrong"]
    for line, record in records.read_records(url, encoding, [["tagged"], ["text"]], known):
        plain, tagged = record.pop("text", None), record.pop("tagged", None)
        fields = {n: v for n, v in record.items() if n == "wrong" or not isinstance(v, list | dict)}
        yield line, as_text(tagged or plain) or "", json.dumps(fields, default=str)


def find(settings: BuildSettings, lexicon: Lexicon, place: Workplace, chunks: Output) -> Output:
    buckets = min(len(chunks.parts), MOST_BUCKETS)
    task = partial(_find, settings.max_characters, lexicon, buckets, place.folder)
    found = place.workers.map(task, chunks.parts, "find")
    totals = {
        name: sum((Counter(output.facts[name]) for output in found), Counter[str]())
        for name in ("counters", "dropped", "groups")
    }
    if not totals["counters"]:
        reasons = "".join(f" {n:,} dropped: {reason}." for reason, n in totals["dropped"].items())
        raise KanameError(
            "The corpus has no numeral with a counter. Give Japanese text, or markup such as "
            f"<num>3000人</num>.{reasons}"
        )
    return Output([output.parts[0] for output in found], totals | {"buckets": buckets})


def _iter_expressions(
    record_text: str, finder: numerals.Finder, max_characters: int, dropped: Counter[str]
) -> Iterator[tuple[str, numerals.Expression]]:
    """Each `<num>` element with the whole text, then what `finder` gives in unmarked sentences."""
    text, elements = numerals.from_markup(record_text)
    yield from ((text, element) for element in elements)
    for match in _SENTENCE.finditer(text):
        sentence = match[0].strip()
        if any(match.start() <= element.start < match.end() for element in elements):
            dropped["unmarked in a sentence with markup"] += sum(
                not any(e.start <= match.start() + expression.counter < e.end for e in elements)
                for expression in finder(match[0])
            )
        elif len(sentence) > max_characters:
            dropped["too long"] += 1
        else:
            yield from ((sentence, expression) for expression in finder(sentence))


def _find(longest: int, lexicon: Lexicon, buckets: int, folder: str, chunk: Part) -> Output:
    finder, rows = numerals.Finder(lexicon), []
    counters, dropped, groups = Counter[str](), Counter[str](), Counter[str]()
    for record in read_block(chunk).to_pylist():
        expressions = _iter_expressions(record["text"], finder, longest, dropped)
        for n, (text, (start, middle, end, annotations)) in enumerate(expressions, 1):
            counter, fields = text[middle:end], json.loads(record["fields"]) | annotations
            named = as_text(fields.get("class")) or lexicon.class_of.get(counter, "")
            fields |= {
                "id": f"{as_text(fields.get('id')) or record['line']}#{n}",
                "class": named if named in lexicon.classes else _CLASS_NAMES.get(named, named),
                "counter": counter,
                "numeral": text[start:middle],
            }
            if reason := _unusable(text, fields, lexicon):
                dropped[reason] += 1
                continue
            counters[counter] += 1
            groups.update(name for name in fields if name not in CORE.names)
            masked = text[:middle] + MASK + text[end:]
            rows.append({"text": masked, "correct": counter, "fields": json.dumps(fields)})
    table = pa.Table.from_pylist(rows, _FOUND)
    part = Route.by(table["text"], buckets).send(f"{folder}/{chunk.name}", table, codec="lz4")
    return Output([part], {"counters": counters, "dropped": dropped, "groups": groups})


def _unusable(text: str, fields: dict[str, Any], lexicon: Lexicon) -> str | None:
    if MASK.lower() in text.lower() or numerals.TAG.search(text):
        return "broken markup"
    if not fields["counter"]:
        return "no counter"
    if fields.get("wrong") or lexicon.unlike(fields["class"], fields["counter"]):
        return None
    if fields["class"] in lexicon.classes:
        return "no wrong counter in its class"
    return f"{'class' if fields['class'] else 'counter'} not in the lexicon"


def choose(settings: BuildSettings, lexicon: Lexicon, place: Workplace, found: Output) -> Output:
    task = partial(_choose, settings, lexicon, found, place.folder)
    chosen = place.workers.map(task, range(found.facts["buckets"]), "choose")
    classes = sum((classes for _, classes in chosen), Counter[str]())
    repeats = sum(found.facts["counters"].values()) - classes.total()
    dropped = +Counter(found.facts["dropped"] | {"repeated": repeats})
    facts = {"classes": classes, "dropped": dropped, "counters": found.facts["counters"]}
    return Output([part for part, _ in chosen], facts)


def _choose(
    settings: BuildSettings, lexicon: Lexicon, found: Output, folder: str, bucket: int
) -> tuple[Part, Counter[str]]:
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for row in read_bucket(found.parts, bucket).to_pylist():
        fields, key = json.loads(row.pop("fields")), (row["text"], row["correct"])
        if key in rows:
            continue
        if given := fields.pop("wrong", None):
            wrong = [str(w).strip() for w in candidates(given, split=isinstance(given, str))]
        else:
            others = lexicon.unlike(fields["class"], row["correct"])
            seed = f"{settings.seed} {key}"
            wrong = draw(others, found.facts["counters"], settings.wrong_count, seed)
        fields["wrong_from"] = "corpus" if given else "class"
        rows[key] = (
            {name: as_text(value) for name, value in fields.items()} | row | {"wrong": wrong}
        )
    table = to_table(
        list(rows.values()), list(dict.fromkeys([*found.facts["groups"], "wrong_from"]))
    )
    return write_parquet(part_url(folder, bucket), table), Counter(table["class"].to_pylist())


def describe(items: Output) -> Report:
    def counted(title: str, text: str, name: str, fact: str, long: bool = False) -> Section:
        rows = [{name: key, "count": n} for key, n in Counter(items.facts[fact]).most_common()]
        return Section(title, text, [Table(rows, "count", long)])

    total, counters = sum(items.facts["classes"].values()), len(items.facts["counters"])
    sections = [
        counted("Items by class", CAVEAT, "class", "classes"),
        counted("Counters", "Before repeats were dropped.", "counter", "counters", long=True),
        counted("Dropped", "", "reason", "dropped"),
    ]
    return Report("Counter items", f"{total:,} items with {counters:,} counters.", sections, "ja")
