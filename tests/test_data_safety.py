"""No command loses a user's file, an input or finished work."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from kaname import KanameError, ParaphraseDB, Results, SweepSettings, TaggerSettings, storage
from kaname.run import lease
from kaname.run.inventory import INVENTORY
from kaname_jobs import api
from kaname_jobs.cli import app
from tests import support
from tests.support import STAGES, build, rerun, write
from tests.tiny_job import create_job

LINES = ["A cat .\t猫 だ 。", "A dog .\t犬 だ 。", "The cat .\tネコ だ 。"]


@pytest.fixture(autouse=True)
def isolate_state(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "project").mkdir()
    return write(tmp_path / "project" / "corpus.tsv", LINES)


@pytest.fixture
def run(corpus):
    return corpus.parent / "run"


@pytest.fixture
def bitext(tmp_path):
    return write(tmp_path / "bitext", [line.replace("\t", " ||| ") for line in LINES])


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_planned_stages(job, run):
    return [row["stage"] for row in job.plan(run) if row["plan"] == "run"]


def test_failing_command_keeps_the_work_of_an_interrupted_one(corpus, run):
    class Interrupter(support.Stages):
        def starting(self, stage):
            if stage == "extract":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(corpus, run, observer=Interrupter())
    with pytest.raises(KanameError, match="no usable pair"):
        build(corpus, run, max_tokens=1)
    assert rerun(corpus, run) == STAGES[4:]


def test_other_inputs_need_overwrite(corpus, run, tmp_path):
    other = write(tmp_path / "other.tsv", ["A bird .\t鳥 だ 。"])
    build(corpus, run)
    before = read_tree(run)
    for inputs in ([other], [corpus, other]):
        with pytest.raises(KanameError, match=r"other inputs \(.*corpus.tsv\).*--overwrite"):
            invoke_cli("paraphrase", *inputs, "--out", run)
    assert read_tree(run) == before
    result = invoke_cli("paraphrase", other, "--out", run, "--overwrite")
    assert "Replacing corpus/, links/, paraphrases/" in result.stderr
    assert ParaphraseDB(run).example(1).text == "鳥 だ 。"
    assert api.build_paraphrases(corpus, run, overwrite=True).example(1).text == "猫 だ 。"


def test_changed_directory_and_settings_are_announced(corpus, tmp_path, capsys):
    create_job(corpus.parent).run(tmp_path / "run")
    write(corpus.parent / "added.tsv", ["more"])
    create_job(corpus.parent, rate=2).run(tmp_path / "run")
    messages = capsys.readouterr().err
    assert "Replacing conll/, model/, report/" in messages
    assert f"(rate: 1 -> 2; input changed: {corpus.parent})" in messages


def test_trials_outlive_new_settings_until_clean(vowels, tiny_masked, run):
    def sweep(learning_rate):
        settings = SweepSettings(
            model=tiny_masked,
            lengths=32,
            folds=2,
            epochs=1,
            context_words=0,
            learning_rate=learning_rate,
            actors=0,
        )
        return api.sweep_lengths(vowels, run, settings).manifest.stages["trials"]

    first, second = sweep(0.01), sweep(0.02)
    assert sweep(0.01) == first
    assert "Would remove" in invoke_cli("clean", run, "--dry-run").stdout
    assert all(part.is_intact() for part in second.parts)
    cleanup = json.loads(invoke_cli("clean", run, "--json").stdout)
    assert cleanup["byte_count"] >= second.size
    assert not any(storage.exists(part.url) for part in second.parts)
    assert sweep(0.01) == first


def test_clean_keeps_the_work_of_an_unfinished_command(corpus, run):
    with pytest.raises(KanameError, match="no column"):
        create_job(corpus, failing_stage="export").run(run)
    assert api.clean_run(run).file_count == 0
    assert get_planned_stages(create_job(corpus), run) == ["export", "report"]
    with pytest.raises(KanameError, match="no kaname run"):
        api.clean_run(corpus.parent)


def test_keep_adds_results_and_only_overwrite_drops_them(corpus, run):
    build(corpus, run)
    assert rerun(corpus, run, keep="phrase_table") == ["table"]
    assert rerun(corpus, run) == []
    assert all((run / name).is_dir() for name in ("corpus", "links", "phrase_table"))
    invoke_cli("paraphrase", corpus, "--out", run, "--keep", "links", "--overwrite")
    assert [name for name in ("corpus", "links", "phrase_table") if (run / name).exists()] == [
        "links"
    ]


def test_run_never_replaces_its_input_model(vowels, tiny_masked, run):
    options = {"length": 32, "epochs": 1, "actors": 0}
    api.train_tagger(vowels, run, TaggerSettings(model=tiny_masked, **options))
    before = read_tree(run)
    (alias := run.parent / "alias").symlink_to(run / "model")
    for model in (run / "model", run, alias):
        with pytest.raises(KanameError, match="belongs to the run"):
            api.train_tagger(vowels, run, TaggerSettings(model=model, **options), overwrite=True)
    assert read_tree(run) == before


def test_user_files_survive_in_every_directory(corpus, run):
    build(corpus, run)
    (run / "work").symlink_to((run / "work").rename(run.parent / "disk"))
    kept_input = shutil.copy(corpus, run / "corpus" / "mine.tsv")
    score_directory = next((run / "work").glob("score-*"))
    user_files = [run / "paraphrases/my.csv", run / "work/thesis.tex", score_directory / "notes"]
    for path in user_files:
        path.write_text("mine")
    build(kept_input, run)
    build(kept_input, run, max_tokens=50)
    api.clean_run(run)
    assert [path.read_text() for path in user_files] == ["mine"] * 3
    assert kept_input.read_bytes() == corpus.read_bytes()
    assert [path.name for path in score_directory.iterdir()] == ["notes"]


def test_edited_result_stays_in_place_until_its_content_changes(corpus, run, capsys):
    create_job(corpus).run(run)
    edited_paths = [run / "conll/0.conll", run / "model/config.json", run / "report.html"]
    for path in edited_paths:
        path.write_text("corrected")
    assert get_planned_stages(create_job(corpus), run) == []
    assert "complete" in invoke_cli("status", run).stdout
    (run / "conll/1.conll").unlink()
    create_job(corpus).run(run)
    assert (run / "conll/1.conll").exists()
    assert [path.read_text() for path in edited_paths] == ["corrected"] * 3
    create_job(corpus, rate=2).run(run)
    assert "Moved conll/0.conll to preserved/1/conll/0.conll" in capsys.readouterr().err
    assert list(read_tree(run / "preserved").values()) == [b"corrected"] * 3


def test_run_without_inventory_is_reused_and_cleaned(corpus, run):
    for rate in (1, 2):
        create_job(corpus, rate=rate).run(run)
    (run / INVENTORY).unlink()
    user_file = write(run / "work" / "notes-0123456789abcdef", ["mine"])
    create_job(corpus, rate=3).run(run)
    assert not (run / "preserved").exists()
    assert get_planned_stages(create_job(corpus, rate=2), run) == ["export", "report"]
    api.clean_run(run)
    assert len(list((run / "work").iterdir())) == 2
    assert user_file.exists()


def test_user_file_with_the_name_of_the_lease_is_kept(corpus, tmp_path):
    (tmp_path / "out").mkdir()
    path = write(tmp_path / "out" / lease.LEASE, ['{"name": "Natsume"}'])
    with pytest.raises(KanameError, match="not a kaname lease"):
        build(corpus, tmp_path / "out")
    assert "Natsume" in path.read_text()


def test_outputs_never_replace_inputs_or_run_files(corpus, run, bitext, tmp_path):
    build(corpus, run)
    gold = write(tmp_path / "gold.html", ["猫\tネコ"])
    (alias := tmp_path / "alias").symlink_to(corpus)
    before = read_tree(tmp_path)
    commands = [
        ["align", bitext, "--out", bitext],
        ["align", bitext, "--out", run / "report.html"],
        ["evaluate", "recall", run, "--gold", gold, "--out", gold],
        *(["export", run, "--out", path] for path in (corpus, alias, *read_tree(run))),
        ["export", run, "--out", run / "pending.json"],
    ]
    for command in commands:
        with pytest.raises(KanameError, match=r"is an input|belongs to the run"):
            invoke_cli(*command, "--overwrite")
    assert read_tree(tmp_path) == before
    moved = corpus.parent.rename(tmp_path / "moved")
    with pytest.raises(KanameError, match="is an input"):
        invoke_cli("export", moved / "run", "--out", moved / "corpus.tsv", "--overwrite")


def test_export_replaces_only_its_own_unmodified_output(corpus, run):
    build(corpus, run)
    command = ["export", run, "--out", path := run / "export.txt", "--format"]
    invoke_cli(*command, "links")
    invoke_cli(*command, "corpus")
    assert "猫" in path.read_text()
    path.write_text("corrected")
    with pytest.raises(KanameError, match="--overwrite"):
        invoke_cli(*command, "corpus")
    assert path.read_text() == "corrected"
    invoke_cli(*command, "corpus", "--overwrite")
    assert "猫" in path.read_text()


@pytest.mark.parametrize("name", ["run", "run/work/aligner", "run/links", "tables", "other"])
def test_save_model_refuses_a_directory_that_is_not_its_own(name, corpus, run):
    storage.write(f"{run.parent}/tables/counts-2024.tsv", b"mine")
    storage.write(f"{run.parent}/other/model.json", b'{"layers": 2}')
    before = read_tree(run.parent)
    with pytest.raises(KanameError, match=r"overlaps|holds other files"):
        build(corpus, run, save_model=run.parent / name)
    assert read_tree(run.parent) == before


def test_saved_aligner_that_was_replaced_is_saved_again(corpus, run, bitext):
    model = run.parent / "aligner"
    build(corpus, run, save_model=model)
    saved = read_tree(model)
    invoke_cli("align", bitext, "--save-model", model, "--preset", "paper")
    assert rerun(corpus, run, save_model=model) == ["align"]
    assert read_tree(model) == saved


def test_run_moved_with_its_corpus_is_reused(corpus, run, tmp_path):
    build(corpus, run, save_model=run.parent / "aligner")
    moved = shutil.copytree(run.parent, tmp_path / "moved", copy_function=shutil.copyfile)
    shutil.rmtree(run.parent)
    assert rerun(moved / "corpus.tsv", moved / "run", save_model=moved / "aligner") == []


def test_failed_report_does_not_hold_back_results(corpus, run):
    create_job(corpus).run(run)
    job = create_job(corpus, rate=2, failing_stage="report")
    with pytest.raises(KanameError, match=r"are complete\. The report failed: ValueError: too"):
        job.run(run)
    assert json.loads(Results(run).parts("model")[0].read())["rate"] == 2
    assert not (run / "report.html").exists()
    assert get_planned_stages(job, run) == ["report"]
    assert create_job(corpus, rate=2).run(run).manifest.summary == "Rate 2."


def test_failed_paraphrase_report_does_not_hold_back_the_database(corpus, run, monkeypatch):
    monkeypatch.setattr("kaname.paraphrase.report.render", lambda _: 1 / 0)
    with pytest.raises(KanameError, match="report failed: ZeroDivisionError"):
        build(corpus, run)
    assert "complete" in invoke_cli("status", run).stdout
    assert ParaphraseDB(run).example(1).text == "猫 だ 。"


def test_unexpected_exception_marks_the_run_failed(corpus, run, monkeypatch):
    monkeypatch.setattr("kaname_jobs.paraphrase.extract", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build(corpus, run)
    status = json.loads(invoke_cli("status", run, "--json").stdout)
    assert (status["state"], status["error"]) == ("failed", "ZeroDivisionError: division by zero")


def test_plan_lists_the_stages_that_a_run_then_executes(corpus, run, capsys):
    for overrides, expected in [
        ({}, ["read", "trials", "train", "export", "report"]),
        ({}, []),
        ({"trial_count": 3}, ["read", "trials", "export", "report"]),
    ]:
        job, before = create_job(corpus, **overrides), read_tree(run.parent)
        assert get_planned_stages(job, run) == expected
        assert read_tree(run.parent) == before
        job.run(run)
        lines = capsys.readouterr().err.splitlines()
        assert [line.split()[0] for line in lines if line.endswith("started")] == expected


@pytest.mark.parametrize(
    "command",
    [
        "tag sweep corpus --out run --model A --model=B",
        "tag sweep corpus --out run --seed 1 --seeds 2",
        "sample run --out run --prompt A --prompt B",
        "export run --out A --out B",
    ],
)
def test_repeated_flag_is_refused(command):
    result = invoke_cli(*command.split())
    assert result.exit_code == 2
    assert "is given 2 times" in result.stderr


@pytest.mark.parametrize(
    "flags", ["--set min-count=1 --set min_count=2", "--set lang=de --lang fr"]
)
def test_conflicting_assignments_are_refused(flags):
    with pytest.raises(KanameError, match="is given twice"):
        invoke_cli("paraphrase", "corpus", "--out", "run", *flags.split())
