"""How a value is shown, on a page and in a terminal."""

import re
from collections.abc import Sequence
from typing import Any

# What moves a cursor, reorders text or is invalid in XML. Tab and line feed are not included.
CONTROL_CHARACTERS = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def sanitize_text(text: str) -> str:
    """Replace each control character with a space, keeping tabs and line feeds."""
    return CONTROL_CHARACTERS.sub(" ", text)


def cell(value: Any) -> str:
    match value:
        case None:
            return "–"
        case (low, high):
            return f"{cell(low)} to {cell(high)}"
        case float() if abs(value) >= 10:
            return f"{value:,.1f}"
        case float():
            return f"{value:.2g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
        case int() if not isinstance(value, bool):
            return f"{value:,}"
    return str(value)


def numeric_columns(rows: Sequence[dict[str, Any]]) -> set[str]:
    """Those with a number or an interval in any row. They are aligned on the right."""
    cells = (item for row in rows for item in row.items())
    return {name for name, value in cells if isinstance(value, int | float | tuple | list)}
