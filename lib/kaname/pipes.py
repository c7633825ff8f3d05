"""Standard input and named pipes as regular files, which a job can read more than once."""

import atexit
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from kaname import storage


def spool_pipes(names: list[str]) -> list[str]:
    """Replace `-` and each pipe with a temporary copy, which is removed when the process exits."""
    pipes = [name for name in dict.fromkeys(names) if name == "-" or Path(name).is_fifo()]
    if not pipes:
        return names
    directory = Path(tempfile.mkdtemp(prefix="kaname-pipes-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    copies = {name: _copy_pipe(name, directory) for name in pipes}
    return [copies.get(name, name) for name in names]


def _copy_pipe(name: str, directory: Path) -> str:
    # The base name selects the format and the language.
    path = directory / ("stdin" if name == "-" else Path(name).name)
    if path.exists():
        path = Path(tempfile.mkdtemp(dir=directory)) / path.name
    with (
        storage.explained("copy", f"{name} to {path}"),
        nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as source,
        path.open("wb") as target,
    ):
        shutil.copyfileobj(source, target)
    return str(path)
