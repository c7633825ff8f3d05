"""Progress on stderr: a line per stage, and on a terminal the running step too."""

import sys

from rich.console import Console
from rich.live import Live
from rich.text import Text

from kaname.errors import redact
from kaname.report.cells import sanitize_text
from kaname.run.manifest import Record


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(file=sys.stderr, quiet=quiet, soft_wrap=True)
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._stage = ""

    def starting(self, stage: str) -> None:
        self._stage = stage
        if self._console.is_terminal:
            self._live.start()
        else:
            self._console.print(Text(f"{stage:<10} started"))

    def step(self, name: str, done: int, total: int) -> None:
        self._live.update(Text(f"{self._stage:<10} {name} {done}/{total}"), refresh=True)

    def finished(self, stage: str, record: Record, *, reused: bool) -> None:
        self.close()
        self._console.print(
            Text(f"{stage:<10} {'reused' if reused else f'{record.seconds:.1f} s'}")
        )
        for note in record.facts.get("notes", []) if stage == "read" else []:
            self._console.print(Text(f"{'':<10} {sanitize_text(note)}"))

    def print_message(self, message: str) -> None:
        self._console.print(Text(sanitize_text(redact(message))))

    def close(self) -> None:
        if self._live.is_started:
            self._live.stop()
