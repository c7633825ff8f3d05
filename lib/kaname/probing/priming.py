"""Does another numeral expression pull a model towards its counter?

Each item is scored twice more: once with its wrong counter in another expression, and once with a
neutral counter in the same place. Nothing else differs between the two.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from kaname.errors import KanameError
from kaname.probing.items import MASK, items_of, to_table
from kaname.probing.lexicon import Lexicon, draw
from kaname.probing.numerals import Finder

INSERTED = "3{}。"


def build_variants(
    tables: Iterable[pa.Table], lexicon: Lexicon, frequency: Counter[str], seed: int
) -> Iterator[pa.Table]:
    """`frequency` counts the correct answers of all the tables."""
    finder, row_count = Finder(lexicon), 0
    for table in tables:
        if rows := _build_rows(table, lexicon, finder, frequency, seed):
            row_count += len(rows)
            yield to_table(rows, ["arm", "edit"])
    if not row_count:
        raise KanameError("--priming needs items whose wrong answers are Japanese counters.")


def _build_rows(
    table: pa.Table, lexicon: Lexicon, finder: Finder, frequency: Counter[str], seed: int
) -> list[dict[str, Any]]:
    """A primed row and then its control, for each item that has a counter as a wrong answer."""
    rows = []
    for name, (text, correct, wrongs) in zip(table["id"].to_pylist(), items_of(table), strict=True):
        wrong = next((wrong for wrong in wrongs if wrong in lexicon.class_of), None)
        others = wrong and lexicon.unlike(lexicon.class_of[wrong], wrong, correct)
        if not wrong or not others or text == MASK:
            continue
        [neutral] = draw(others, frequency, 1, f"{seed} {text}")
        slot = text.index(MASK)
        nearest = min(finder(text), key=lambda found: abs(found.counter - slot), default=None)
        for arm, counter in (("primed", wrong), ("control", neutral)):
            if nearest:
                edit, changed = "replaced", text[: nearest.counter] + counter + text[nearest.end :]
            else:
                edit, changed = "inserted", INSERTED.format(counter) + text
            item = {"id": name, "text": changed, "correct": correct, "wrong": [wrong]}
            rows.append(item | {"arm": arm, "edit": edit})
    return rows
