"""The one kind of error that users are shown without a traceback."""

import re

# A password may hold spaces, slashes and `@`. Digits and a slash after the colon are a port.
_USERINFO = re.compile(r"(?<=://)(?:[^/\s:\[]*:(?!\d+/)(?:(?!://).)*?@(?:\S*@)?|[^/\s]*@)")
# Outside HTTP, a `?` with no `=` after it is a glob character.
_QUERY = re.compile(
    r"""(https?://[^\s?]*|\w://[^\s?]*(?=\?[^\s=]+=))\?[^\s"']*[^\s"':]""", re.IGNORECASE
)


def redact(text: str) -> str:
    """Remove the user information and the query of each URL in `text`."""
    return _QUERY.sub(r"\1", _USERINFO.sub("", text)) if "://" in text else text


class KanameError(Exception):
    """A problem that the user can put right. The message says how."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


def format_error(error: Exception) -> str:
    """A redacted message for `error`, with its type unless it is a `KanameError`."""
    prefix = "" if isinstance(error, KanameError) else f"{type(error).__name__}: "
    return redact(f"{prefix}{error}")
