"""Test items, from the files that people write them in."""

import itertools
import json
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kaname.errors import KanameError
from kaname.records import DELIMITED, Record, read_records, suffix

MASK = "[MASK]"
PART_ITEMS = 32_768
CORE = pa.schema(
    {"id": pa.string(), "text": pa.string(), "correct": pa.string(), "wrong": pa.list_(pa.string())}
)
_PIECES = pa.list_(pa.string())
SCORES = pa.schema(
    {
        "right": pa.bool_(),
        "correct_logprob": pa.float64(),
        "wrong_logprob": pa.float64(),
        "best_wrong": pa.string(),
        "correct_logit": pa.float64(),
        "wrong_logit": pa.float64(),
        "correct_pieces": _PIECES,
        "wrong_pieces": _PIECES,
        "rank": pa.int32(),
        "top10": _PIECES,
        "wrong_scored": pa.int32(),
        "widened": pa.bool_(),
        "cut": pa.bool_(),
        "method": pa.string(),
        "unscorable": pa.string(),
    }
)
_MASK_IN_ANY_CASE = re.compile(r"[\[［]MASK[\]］]", re.IGNORECASE)
_NUMBERED_WRONG = re.compile(r"wrong[ _]?\d+", re.IGNORECASE)
_SLOT = ("text", "correct")
_BLIMP, _JBLIMP = ("sentence_good", "sentence_bad"), ("good_sentence", "bad_sentence")
# Those files also hold glosses, citations and prefixes, which group nothing.
_NOT_GROUPS = re.compile(r"(good|bad|one_prefix|two_prefix)_|.*_method$|pair_?id$|year$|author$")


class Item(NamedTuple):
    """A whole-sentence pair is an item whose text is the mask alone."""

    text: str
    correct: str
    wrong: list[str]

    @property
    def is_sentence(self) -> bool:
        return self.text == MASK


def items_of(table: pa.Table) -> list[Item]:
    return list(map(Item, *(table[name].to_pylist() for name in Item._fields)))


def to_table(rows: Sequence[Record], groups: Sequence[str]) -> pa.Table:
    return pa.Table.from_pylist(rows, pa.schema([*CORE, *((g, pa.string()) for g in groups)]))


def read_items(urls: Sequence[str], encoding: str) -> Iterator[pa.Table]:
    """Yield tables with the columns of `CORE`, then the groups of their rows as text."""
    id_hashes = array("q")
    for batch in itertools.batched(_read_rows(urls, encoding), PART_ITEMS):
        rows = [row for _, _, row in batch]
        id_hashes.extend(hash(row["id"]) for row in rows)
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        yield to_table(rows, [name for name in names if name not in CORE.names])
    if not id_hashes:
        raise KanameError(f"{', '.join(urls)} holds no item.")
    hashes, counts = np.unique(id_hashes, return_counts=True)
    repeated, seen = set(hashes[counts > 1].tolist()), set()
    for url, line, row in _read_rows(urls, encoding) if repeated else ():
        if row["id"] in seen:
            raise KanameError(f"{url}, line {line}: the id {row['id']} is used twice.")
        seen |= {row["id"]} if hash(row["id"]) in repeated else set()


def _read_rows(urls: Sequence[str], encoding: str) -> Iterator[tuple[str, int, Record]]:
    for number, url in enumerate(urls, 1):
        is_delimited = suffix(url) in DELIMITED
        for line, record in read_records(url, encoding, [_SLOT, _BLIMP, _JBLIMP], CORE.names):
            try:
                yield url, line, _row(record, f"{number}:{line}", split=is_delimited)
            except ValueError as problem:
                raise KanameError(f"{url}, line {line}: {problem}.") from None


def _row(record: Record, default_id: str, *, split: bool) -> Record:
    if pair := next((n for n in (_BLIMP, _JBLIMP) if n[0] in record and n[1] in record), None):
        text, (correct, wrong) = MASK, (record.pop(name) for name in pair)
        if "UID" in record and (number := record.get("pairID", record.get("pair_id"))) is not None:
            default_id = f"{record['UID']}:{number}"
        record = {n: value for n, value in record.items() if not _NOT_GROUPS.match(n.lower())}
        given = [wrong]
    else:
        text = _MASK_IN_ANY_CASE.sub(MASK, as_text(record.pop("text")) or "")
        correct = record.pop("correct")
        columns = [n for n in record if n == "wrong" or _NUMBERED_WRONG.fullmatch(n)]
        split = split and text != MASK
        given = [w for name in columns for w in candidates(record.pop(name), split=split)]
    correct = (as_text(correct) or "").strip()
    wrongs = list(dict.fromkeys(filter(None, ((as_text(w) or "").strip() for w in given))))
    if text.count(MASK) != 1:
        raise ValueError(f"the text must hold {MASK} once, not {text.count(MASK)} times")
    if not correct or not wrongs:
        raise ValueError("an item needs a `correct` answer and a `wrong` one")
    groups = {name: as_text(value) for name, value in record.items()}
    core = {"text": text, "correct": correct, "wrong": wrongs}
    return groups | core | {"id": groups.get("id") or default_id}


def candidates(cell: Any, *, split: bool) -> Iterator[Any]:
    """A list; or in a sheet's cell, JSON or `a|b`. In a cell with no space, `,;、` also split."""
    if split and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, list):
        return iter(cell)
    if not split:
        return iter([cell])
    parts = re.split(r"\|" if "|" in cell or " " in cell else r"[;、]|(?<!\d),|,(?!\d)", cell)
    return iter(parts if any(parts) else [cell])


def as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value or None
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)
