import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from kaname import KanameError, ParaphraseDB, ParaphraseSettings
from kaname.paraphrase import export
from kaname_jobs.dry_run import plan_paraphrase
from tests.support import STAGES, build, pairs, rerun, write


def test_every_record_is_kept_or_dropped_for_one_reason(tmp_path):
    lines = [
        "en\tja",
        "A cat.\t猫だ。",
        "A  CAT .\t猫だ。",
        "",
        "Alone.\t",
        "no tab",
        "three\tcells\there",
        "a" * 2_000_000 + "\t長い",
        "word " * 101 + "\t" + "猫、" * 20,
        "one two three four five six seven eight nine ten\t猫",
        "English twice.\tEnglish twice.",
        "これも日本語 too\tこれも日本語",
        "One\rrecord\u2028still\x85.\t一つ。",
    ]
    corpus = write(tmp_path / "corpus.tsv", lines)
    facts = build(corpus, tmp_path / "run", drop_wrong_script=True).manifest.stages["clean"].facts
    assert (facts["read"], facts["kept"]) == (13, 2)
    reasons = {"header": 1, "malformed": 2, "empty": 2, "too_long": 2, "length_ratio": 1}
    assert facts["dropped"] == reasons | {"wrong_script": 2, "repeated": 1}
    kept = pd.read_parquet(tmp_path / "run" / "corpus")
    assert kept[["line", "pivot"]].to_numpy().tolist() == [
        [2, "a cat ."],
        [13, "one record still ."],
    ]
    assert build(corpus, tmp_path / "paper", "paper").manifest.stages["clean"].facts["kept"] == 5


@pytest.mark.parametrize("lines", [[], ["a\t"], ["en\tja"]])
def test_a_corpus_with_no_usable_pair_is_an_error(lines, tmp_path):
    with pytest.raises(KanameError, match=r"no usable pair|not a pair"):
        build(write(tmp_path / "corpus.tsv", lines), tmp_path / "run")


def test_repeats_and_file_layout_do_not_change_the_result(small_corpus, tmp_path, many_shards):
    lines = small_corpus.read_text().splitlines()
    build(small_corpus, tmp_path / "one")
    files = [write(tmp_path / "a.tsv", lines[:400]), write(tmp_path / "b.tsv", lines[400:] + lines)]
    build(files, tmp_path / "two")
    pd.testing.assert_frame_equal(pairs(tmp_path / "one"), pairs(tmp_path / "two"))


def test_any_language_can_be_paraphrased(tatoeba, tmp_path):
    database = build(tatoeba, tmp_path, lang="en", pivot_lang="ja")
    assert "large" in [entry.paraphrase for entry in database.lookup("Big", 5)]


def test_changed_settings_rerun_only_the_stages_that_they_reach(small_corpus, tmp_path):
    assert rerun(small_corpus, tmp_path) == STAGES
    assert rerun(small_corpus, tmp_path, cores=1, partitions=3) == []
    assert rerun(small_corpus, tmp_path, threshold=0.2) == ["pivot"]
    assert pairs(tmp_path)["probability"].min() >= 0.2
    assert rerun(small_corpus, tmp_path, min_count=3) == ["extract", "score", "pivot"]
    assert rerun(small_corpus, tmp_path, min_count=3, keep="corpus,links,phrase_table") == ["table"]
    assert rerun(small_corpus, tmp_path, min_count=3, keep="links") == []
    directories = {path.name for path in tmp_path.iterdir() if path.is_dir()}
    assert directories == {"corpus", "links", "paraphrases", "phrase_table", "work"}
    assert len(list((tmp_path / "work").iterdir())) == 1


def test_exported_corpus_and_links_give_the_same_database(small_corpus, tmp_path):
    first = build(small_corpus, tmp_path / "first", grammar_filter=False)
    corpus, links = (
        write(
            tmp_path / form,
            [line for block in export.lines(first, form) for line in block.to_pylist()],
        )
        for form in ("corpus", "links")
    )
    build(corpus, tmp_path / "second", pretokenized=True, alignments=links)
    pd.testing.assert_frame_equal(pairs(tmp_path / "first"), pairs(tmp_path / "second"))


@pytest.mark.parametrize(
    ("links", "message"),
    [
        (["0-0"], "has 1 lines but the corpus has 2"),
        (["0-0"] * 3, "has 3 lines but the corpus has 2"),
        (["0-0", "1-2"], "line 2: link 1-2 is outside a pair of 2 and 2 tokens"),
        (["0:0", ""], "line 1: expected links"),
    ],
)
def test_bad_alignments_leave_the_earlier_result(links, message, small_corpus, tmp_path):
    corpus = shutil.copyfile(small_corpus, tmp_path / "corpus.tsv")
    before = build(corpus, tmp_path / "run").example(1), pairs(tmp_path / "run")
    write(tmp_path / "corpus.tsv", ["a b\tあ い", "a c\tあ う"])
    with pytest.raises(KanameError, match=message):
        build(
            corpus, tmp_path / "run", pretokenized=True, alignments=write(tmp_path / "links", links)
        )
    assert ParaphraseDB(tmp_path / "run").example(1) == before[0]
    pd.testing.assert_frame_equal(pairs(tmp_path / "run"), before[1])
    assert rerun(shutil.copyfile(small_corpus, corpus), tmp_path / "run") == []


def test_a_saved_model_gives_the_links_of_its_training(small_corpus, tmp_path):
    model = tmp_path / "model"
    build(small_corpus, tmp_path / "trained", "paper", save_model=model)
    build(small_corpus, tmp_path / "applied", "paper", model=model)
    pd.testing.assert_frame_equal(pairs(tmp_path / "trained"), pairs(tmp_path / "applied"))
    shutil.rmtree(model)
    assert rerun(small_corpus, tmp_path / "trained", preset="paper", save_model=model) == ["align"]


def test_a_user_dictionary_serves_the_run_and_its_look_ups(tmp_path):
    import ipadic

    entry = write(
        tmp_path / "user.csv", ["東京大学物語,1285,1285,-9000,名詞,一般,*,*,*,*,東京大学物語,*,*"]
    )
    for name in ("dicrc", "matrix.bin", "char.bin", "sys.dic", "unk.dic"):
        (tmp_path / name).symlink_to(f"{ipadic.DICDIR}/{name}")
    arguments = f"-d {tmp_path} -u {tmp_path}/user.dic -f utf8 -t utf8 {entry}"
    subprocess.run(
        [sys.executable, "-c", f"import fugashi; fugashi.build_dictionary('x {arguments}')"],
        check=True,
    )
    corpus = write(tmp_path / "corpus.tsv", ["A tale.\t東京大学物語だ。"])
    build(corpus, tmp_path / "run", user_dictionary=tmp_path / "user.dic")
    (tmp_path / "user.dic").unlink()
    database = ParaphraseDB(tmp_path / "run")
    assert database.example(1).text == "東京大学物語 だ 。"
    assert database.lookup("東京大学物語") == []
    with pytest.raises(KanameError, match="mecab-dict-index"):
        build(corpus, tmp_path / "other", user_dictionary=entry)


def test_settings_come_in_layers(tmp_path):
    config = write(
        tmp_path / "a.yaml", ["preset: paper", "lang: no", "threshold: 1e-3", "max-pivots: 9"]
    )
    settings = ParaphraseSettings.load(None, str(config), max_pivots=2)
    assert (settings.aligner, settings.lang, settings.threshold, settings.max_pivots) == (
        "ibm2",
        "no",
        0.001,
        2,
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"treshold": 1}, "Unknown setting 'treshold'. Did you mean 'threshold'"),
        ({"threshold": 2}, "'threshold' cannot be 2"),
        ({"lang": "zh"}, "no tokeniser for zh"),
        ({"alignments": "links"}, "needs --pretokenized"),
        ({"encoding": "klingon"}, "no such encoding"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(KanameError, match=message):
        ParaphraseSettings.load(**given)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_not_a_run_is_left_alone(name, small_corpus, tmp_path):
    write(tmp_path / name, ["{}"])
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(KanameError, match="not a kaname"):
            build(small_corpus, out)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "{}\n")]


def test_a_run_can_be_moved_but_not_read_by_an_older_version(database, tmp_path):
    shutil.copytree(database.url, tmp_path / "moved")
    assert ParaphraseDB(tmp_path / "moved").lookup("子供") == database.lookup("子供")
    manifest = tmp_path / "moved" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"kaname_format": 2}))
    with pytest.raises(KanameError, match="newer kaname"):
        ParaphraseDB(tmp_path / "moved")


def test_a_dry_run_plans_and_estimates_without_writing(tatoeba, database, tmp_path, monkeypatch):
    monkeypatch.setattr("kaname.paraphrase.estimate.SAMPLE_ROWS", 5000)
    plan = plan_paraphrase([str(tatoeba)], str(tmp_path / "run"), ParaphraseSettings())
    assert not (tmp_path / "run").exists()
    assert {stage["plan"] for stage in plan["stages"]} == {"run"}
    assert plan["sampled"] < plan["records"] / 2
    assert 0.5 < plan["estimates"]["paraphrase_pairs"] / len(database) < 2
    plan = plan_paraphrase([str(tatoeba)], database.url, ParaphraseSettings(threshold=0.1))
    assert [stage["stage"] for stage in plan["stages"] if stage["plan"] == "run"] == ["pivot"]


def test_a_dry_run_estimates_from_imported_links(tmp_path):
    # Only the links relate these words, and the header and blank line shift their line numbers.
    words = [f"猫{chr(0x30A2 + n)}" for n in range(20)]
    lines = [f"the cat sat\t{word} だ" for word in words]
    corpus = write(tmp_path / "corpus.tsv", ["en\tja", "", *lines])
    links = write(tmp_path / "links", ["", "", *["0-1"] * 12, *[""] * 8])
    options = {"pretokenized": True, "alignments": links, "min_count": 1, "max_phrase_length": 1}
    arguments = [str(corpus)], str(tmp_path / "planned"), ParaphraseSettings(**options)
    estimate = plan_paraphrase(*arguments)["estimates"]["paraphrase_pairs"]
    assert estimate == len(build(corpus, tmp_path / "run", **options)) == 12 * 11
    write(links, ["", "", "0-9", *[""] * 19])
    with pytest.raises(KanameError, match=f"{links}, line 3: link 0-9"):
        plan_paraphrase(*arguments)
    write(links, [""] * 5)
    with pytest.raises(KanameError, match="has 5 lines but the corpus has 22"):
        plan_paraphrase(*arguments)
