"""An incremental Earley recognizer whose terminals are regular expressions.

It consumes one character at a time and builds no parse tree. The origins of an item are a bitmask
of text offsets, so even the most ambiguous grammar takes a quadratic number of steps.
"""

import functools
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import regex

from kaname.sampling.constraints.pattern import (
    compile_pattern,
    mask_literals,
    supports_partial_match,
)

MAX_CACHED_COLUMNS = 20_000
_ROOT, _IGNORED = "<root>", "<ignored>"
_ANY_TEXT = regex.compile("(?s).*")
_LAZY_QUANTIFIER, _END_ANCHOR = regex.compile(r"[*+?}]\?"), regex.compile(r"\$|\\[Zz]")
Rule = tuple[str, Sequence[str]]


@functools.lru_cache(4096)
def _compile_with_suffix(source: str, suffix_length: int) -> "regex.Pattern[str]":
    return regex.compile(rf"(?:{source})(?=(?s:.){{{suffix_length}}}\Z)")


class Terminal:
    """Matches any span in its pattern's language, with two exceptions that follow Lark.

    A lazy pattern ends where `match` would end it, so a quoted string stops at its closing quote.
    An ignored terminal is never split, so a comment runs to the end of its line.
    """

    def __init__(self, source: str, *, is_ignored: bool = False) -> None:
        operators = mask_literals(source)
        self.is_ignored = is_ignored
        self.looks_ahead = not supports_partial_match(source) or bool(_END_ANCHOR.search(operators))
        self.pattern = compile_pattern(
            f"(?>{source})" if _LAZY_QUANTIFIER.search(operators) else source
        )
        # Matches a superset of the terminal's spans, whatever text follows them.
        self.span_pattern = _ANY_TEXT if self.looks_ahead else self.pattern

    def matches_in_context(self, text: str, start: int, end: int, timeout: float) -> bool:
        """Whether a span that `span_pattern` matches is this terminal, given the whole text."""
        if not (self.looks_ahead or self.is_ignored):
            return True
        match = self.pattern.match(text, start, timeout=timeout)
        if not match or match.end() == end or self.is_ignored:
            return bool(match and match.end() == end)
        anchored_pattern = _compile_with_suffix(self.pattern.pattern, len(text) - end)
        return bool(anchored_pattern.match(text, start, timeout=timeout))


class _Column(NamedTuple):
    """The Earley set at one text offset."""

    waiting: dict[str, dict[int, int]]  # next symbol -> dotted rule -> bitmask of origins
    scans: list[tuple[str, int]]  # terminals that may continue, with their start offsets
    is_accepting: bool
    successors: dict[str, "_Column"]  # by next character: a trie of the prefixes seen


class Recognizer:
    """Its methods raise TimeoutError after `timeout` seconds of CPU time."""

    def __init__(
        self, rules: Iterable[Rule], terminals: Mapping[str, Terminal], start_symbol: str
    ) -> None:
        self._terminals = terminals
        self._can_prune = not any(terminal.looks_ahead for terminal in terminals.values())
        # Ignored text may precede each terminal, and end the text.
        ignored_names = [name for name, terminal in terminals.items() if terminal.is_ignored]
        self._needs_whole_text = bool(ignored_names) or not self._can_prune
        padding = [_IGNORED] if ignored_names else []
        padded_rules: list[Rule] = [(_ROOT, [start_symbol, *padding]), (_IGNORED, [])]
        padded_rules += [(_IGNORED, [_IGNORED, name]) for name in ignored_names]
        padded_rules += [
            (head, [s for symbol in body for s in [*padding * (symbol in terminals), symbol]])
            for head, body in rules
        ]
        # A dotted rule is an index into this list of (head, symbol after the dot).
        self._dotted_rules: list[tuple[str, str | None]] = []
        self._predictions = defaultdict[str, list[int]](list)
        for head, body in padded_rules:
            self._predictions[head].append(len(self._dotted_rules))
            self._dotted_rules += [(head, symbol) for symbol in (*body, None)]
        self._cached_roots: dict[str, _Column] = {}
        self._cached_column_count = 0

    def find_error_offset(self, text: str, timeout: float) -> int | None:
        """None for a sentence, or else the length of the longest prefix that can continue."""
        offset, column = self._consume_text(text, timeout, is_whole=self._needs_whole_text)
        return None if offset == len(text) and column.is_accepting else offset

    def is_viable_prefix(self, prefix: str, timeout: float) -> bool:
        if not self._can_prune:
            return True
        return self._consume_text(prefix, timeout, is_whole=False)[0] == len(prefix)

    def _consume_text(self, text: str, timeout: float, *, is_whole: bool) -> tuple[int, _Column]:
        """The length of the longest prefix that can continue, and its column."""
        deadline = time.thread_time() + timeout
        if self._cached_column_count > MAX_CACHED_COLUMNS:
            self._cached_roots, self._cached_column_count = {}, 0
        columns = list[_Column]()
        successors = {} if is_whole else self._cached_roots
        for character in ("", *text):
            if (column := successors.get(character)) is None:
                column = self._build_column(columns, text, deadline, is_whole=is_whole)
                successors[character] = column
                self._cached_column_count += not is_whole
            if columns and not column.scans:
                break
            columns.append(column)
            successors = column.successors
        return len(columns) - 1, columns[-1]

    def _build_column(
        self, columns: Sequence[_Column], text: str, deadline: float, *, is_whole: bool
    ) -> _Column:
        """The column after `columns`. Unless `is_whole`, it depends on no later character."""
        if (timeout := deadline - time.thread_time()) <= 0:
            raise TimeoutError
        offset = len(columns)
        waiting: dict[str, dict[int, int]] = {}
        scans: list[tuple[str, int]] = []
        completed = defaultdict[str, int](int)  # symbol -> bitmask of origins
        agenda: list[tuple[int, int]] = [] if columns else [(self._predictions[_ROOT][0], 1)]

        def complete_symbol(symbol: str, origins: int) -> None:
            origins &= ~completed[symbol]
            completed[symbol] |= origins
            advanced = defaultdict[int, int](int)
            while origins:
                origin = origins.bit_length() - 1
                origins ^= 1 << origin
                parents = waiting if origin == offset else columns[origin].waiting
                for dotted_rule, parent_origins in parents.get(symbol, {}).items():
                    advanced[dotted_rule + 1] |= parent_origins
            agenda.extend(advanced.items())

        def scan_terminal(name: str, start: int) -> None:
            terminal = self._terminals[name]
            match = terminal.span_pattern.fullmatch(
                text, start, offset, partial=True, timeout=timeout
            )
            if not match:
                return
            scans.append((name, start))
            if not match.partial and (
                not is_whole or terminal.matches_in_context(text, start, offset, timeout)
            ):
                complete_symbol(name, 1 << start)

        for name, start in columns[-1].scans if columns else ():
            scan_terminal(name, start)
        while agenda:
            dotted_rule, origins = agenda.pop()
            head, symbol = self._dotted_rules[dotted_rule]
            if symbol is None:
                complete_symbol(head, origins)
                continue
            if symbol not in waiting:
                waiting[symbol] = {}
                if symbol in self._terminals:
                    scan_terminal(symbol, offset)
                else:
                    agenda += [(rule, 1 << offset) for rule in self._predictions[symbol]]
            known_origins = waiting[symbol].get(dotted_rule, 0)
            if origins := origins & ~known_origins:
                waiting[symbol][dotted_rule] = known_origins | origins
                if completed[symbol] >> offset:  # the symbol has matched the empty string here
                    agenda.append((dotted_rule + 1, origins))
        return _Column(waiting, scans, bool(completed[_ROOT]), {})
