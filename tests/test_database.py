import gzip
import io
import json
import os
import re

import pandas as pd
import pyarrow as pa
import pytest

from kaname import KanameError, storage
from kaname_jobs.cli.output import write_lines
from tests import support


def test_every_phrase_is_found_with_all_its_rows_best_first(database):
    table = support.pairs(database.url)
    # Typed without a space, a word may rightly be found under the cut that MeCab prefers.
    cuts = database.tokeniser(pa.array(table["phrase"], pa.string()))[0].to_pylist()
    table = table[table["phrase"].str.contains(" ") | (table["phrase"] == cuts)]
    found = database.lookup_many(table["phrase"].unique())
    assert len(database.stage_parts("pivot")) > 4
    listed = [
        (e.phrase, e.paraphrase, e.probability) for entries in found.values() for e in entries
    ]
    assert listed == list(
        zip(table["phrase"], table["paraphrase"], table["probability"], strict=True)
    )
    assert table.groupby("phrase")["score"].is_monotonic_decreasing.all()


def test_look_up_takes_raw_text(database):
    assert database.lookup("子供")[0].paraphrase == "子供 たち"
    assert database.lookup("子供たち") == database.lookup(" 子供 たち ") != []
    assert len(database.lookup("子供", top=1)) == 1
    for absent in ("", " ", "!", "\U0010ffff", "存在しない語句です", "' OR 1=1 --"):
        assert database.lookup(absent) == []


def test_examples_show_each_phrase(database):
    for entry in database.lookup("子供") + database.lookup("仕事"):
        assert f" {entry.phrase} " in f" {database.example(entry.phrase_line).text} "
        assert f" {entry.paraphrase} " in f" {database.example(entry.paraphrase_line).text} "


def test_a_sentence_is_rewritten_in_place(database):
    rewrites = database.rewrite("New Yorkの子供が好き。", top=None)
    assert (3, 4, "New Yorkの子供たちが好き。") in [(r.start, r.end, r.sentence) for r in rewrites]


def test_the_command_needs_no_java_spark_or_numba(database):
    environment = os.environ | {"PATH": "/nowhere", "PYTHONPROFILEIMPORTTIME": "1"}
    done = support.kaname(
        "lookup",
        database.url,
        "子供",
        "--file",
        "-",
        "--examples",
        "--json",
        input="仕事\n",
        env=environment,
    )
    rows = json.loads(done.stdout)
    assert {row["query"] for row in rows} == {"子供", "仕事"}
    assert all(row["query"] in row["phrase_example"] for row in rows)
    assert not re.search(r"\| +(pyspark|numba)$", done.stderr, re.MULTILINE)


def test_no_run_is_one_message(tmp_path):
    assert "no kaname run" in support.refusal("lookup", tmp_path, "子供")
    assert "no kaname run" in support.refusal("status", tmp_path)


def test_the_published_format_at_a_size(database, tmp_path):
    support.kaname("export", database.url, "--size", "m", "--out", tmp_path / "db.txt.gz")
    rows = [
        line.split(" ||| ")
        for line in gzip.decompress((tmp_path / "db.txt.gz").read_bytes()).decode().splitlines()
    ]
    expected = support.pairs(database.url).query("probability >= 0.1")
    assert [(a, b, float(p), via) for a, b, p, via in rows] == [
        (row.phrase, row.paraphrase, row.probability, ", ".join(row.pivots))
        for row in expected.itertuples()
    ]
    assert "stops at 0.01" in support.kaname("export", database.url, "--size", "ALL").stderr


def test_solr_rules_keep_the_phrase(database):
    rules = support.kaname("export", database.url, "--format", "solr").stdout.splitlines()
    paraphrases = [entry.paraphrase.replace(" ", "") for entry in database.lookup("子供")]
    assert f"子供 => 子供, {', '.join(paraphrases)}" in rules


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    pivots = ["|||", '="a\\"', "</script><b>"]
    lines = [f"{pivot}\t{phrase}" for pivot in pivots for phrase in "あい"]
    links = support.write(folder / "links", ["0-0"] * 6)
    corpus = support.write(folder / "corpus.tsv", lines)
    return support.build(corpus, folder / "run", "paper", pretokenized=True, alignments=links), set(
        pivots
    )


def test_exports_stay_parseable(awkward):
    database, pivots = awkward
    for form, fields in (("ppdb", 4), ("moses", 7)):
        lines = support.kaname("export", database.url, "--format", form).stdout.splitlines()
        assert {len(line.split("|||")) for line in lines} == {fields}
    table = pd.read_csv(
        io.StringIO(support.kaname("export", database.url, "--format", "tsv").stdout), sep="\t"
    )
    assert set(json.loads(table["pivots"][0])) == pivots


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    def failing():
        raise KanameError("damaged")
        yield

    earlier = support.write(tmp_path / "db.txt", ["earlier"])
    with pytest.raises(KanameError):
        write_lines(failing(), str(earlier))
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("db.txt", "earlier\n")]


def test_the_report_is_whole_and_keeps_text_as_text(database, awkward):
    report = storage.read(f"{database.url}/report.html").decode()
    for expected in (
        "Cleaning",
        "Stage times",
        "log-likelihood per token",
        'class="marked"',
        'type="search"',
        f"{len(database):,}",
    ):
        assert expected in report
    assert not re.search(r'(src|href)="(?!#)', report)
    hostile = storage.read(f"{awkward[0].url}/report.html").decode()
    assert "&lt;/script&gt;&lt;b&gt;" in hostile
    assert "<b>" not in hostile


def test_a_database_reads_as_any_other_result(database):
    assert len(database.pandas("paraphrases")) == len(database)
    assert database.tables()["Sizes"][-1]["pairs"] == len(database)
    assert "log-likelihood" in "".join(database.figures().values())
    assert list(database.lookup_many("医者")) == ["医者"]
    assert "Paraphrase database" in database._repr_html_()


def test_top_zero_gives_all_paraphrases(database):
    assert database.lookup("子供", top=0) == database.lookup("子供") != []
    assert database.rewrite("子供だ", top=0) == database.rewrite("子供だ", top=None)
    with pytest.raises(KanameError, match="top must be 0"):
        database.lookup("子供", top=-1)
