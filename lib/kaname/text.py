"""Text files as blocks of lines. Only a line feed ends a line."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from kaname.compression import open_bytes
from kaname.errors import KanameError

BLOCK_CHARACTERS = 4_000_000
MAX_LINE_CHARACTERS = 16_000_000
_JSON_FORMS = "Expected one record on each line, or one array of records."


@contextmanager
def decoded(
    stream: IO[bytes], name: str, encoding: str | None, newline: str = "\n"
) -> Iterator[IO[str]]:
    """With no encoding it is a file that programs write, and --encoding does not apply."""
    codec = "utf-8-sig" if encoding is None or encoding.lower() in ("utf-8", "utf8") else encoding
    try:
        text = io.TextIOWrapper(stream, codec, newline=newline)
    except LookupError:
        raise KanameError(f"Python knows no text encoding {encoding!r}.") from None
    try:
        yield text
    except UnicodeError as error:
        fix = "Name its encoding with --encoding, such as cp932, euc-jp or utf-16."
        raise KanameError(
            f"{name} is not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}). "
            + (fix if encoding else "Save it as UTF-8.")
        ) from None
    finally:
        if not text.closed:
            text.detach()


def _too_long(name: str) -> KanameError:
    return KanameError(
        f"{name} has a line of over {MAX_LINE_CHARACTERS:,} characters. "
        "Lines must end in LF or CRLF."
    )


def ended_lines(stream: IO[bytes], name: str, encoding: str) -> Iterator[str]:
    """Lines with their ends, CR among them, as the `csv` module wants them."""
    with decoded(stream, name, encoding, newline="") as text:
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise _too_long(name)
            yield line


def line_blocks(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[pa.Array]:
    """Lines without their LF or CRLF."""
    with decoded(stream, name, encoding) as text:
        while block := text.read(BLOCK_CHARACTERS):
            rest = "" if block.endswith("\n") else text.readline(MAX_LINE_CHARACTERS)
            if len(rest) == MAX_LINE_CHARACTERS:
                raise _too_long(name)
            if "\n" not in block and not rest and block.rstrip().count("\r") > 1:
                raise KanameError(f"{name} ends its lines in CR alone. Save it with LF or CRLF.")
            lines = pc.split_pattern(pa.array([(block + rest).removesuffix("\n")]), "\n").values
            # Files that were joined with `cat` have a byte order mark in the middle.
            yield pc.utf8_ltrim(pc.ascii_rtrim(lines, "\r"), "\ufeff")


def read_lines(url: str, encoding: str | None = None) -> Iterator[pa.Array]:
    with open_bytes(url) as stream:
        yield from line_blocks(stream, url, encoding)


def _parse_json(source: str, location: str) -> Any:
    try:
        return json.loads(source)
    except RecursionError:
        raise KanameError(f"{location}: nested too deeply.") from None
    except ValueError as error:
        raise KanameError(
            f"{location}: not a JSON object or array ({error}). {_JSON_FORMS}"
        ) from None


def json_lines(blocks: Iterator[pa.Array], name: str) -> Iterator[dict[str, Any]]:
    """An object per line, an empty one for a blank line."""
    for number, line in enumerate(each_line(blocks), 1):
        fields = _parse_json(line, f"{name}, line {number}") if line.strip() else {}
        if not isinstance(fields, dict):
            raise KanameError(f"{name}, line {number}: not a JSON object. {_JSON_FORMS}")
        yield fields


def read_json_values(stream: IO[bytes], name: str, encoding: str) -> Iterator[Any]:
    """The value on each line, `{}` for a blank one, or the items of one array of records."""
    with decoded(stream, name, encoding) as text:
        head = text.read(1000)
        if re.match(r"\s*\[\s*[\[{]", head):
            yield from _parse_json(head + text.read(), name)
            return
        read_line = partial(text.readline, MAX_LINE_CHARACTERS)
        lines = itertools.chain(io.StringIO(head + read_line()), iter(read_line, ""))
        for number, line in enumerate(lines, 1):
            if len(line) >= MAX_LINE_CHARACTERS:
                raise _too_long(name)
            line = line.strip().lstrip("\ufeff")
            yield _parse_json(line, f"{name}, line {number}") if line else {}


def each_line(blocks: Iterator[pa.Array]) -> Iterator[str]:
    return (line for block in blocks for line in block.to_pylist())


class LineFeed:
    """Hands out the lines of some blocks, any number at a time."""

    def __init__(self, blocks: Iterator[pa.Array]) -> None:
        self._blocks, self._waiting = blocks, pa.array([], pa.string())
        self.taken = 0

    def take(self, count: int) -> pa.Array:
        """Fewer come back at the end of the file."""
        while len(self._waiting) < count and (block := next(self._blocks, None)) is not None:
            self._waiting = pa.concat_arrays([self._waiting, block])
        lines, self._waiting = self._waiting[:count], self._waiting[count:]
        self.taken += len(lines)
        return lines

    def is_spent(self) -> bool:
        """Whether only blank lines are left."""
        while len(lines := self.take(100_000)):
            if pc.any(pc.not_equal(pc.utf8_trim_whitespace(lines), "")).as_py():
                return False
        return True

    def count_all(self) -> int:
        """Read to the end, for the number of lines in the whole file."""
        return self.taken + len(self._waiting) + sum(map(len, self._blocks))
