"""A page of tables and charts. It loads nothing, and users' text is always escaped."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jinja2

from kaname.report.cells import cell, numeric_columns, sanitize_text
from kaname.report.chart import Chart


class Table(NamedTuple):
    rows: Sequence[dict[str, Any]]
    bar: str | None = None  # the column that is also drawn as a bar
    searchable: bool = False


class Grid(NamedTuple):
    """Marked cells between two sequences of labels, such as word links."""

    columns: Sequence[str]
    rows: Sequence[str]
    marked: set[tuple[int, int]]  # column, row


class Section(NamedTuple):
    title: str
    text: str
    contents: Sequence[Table | Chart | Grid]


def render(
    title: str,
    lead: str,
    sections: Sequence[Section],
    language: str = "en",
    draw: Callable[[Chart], str] = Chart.svg,
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kaname.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["cell"] = cell
    templates.filters["numeric_columns"] = numeric_columns
    templates.filters["draw"] = draw
    templates.filters["kind"] = lambda content: type(content).__name__
    page = templates.get_template("page.html")
    return sanitize_text(page.render(title=title, lead=lead, sections=sections, language=language))
