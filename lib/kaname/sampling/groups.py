"""The statistics of the draws that make one row of a report, gathered a file at a time."""

import functools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kaname.parquet import read_parquet
from kaname.run.stages import Output
from kaname.sampling.experiment import Cell, Prompt
from kaname.sampling.fidelity import Rate
from kaname.sampling.judge import UNFINISHED

Row = dict[str, Any]
_COLUMNS = ("model", "prompt_key", "draw", "text", "accepted", "verdict", "reason")
_NOT_WORD = re.compile(r"\W+")


def _fold(text: str) -> str:
    return _NOT_WORD.sub("", text.casefold())


@functools.lru_cache(16)
def _list_sentences(message: str | None) -> frozenset[str]:
    sentences = [*re.split(r"[\n.!?:。！？：「」\"]", message or ""), *(message or "").split("\n")]
    return frozenset(map(_fold, sentences)) - {""}


def _is_copy(text: str, prompt: Prompt) -> bool:
    folded = _fold(text)
    return folded in _list_sentences(prompt.user) or folded in _list_sentences(prompt.system)


class Group:
    """A cell's draws, or those of all the lines of a file. Texts are held only as hashes."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.copy_count = self.unfinished_count = self.unchecked_count = 0
        self.accepted_texts, self.other_texts, self.reasons = (array("q") for _ in range(3))
        self.accepted_draws: list[tuple[Any, float]] = []  # tokens and score, if it has a baseline
        self.grades = Counter[tuple[int, ...]]()
        self._rated = [0, 0]  # accepted and checked draws

    def add_draw(self, cell: Cell, row: Row, criteria: Sequence[str]) -> None:
        is_checked = row["verdict"] != "unchecked"
        self.copy_count += _is_copy(row["text"], cell.prompt)
        self.unfinished_count += row["reason"] == UNFINISHED
        self.unchecked_count += not is_checked
        if row["accepted"]:
            self.accepted_texts.append(hash(row["text"]))
            if cell.baseline:
                self.accepted_draws.append((tuple(row["token_ids"] or ()), row["logprob"]))
        else:
            self.other_texts.append(hash(row["text"]))
            self.reasons.append(hash(row["reason"]))
        if criteria and row[criteria[0]]:
            self.grades[tuple(row[name] for name in criteria)] += 1
        if not self._rates_first_draws or row["draw"] < (cell.target or 0):
            self._rated[0] += row["accepted"]
            self._rated[1] += is_checked

    @property
    def _rates_first_draws(self) -> bool:
        return bool(self.cell.target and (self.cell.prompt.line or self.cell.target == 1))

    @property
    def label(self) -> Row:
        prompt = self.cell.prompt
        name = prompt.name if len(prompt.name) <= 40 else f"{prompt.name[:39]}…"
        return {"model": self.cell.model.name, "prompt": "each line" if prompt.line else name}

    @property
    def accepted_count(self) -> int:
        return len(self.accepted_texts)

    @property
    def draw_count(self) -> int:
        return len(self.accepted_texts) + len(self.other_texts)

    @property
    def rate(self) -> Rate:
        """Without the draws that are there only because of when the sampling stopped."""
        ends_on_success = not self._rates_first_draws and self.accepted_count == self.cell.target
        return Rate(*(count - ends_on_success for count in self._rated))


def read_groups(
    cells: Sequence[Cell], draws: Output, criteria: Sequence[str] = ()
) -> tuple[dict[tuple[str, int], Group], Counter[tuple[str, int]]]:
    """Return the groups by name, and the number of accepted draws of each cell."""
    groups, owners = dict[tuple[str, int], Group](), {}
    for cell in cells:
        name = (cell.model.name, 0) if cell.prompt.line else cell.name
        if name not in groups:
            groups[name] = Group(cell)
        owners[cell.name] = cell, groups[name]
    scored = ["token_ids", "logprob"] * any(cell.baseline for cell in cells)
    accepted_counts = Counter[tuple[str, int]]()
    for part in draws.parts:
        for row in read_parquet(part, [*_COLUMNS, *criteria, *scored]).to_pylist():
            cell, group = owners[name := (row["model"], row["prompt_key"])]
            group.add_draw(cell, row, criteria)
            accepted_counts[name] += row["accepted"]
    return groups, accepted_counts


def find_commonest(hashes: Sequence[int], count: int) -> list[tuple[int, int]]:
    """Return hashes with their counts. Of equal counts, the one that came first is listed first."""
    values, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    order = np.lexsort((firsts, -counts))[:count]
    return list(zip(values[order].tolist(), counts[order].tolist(), strict=True))


def resolve_hashes(draws: Output, column: str, hashes: Iterable[int]) -> dict[int, str]:
    required, texts = set(hashes), dict[int, str]()
    for part in draws.parts:
        if len(texts) < len(required):
            values = read_parquet(part, [column])[column].unique().to_pylist()
            texts |= {hash(value): value for value in values if hash(value) in required}
    return texts
