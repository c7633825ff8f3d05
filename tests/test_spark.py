import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from kaname import KanameError, ParaphraseSettings
from kaname_jobs.api import build_paraphrases
from kaname_jobs.spark_pool import SparkWorkers
from kaname_jobs.spark_start import LOCAL_CONF, find_java
from tests import support

ON_SPARK = "--set=partitions=2"


@pytest.mark.filterwarnings("ignore:PySpark does not yet")
def test_cores_and_partitions_do_not_change_the_result(small_corpus, tmp_path, many_shards):
    from pyspark.sql import SparkSession

    support.build(small_corpus, tmp_path / "threads")
    build_paraphrases(small_corpus, tmp_path / "1", ParaphraseSettings(cores=1, partitions=1))
    build_paraphrases(small_corpus, tmp_path / "2", ParaphraseSettings(cores=2, partitions=3))
    local = {"spark.ui.enabled": "false", "spark.driver.bindAddress": "127.0.0.1"}
    with SparkSession.builder.master("local[2]").config(map=local).getOrCreate() as session:
        build_paraphrases(small_corpus, tmp_path / "given", spark=session)
        assert session.range(3).count() == 3
    for name in ("1", "2", "given"):
        found, expected = support.pairs(tmp_path / name), support.pairs(tmp_path / "threads")
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.filterwarnings("ignore:PySpark does not yet")
def test_shared_session_keeps_its_jobs_and_reports_task_errors(tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    def raise_subclass(_):
        class ColumnError(KanameError):
            pass

        raise ColumnError('No column "ja".\nChoose another.')

    def wait_for_release(item):
        (tmp_path / f"started-{item}").touch()
        deadline = time.monotonic() + 60
        while not (tmp_path / "released").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return item

    def interrupt_when_both_run(*_):
        if len(list(tmp_path.glob("started-*"))) == 2:
            raise KeyboardInterrupt

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    find_java()
    builder = SparkSession.builder.master("local[2]").config(map=LOCAL_CONF)
    with builder.getOrCreate() as session, ThreadPoolExecutor(1) as user_thread:
        context = session.sparkContext
        executor = SparkWorkers(lambda: context, None, interrupt_when_both_run)
        with pytest.raises(KanameError, match=r'^No column "ja".\nChoose another.$'):
            executor.map(raise_subclass, [0], "read")
        user_job = user_thread.submit(
            context.parallelize(["user"], 1).map(wait_for_release).collect
        )
        with pytest.raises(KeyboardInterrupt):
            executor.map(wait_for_release, ["kaname"], "wait")
        (tmp_path / "released").touch()
        assert user_job.result() == ["user"]


def test_the_command_resumes_after_a_kill(small_corpus, tmp_path):
    arguments = ["paraphrase", str(small_corpus), "--out", str(tmp_path / "run"), ON_SPARK]
    with subprocess.Popen(
        [*support.KANAME, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as first:
        next(line for line in first.stderr if line.startswith("align"))
        os.killpg(first.pid, signal.SIGKILL)
    assert "interrupted" in support.kaname("status", tmp_path / "run").stdout
    second = support.kaname(*arguments)
    assert "clean      reused" in second.stderr
    assert {line.split()[0] for line in second.stderr.splitlines()} <= set(support.STAGES)
    assert "from 1,500 of 1,500 sentence pairs" in second.stdout
    assert "complete" in support.kaname("status", tmp_path / "run").stdout
    support.build(small_corpus, tmp_path / "threads")
    pd.testing.assert_frame_equal(
        support.pairs(tmp_path / "run"), support.pairs(tmp_path / "threads")
    )


def test_an_error_in_a_task_is_one_message(tmp_path):
    corpus, links = (
        support.write(tmp_path / "a.tsv", ["a\tあ"]),
        support.write(tmp_path / "links", ["1-1"]),
    )
    message = support.refusal(
        "paraphrase",
        corpus,
        "--out",
        tmp_path / "run",
        "--pretokenized",
        "--alignments",
        links,
        ON_SPARK,
    )
    assert message.splitlines()[-1].startswith(f"kaname: {links}, line 1: link 1-1 is outside")
    assert "failed" in support.kaname("status", tmp_path / "run").stdout


def test_a_missing_java_is_one_message_and_a_small_corpus_needs_none(small_corpus, tmp_path):
    script = "import sys; sys.prefix = '/nowhere/venv'; from kaname_jobs.cli import main; main()"
    command = [sys.executable, "-c", script, "paraphrase", small_corpus, "--out", tmp_path / "run"]
    bare = {"env": {"PATH": "/nowhere"}, "capture_output": True, "text": True}
    done = subprocess.run([*command, ON_SPARK], check=False, **bare)
    assert done.returncode == 1
    assert done.stderr.startswith("kaname: Spark needs Java 17")
    assert not (tmp_path / "run").exists()
    assert "from 1,500 of 1,500" in subprocess.run(command, check=True, **bare).stdout


def test_help_imports_nothing_heavy():
    imported = support.kaname("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "typer" in names
    assert not names & {"numpy", "pyarrow", "numba", "pyspark", "pydantic", "fsspec"}
