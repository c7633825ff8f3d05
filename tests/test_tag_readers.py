"""Word columns, standoff spans, label schemes and agreement, on the forms that corpora take."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from seqeval import metrics
from typer.testing import CliRunner

from kaname import KanameError, PredictSettings, SweepSettings
from kaname.tagging.document import from_text
from kaname.tagging.formats import read_corpus, read_texts, webanno
from kaname.tagging.scores import Scheme
from kaname_jobs import api
from kaname_jobs.cli import app
from tests import support

WORDS, LABELS = ["Ida", "Holm", "met", "Bo"], ["B-PER", "I-PER", "O", "B-PER"]
TEXT = " ".join(WORDS)


def write_file(directory, name, text):
    (directory / name).write_text(text, newline="")
    return str(directory / name)


def format_rows(template):
    rows = enumerate(zip(WORDS, LABELS, strict=True), 1)
    return "".join(template.format(n=n, word=word, label=x) + "\n" for n, (word, x) in rows)


def format_conll(sentences):
    return "\n".join("".join(f"word {label}\n" for label in labels) for labels in sentences)


def run_agree(directory, gold, annotated, *options):
    paths = [write_file(directory, *file) for file in (("gold", gold), ("annotated", annotated))]
    result = CliRunner().invoke(app, ["tag", "agree", *paths, "--json", *options])
    report = json.loads(result.stdout or "null")
    assert report, result.exception
    return report["tables"]["By annotator"][0], report["summary"]


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("a.tsv", "#\tsource\tdate\n" + format_rows("{n}\t{word}\t{label}"), {}),
        ("a.tsv", format_rows("{n}\t{word}\t{label}\tO"), {"label": "3"}),
        ("a.conll", format_rows("7 {n} {word} {label}"), {}),
        ("a.tsv", format_rows("1-{n}\t{word}\t{label}"), {}),
        ("a.tsv", format_rows("s1w{n}\t{word}\t{label}"), {"word": "2"}),
        ("a.conll", format_rows("{label} {word}"), {"label": "1"}),
        ("a.tsv", format_rows("{n}\t\t{word}\t{label}"), {}),
        ("a.tsv", "pos\tsurface\tne\n" + format_rows("N\t{word}\t{label}"), {"word": "surface"}),
        ("a.csv", "Surface,label\n" + format_rows("{word},{label}"), {"word": "surface"}),
        ("a.csv", "sentence_id,words,labels\n" + format_rows("0,{word},{label}"), {}),
        ("a.csv", f'tokens,ner_tags\n"{WORDS}","{LABELS}"\n', {}),
        ("a.tsv", f"tokens\ttags\n{json.dumps(WORDS)}\t{json.dumps(LABELS)}\n", {}),
        ("a.csv", "tokens,tags\n" + f'"{WORDS}";"{LABELS}"'.replace(",", "").replace(";", ","), {}),
        ("a.csv", f"tokens,tags\n{TEXT},{' '.join(LABELS)}\n", {}),
        ("a.jsonl", json.dumps({"text": WORDS, "tags": LABELS}), {}),
        ("a.jsonl", json.dumps({"text": TEXT, "label": [[0, 8, "PER"], [13, 15, "PER"]]}), {}),
        ("a.csv", f"id,text,label\n1,{TEXT},\"[[0, 9, 'PER'], [13, 15, 'PER']]\"\n", {}),
        ("a.conll", format_rows("{word} {label}").replace(" O", " 0"), {}),
    ],
)
def test_layouts_give_the_same_words_and_labels(tmp_path, name, text, settings):
    [document] = read_corpus([write_file(tmp_path, name, text)], SweepSettings(**settings))
    assert (document.words, document.labels) == (WORDS, LABELS)


@pytest.mark.parametrize(
    "build_span",
    [
        lambda start, end: {"id": 1, "start_offset": start, "end_offset": end, "label": "PER"},
        lambda start, end: {"start": start, "end": end, "label": "PER"},
        lambda start, end: {"start": start, "end": end, "text": TEXT[start:end], "labels": ["PER"]},
    ],
)
def test_span_objects_are_read(tmp_path, build_span):
    record = {"text": TEXT, "label": [], "entities": [build_span(0, 8), build_span(13, 15)]}
    record["tokens"] = [{"text": word} for word in WORDS]
    [document] = read_corpus([write_file(tmp_path, "a.jsonl", json.dumps(record))], SweepSettings())
    assert document.labels == LABELS


@pytest.mark.parametrize(
    ("name", "text", "settings", "message"),
    [
        ("a.tsv", format_rows("s1w{n}\t{word}\t{label}"), {}, "like ids.*--word"),
        ("a.conll", format_rows("news {n} {word} {label}"), {}, "like ids"),
        ("a.conll", format_rows("{label} {word}"), {}, "like labels"),
        ("a.conll", format_rows("{n} {word} {label}").replace("2", "n/a"), {}, "like ids"),
        ("a.tsv", "1\tIda\n" + format_rows("{n}\t{word}\t{label}"), {}, "line 1: 2 columns"),
        ("a.csv", "tokens,tags\n['a'],['X']\n*['b']*,['X']\n", {}, "line 3.*complete list"),
        ("a.conll", format_rows("{n} {label}"), {}, "no words besides"),
        ("a.tsv", "1\tIt rained all day.\tsad\n2\tWe went out.\tglad\n", {}, "whole sentences"),
        ("a.conll", format_rows("{word} {label}"), {"word": "2"}, "both the words and the labels"),
        ("a.conll", format_rows("{word} {label}"), {"word": "9"}, "no --word column '9'"),
        ("a.csv", "tokens,tags\n['a' ... 'z'],['O' ... 'X']\n", {}, "complete list"),
        ("a.csv", 'tokens,tags\n"[a, b, c]","[X, O, O]"\n', {}, "complete list"),
        ("a.jsonl", '{"text": "Bo", "label": [[0, 3, "PER"]]}', {}, "outside a text of 2"),
        ("a.jsonl", '{"text": "Bo", "label": ["positive"]}', {}, "expected a span"),
        (
            "a.jsonl",
            '{"text": "😀 Bo ran", "label": [{"start": 3, "end": 5, "text": "Bo", "label": "X"}]}',
            {},
            "code points",
        ),
    ],
)
def test_ambiguous_input_is_rejected_with_its_cause(tmp_path, name, text, settings, message):
    with pytest.raises(KanameError, match=message):
        read_corpus([write_file(tmp_path, name, text)], SweepSettings(**settings))


@pytest.mark.parametrize("ids", [("1", "2"), ("doc-a", "doc-b"), ("4711", "93")])
def test_rows_of_id_and_text_are_documents_to_tag(tmp_path, ids):
    path = write_file(tmp_path, "a.tsv", f"{ids[0]}\tBo ran home.\n{ids[1]}\t猫が走った。\n")
    assert [(d.name, d.words) for d in read_texts([path], PredictSettings())] == [
        (ids[0], ["Bo", "ran", "home", "."]),
        (ids[1], ["猫", "が", "走っ", "た", "。"]),
    ]


def test_word_setting_selects_the_text_to_tag(tmp_path):
    path = write_file(tmp_path, "a.tsv", "1\tBo ran home.\tBo sprang hem.\n")
    [document] = read_texts([path], PredictSettings(word="3"))
    assert document.words == ["Bo", "sprang", "hem", "."]


@pytest.mark.parametrize(
    "wrap_feature", [lambda feature: {"feature": feature, "_type": "List"}, lambda x: [x]]
)
def test_class_label_ids_are_decoded(tmp_path, wrap_feature):
    features = {"ner_tags": wrap_feature({"names": ["O", "B-PER", "I-PER"], "_type": "ClassLabel"})}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}

    def read_ids(ids):
        table = pa.table({"tokens": [WORDS], "ner_tags": [ids]}, metadata=metadata)
        pq.write_table(table, tmp_path / "a.parquet")
        return read_corpus([str(tmp_path / "a.parquet")], SweepSettings())[0].labels

    assert read_ids([1, 2, 0, 1]) == LABELS
    with pytest.raises(KanameError, match="-1 is not one of the 3 classes"):
        read_ids([1, 2, 0, -1])


def test_labels_keep_their_spaces(tmp_path):
    text = "head _ B-Job Title\nof _ I-Job Title\nsales _ I-Job Title\nhere _ O\n"
    [document] = read_corpus([write_file(tmp_path, "a.conll", text)], SweepSettings())
    assert document.labels == ["B-Job Title", "I-Job Title", "I-Job Title", "O"]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_a_feature_is_found_after_any_separator(tmp_path, separator):
    cells = ["A=b ne=B-Job Title", "ne=I-Job Title A=b", "one=X", "A=b;ne=B-PER|C=d", "_", "_", "_"]
    rows = [[str(n), "word", *"_X__0__", cell] for n, cell in enumerate(cells, 1)]
    path = write_file(tmp_path, "a.conllu", "\n".join(map(separator.join, rows)))
    [document] = read_corpus([path], SweepSettings(label="ne"))
    assert document.labels[:4] == ["B-Job Title", "I-Job Title", "O", "B-PER"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "word,label\na,X\nb,X\n,\nc,X\n"),
        ("a.csv", "word,label\n\na,X\n\nb,X\n\n,\n\nc,X\n"),
        ("a.csv", "Sentence #,Word,Tag\nSentence: 1,a,X\n,b,X\nSentence: 2,c,X\n"),
        ("a.tsv", "sentence_id\tword\tlabel\n0\ta\tX\n0\tb\tX\n1\tc\tX\n"),
    ],
)
def test_sheets_keep_their_sentence_boundaries(tmp_path, name, text):
    assert read_corpus([write_file(tmp_path, name, text)], SweepSettings())[0].sentences == [0, 2]


def test_webanno_subtoken_spans_are_widened_and_counted(tmp_path):
    rows = [
        "#FORMAT=WebAnno TSV 3.3\n#T_SP=custom.Entity|value\n",
        "1-1\t0-4\t大阪市長\t_",
        "1-1.1\t0-2\t大阪\tORG",
        "1-1.2\t0-3\t大阪市\tLOC",
        "1-2\t4-5\tと\t_",
        "1-3\t5-8\t元山田\t_",
        "1-3.1\t6-8\t山田\tPER[1]",
        "1-4\t8-10\t花子\tPER[1]",
    ]
    text = "\n".join(rows)
    adjustments = Counter()
    [document] = read_corpus([write_file(tmp_path, "a.tsv", text)], SweepSettings(), adjustments)
    assert document.labels == ["B-LOC", "O", "B-PER", "I-PER"]
    assert +adjustments == {
        "Spans widened to whole words": 2,
        "Spans dropped for overlapping another": 1,
    }
    assert "widened to whole words: 4." in run_agree(tmp_path, text, text)[1]


def test_an_offset_span_is_widened_and_may_cross_a_sentence_boundary(tmp_path):
    record = {"text": "In St. Gallen's inn", "label": [[3, 13, "LOC"]]}
    path, adjustments = write_file(tmp_path, "a.jsonl", json.dumps(record)), Counter()
    [document] = read_corpus([path], SweepSettings(), adjustments)
    assert (document.labels, document.sentences) == (["O", "B-LOC", "I-LOC", "I-LOC", "O"], [0])
    assert adjustments.total() == 1


LABEL = st.sampled_from(["O", *(f"{marker}-{kind}" for marker in "BI" for kind in "XY")])


@hypothesis_settings(max_examples=40)
@given(st.lists(st.lists(st.tuples(LABEL, LABEL), min_size=1, max_size=4), max_size=4))
def test_agreement_equals_seqeval_on_sentences(tmp_path_factory, sentences):
    gold, annotated = ([["I-X"], *([pair[n] for pair in s] for s in sentences)] for n in (0, 1))
    row, _ = run_agree(tmp_path_factory.mktemp("agree"), *map(format_conll, (gold, annotated)))
    expected = metrics.f1_score(gold, annotated, average="weighted", zero_division=0)
    assert row["F1"] == pytest.approx(expected)


def test_a_sentence_boundary_splits_a_span_and_is_counted(tmp_path):
    row, summary = run_agree(tmp_path, "a I-X\n\nb I-X\n", "a B-X\n\nb B-X\n")
    assert row["F1"] == 1
    assert "split at a sentence boundary: 1." in summary


@pytest.mark.parametrize(
    ("gold", "annotated", "scheme", "expected_f1", "expected_name"),
    [
        ("B I I O B", "B I B O B", "auto", 0.4, "BIO markers without types"),
        ("B M E O S", "B E S O S", "auto", 0.4, "BIOES markers without types"),
        ("X-B X-I X-I O X-B", "X-B X-I X-B O X-B", "auto", 0.4, "BIO suffixes"),
        ("B_X I_X I_X O B_X", "b-X i-X b-X O b-X", "auto", 0.4, "BIO prefixes"),
        ("B-X M-X E-X O S-X", "B-X E-X S-X O S-X", "auto", 0.4, "BIOES prefixes"),
        ("E-mail-B E-mail-I O X-B", "E-mail-B O O X-B", "auto", 0.5, "BIO suffixes"),
        ("X X O Y", "X O O Y", "io", 0.5, "Scheme: IO. Mode: exact spans"),
        ("X X O Y", "X O O Y", "auto", 7 / 9, "plain labels. Mode: word-level"),
        ("B I O N", "B O O N", "auto", 2 / 3, "plain labels"),
        ("Type-A Type-B", "Type-B Type-B", "auto", 1 / 3, "plain labels"),
        ("B I I", "B I O", "plain", 7 / 9, "plain labels"),
    ],
)
def test_schemes_are_scored_and_named(
    tmp_path, gold, annotated, scheme, expected_f1, expected_name
):
    texts = (format_conll([labels.split()]) for labels in (gold, annotated))
    row, summary = run_agree(tmp_path, *texts, "--scheme", scheme)
    assert row["F1"] == pytest.approx(expected_f1)
    assert expected_name in summary


def test_webanno_export_infers_the_notation_from_all_labels():
    document = from_text("a", "word")._replace(labels=["Type-B"])
    assert "\tType-B\t" in webanno.write(document, [1], "Span", ["Type-A", "Type-B"])
    assert Scheme.of(["Type-B", "Type-I"]).kinds == ["Type"]


def test_agreement_counts_omitted_documents_and_matches_copies_in_order(tmp_path):
    gold = "# newdoc\na X\n# newdoc\na Y\n# newdoc\nb X\n# newdoc\nc X\n"
    row, summary = run_agree(tmp_path, gold, "# newdoc\na X\n# newdoc\na Y\n# newdoc\nd X\n")
    assert (row["documents"], row["not curated"], row["not annotated"]) == (2, 1, 2)
    assert (row["F1"], row["F1 95%"]) == (1, None)
    assert "none with their words: 1." in summary
    assert "which lacks them: 2." in summary


def test_sweep_splits_spans_at_sentences_and_rescores_without_training(tmp_path, tiny_masked):
    lines = [line for x in "bc" for line in ["# newdoc", *[f"{x} O\na X\na X\n\na X\n\n"] * 10]]
    corpus = support.write(tmp_path / "a.conll", lines)

    def run_sweep(scheme):
        settings = SweepSettings(
            model=tiny_masked, lengths=16, folds=2, epochs=1, actors=0, scheme=scheme
        )
        return api.sweep_lengths(corpus, tmp_path / "run", settings, quiet=True)

    by_word = run_sweep("auto")
    assert by_word.tables()["By label"][0]["support"] == 60
    by_span = run_sweep("io")
    assert by_span.tables()["By label"][0]["support"] == 40
    assert "Scheme: IO" in by_span.manifest.summary
    assert by_span.manifest.stages["trials"].facts == by_word.manifest.stages["trials"].facts
