"""Real servers on loopback, for the cluster tests and the scaling benchmark."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pyspark

HOST = "127.0.0.1"
SPARK_HOME = Path(pyspark.__file__).parent


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def wait_until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.1)
    return found


class Server:
    def __init__(self, command, folder, environment=None):
        self.command, self.folder = [str(word) for word in command], folder
        self.environment = os.environ | (environment or {})
        self.log = folder / "server.log"
        folder.mkdir(parents=True)

    def start(self):
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                self.command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        return self

    def stop(self, *_):
        with suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        self.process.wait()

    __enter__, __exit__ = start, stop

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.log.read_text(), text)
        assert text in self.log.read_text(), self.log.read_text()[-2000:]


def spark_environment():
    from kaname_jobs.spark_start import find_java

    find_java()
    return {
        "SPARK_HOME": str(SPARK_HOME),
        "SPARK_LOCAL_IP": HOST,
        "SPARK_LOCAL_HOSTNAME": HOST,
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }


@contextmanager
def standalone(folder, workers, prefixes=None):
    """A master's URL, and its one-core workers. `prefixes` are commands to start each under."""

    def daemon(role, name, *arguments, prefix=()):
        spark_class = [SPARK_HOME / "bin" / "spark-class", f"org.apache.spark.deploy.{role}"]
        listening = ["--host", HOST, "--webui-port", free_ports(1)[0]]
        return Server(
            [*prefix, *spark_class, *listening, *arguments], folder / name, spark_environment()
        )

    [port] = free_ports(1)
    url = f"spark://{HOST}:{port}"
    with ExitStack() as running:
        running.enter_context(daemon("master.Master", "master", "--port", port)).wait_for("ALIVE")
        started = [
            running.enter_context(
                daemon(
                    "worker.Worker",
                    f"worker-{n}",
                    *("--cores", 1, "--memory", "1g", "--work-dir", folder / f"work-{n}", url),
                    prefix=prefixes[n] if prefixes else (),
                )
            )
            for n in range(workers)
        ]
        for worker in started:
            worker.wait_for("Successfully registered")
        yield url, started


def submit_command(master, *arguments, conf=()):
    """The line that docs/clusters.md gives, with everything on loopback."""

    def installed(name):
        command = [sys.executable, "-m", "kaname_jobs", "path", name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    loopback = [
        f"spark.driver.host={HOST}",
        f"spark.driver.bindAddress={HOST}",
        "spark.ui.enabled=false",
    ]
    settings = [word for setting in (*loopback, *conf) for word in ("--conf", setting)]
    return [
        str(SPARK_HOME / "bin" / "spark-submit"),
        *("--master", master, "--properties-file", installed("standalone"), *settings),
        installed("script"),
        *map(str, arguments),
    ]


class RayCluster(NamedTuple):
    address: str
    dashboard: str
    environment: dict[str, str]  # for any process that joins it
    server: Server


# `ray start` will not add a node while Ray is held to loopback, but Ray's test cluster will.
TWO_NODES = """
import signal, sys
from ray.cluster_utils import Cluster
size = {"num_cpus": 1, "num_gpus": 2, "object_store_memory": 200_000_000}
port, dashboard, agent, other_agent = map(int, sys.argv[1:])
head = {"gcs_server_port": port, "dashboard_agent_listen_port": agent}
head |= {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": dashboard}
cluster = Cluster(initialize_head=True, head_node_args=size | head)
cluster.add_node(**size, dashboard_agent_listen_port=other_agent)
print("two nodes are up", flush=True)
signal.pause()
"""


@contextmanager
def ray_cluster(folder, prefix=()):
    """Two nodes, each with one core and two logical GPUs."""
    from kaname_jobs.ray_start import loopback_environment, private_home

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = loopback_environment() | {"PATH": path, "RAY_AUTH_MODE": "token"}
    environment["RAY_TMPDIR"] = private_home()
    ports = free_ports(4)
    command = [*prefix, sys.executable, "-c", TWO_NODES, *ports]
    with Server(command, folder / "nodes", environment) as server:
        server.wait_for("two nodes are up")
        yield RayCluster(f"{HOST}:{ports[0]}", f"http://{HOST}:{ports[1]}", environment, server)


class ObjectStore(Server):
    """SeaweedFS's S3 server, which accepts the keys in this process's environment."""

    def __init__(self, folder):
        services = ("master", "volume", "filer", "s3")
        names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://{HOST}:{ports['s3.port']}"
        flags = [
            *("-s3", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", f"-master.telemetry.url=http://{HOST}:9"),
            *("-master.electionTimeout=1s", "-master.volumeSizeLimitMB=256", "-volume.max=64"),
            "-volume.minFreeSpace=200MiB",
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        super().__init__(["weed", "server", *flags], folder)
