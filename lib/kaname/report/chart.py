"""Line charts with intervals, as SVG."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kaname.report.cells import sanitize_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_CHARACTERS = 68  # that fit along the x axis
MIN_WRAP_WIDTH, MAX_LABEL_CHARACTERS, MAX_TICKS = 5, 40, 40
LEGEND_ROWS = 14
COLOR_COUNT, MARKERS = 10, "os^vDPX*"  # the marker changes each time the colors repeat


class Series(NamedTuple):
    name: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    intervals: Sequence[tuple[float, float]] = ()
    style: str | None = None  # in matplotlib's notation, such as `-` for a bare curve

    @staticmethod
    def of(
        name: str, rows: Sequence[dict[str, Any]], x: str, y: str, interval: str = ""
    ) -> "Series":
        """Columns of a table, without the rows that have no `y`."""
        rows = [row for row in rows if row[y] is not None]
        intervals = [row[interval] or (row[y], row[y]) for row in rows if interval]
        return Series(name, [row[x] for row in rows], [row[y] for row in rows], intervals)


def series_by(name: str, rows: Sequence[dict[str, Any]], *columns: str) -> list[Series]:
    """A series for each value of a column."""
    return [
        Series.of(str(value), [row for row in rows if row[name] == value], *columns)
        for value in dict.fromkeys(row[name] for row in rows)
    ]


class Chart(NamedTuple):
    x_label: str
    y_label: str
    series: Sequence[Series]
    joined: bool = True
    title: str = ""

    def svg(self) -> str:
        # Imported late, as it takes half a second and most commands draw nothing.
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        # Text stays text, for the browser's fonts to draw: matplotlib's have no Japanese.
        style = {"svg.fonttype": "none", "svg.hashsalt": "kaname", "text.parse_math": False}
        with rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((7, 3.4))
            figure.subplots_adjust(0.12, 0.15, 0.98, 0.93)
            axes = figure.subplots()
            self._plot_series(axes)
            axes.set(
                xlabel=sanitize_text(self.x_label),
                ylabel=sanitize_text(self.y_label),
                title=sanitize_text(self.title),
            )
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
            drawn = io.StringIO()
            figure.savefig(
                drawn,
                format="svg",
                bbox_inches="tight",
                metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
            )
        return "<svg" + drawn.getvalue().partition("<svg")[2]

    def _plot_series(self, axes: "Axes") -> None:
        from matplotlib.transforms import ScaledTranslation

        names = dict.fromkeys(x for series in self.series for x in series.x if isinstance(x, str))
        category_indices: dict[Any, int] = {name: index for index, name in enumerate(names)}
        series_count, lines = len(self.series), []
        for index, (_, x_values, y, intervals, style) in enumerate(self.series):
            x = [category_indices.get(value, value) for value in x_values]
            marker = MARKERS[index // COLOR_COUNT % len(MARKERS)]
            [line] = axes.plot(x, y, style or marker + "-" * self.joined, markersize=4)
            lines.append(line)
            if not intervals:
                continue
            low, high = zip(*intervals, strict=True)
            bars = axes.vlines(x, low, high, color=line.get_color(), alpha=0.5)
            if not self.joined:  # side by side, or one interval would hide another
                points = min(6, 30 / series_count) * (index - (series_count - 1) / 2)
                offset = ScaledTranslation(points / 72, 0, axes.figure.dpi_scale_trans)
                for artist in (line, bars):
                    artist.set_transform(axes.transData + offset)
        if series_count > 1:
            # Labels are passed explicitly: matplotlib otherwise omits those that start with `_`.
            axes.legend(
                lines,
                [sanitize_text(series.name) for series in self.series],
                ncols=math.ceil(series_count / LEGEND_ROWS),
                frameon=False,
                loc="upper left",
                bbox_to_anchor=(1, 1),
            )
        if names:
            _set_category_ticks(axes, [sanitize_text(name) for name in names])


def _set_category_ticks(axes: "Axes", names: Sequence[str]) -> None:
    """Wrap the labels if they fit side by side. Otherwise rotate at most `MAX_TICKS` of them."""
    width = LABEL_CHARACTERS // len(names)
    if width >= MIN_WRAP_WIDTH or max(map(len, names)) < width:
        labels = [textwrap.fill(name, width, max_lines=6, placeholder="…") for name in names]
        axes.set_xticks(range(len(names)), labels)
        return
    indices = range(0, len(names), math.ceil(len(names) / MAX_TICKS))
    labels = [
        textwrap.fill(names[index], MAX_LABEL_CHARACTERS, max_lines=1, placeholder="…")
        for index in indices
    ]
    axes.set_xticks(indices, labels, rotation=90)
