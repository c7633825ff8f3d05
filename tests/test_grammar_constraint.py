"""Lark grammars, against examples and against an enumeration of random grammars' languages."""

import pickle
import re
from itertools import accumulate, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaname import KanameError
from kaname.sampling.constraints.spec import Spec

MAX_LENGTH = 5
TEXTS = ["".join(t) for length in range(MAX_LENGTH + 1) for t in product("ab", repeat=length)]
PATTERNS = ["a|ab", "b|ba|bab", "a*", "(ab)+", "a(bb)?", "[ab]", "b{2,3}", r"\x61|bb"]


def open_grammar(source, timeout_seconds=5):
    return Spec("lark", timeout_seconds, source.encode()).open()


def assert_language(grammar, accepted_texts, rejected_texts):
    texts = [*accepted_texts, *rejected_texts]
    assert [text for text in texts if grammar.check(text).state == "accepted"] == accepted_texts
    assert all(grammar.viable(prefix) for text in accepted_texts for prefix in accumulate(text))


def generate_expressions(*names):
    leaves = st.sampled_from(['"a"', '"b"', '"ab"', *(f"/{p}/" for p in PATTERNS), *names * 4])
    return st.recursive(
        leaves,
        lambda inner: (
            st.tuples(st.sampled_from([" ", "|"]), inner, inner)
            | st.tuples(st.sampled_from(["*", "+", "?", "~2"]), inner)
        ),
        max_leaves=5,
    )


def format_expression(expression):
    if isinstance(expression, str):
        return expression
    operator, *operands = expression
    operands = [f"({format_expression(operand)})" for operand in operands]
    return operator.join(operands) if len(operands) == 2 else operands[0] + operator


def concatenate(left, right):
    return {a + b for a in left for b in right if len(a + b) <= MAX_LENGTH}


def enumerate_expression(expression, languages):
    if isinstance(expression, str):
        if expression in languages:
            return languages[expression]
        return {text for text in TEXTS if re.fullmatch(expression[1:-1], text)}
    operator, *operands = expression
    operands = [enumerate_expression(operand, languages) for operand in operands]
    first, last = operands[0], operands[-1]
    if operator in (" ", "~2"):
        return concatenate(first, last)
    language = first | last
    for _ in range(MAX_LENGTH * (operator in "*+")):
        language |= concatenate(language, first)
    return language | ({""} if operator in "*?" else set())


def enumerate_language(definitions):
    """The reference: the least fixed point of the definitions, as sets of short strings."""
    previous, languages = None, dict.fromkeys(definitions, frozenset())
    while languages != previous:
        previous = languages
        languages = {name: enumerate_expression(e, previous) for name, e in definitions.items()}
    return languages["start"]


@settings(max_examples=300)
@given(
    st.fixed_dictionaries(
        {
            "start": generate_expressions("start", "rule", "OUTER"),
            "rule": generate_expressions("start", "rule", "INNER"),
            "OUTER": generate_expressions("INNER"),
            "INNER": generate_expressions(),
        }
    )
)
def test_random_grammar_matches_reference_language(definitions):
    source = "\n".join(f"{name}: {format_expression(e)}" for name, e in definitions.items())
    language = enumerate_language(definitions)
    assert_language(open_grammar(source), sorted(language), set(TEXTS) - language)


@pytest.mark.parametrize(
    ("source", "accepted_texts", "rejected_texts"),
    [
        ('start: GATE\nGATE: "gate " ID\nID: /A[1-3]|B[4-6]/', ["gate A1", "gate B5"], ["B5"]),
        (r'start: /\p{Script=Katakana}+/ "。"', ["ネコ。"], ["ねこ。", "cat。"]),
        ('start: "<" /[0-9]*/ ">"', ["<>", "<12>"], ["<a>", "<"]),
        ('start: /a(bcd)?/ "!"', ["a!", "abcd!"], ["abc!"]),
        (r"start: /a\x2eb/", ["a.b"], ["axb"]),
        (r'start: /\\"/', ['\\"'], ['"']),
        ('start: "^".."b"', ["^", "a"], ["z", "A"]),
        ('start: "yes"i /[a-c]/i /d # comment/x', ["YeSBd"], ["yesaD"]),
        ('start: /[a-z]+(?![a-z])/ /[a-z1]/ | /x(?=y)/ "y"', ["ab1", "xy"], ["abc"]),
        (r'start: /a+\b/ /./ | /c$/ "d"?', ["aa!", "c"], ["aab", "cd"]),
        ('start: /a+(?=ab)/ "abab"', ["aaabab"], ["abab"]),
        (
            "%import common.ESCAPED_STRING\nstart: ESCAPED_STRING",
            ['""', r'"a\"b"', r'"a\\"'],
            ['"a" "b"', r'"a\"'],
        ),
        (
            '%import common (WS, SH_COMMENT, INT)\nstart: INT "+" INT\n'
            "%ignore WS\n%ignore SH_COMMENT",
            ["1+2", " 1 + # one\n 22 # two"],
            ["1 + # 2", "1 1+2"],
        ),
        ('start: list{"a", ","}\nlist{x, s}: x (s x)~1..2', ["a,a", "a,a,a"], ["a", "a,a,a,a"]),
    ],
)
def test_grammar_verdicts(source, accepted_texts, rejected_texts):
    assert_language(open_grammar(source), accepted_texts, rejected_texts)


def test_grammar_prunes_after_lazy_terminal():
    grammar = open_grammar('%import common.ESCAPED_STRING\nstart: ESCAPED_STRING ":" /[0-9]+/')
    assert grammar.viable('"a":1')
    assert not grammar.viable('"a":x')


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("start: missing", "not defined"),
        ('other: "a"', "does not define start"),
        ("%declare INDENT\nstart: INDENT", "does not define INDENT"),
        ("start: /(a/", "not a regular expression"),
        ('start: "ab".."z"', "single characters"),
        ("%import .absent.WORD\nstart: WORD", "imports absent.lark"),
        ("start: PAIRS\nPAIRS: /(a)\\1/ /(b)\\1/", "named groups"),
    ],
)
def test_invalid_grammar_is_explained(source, message):
    with pytest.raises(KanameError, match=message):
        open_grammar(source)


def test_imported_grammars_travel_with_spec_and_change_its_identity(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "main.lark").write_text('%import .parts.phrase.phrase\nstart: phrase "."')
    (tmp_path / "parts/phrase.lark").write_text('%import .colors.COLOR\nphrase: COLOR " sky"')
    specs = []
    for color in ("blue", "gray"):
        (tmp_path / "parts/colors.lark").write_text(f'COLOR: "{color}"')
        specs.append(Spec.find(str(tmp_path / "main.lark"), None, 5))
    assert specs[0].identity != specs[1].identity
    assert len(set(specs)) == 2
    assert_language(pickle.loads(pickle.dumps(specs[0])).open(), ["blue sky."], ["gray sky."])


def test_ambiguous_grammar_finishes_or_times_out():
    source = "start: tree\ntree: tree tree tree | tree tree | /[^!]+/"
    grammar = open_grammar(source)
    assert grammar.viable("word " * 30)
    assert grammar.check("word " * 30).state == "accepted"
    grammar = open_grammar(source, timeout_seconds=0.01)
    assert grammar.viable("a" * 100_000 + "!")
    with pytest.raises(TimeoutError):
        grammar.check("a" * 100_000)
