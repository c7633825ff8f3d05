"""The corpus readers, span scores, windows and fits by position."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics

from kaname import KanameError, SweepSettings
from kaname.files import find
from kaname.tagging import scores
from kaname.tagging.corpus import deal
from kaname.tagging.document import from_text
from kaname.tagging.formats import read_corpus, webanno
from kaname.tagging.windows import Pieces
from kaname_jobs import api
from tests import support

CLEAN = [(["Ann", "Lee", "#", "runs"], ["B-PER", "I-PER", "O", "O"]), (["Go"], ["B-V"])]
TAGGING = support.SHARED / "tagging"


def read(path, **settings):
    return read_corpus([file.url for file in find([str(path)])], SweepSettings(**settings))


def universal(number, form, misc):
    return f"{number}\t{form}\t_\tX\t_\t_\t0\tdep\t_\t{misc}\n"


@pytest.mark.parametrize(
    ("name", "label", "text"),
    [
        (
            "a.conll",
            None,
            "-DOCSTART- -X- O\n\nAnn N B-PER\nLee N I-PER\n# S O\n\nruns V O\n-DOCSTART- -X- O\nGo V B-V\n",
        ),
        (
            "a.tsv",
            None,
            "\ufeffMy corpus\r\nWord\tLabel\r\n# newdoc id = a\r\nAnn\tB-PER\r\nLee\tI-PER\r\n#\t_\r\n\t\r\nruns\t\r\n# newdoc\r\nGo\tB-V",
        ),
        (
            "a.tsv",
            None,
            "My corpus\t\t\nAnn\tB-PER\t\nLee\tI-PER\t\n#\tO\t\nruns\tO\t\n# newdoc\t\t\nGo\tB-V\t\n",
        ),
        (
            "a.tsv",
            None,
            '"Ann"\t"B-PER"\n"Lee"\t"I-PER"\n"#"\t"O"\n"runs"\t"O"\n"# newdoc"\n"Go"\t"B-V"\n',
        ),
        (
            "a.tsv",
            None,
            "label\tdocument\tword\nB-PER\ta\tAnn\nI-PER\ta\tLee\nO\ta\t#\nO\ta\truns\nB-V\tb\tGo\n",
        ),
        ("a.txt", "2", "Ann  B-PER x\nLee I-PER x\n# O x\nruns o x\n#newdoc\nGo B-V x\n"),
        (
            "a.conllu",
            "ner",
            "# newdoc id = a\n# text = Ann Lee\n"
            + universal("1-2", "AnnLee", "_")
            + universal(1, "Ann", "A=b|NER=B-PER")
            + universal(2, "Lee", "NER=I-PER")
            + universal("2.1", "is", "_")
            + universal(3, "#", "_")
            + universal(4, "runs", "_")
            + "\n# newdoc\n"
            + universal(1, "Go", "NER=B-V"),
        ),
        (
            "a.conllup",
            "my:ner",
            "# global.columns = MY:NER FORM X\nB-PER\tAnn\t_\nI-PER\tLee\t_\nO\t#\t_\nO\truns\t_\n# newdoc\nB-V\tGo\t_\n",
        ),
        (
            "a.jsonl",
            None,
            '{"Tokens": ["Ann", "Lee", "#", "runs"], "tags": ["B-PER", "I-PER", null, "O"]}\n\n{"words": ["Go"], "labels": ["B-V"]}',
        ),
        (
            "a.csv",
            None,
            "Title\nDocument;Word;Label\na;Ann;B-PER\na;Lee;I-PER\n;;\na;#;\na;runs;O\nb;Go;B-V\n",
        ),
    ],
)
def test_every_format_gives_the_same_corpus(tmp_path, name, label, text):
    (tmp_path / name).write_text(text, newline="")
    assert [(d.words, d.labels) for d in read(tmp_path / name, label=label)] == CLEAN


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conll", "a O\nb X\nNew York X\n", "line 3: 3 columns"),
        ("a.conll", "a\nb\n", "one column"),
        ("a.conll", "a O\nb _\n", "No word"),
        ("a.conllup", "# global.columns = FORM A B\na\tb\tc\n", "--label: FORM, A, B"),
        ("a.jsonl", '{"tokens": ["a"], "ner_tags": [0]}', "not numbers"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["X"]}', "a label for each word"),
    ],
)
def test_a_bad_corpus_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(KanameError, match=message):
        read(tmp_path / name)


def test_medcollect_finds_each_word_in_its_text(tmp_path):
    (tmp_path / "fn001.txt").write_text("Igyál vizet. Kérlek, igyál és igyál!\nIgyál vizet.")
    (tmp_path / "fn002.txt").write_text("Nincs itt semmi.")
    rows = [
        "fn001s2w5\tigyál\t2saját hangú\tKérlek , igyál és igyál !",
        "fn001s3w1\tIgyál\t4meta\tIgyál vizet.",
    ]
    support.write(tmp_path / "sheet.tsv", ["id\tform\tdirective\tsentence", *rows])
    first, second = read(tmp_path)
    assert {n: x for n, x in enumerate(first.labels) if x != "O"} == {7: "2saját hangú", 9: "4meta"}
    assert set(second.labels) == {"O"}


def test_webanno_is_written_as_it_is_read(tmp_path):
    document = from_text("a", "😀 Ann Lee [a_b]. Next\\ one")
    document.labels[1:5] = ["B-PER|x", "I-PER|x", "O", "B-*"]
    text = webanno.write(document, [0.5] * len(document.words), "webanno.custom.Span")
    assert "1-2\t3-6\tAnn\t" in text
    [again] = read(support.write(tmp_path / "a.tsv", [text]))
    assert again[:4] == document[:4]


@support.needs_shared
def test_real_corpora():
    mood = read(TAGGING / "nerkor-mood.conll")
    assert (len(mood), sum("Imp" in x for d in mood for x in d.labels)) == (520, 5267)
    assert {"Ind", "Imp"} <= {x for d in read(TAGGING / "nerkor", label="Mood") for x in d.labels}
    assert read(TAGGING / "en_ewt-ud-dev.conllu")[0].labels[:3] == ["ADP", "DET", "PROPN"]
    crane = read(TAGGING / "webanno", label="entity")[3]
    assert crane.labels[2:8] == ["B-person", "O", "O", "B-event", "I-event", "I-event"]


def test_folds_keep_copies_together_and_say_when_documents_are_too_few():
    documents = [from_text(str(n), "a " * (n % 10 + 1)) for n in range(20)]
    folds = deal(documents, 5, 0)
    assert folds[:10].tolist() == folds[10:].tolist()
    assert set(folds) == set(range(5))
    with pytest.raises(KanameError, match="document_sentences"):
        deal(documents[:1], 10, 0)


LABEL = st.sampled_from(["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in "XY")])


@given(st.lists(st.lists(st.tuples(LABEL, LABEL), min_size=1), min_size=1, max_size=4))
def test_span_scores_equal_seqevals(documents):
    gold, predicted = ([["B-X"], *([pair[n] for pair in d] for d in documents)] for n in (0, 1))
    flat = [[label for document in side for label in document] for side in (gold, predicted)]
    scheme = scores.Scheme.of(flat[0] + flat[1])
    counts = scheme.counts(*map(scheme.ids, flat), np.cumsum([0, *map(len, gold[:-1])]))
    expected = metrics.sequence_labeling.precision_recall_fscore_support(
        gold, predicted, average="weighted", zero_division=0
    )
    assert scores.weighted(counts.sum(0)).tolist() == pytest.approx(expected[:3])


@given(
    st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=40), min_size=1, max_size=3),
    st.integers(4, 21),
)
def test_windows_see_every_word_equally_often_and_label_it_once(sizes, room):
    pieces = Pieces.of(pa.array([[[0] * n for n in document] for document in sizes]))
    words, documents = sum(map(len, sizes)), range(len(sizes))
    for overlap, times in ((0, 1), (0.5, 2), (0.75, 4)):
        windows = pieces.windows(documents, room, overlap)
        assert np.bincount(windows.views()[1]).tolist() == [times] * words
        assert (pieces.document_of(windows.first) == pieces.document_of(windows.last - 1)).all()
        for each in (windows, pieces.windows(documents, room, overlap, edges=False)):
            assert each.views()[1][pieces.best_views(each)].tolist() == list(range(words))


def test_a_word_is_labelled_where_it_has_most_context():
    pieces = Pieces.of(pa.array([[[0]] * 16]))
    windows = pieces.windows([0], 8, 0.5)
    assert (
        windows.start[windows.views()[0][pieces.best_views(windows)]].tolist()
        == [0] * 6 + [4] * 4 + [8] * 6
    )


@support.needs_shared
def test_the_authors_counts_give_the_corrected_fits(tmp_path):
    results = api.fit_positions(
        TAGGING / "position-counts" / "cont_df_*.tsv", tmp_path / "run", quiet=True
    )
    expected = pd.read_csv(TAGGING / "position-counts" / "expected-mse.tsv", sep="\t").query(
        "variant == 'corrected'"
    )
    found = {
        (r["length"], r["label"], r["order"], r["measure"]): r
        for r in results.tables()["Fits by position"]
    }
    for row in expected.itertuples():
        fit = found[row.seq_len, row.label_id, row.order, row.metric]
        assert (fit["points"], fit["MSE"]) == (row.n_points, pytest.approx(row.mse, abs=1e-9))
    assert "0.796 at 64, 0.808 at 128, 0.816 at 256, 0.823 at 512" in results.manifest.summary
    assert sum("length-128" in name for name in results.figures()) == 6


def test_annotators_are_scored_against_the_curator(tmp_path):
    files = {"curator": "XXYO", "same": "XXYO", "other": "XOYY"}
    for name, labels in files.items():
        support.write(tmp_path / name, [f"w{n} {label}" for n, label in enumerate(labels)])
    results = api.score_annotators(
        tmp_path / "curator", [tmp_path / "same", tmp_path / "other"], tmp_path / "run", quiet=True
    )
    assert [row["F1"] for row in results.tables()["By annotator"]] == pytest.approx([1, 2 / 3])
    assert [row["R"] for row in results.tables()["By label"]] == pytest.approx([0.75, 1, 5 / 6])
    regrouped = api.score_annotators(
        tmp_path / "curator", tmp_path / "[os]*", tmp_path / "run", quiet=True
    )
    assert len(regrouped.tables()["By annotator"]) == 1
    apart = api.score_annotators(
        tmp_path / "curator", [tmp_path / "other", tmp_path / "same"], tmp_path / "run", quiet=True
    )
    assert len(apart.tables()["By annotator"]) == 2
