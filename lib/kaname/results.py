"""A finished run, read without Spark, Ray or torch."""

import html
import json
import os
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from kaname import storage
from kaname.errors import KanameError
from kaname.parquet import read_all
from kaname.run.manifest import FINISHED, PENDING, REPORT, WORK, Manifest
from kaname.storage import Part

if TYPE_CHECKING:
    import pandas as pd

    from kaname.report.stage import Report


def published(name: str, folder: str) -> str:
    """That folder of a run, or the name itself if it is not a run."""
    url = storage.absolute(name)
    if not any(storage.is_file(f"{url}/{manifest}") for manifest in (FINISHED, PENDING)):
        return name
    Results(url).parts(folder)
    return f"{url}/{folder}"


class Results:
    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.url = storage.absolute(url)
        self.manifest = Manifest.finished(self.url)

    def __repr__(self) -> str:
        return f"<{self.manifest.job}: {self.manifest.summary}>"

    def _repr_html_(self) -> str | None:
        """The report, in a frame so that its style stays out of the notebook."""
        if self.manifest.error:
            return None
        page = html.escape(storage.read(f"{self.url}/{REPORT}").decode())
        return (
            f'<iframe sandbox="allow-scripts" width="100%" height="800" srcdoc="{page}"></iframe>'
        )

    def parts(self, folder: str) -> list[Part]:
        by_folder = defaultdict(list)
        for part in self.manifest.get_parts():
            by_folder[part.url.removeprefix(f"{self.url}/").partition("/")[0]].append(part)
        if folder not in by_folder:
            raise KanameError(
                f"{self.url} is a run of `{self.manifest.job}`, with no {folder}. "
                f"It has: {', '.join(name for name in by_folder if name != WORK)}. "
                f"{self.manifest.error or ''}".rstrip()
            )
        return by_folder[folder]

    def _unstored_report(self) -> "Report | None":
        """A paraphrase run's tables come from its manifest and a few rows, so it stores none."""
        if self.manifest.job != "paraphrase":
            return None
        from kaname.paraphrase.report import describe

        return describe(self.manifest)

    def arrow(self, folder: str) -> pa.Table:
        """A result such as `paraphrases`, `items`, `draws` or `predictions`."""
        return read_all(self.parts(folder))

    def pandas(self, folder: str) -> "pd.DataFrame":
        return self.arrow(folder).to_pandas()

    def described_tables(self) -> list[dict[str, Any]]:
        if report := self._unstored_report():
            return report.tables()
        [part] = (part for part in self.parts("report") if part.name == "tables.json")
        return json.loads(part.read())

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of each table of the report, by its title."""
        return {table["title"]: table["rows"] for table in self.described_tables()}

    def figures(self) -> dict[str, str]:
        """Each figure of the report as SVG, by its file's name."""
        if report := self._unstored_report():
            return report.drawn()[1]
        figures = (part for part in self.parts("report") if part.name.endswith(".svg"))
        return {part.name: storage.read(part.url).decode() for part in figures}  # edits included
