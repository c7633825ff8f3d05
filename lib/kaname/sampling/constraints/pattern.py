"""Regular expressions, in the syntax of the `regex` package."""

import regex

from kaname.errors import KanameError
from kaname.sampling.constraints import (
    ACCEPTED,
    PREFIX_TIMEOUT_SECONDS,
    Constraint,
    Verdict,
    rejected,
)

_LITERAL = regex.compile(
    r"\\[pPN]\{[^}]*\}|\\[^bBmMXRKZzGg1-9]|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\\n])*\]", regex.DOTALL
)
# Lookahead, conditionals, atomic groups, reverse and fuzzy matching, verbs, and boundaries.
_NEEDS_SUFFIX = regex.compile(
    r"\(\?([=!>(]|[a-zA-Z]*[rf])|\(\*|\\[bBmMXRK]|[*+?}]\+|\{[^}]*[deis][^}]*\}"
)


def mask_literals(source: str) -> str:
    """Replace escapes and character classes with `x`, so that only operators remain."""
    return _LITERAL.sub("x", source)


def supports_partial_match(source: str) -> bool:
    """Whether every prefix of a full match is sure to be a partial match."""
    return not _NEEDS_SUFFIX.search(mask_literals(source))


def compile_pattern(source: str) -> "regex.Pattern[str]":
    try:
        return regex.compile(source)
    except (regex.error, ValueError) as error:
        raise KanameError(f"{source!r} is not a regular expression: {error}.") from None


class Regex(Constraint):
    def __init__(self, source: str, timeout_seconds: float) -> None:
        self._pattern, self._timeout_seconds = compile_pattern(source), timeout_seconds
        self._can_prune = supports_partial_match(source)

    def check(self, text: str) -> Verdict:
        match = self._pattern.fullmatch(text, timeout=self._timeout_seconds, concurrent=True)
        return ACCEPTED if match else rejected("does not match the pattern")

    def viable(self, prefix: str) -> bool:
        timeout = min(self._timeout_seconds, PREFIX_TIMEOUT_SECONDS)
        try:
            return not self._can_prune or bool(
                self._pattern.fullmatch(prefix, partial=True, timeout=timeout)
            )
        except TimeoutError:
            return True
