"""What a constraint is. Each module of this package has one kind."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from kaname.errors import KanameError

KINDS = "ace, ace-subset, easy-japanese, regex:PATTERN, FILE.lark, FILE.json or FILE.py:FUNCTION"
Check = Callable[[str], Any]  # a user's own constraint


class Verdict(NamedTuple):
    state: Literal["accepted", "rejected", "unchecked"]
    reason: str | None = None
    grades: Mapping[str, int] = {}


class SourceFile(NamedTuple):
    """A file that a constraint imports. It is sent to the workers with the constraint."""

    name: str  # a module's name, or a grammar's relative path
    content: bytes
    path: str = ""


ACCEPTED = Verdict("accepted")
PASSING_GRADE = 4
PREFIX_TIMEOUT_SECONDS = 0.05  # after which `viable` returns True


def rejected(reason: str) -> Verdict:
    return Verdict("rejected", reason)


def decode_source(content: bytes, path: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise KanameError(f"{path} is not UTF-8 text.") from None


class Constraint:
    def check(self, text: str) -> Verdict:
        """An exception leaves the text unchecked."""
        raise NotImplementedError

    def viable(self, prefix: str) -> bool:
        """False only if nothing that starts with this can be accepted."""
        return True
