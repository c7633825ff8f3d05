"""The arguments that every corpus reader takes."""

from collections import Counter
from typing import NamedTuple


class ReadRequest(NamedTuple):
    url: str
    name: str  # the default document name
    word: str | None  # the column or field chosen with --word
    label: str | None
    labelled: bool
    adjustments: Counter[str]  # the reader adds what it changed or skipped, by description
