"""The report of a sampling run: the paper's tables and plot, with intervals."""

from collections.abc import Iterator, Sequence

import numpy as np

from kaname.report.chart import Chart, Series, series_by
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.run.stages import Output
from kaname.sampling import comparison
from kaname.sampling.constraints import PASSING_GRADE
from kaname.sampling.experiment import Cell
from kaname.sampling.groups import Group, find_commonest, read_groups, resolve_hashes

LISTED = 20
SHORT_TITLE = "Prompts that ran out of draws"


def describe(
    cells: Sequence[Cell], criteria: Sequence[str], draws: Output, rescored: Output | None = None
) -> Report:
    groups, accepted_counts = read_groups(cells, draws, criteria)
    listed = list(groups.values())
    short = [cell for cell in cells if accepted_counts[cell.name] < (cell.target or 0)]
    sections = [
        _acceptance(listed),
        *(comparison.sections(groups, rescored) if rescored else []),
        *(_criteria(listed, criteria) if criteria else []),
        *([_short(short)] if short else []),
        _commonest("Accepted sentences", listed, draws, "text"),
        _commonest("Why draws were not accepted", listed, draws, "reason"),
    ]
    draw_count = sum(group.draw_count for group in listed)
    summary = f"{accepted_counts.total():,} of {draw_count:,} draws accepted."
    if unchecked_count := sum(group.unchecked_count for group in listed):
        summary += f" {unchecked_count:,} could not be checked."
    if short:
        summary += f" {len(short):,} of {len(cells):,} prompts ran out of draws; raise --draws."
    return Report("Controlled generation", summary, sections, "ja" if criteria else "en")


def _acceptance(groups: Sequence[Group]) -> Section:
    rows = [
        group.label
        | {"draws": group.draw_count, "accepted": group.accepted_count}
        | {"rate": group.rate.value, "95% interval": group.rate.interval}
        | {"distinct": len(np.unique(group.accepted_texts + group.other_texts))}
        | {"distinct accepted": len(np.unique(group.accepted_texts))}
        | {"copies": group.copy_count / group.draw_count}
        | {"unfinished": group.unfinished_count, "unchecked": group.unchecked_count}
        for group in groups
    ]
    series = series_by("model", rows, "prompt", "rate", "95% interval")
    text = (
        "The rate leaves out unchecked draws. Stopping at --accepted favours lucky prompts and "
        "ends on a success, so the rate then counts only draws that would be made anyway. "
        "Copies is the share of draws that repeat a sentence of their prompt."
    )
    charts = [Chart("prompt", "acceptance rate", series, joined=False)] if len(rows) > 1 else []
    return Section("Acceptance", text, [*charts, Table(rows)])


def _criteria(groups: Sequence[Group], criteria: Sequence[str]) -> Iterator[Section]:
    rows, curves, totals = [], [], np.arange(len(criteria), 5 * len(criteria) + 1)
    several = len({group.cell.model for group in groups}) > 1
    for group in groups:
        if group.grades:
            grades, counts = np.array(list(group.grades)), list(group.grades.values())
            rates = np.average(grades >= PASSING_GRADE, 0, counts).tolist()
            rows.append(
                group.label | {"graded": sum(counts)} | dict(zip(criteria, rates, strict=True))
            )
            name = ", ".join(group.label.values()) if several else group.label["prompt"]
            shares = np.average(grades.sum(1)[:, None] >= totals, 0, counts)
            curves.append(Series(name, totals.tolist(), shares.tolist()))
    yield Section(
        "Rates per criterion",
        f"The share of finished draws with a grade of {PASSING_GRADE} or more. The grades are "
        "kaname's own, and not those of the Yasanichi checker.",
        [Table(rows), Chart("total of the grades", "share with this total or more", curves)],
    )


def _short(cells: Sequence[Cell]) -> Section:
    rows = [{"model": c.model.name, "line": c.prompt.line, "prompt": c.prompt.name} for c in cells]
    return Section(SHORT_TITLE, "", [Table(rows, searchable=True)])


def _commonest(title: str, groups: Sequence[Group], draws: Output, column: str) -> Section:
    entries = [
        (group, *entry)
        for group in groups
        for entry in find_commonest(
            group.accepted_texts if column == "text" else group.reasons, LISTED
        )
    ]
    texts = resolve_hashes(draws, column, (key for _, key, _ in entries))
    rows = [group.label | {"draws": count, column: texts[key]} for group, key, count in entries]
    text = f"The {LISTED} commonest for each prompt. All are in `draws`."
    return Section(title, text, [Table(rows, searchable=True)])
