"""MedCollect: plain texts, and a sheet with a row for each annotated word."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from kaname.errors import KanameError
from kaname.records import read_records
from kaname.tagging.document import NONE, Document

_COLUMNS = ("id", "form", "directive", "sentence")
_ID = re.compile(r"(.+)s(\d+)w(\d+)", re.IGNORECASE)


def is_sheet(rows: list[list[str]]) -> bool:
    return any(set(_COLUMNS) <= {cell.lower() for cell in row} for row in rows[:20])


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", unicodedata.normalize("NFKC", text).casefold())


def annotate(
    texts: list[Document], sheets: Sequence[str], encoding: str, label: str | None
) -> list[Document]:
    """A word is found by its sentence and form. Its id only chooses between repeats."""
    named = {document.name.lower(): document for document in texts}
    column = (label or "directive").lower()
    for url in sheets:
        for line, row in read_records(url, encoding, [[*_COLUMNS, column]]):
            parts = _ID.fullmatch(row["id"])
            if not parts or parts[1].lower() not in named:
                raise KanameError(
                    f"{url}, line {line}: no text is named as in the id {row['id']!r}. Give the "
                    "sheet together with the texts, such as fn001.txt for fn001s14w26."
                )
            document = named[parts[1].lower()]
            word = _find(document, row["sentence"], row["form"], int(parts[2]), int(parts[3]))
            if word is None:
                raise KanameError(
                    f"{url}, line {line}: {document.name} lacks that sentence, or its form."
                )
            document.labels[word] = row[column]
    return texts


def _find(
    document: Document, sentence: str, form: str, nth_sentence: int, nth_word: int
) -> int | None:
    words = [_letters(word) for word in document.words]
    at = dict(zip(itertools.accumulate(map(len, words), initial=0), itertools.count()))
    sentence, form, found = _letters(sentence), _letters(form), []
    for place in re.finditer(re.escape(sentence), "".join(words)) if sentence and form else ():
        if place.start() in at:
            first = at[place.start()]
            number = sum(start <= first for start in document.sentences)
            inside = range(first, at.get(place.end(), len(words)))
            found += [
                (words[n] != form, abs(number - nth_sentence), abs(n - first + 1 - nth_word), n)
                for n in inside
                if words[n].startswith(form) and document.labels[n] == NONE
            ]
    return min(found)[-1] if found else None
