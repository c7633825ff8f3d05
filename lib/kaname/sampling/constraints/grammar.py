"""Grammars in Lark's notation. Lark expands them to BNF, and `earley` recognizes the text.

Lark's own parser tries only some of a terminal's matches, and has no timeout or prefix test.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import lark
import regex
from lark import load_grammar
from lark.lexer import PatternRE

from kaname import storage
from kaname.errors import KanameError
from kaname.sampling.constraints import (
    ACCEPTED,
    PREFIX_TIMEOUT_SECONDS,
    Constraint,
    SourceFile,
    Verdict,
    decode_source,
    rejected,
)
from kaname.sampling.constraints.earley import Recognizer, Terminal
from kaname.sampling.constraints.pattern import compile_pattern, mask_literals

_parse_literal: Any = load_grammar.PrepareLiterals().literal
_NUMBERED_REFERENCE = regex.compile(r"\\[1-9]|\\g<\d|\(\?\(?\d")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except lark.LarkError as error:
        raise KanameError(f"The grammar is not valid Lark: {error}") from None


@_translate_errors()
def _load_grammar(source: str, read_import: Callable[[str], bytes | None]) -> Any:
    """`read_import` takes a path relative to the main grammar, and returns None if it is absent."""

    def load_import(base_path: Any, path: str) -> tuple[Any, str]:
        if not isinstance(base_path, load_grammar.PackageResource):
            relative_path = posixpath.join(base_path or "", path)
            if (content := read_import(relative_path)) is not None:
                return relative_path, decode_source(content, relative_path)
        try:
            return load_grammar.stdlib_loader(None, path)
        except OSError:
            # After an OSError, Lark would search the working directory.
            raise KanameError(f"The grammar imports {path}, which does not exist.") from None

    builder = load_grammar.GrammarBuilder(import_paths=[load_import])
    builder.load_grammar(source, "grammar")
    return builder.build()


def read_imports(source: str, url: str) -> tuple[SourceFile, ...]:
    """The files that the grammar at `url` imports, transitively, by relative path."""
    imports = {}

    def read_import(relative_path: str) -> bytes | None:
        import_url = posixpath.join(posixpath.dirname(url), relative_path)
        if storage.is_file(import_url):
            imports[relative_path] = storage.read(import_url)
        return imports.get(relative_path)

    _load_grammar(source, read_import)
    return tuple(SourceFile(*item) for item in sorted(imports.items()))


def _compile_literals(tree: Any) -> None:
    """Replace regex and range literals with patterns that are safe to concatenate.

    Lark would join `/a|b/` to its neighbors without a group, and unescape `\\x2e` to a wildcard.
    """
    for node in tree.iter_subtrees():
        if node.data == "range":
            ends = [_parse_literal(end).children[0].value for end in node.children]
            if any(len(end) != 1 for end in ends):
                raise KanameError(f"The range {'..'.join(node.children)} needs single characters.")
            pattern = PatternRE(f"[{'-'.join(map(regex.escape, ends))}]")
        elif node.data == "literal" and node.children[0].type == "REGEXP":
            source, _, flags = node.children[0][1:].rpartition("/")
            source += "\n" * ("x" in flags)  # ends a trailing comment
            pattern = PatternRE(f"(?{flags}:{source})")
        else:
            continue
        compile_pattern(pattern.value)
        node.data, node.children = "pattern", [pattern]


def _check_group_numbers(name: str, tree: Any) -> None:
    """Concatenation renumbers groups, so `\\1` would refer to another literal's group."""
    patterns = tree.scan_values(lambda value: isinstance(value, PatternRE))
    sources = [pattern.value for pattern in patterns if compile_pattern(pattern.value).groups]
    if len(sources) > 1 and any(_NUMBERED_REFERENCE.search(mask_literals(s)) for s in sources):
        raise KanameError(
            f"Terminal {name} joins patterns with numbered backreferences. Use named groups."
        )


@_translate_errors()
def _build_recognizer(grammar: Any) -> Recognizer:
    for name, (tree, _) in grammar.term_defs:
        if tree is not None:
            _compile_literals(tree)
            _check_group_numbers(name, tree)
    for _, _, tree, _ in grammar.rule_defs:
        _compile_literals(tree)
    definitions, lark_rules, ignored_names = grammar.compile(["start"], ())
    sources = {definition.name: definition.pattern.to_regexp() for definition in definitions}
    rules = [(rule.origin.name, [symbol.name for symbol in rule.expansion]) for rule in lark_rules]
    used_names = {"start", *ignored_names, *(name for _, body in rules for name in body)}
    if undefined_names := used_names - sources.keys() - {head for head, _ in rules}:
        raise KanameError(f"The grammar does not define {', '.join(sorted(undefined_names))}.")
    terminals = {name: Terminal(source) for name, source in sources.items()}
    terminals |= {f"%ignore {n}": Terminal(sources[n], is_ignored=True) for n in ignored_names}
    return Recognizer(rules, terminals, "start")


class Grammar(Constraint):
    def __init__(self, source: str, imports: Iterable[SourceFile], timeout_seconds: float) -> None:
        contents = {file.name: file.content for file in imports}
        self._recognizer = _build_recognizer(_load_grammar(source, contents.get))
        self._timeout_seconds = timeout_seconds

    def check(self, text: str) -> Verdict:
        if (offset := self._recognizer.find_error_offset(text, self._timeout_seconds)) is None:
            return ACCEPTED
        rest = text[offset:][:20]
        return rejected(f"the grammar cannot go on with {rest!r}" if rest else "ends too soon")

    def viable(self, prefix: str) -> bool:
        timeout = min(self._timeout_seconds, PREFIX_TIMEOUT_SECONDS)
        try:
            return self._recognizer.is_viable_prefix(prefix, timeout)
        except TimeoutError:
            return True
