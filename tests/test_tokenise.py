import sys
import unicodedata

import fugashi
import ipadic
import pyarrow as pa
import pytest

from kaname.paraphrase.corpus.tokenise import Tokeniser


def tokens(text, language, **options):
    return Tokeniser(language, **options)(pa.array([text]))[0][0].as_py()


@pytest.mark.parametrize(
    ("language", "text", "expected"),  # as tokenizer.perl -no-escape gives them
    [
        (
            "en",
            "I'm sure Dr. Li didn't pay $5,300.50, e.g. in the U.S.",
            "I 'm sure Dr. Li didn 't pay $ 5,300.50 , e.g. in the U.S .",
        ),
        (
            "en",
            "No. 5 said no. Then... he left (well-fed).",
            "No. 5 said no . Then ... he left ( well-fed ) .",
        ),
        ("en", "'Tis the 1990's 'best' idea.'", "'Tis the 1990 's ' best ' idea . '"),
        ("en", "a<b & c|||NULL", "a < b & c | | | NULL"),
        ("fr", "L'homme d'État, aujourd'hui.", "L' homme d' État , aujourd' hui ."),
        ("de", "Geht's am 3. Mai?", "Geht ' s am 3. Mai ?"),
        ("fi", "EU:ssa on: paljon", "EU:ssa on : paljon"),
        ("ru", "Привет, мир!", "Привет , мир !"),
        ("en", "", ""),
    ],
)
def test_moses_rules(language, text, expected):
    assert tokens(text, language, lowercase=False) == expected


def test_words_keep_their_combining_marks():
    assert tokens("यह किताब अच्छी है।", "hi") == "यह किताब अच्छी है ।"


@pytest.mark.parametrize(
    ("language", "word"), [("fa", "کتاب\u200cها"), ("si", "ශ්\u200dරී"), ("de", "auf\u200clage")]
)
def test_joiners_stay_inside_words(language, word):
    assert tokens(f"({word})", language) == f"( {word} )"


@pytest.mark.parametrize("invisible", ["\xad", "\u2060", "\u200f", "\u202b"])
def test_invisible_characters_do_not_split_words(invisible):
    assert tokens(f"{invisible}Kranken{invisible}haus", "de") == "krankenhaus"


@pytest.mark.parametrize(
    ("language", "text"), [("ja", "ガラスのドアで遊ぶ"), ("fr", "Été à Noël"), ("ko", "한국 사람")]
)
def test_decomposed_text_gives_the_same_tokens(language, text):
    assert tokens(unicodedata.normalize("NFD", text), language) == tokens(text, language)


def test_every_canonical_equivalent_gives_the_same_tokens():
    decomposable = [c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.decomposition(c)]
    decomposed = [unicodedata.normalize("NFD", character) for character in decomposable]
    tokeniser = Tokeniser("en")
    assert tokeniser(pa.array(decomposed))[0] == tokeniser(pa.array(decomposable))[0]


def test_spaced_languages_are_lower_cased():
    assert tokens("Über Kyoto", "de") == "über kyoto"


@pytest.mark.parametrize("blank", ["\0", "\r", "\x85", "\u2028", "\u3000", "\xa0", "\t", "  "])
def test_odd_blanks_only_separate_tokens(blank):
    assert tokens(f"{blank}猫が{blank}好き{blank}", "ja") == "猫 が 好き"
    assert tokens(f"{blank}I like{blank}cats{blank}", "en") == "i like cats"


def test_japanese_is_mecabs_with_a_tag_per_token(tatoeba):
    sentences = [line.split("\t")[1] for line in tatoeba.read_text().splitlines()[:2000]]
    found, tags = Tokeniser("ja")(pa.array(["", *sentences]))
    mecab = fugashi.GenericTagger(ipadic.MECAB_ARGS + " -Owakati")
    expected = [
        [],
        *(mecab.parse(sentence.replace("\u3000", " ")).split() for sentence in sentences),
    ]
    assert [line.split() for line in found.to_pylist()] == expected
    assert list(map(len, tags.to_pylist())) == list(map(len, expected))


def test_normalisation_is_a_setting():
    assert tokens("ﾃﾚﾋﾞ", "ja", normalize="NFKC") == "テレビ"
    assert tokens("ﾃﾚﾋﾞ", "ja") == "ﾃﾚﾋﾞ"


def test_pretokenized_text_is_only_split():
    assert tokens(" It's  A\u3000b. ", "en", pretokenized=True) == "It's A\u3000b."
