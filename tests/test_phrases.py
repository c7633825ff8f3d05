import tempfile
from fractions import Fraction
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaname.paraphrase.align.links import Links
from kaname.paraphrase.phrases import filters, spans
from tests import support, twins


@st.composite
def aligned_pair(draw, longest=10):
    source = draw(
        st.lists(
            st.sampled_from(["あ", "い", "あい", "う", "、", "x"]), min_size=1, max_size=longest
        )
    )
    target = draw(
        st.lists(st.sampled_from(["a", "b", "ab", "NULL", "|||"]), min_size=1, max_size=longest)
    )
    point = st.tuples(st.integers(0, len(source) - 1), st.integers(0, len(target) - 1))
    return source, target, draw(st.sets(point, max_size=longest))


def spelled(links):
    return " ".join(f"{j}-{i}" for j, i in links)


@given(st.lists(aligned_pair(), min_size=1, max_size=4), st.integers(1, 8))
@settings(max_examples=300)
def test_extraction_equals_its_definition(corpus, longest):
    source, target = (spans.Tokens.of(pa.array([" ".join(p[n]) for p in corpus])) for n in (0, 1))
    links = Links.parse(pa.array([spelled(pair[2]) for pair in corpus]))
    found = spans.extract(source, target, links, longest)
    phrases = source.phrases(found.source).to_pylist(), target.phrases(found.target).to_pylist()
    expected = [instance for pair in corpus for instance in twins.extract(*pair, longest)]
    assert sorted(zip(*phrases, strict=True)) == sorted(expected)


@given(
    st.lists(aligned_pair(5), min_size=8, max_size=40),
    st.sampled_from(["0", "0.00001", "0.01", "0.05", "0.1", "0.25"]),
    st.integers(1, 3),
    st.booleans(),
)
@settings(max_examples=60)
def test_the_database_equals_equation_1(corpus, threshold, min_count, sharded):
    instances = [instance for pair in corpus for instance in twins.extract(*pair)]
    count = [e for e, _ in instances].count

    def allowed(phrase):
        return "、" not in phrase and set(phrase) - {"x", " "} and count(phrase) >= min_count

    every = twins.pivot(instances)
    expected = {
        (a, b): terms
        for (a, b), terms in every.items()
        if a != b and allowed(a) and allowed(b) and sum(terms.values()) >= Fraction(threshold)
    }
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        if sharded:
            support.shrink(patch.setattr)
            patch.setattr(support.pivot, "CELLS_PER_SLICE", 2000)
        folder = Path(scratch)
        lines = ["en\tja", *(f"{' '.join(f)}\t{' '.join(e)}" for e, f, _ in corpus)]
        support.build(
            support.write(folder / "corpus.tsv", lines),
            folder / "run",
            "paper",
            columns="en,ja",
            format="tsv",
            pretokenized=True,
            alignments=support.write(folder / "links", ["", *(spelled(p[2]) for p in corpus)]),
            threshold=threshold,
            min_count=min_count,
            max_pivots=2,
        )
        found = support.pairs(folder / "run")

    assert sorted(zip(found["phrase"], found["paraphrase"], strict=True)) == sorted(expected)
    assert list(found["phrase"]) == sorted(found["phrase"])
    for row in found.itertuples():
        terms = expected[row.phrase, row.paraphrase]
        assert row.probability == pytest.approx(float(sum(terms.values())), abs=1e-14)
        reverse = sum(every[row.paraphrase, row.phrase].values())
        assert row.reverse_probability == pytest.approx(float(reverse), abs=1e-12)
        assert [terms[f] for f in row.pivots] == sorted(terms.values(), reverse=True)[:2]
        assert row.pivot_count == len(terms)
        assert (row.phrase_count, row.paraphrase_count) == (
            count(row.phrase),
            count(row.paraphrase),
        )
        overlap = sum(
            (instances.count((row.phrase, f)) * instances.count((row.paraphrase, f))) ** 0.5
            for f in terms
        )
        norm = ((row.phrase_count + 4) * (row.paraphrase_count + 4)) ** 0.5
        breadth = len(terms) / (min(row.phrase_count, row.paraphrase_count) + 4)
        score = overlap / norm * float(row.probability * reverse) ** 0.25 * breadth**0.5
        assert row.score == pytest.approx(score, rel=1e-5)


def test_terms_below_the_threshold_still_add_up(tmp_path):
    """No pivot gives い more than 1/150, but あ reaches it through all of them."""
    lines = [f"p{n}\t{e}" for n in range(30) for e in ["あ", "い", *["う"] * 148]] + [
        "q\tあ",
        "q\tい",
    ]
    support.build(
        support.write(tmp_path / "corpus.tsv", lines),
        tmp_path / "run",
        "paper",
        pretokenized=True,
        alignments=support.write(tmp_path / "links", ["0-0"] * len(lines)),
        threshold=0.02,
    )
    found = support.pairs(tmp_path / "run").set_index(["phrase", "paraphrase"])["probability"]
    assert found["あ", "い"] == pytest.approx((30 / 150 + 1 / 2) / 31)


@pytest.mark.parametrize(
    ("phrase", "symbol", "foreign"),
    [
        ("コーヒー", False, False),
        ("人々", False, False),
        ("２ 人", False, False),
        ("ＡＢＣ 12", False, True),
        ("著者 。", True, False),
        ("＋", True, False),
        ("あ \u3000", True, False),
    ],
)
def test_the_papers_filters(phrase, symbol, foreign):
    texts = pa.array([phrase])
    assert (filters.has_symbol(texts)[0], filters.is_foreign(texts, "ja")[0]) == (symbol, foreign)
    assert not filters.is_foreign(texts, "en")[0]


def test_the_grammar_filter_drops_broken_phrases_and_changed_categories(
    database, tatoeba, tmp_path, many_shards
):
    support.build(tatoeba, tmp_path / "run", grammar_filter=False)
    raw, clean = (
        support.pairs(url).set_index(["phrase", "paraphrase"])["probability"]
        for url in (tmp_path / "run", database.url)
    )
    unwanted = {("子供", "子供 は"), ("彼", "彼 は"), ("仕事", "の 仕事"), ("仕事", "仕事 を")}
    assert unwanted & set(raw.index)
    assert not unwanted & set(clean.index)
    assert ("医者", "医師") in clean.index
    assert list(clean) == list(raw[clean.index])
