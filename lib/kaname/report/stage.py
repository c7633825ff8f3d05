"""The last stage of a job: its tables as JSON, its figures as files, and its page."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from kaname import storage
from kaname.models.compute import merge_runtimes
from kaname.report.chart import Chart
from kaname.report.page import Section, Table, render
from kaname.run.stages import Output, Stage, Workplace
from kaname.storage import Part

NAME = "report"
TABLES, PAGE = "tables.json", "index.html"


class Report(NamedTuple):
    title: str
    summary: str
    sections: Sequence[Section]  # each with one table at most
    language: str = "en"

    def tables(self) -> list[dict[str, Any]]:
        return [
            {"title": s.title, "text": s.text, "rows": table.rows, "long": table.searchable}
            for s in self.sections
            for table in s.contents
            if isinstance(table, Table)
        ]

    def drawn(self) -> tuple[str, dict[str, str]]:
        """The page, and each of its figures as SVG by a file name."""
        figures: dict[str, str] = {}

        def draw(chart: Chart) -> str:
            words = re.findall(r"[^\W_]+", chart.title or f"{chart.y_label} by {chart.x_label}")
            name = f"{len(figures) + 1:02}-{'-'.join(words).lower()[:60]}.svg"
            figures[name] = chart.svg()
            return figures[name]

        return render(self.title, self.summary, self.sections, self.language, draw), figures

    def write(self, folder: str) -> list[Part]:
        page, figures = self.drawn()
        tables = json.dumps(self.tables(), ensure_ascii=False, allow_nan=False)
        files = {PAGE: page, TABLES: tables} | figures
        return [storage.write(f"{folder}/{name}", text.encode()) for name, text in files.items()]


def report_stage(
    describe: Callable[..., Report], after: tuple[str, ...], **depends_on: Any
) -> Stage:
    return Stage(NAME, partial(_work, describe), after, depends_on, version=2, publish=NAME)


def _work(describe: Callable[..., Report], place: Workplace, *outputs: Output) -> Output:
    report = describe(*outputs)
    if runtimes := merge_runtimes(output.facts for output in outputs)["runtimes"]:
        section = Section("Device and precision", "", [Table(runtimes)])
        report = report._replace(sections=[*report.sections, section])
    return Output(report.write(place.folder), {"summary": report.summary})
