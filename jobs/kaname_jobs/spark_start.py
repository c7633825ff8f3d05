"""Joins the Spark that submitted this program, or starts one on loopback."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from kaname.errors import KanameError
from kaname_jobs.startup import warm_up

if TYPE_CHECKING:
    from pyspark import SparkContext

OLDEST_JAVA = 17
SUBMITTED = "PYSPARK_GATEWAY_PORT"  # set by spark-submit

# Python workers fill large fresh arrays, which is much cheaper in huge pages. Each has one core.
WORKER_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# The JVM only schedules, so its quickest start is its best setting.
LOCAL_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
LOCAL_CONF = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.defaultJavaOptions": LOCAL_JVM,
}


def find_java() -> None:
    """Point Spark at a recent Java: the user's, or else the one that `make` puts beside .venv."""
    homes = [os.environ.get("JAVA_HOME"), None, str(Path(sys.prefix).parent / ".java/lib/jvm")]
    for home in homes:
        java = shutil.which("java", path=home and f"{home}/bin")
        if java and _java_version(Path(java).resolve()) >= OLDEST_JAVA:
            os.environ.pop("JAVA_HOME", None)
            os.environ.update({"JAVA_HOME": home} if home else {})
            return
    raise KanameError(
        f"Spark needs Java {OLDEST_JAVA} or later, and none was found on PATH or in JAVA_HOME. "
        "Install it with `conda install -c conda-forge openjdk=17` or your package manager."
    )


def _java_version(java: Path) -> int:
    told = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    found = re.search(r'version "(\d+)', told.stderr)
    return int(found[1]) if found else 0


def _start(cores: int | None, module: str, log: IO[str]) -> "SparkContext":
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    if SUBMITTED in os.environ:
        # Everything that the user gave spark-submit stands.
        SparkContext._ensure_initialized()
        conf, gateway = SparkConf(), None
    else:
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        os.environ["PYSPARK_PYTHON"] = sys.executable
        conf = SparkConf().setMaster(f"local[{cores or '*'}]").setAll(list(LOCAL_CONF.items()))
        try:
            launch: Callable[..., Any] = launch_gateway
            gateway = SparkContext._gateway or launch(conf, {"stdout": log, "stderr": log})
        except Exception as error:
            log.seek(0)
            raise KanameError(f"Spark did not start.\n{log.read()[-2000:]}") from error
    if not conf.contains("spark.app.name"):
        conf.setAppName("kaname")
    for name, value in WORKER_ENVIRONMENT.items():
        conf.setIfMissing(f"spark.executorEnv.{name}", os.environ.get(name, value))
    context = SparkContext(conf=conf, gateway=gateway)
    # Load the job in all workers now, or all but one would wait for the first wide step.
    with suppress(Exception):  # the first real task meets the same fault, and explains it
        slots = context.defaultParallelism
        context.parallelize([module] * slots, slots).foreach(warm_up)
    return context


@contextmanager
def own_spark(cores: int | None, module: str) -> "Iterator[Callable[[], SparkContext]]":
    """Start Spark in the background, and give a function that waits for it."""
    if SUBMITTED not in os.environ:
        find_java()
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    with tempfile.TemporaryFile("w+", errors="replace") as log, ThreadPoolExecutor(1) as starter:
        starting = starter.submit(_start, cores, module, log)
        try:
            yield starting.result
        finally:
            if not starting.exception():
                starting.result().stop()
