"""Each fault ends in the undisturbed result or a clear error. test_cluster.py has the rest."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyarrow as pa
import pytest

from kaname import KanameError, ParaphraseDB, storage
from kaname.run import lease
from kaname.workers import Threads
from tests import support
from tests.support import STAGES, build, pairs, rerun

pytestmark = pytest.mark.usefixtures("many_shards")
SETTINGS = {"link_threshold": 0.3, "max_tokens": 50}


@pytest.fixture
def undisturbed(small_corpus, tmp_path, many_shards):
    build(small_corpus, tmp_path / "undisturbed", **SETTINGS)
    return pairs(tmp_path / "undisturbed")


def assert_same(out, expected):
    pd.testing.assert_frame_equal(pairs(out), expected, check_exact=True)


def kill_driver(corpus, out, pattern, action):
    command = [sys.executable, "-m", "tests.killed_driver", corpus, out, pattern, action]
    assert subprocess.run(command, cwd=support.ROOT, check=False).returncode == -signal.SIGKILL


@pytest.mark.parametrize("stage", STAGES)
def test_a_driver_killed_in_a_stage_resumes_there(stage, small_corpus, tmp_path, undisturbed):
    out = tmp_path / "run"
    kill_driver(small_corpus, out, f"work/{stage}-", "write")
    with pytest.raises(FileNotFoundError):
        pairs(out)
    with pytest.raises(KanameError, match="has not finished"):
        ParaphraseDB(out)
    user_file = support.write(next(out.glob(f"work/{stage}-*")) / "notes.txt", ["mine"])
    assert rerun(small_corpus, out, **SETTINGS) == STAGES[STAGES.index(stage) :]
    leftovers = {path for path in out.glob("work/**") if path.is_file() and path.name[0] != "."}
    assert leftovers - {Path(p.url) for p in ParaphraseDB(out).manifest.get_parts()} == {user_file}
    assert_same(out, undisturbed)


@pytest.mark.parametrize(
    ("pattern", "action", "expected_stages"),
    [
        ("work/pivot-", "write", ["pivot"]),
        ("work/align-", "copy", []),
        ("work/pivot-", "copy", []),
        ("manifest.json", "write", []),
        ("report.html", "write", []),
    ],
)
def test_a_replaced_result_is_old_or_unreadable_never_mixed(
    pattern, action, expected_stages, small_corpus, tmp_path, undisturbed
):
    out = tmp_path / "run"
    build(small_corpus, out, link_threshold=0.5)
    old = pairs(out)
    assert len(old) != len(undisturbed)
    kill_driver(small_corpus, out, pattern, action)
    if expected_stages:
        assert_same(out, old)
    else:
        with pytest.raises(pa.ArrowInvalid):
            pairs(out)
    assert len(ParaphraseDB(out)) in (len(old), len(undisturbed))
    assert rerun(small_corpus, out, **SETTINGS) == expected_stages
    assert_same(out, undisturbed)


def test_tasks_may_run_twice_and_in_any_order(small_corpus, tmp_path, undisturbed):
    class Twice(Threads):
        def map(self, task, items, step):
            items = list(items)
            return super().map(task, (items + items)[::-1], step)[: len(items)][::-1]

    build(small_corpus, tmp_path / "run", workers=Twice(3), **SETTINGS)
    assert_same(tmp_path / "run", undisturbed)


def test_a_full_disk_names_the_write_and_the_run_resumes(small_corpus, tmp_path, undisturbed):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, limits[1]))
    try:
        with pytest.raises(KanameError, match=r"Cannot write .*/work/tokenise-.*too large"):
            build(small_corpus, tmp_path / "run", **SETTINGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "run" / "paraphrases").exists()
    assert rerun(small_corpus, tmp_path / "run", **SETTINGS) == STAGES[1:]
    assert_same(tmp_path / "run", undisturbed)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [flip_a_byte, os.remove])
@pytest.mark.parametrize(
    ("folder", "rebuilt"),
    [("paraphrases", ["pivot"]), ("links", ["align"]), ("corpus", STAGES[:3])],
)
def test_a_harmed_part_is_rebuilt(harm, folder, rebuilt, small_corpus, tmp_path, undisturbed):
    out = tmp_path / "undisturbed"
    part = min((out / folder).iterdir())
    original = part.read_bytes()
    harm(part)
    assert rerun(small_corpus, out, **SETTINGS) == rebuilt
    assert part.read_bytes() == original
    assert_same(out, undisturbed)


@pytest.mark.parametrize("harm", [flip_a_byte, os.remove])
def test_a_part_harmed_during_the_run_stops_it(harm, small_corpus, tmp_path, undisturbed):
    class Vandal(support.Stages):
        def starting(self, stage):
            if stage == "score":
                harm(next((tmp_path / "run" / "work").glob("extract-*/phrases-0")))

    with pytest.raises(KanameError, match="phrases-0"):
        build(small_corpus, tmp_path / "run", observer=Vandal(), **SETTINGS)
    assert rerun(small_corpus, tmp_path / "run", **SETTINGS) == STAGES[4:]
    assert_same(tmp_path / "run", undisturbed)


@pytest.mark.parametrize("harm", [flip_a_byte, os.remove])
def test_readers_notice_a_harmed_result(harm, tmp_path, undisturbed):
    harm(min((tmp_path / "undisturbed" / "paraphrases").iterdir()))
    with pytest.raises(KanameError, match="part-"):
        list(ParaphraseDB(tmp_path / "undisturbed").scan())


def test_new_content_under_the_same_name_is_noticed(small_corpus, tmp_path, undisturbed):
    corpus = support.write(tmp_path / "corpus.tsv", small_corpus.read_text().splitlines()[::-1])
    build(corpus, tmp_path / "run", **SETTINGS)
    shutil.copyfile(small_corpus, corpus)
    assert rerun(corpus, tmp_path / "run", **SETTINGS) == STAGES
    assert_same(tmp_path / "run", undisturbed)


def test_input_that_changes_during_the_run_stops_it(small_corpus, tmp_path):
    corpus = shutil.copyfile(small_corpus, tmp_path / "corpus.tsv")

    class Editor(support.Stages):
        def starting(self, stage):
            support.write(corpus, ["New.\t新しい。"])

    with pytest.raises(KanameError, match="changed while it was read"):
        build(corpus, tmp_path / "run", observer=Editor())


def test_a_second_run_on_the_url_is_refused(small_corpus, tmp_path, undisturbed):
    class Rival(support.Stages):
        def starting(self, stage):
            with pytest.raises(KanameError, match="Another run is writing"):
                build(small_corpus, tmp_path / "run")

    build(small_corpus, tmp_path / "run", observer=Rival(), **SETTINGS)
    assert_same(tmp_path / "run", undisturbed)


def test_of_two_runs_started_together_one_goes_on(small_corpus, tmp_path, undisturbed):
    start = threading.Barrier(2)

    def attempt(_):
        start.wait()
        try:
            build(small_corpus, tmp_path / "run", **SETTINGS)
        except KanameError as error:
            return str(error)[:22]
        return "done"

    assert sorted(Threads(2).map(attempt, range(2), "race")) == ["Another run is writing", "done"]
    assert_same(tmp_path / "run", undisturbed)


def test_a_writer_on_another_machine_holds_the_run_only_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)
    with lease.Lease(str(tmp_path)):
        monkeypatch.setattr(lease, "_machine", iter(map(str, range(10_000))).__next__)
        assert lease.live_writer(str(tmp_path))
        left_behind = (tmp_path / lease.LEASE).read_bytes()
    (tmp_path / lease.LEASE).write_bytes(left_behind)
    assert lease.live_writer(str(tmp_path)) is None


def test_a_writer_that_was_replaced_stops(small_corpus, tmp_path):
    class Usurper(support.Stages):
        def starting(self, stage):
            (tmp_path / lease.LEASE).write_text(json.dumps({"token": "another"}))

    with pytest.raises(KanameError, match="this one has stopped"):
        build(small_corpus, tmp_path, observer=Usurper())


def test_unremovable_lease_does_not_block_later_commands(tmp_path, monkeypatch):
    def fail_removal(url):
        raise KanameError(f"Cannot remove {url}: the store is unavailable")

    with monkeypatch.context() as patch, lease.Lease(str(tmp_path)):
        lease_content = (tmp_path / lease.LEASE).read_text()
        patch.setattr(storage, "remove_file", fail_removal)
    assert (tmp_path / lease.LEASE).exists()
    with lease.Lease(str(tmp_path)):
        assert lease.live_writer(str(tmp_path))

    parent = psutil.Process().parent()
    holder = json.loads(lease_content) | {"pid": parent.pid, "age": lease._age(parent)}
    for silent_seconds, is_live in [(0, True), (60, False)]:
        holder["beat"] = time.time() - silent_seconds
        (tmp_path / lease.LEASE).write_text(json.dumps(holder))
        assert bool(lease.live_writer(str(tmp_path))) == is_live


def test_ray_processes_exit_with_a_killed_driver():
    script = (
        "from kaname_jobs.ray_start import connected, private_home\n"
        "with connected('local'):\n"
        "    print(private_home(), flush=True)\n"
        "    input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as driver:
        home = driver.stdout.readline().strip()
        processes = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while (any(map(is_running, processes)) or os.path.exists(home)) and time.monotonic() < deadline:
        time.sleep(0.1)
    orphans = {process: process.name() for process in processes if is_running(process)}
    for orphan in orphans:
        orphan.kill()
    assert len(processes) >= 4
    assert not orphans
    assert not os.path.exists(home)
