"""Constraints, and where a first sentence ends."""

import csv
import json
import random
import re
import subprocess
import sys
import time
from itertools import accumulate, product

import lark
import pytest

from benchmarks import easy_japanese as fitting
from kaname import KanameError, SampleSettings
from kaname.sampling.checker import check_text
from kaname.sampling.constraints import easy_japanese
from kaname.sampling.constraints.ace import Ace, find_ape
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.sentence import first_sentence
from kaname_jobs.api import check_texts
from tests import support


@pytest.fixture(scope="module")
def ape():
    try:
        return find_ape(None)
    except KanameError:
        pytest.skip("APE is not installed: set KANAME_APE")


def states(texts, constraint):
    return [verdict.state for verdict in check_texts(texts, constraint)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" A man runs. He", "A man runs."),
        ("A man runs.", None),
        ("Dr. Lee has 3.5 cats, e.g. Tom. X", "Dr. Lee has 3.5 cats, e.g. Tom."),
        ('1. "Who is it?" Then', '1. "Who is it?"'),
        ("So am I. No", "So am I."),
        ("\nA title\nMore", "A title"),
        ("雨です。明日", "雨です。"),
        ("「はい。」と言った！次", "「はい。」と言った！"),
        ('{"a": "b. c"}\n', None),
    ],
)
def test_first_sentence(text, expected):
    assert first_sentence(text) == expected


def test_a_pattern_must_match_the_whole_text():
    assert states(["ab", "abc", " ab ", ""], "regex:a:?b") == [
        "accepted",
        "rejected",
        "accepted",
        "rejected",
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "a+b",
        "(ab|ba)*?c",
        r"^a.?b$",
        r"(a|b)c\1",
        "a(?=b)bc",
        r"a\Bb",
        "(?i)A[bc]{2,3}",
        ".*?ab",
        "a(?!c|$).",
        ".(?<!a)c",
    ],
)
def test_every_prefix_of_a_match_is_viable(pattern):
    constraint = Spec.find(f"regex:{pattern}", None, 5).open()
    texts = ["".join(text) for length in range(6) for text in product("abc", repeat=length)]
    matches = [text for text in texts if re.fullmatch(pattern, text)]
    assert matches
    assert [text for text in texts if constraint.check(text).state == "accepted"] == matches
    assert all(constraint.viable(prefix) for text in matches for prefix in accumulate(text))


@pytest.mark.parametrize("pattern", ["a+b", r"\p{Ll}+", r"[a*+]\++"])
def test_pattern_prunes_dead_prefix(pattern):
    assert not Spec.find(f"regex:{pattern}", None, 5).open().viable("aB")


def test_regex_constraint_imports_no_other_kind():
    script = (
        "import sys; from kaname.sampling.constraints.spec import Spec;"
        "Spec('regex', 5, b'a').open(); print(*sys.modules)"
    )
    module_names = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "regex" in module_names
    assert not module_names & {"pydantic", "defusedxml", "lark", "fugashi", "jsonschema_rs"}


def test_restated_default_timeout_keeps_identity():
    default, restated, changed = (
        json.dumps(Spec.find("regex:a", None, settings.check_seconds).identity)
        for overrides in ({}, {"check_seconds": 20}, {"check_seconds": 20.5})
        for settings in [SampleSettings(prompt="a", **overrides)]
    )
    assert default == restated != changed


def subset_sentences(count):
    parser = lark.Lark(Spec.find("ace-subset", None, 5).content.decode())
    stream = random.Random(0)
    terminals = {t.name: t.pattern for t in parser.terminals}

    def expand(name):
        if name not in terminals:
            rule = stream.choice([rule for rule in parser.rules if rule.origin.name == name])
            return "".join(expand(symbol.name) for symbol in rule.expansion)
        pattern = terminals[name]
        return (
            pattern.value
            if pattern.type == "str"
            else stream.choice(pattern.value[3:-1].split("|")).replace("\\", "")
        )

    return [expand("start") for _ in range(count)]


def test_a_grammar_gives_up_only_dead_prefixes():
    grammar = Spec.find("ace-subset", None, 5).open()
    for text in subset_sentences(15):
        assert grammar.check(text).state == "accepted"
        assert all(grammar.viable(text[:n]) for n in range(1, len(text)))
    assert not grammar.viable("A man of")
    assert grammar.check("A man").reason


def test_a_function_that_fails_hangs_or_chats_has_not_decided():
    def check(text):
        time.sleep(5 * (text == "slow"))
        return {"yes": True, "no": (False, "why"), "chat": "too long", "slow": True}[text]

    constraint = Spec.find(check, None, 0.2).open()
    verdicts = [check_text(constraint, text) for text in ("yes", "no", "chat", "slow", "other")]
    assert [v.state for v in verdicts] == ["accepted", "rejected", *["unchecked"] * 3]
    assert verdicts[1].reason == "why"
    assert check_text(constraint, "yes").state == "accepted"


def test_the_check_command_gives_a_line_for_each_line(tmp_path):
    support.write(
        tmp_path / "rule.py", ["def short(text):", "    return len(text) < 3, 'too long'"]
    )
    constraint = f"{tmp_path}/rule.py:short"
    out = support.kaname(
        "sample", "check", "--constraint", constraint, "-", input="ab\r\n\nabc\n"
    ).stdout
    assert out.splitlines() == ["accepted\t\tab", "accepted\t\t", "rejected\ttoo long\tabc"]
    assert "regex:PATTERN" in support.refusal("sample", "check", "--constraint", "nonsense", "-")


def test_easy_japanese_names_the_words_that_fail():
    texts = [
        "あしたは雨がふります。",
        "当該施設の利用に際しては事前申請が義務付けられている。",
        "This is easy.",
    ]
    easy, hard, english = check_texts(texts, "easy-japanese")
    assert (easy.state, hard.state, english.state) == ("accepted", "rejected", "rejected")
    assert re.search("vocabulary [123]: 当該, 施設", hard.reason)


@support.needs_shared
def test_the_grades_are_those_fitted_on_half_of_matcha():
    assert (
        fitting.fit(fitting.halves(support.SHARED / "cnl" / "matcha", "simp")[0])
        == easy_japanese.LIMITS
    )


@support.needs_shared
def test_ace_gives_the_reference_verdicts(ape):
    with open(support.SHARED / "cnl" / "ape-verdicts.tsv", newline="\n") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    escapes = {"\\": "\\", "t": "\t", "n": "\n", "r": "\r"}
    texts = [
        re.sub(r"\\([\\tnr])", lambda found: escapes[found[1]], row["sentence"]) for row in rows
    ]
    expected = ["accepted" if row["accepted"] == "true" else "rejected" for row in rows]
    assert [
        (t, a) for t, a, b in zip(texts, states(texts, "ace"), expected, strict=True) if a != b
    ] == []


def test_ape_accepts_the_subset_grammar(ape):
    assert states(subset_sentences(1000), "ace") == ["accepted"] * 1000


def test_ape_takes_text_as_text_and_is_restarted(ape):
    checker = Ace(ape, 20)
    assert checker.check("'). halt. \n\0").state == "rejected"
    checker._process.kill()
    checker._process.wait()
    assert checker.check("A man waits.").state == "accepted"
