"""Ray on loopback: embedded, and as two nodes with an S3 server. `make test-cluster` runs these."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

from benchmarks import servers
from kaname import ProbeSettings, Results, storage
from kaname_jobs import api
from tests import support

pytestmark = pytest.mark.cluster
# Notes every address that a Python process looks up or connects to.
WITNESS = """
import os, sys
def note(event, given):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        address = given[0] if event == "socket.getaddrinfo" else given[1]
        with open(os.environ["WITNESSED"], "a") as log:
            print(address[0] if isinstance(address, tuple) else address, file=log)
sys.addaudithook(note)
"""


def test_embedded_ray_stays_on_loopback_and_gives_the_single_process_result(toy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITNESS)
    (tmp_path / "home").mkdir()
    witnessed = {
        "PYTHONPATH": str(tmp_path),
        "WITNESSED": str(tmp_path / "log"),
        "HOME": str(tmp_path / "home"),
    }
    rule = support.write(tmp_path / "rule.py", ["def even(text):", "    return len(text) % 2 == 0"])
    job = ["sample", "run", "--model", toy, "--constraint", f"{rule}:even", "--prompt", "a"]
    job += ["--draws", "2500"]
    listening = set()
    with psutil.Popen(
        [*support.KANAME, *job, "--actors", "2", "--out", tmp_path / "ray"],
        env=os.environ | witnessed,
    ) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                for process in driver.children(recursive=True):
                    listening |= {
                        c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"
                    }
    assert driver.returncode == 0
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    assert {x for x in (tmp_path / "log").read_text().split() if x[0] != "/"} <= {
        "127.0.0.1",
        "localhost",
        "::1",
    }
    assert not (tmp_path / "home" / ".ray").exists()
    support.kaname(*job, "--out", tmp_path / "alone", "--actors", 0)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / n / "draws") for n in ("ray", "alone")), atol=1e-4
    )


@pytest.fixture(scope="module")
def cluster(store, private, tmp_path_factory):
    with servers.ray_cluster(tmp_path_factory.mktemp("ray"), support.hiding(private)) as started:
        yield started


def start(cluster, *arguments):
    command = [*support.KANAME, *map(str, arguments), "--ray-address", cluster.address]
    return psutil.Popen(command, env=os.environ | cluster.environment, stdout=subprocess.DEVNULL)


def busy_actors(cluster):
    with suppress(psutil.Error):
        processes = cluster.server.process.children(recursive=True)
        return [p for p in processes if "ray::Host.call" in " ".join(p.cmdline())]


def test_two_nodes_write_to_s3_and_lose_an_actor(cluster, tiny_masked, private, tmp_path):
    items = support.minimal_pairs(private / "items.jsonl", 600)
    model = str(shutil.copytree(tiny_masked, private / "model"))
    with start(
        cluster, "probe", "run", items, "--model", model, "--out", "s3://bucket/probe-run"
    ) as driver:
        servers.wait_until(lambda: busy_actors(cluster), "an actor at work")[0].kill()
    assert driver.returncode == 0
    alone = api.probe_models(
        items, tmp_path / "run", ProbeSettings(models=model, actors=0), quiet=True
    )
    found = Results("s3://bucket/probe-run").pandas("items")
    pd.testing.assert_frame_equal(found, alone.pandas("items"), atol=1e-4)
    assert not any("models/" in name for name in storage.sizes("s3://bucket/probe-run"))


@pytest.mark.skipif(not support.can_mount(), reason="the nodes cannot be given their own disks")
def test_a_local_run_directory_that_nodes_cannot_see_is_refused(cluster, tiny_masked, private):
    items = support.minimal_pairs(private / "few.jsonl", 5)
    job = [
        "probe",
        "run",
        items,
        "--model",
        tiny_masked,
        "--out",
        private / "run",
        "--ray-address",
        cluster.address,
    ]
    assert "cannot see the local path" in support.refusal(
        *job, env=os.environ | cluster.environment
    )


@pytest.mark.parametrize(("share", "expected"), [(None, ["0", "0"]), (2, ["0,1", "0,1"])])
def test_actors_get_their_gpus_on_every_node(cluster, share, expected):
    program = f"""
import json, os, time, ray
from kaname import ProbeSettings
from kaname_jobs.ray_pool import RayWorkers
def where(_):
    time.sleep(0.5)
    return ray.get_runtime_context().get_node_id(), os.environ["CUDA_VISIBLE_DEVICES"]
settings = ProbeSettings(ray_address={cluster.address!r}, gpus_per_actor={share})
workers = RayWorkers(settings, 1, 1, lambda *_: None)
print(json.dumps(dict(workers.map(where, range(16), "place"))))
workers.close()
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | cluster.environment,
        capture_output=True,
        text=True,
        check=True,
    )
    found = json.loads(done.stdout.splitlines()[-1]).values()
    assert [len(cards) for cards in found] == [len(cards) for cards in expected]


def test_a_sweep_that_is_killed_resumes_on_s3_by_ray_job_submit(
    cluster, vowels, tiny_masked, tmp_path
):
    corpus = storage.write("s3://bucket/vowels.conll", vowels.read_bytes()).url
    for file in Path(tiny_masked).iterdir():
        storage.write(f"s3://bucket/model/{file.name}", file.read_bytes())
    job = [
        "tag",
        "sweep",
        corpus,
        "--model",
        "s3://bucket/model",
        "--lengths",
        "16,32",
        "--folds",
        "4",
    ]

    def receipts():
        return [name for name in storage.sizes("s3://bucket/sweep") if name.endswith(".done")]

    with start(cluster, *job, "--out", "s3://bucket/sweep") as driver:
        first = servers.wait_until(receipts, "a finished trial")[0]
        driver.send_signal(signal.SIGKILL)
    assert len(receipts()) < 8
    receipt = storage.read(f"s3://bucket/sweep/{first}")
    submit = [
        Path(sys.executable).with_name("ray"),
        "job",
        "submit",
        "--address",
        cluster.dashboard,
        "--",
    ]
    done = subprocess.run(
        [*submit, "kaname", *job, "--out", "s3://bucket/sweep"],
        env=os.environ | cluster.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert storage.read(f"s3://bucket/sweep/{first}") == receipt
    support.kaname(*job, "--out", tmp_path / "alone", "--actors", 0)
    resumed, alone = (
        Results(url).pandas("predictions") for url in ("s3://bucket/sweep", tmp_path / "alone")
    )
    columns = ["length", "fold", "document", "word", "gold"]
    assert resumed[columns].equals(alone[columns])
    assert (resumed["predicted"] == alone["predicted"]).mean() > 0.99
