"""A standalone master with two workers, and an S3 server. `make test-cluster` runs these."""

import gzip
import os
import shutil
import subprocess
import uuid

import pandas as pd
import pytest
import s3fs

from benchmarks import servers
from kaname import ParaphraseDB, storage
from kaname.run.inventory import INVENTORY
from tests import support

pytestmark = pytest.mark.cluster
COPIES = 14  # of the corpus, which with repeats kept is enough for two shards


@pytest.fixture(scope="module")
def cluster(store, private, tmp_path_factory):
    with servers.standalone(
        tmp_path_factory.mktemp("spark"), 2, [support.hiding(private)] * 2
    ) as started:
        yield started


@pytest.fixture(scope="module")
def corpus(store, tatoeba):
    storage.write("s3://bucket/settings.yaml", b"deduplicate: false\n")
    return storage.write(
        "s3://bucket/corpus.tsv.gz", gzip.compress(tatoeba.read_bytes() * COPIES, 1)
    ).url


@pytest.fixture(scope="module")
def undisturbed(corpus, tmp_path_factory):
    database = support.build(corpus, tmp_path_factory.mktemp("local"), deduplicate=False)
    assert len(database.stage_parts("clean")) > 1
    return database


@pytest.fixture
def out():
    return f"s3://bucket/runs/{uuid.uuid4().hex}"


def submit(cluster, corpus, out, cwd=None):
    arguments = ["paraphrase", corpus, "--out", out, "--config", "s3://bucket/settings.yaml"]
    return subprocess.Popen(
        servers.submit_command(cluster[0], *arguments, conf=["spark.app.name=theirs"]),
        cwd=cwd,
        env=os.environ | servers.spark_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def reach(job, stage):
    assert any(line.split() == [stage, "started"] for line in job.stdout)


def finish(job):
    log = job.communicate(timeout=600)[0]
    assert job.returncode == 0, log[-5000:]
    return log


def assert_same(out, undisturbed):
    found = pd.read_parquet(
        f"{out.removeprefix('s3://')}/paraphrases",
        filesystem=s3fs.S3FileSystem(skip_instance_cache=True),
    )
    pd.testing.assert_frame_equal(
        found, pd.read_parquet(f"{undisturbed.url}/paraphrases"), check_exact=True
    )


def executors(worker):
    return [p for p in worker.process.children(recursive=True) if p.name() == "java"]


def test_from_s3_to_s3(cluster, corpus, out, undisturbed):
    log = finish(submit(cluster, corpus, out))
    assert_same(out, undisturbed)
    assert all("for theirs" in worker.log.read_text() for worker in cluster[1])
    assert ParaphraseDB(out).lookup("子供") == undisturbed.lookup("子供") != []
    support.kaname("export", out, "--out", f"{out}-export.txt.gz")
    assert gzip.decompress(storage.read(f"{out}-export.txt.gz")).count(b"\n") == len(undisturbed)
    written = log + "".join(
        storage.read(f"{out}/{name}").decode() for name in ("manifest.json", "report.html")
    )
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in written

    smaller = support.build(corpus, out, deduplicate=False, min_count=100)
    listed = {
        p.url.removeprefix(f"{out}/")
        for r in smaller.manifest.stages.values()
        for p in r.parts or []
    }
    assert set(storage.sizes(out)) == listed | {"manifest.json", "report.html", INVENTORY}


def test_a_killed_executor(cluster, corpus, out, undisturbed):
    job = submit(cluster, corpus, out)
    reach(job, "align")
    servers.wait_until(lambda: executors(cluster[1][0]), "an executor")[0].kill()
    assert "Lost executor" in finish(job)
    assert_same(out, undisturbed)


def test_a_restarted_store(store, cluster, corpus, out, undisturbed):
    job = submit(cluster, corpus, out)
    reach(job, "extract")
    store.stop()
    store.start()
    log = job.communicate(timeout=600)[0]
    support.wait_for_store()
    if job.returncode:
        assert "kaname: " in log
        finish(submit(cluster, corpus, out))
    assert_same(out, undisturbed)


@pytest.mark.parametrize("hidden", ["corpus", "out"])
def test_a_path_that_executors_cannot_see_is_refused(
    hidden, cluster, corpus, out, private, small_corpus
):
    if not support.can_mount():
        pytest.skip("hiding a folder from the workers needs a mount namespace")
    given = {"corpus": corpus, "out": out}
    given[hidden] = shutil.copy(small_corpus, private) if hidden == "corpus" else private / "run"
    job = submit(cluster, **given)
    assert f"The executors cannot see the local path {private}" in job.communicate(timeout=600)[0]
    assert job.returncode == 1


def test_a_disk_that_really_fills(small_corpus, tmp_path):
    if not support.can_mount():
        pytest.skip("a small disk needs a mount namespace")
    script = f'mount -t tmpfs -o size=700k none {tmp_path} && "$@"; ls {tmp_path}/run'
    command = [*support.KANAME, "paraphrase", small_corpus, "--out", tmp_path / "run"]
    command.append("--set=partitions=2")
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "--", *command],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stderr.splitlines()[-1].startswith(f"kaname: Cannot write {tmp_path}/run/work/")
    assert "No space left" in done.stderr
    assert done.stdout.split() == [INVENTORY, "pending.json", "work"]
