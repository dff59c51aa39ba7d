"""A tuned local session, and what the library needs to know about any session."""

import os
import shutil
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

import pyspark
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from sparkgeo.errors import InputError
from sparkgeo.spark.launch_settings import launch_settings

SPARK_VERSION = tuple(int(part) for part in pyspark.__version__.split(".")[:2])

# An index is two to three times its rows, which keeps a worker under 1 GB.
BROADCAST_LIMIT = 384 << 20
# Rows that pass through the JVM driver may take this share of its heap.
_DRIVER_HEAP_SHARE = 8
_MOST_CONNECT_TASKS = 64
_MOST_DRIVER_MB = 16 << 10
_LOCAL_MASTER = {"spark.master": "local[*]"}
_LOCAL_CONNECT = {"spark.connect.grpc.binding.address": "127.0.0.1"}
_JVM_OPTIONS = (
    # Throughput over pause times, and no bounds check on each value that goes to or from Python.
    "-XX:+UseParallelGC",
    "-Darrow.enable_unsafe_memory_access=true",
    "-Darrow.enable_null_check_for_get=false",
)

_starting = threading.Lock()


def session(conf: Mapping[str, object] | None = None) -> SparkSession:
    """Return the running session untouched, or start one.

    >>> spark = sg.session({"spark.driver.memory": "8g"})

    On its own the new session is local, tuned and bound to loopback. Under spark-submit, with a
    Spark Connect URL or in spark-defaults.conf, the user's settings stand. `conf` overrides any.
    """
    with _starting:
        return _running_session() or _start(conf or {})


def _running_session() -> SparkSession | None:
    """`getActiveSession` alone would miss one that another thread started."""
    try:
        spark = SparkSession.active()
    except PySparkRuntimeError:
        return None
    return spark if is_connect(spark) or _has_context() else None


def _has_context() -> bool:
    return bool(getattr(getattr(pyspark, "SparkContext", None), "_active_spark_context", None))


def _start(conf: Mapping[str, object]) -> SparkSession:
    settings = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in conf.items()
    }
    if "PYSPARK_GATEWAY_PORT" not in os.environ and not _has_context():
        chosen = launch_settings() | settings
        remote = chosen.get("spark.remote")
        if remote:  # PySpark picks its client before any launcher has read a file
            settings["spark.remote"] = remote
        if (remote or chosen.get("spark.master", "local")).startswith("local"):
            _prepare_local_launch()
            tuned = _local_settings() | (_LOCAL_CONNECT if remote else _LOCAL_MASTER)
            settings |= {name: value for name, value in tuned.items() if name not in chosen}
    builder = SparkSession.builder
    for name, value in settings.items():
        builder = builder.config(name, value)
    return builder.getOrCreate()


def _prepare_local_launch() -> None:
    # `make` installs Java here on machines that have none.
    if (own_java := Path(sys.prefix, "java/lib/jvm")).is_dir():
        os.environ["JAVA_HOME"] = str(own_java)
    if "JAVA_HOME" not in os.environ and not shutil.which("java"):
        raise InputError(
            "Spark needs Java 17 or newer, and none was found. Install it, for example with "
            "`sudo apt-get install default-jre-headless`, or set JAVA_HOME."
        )
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")


def _local_settings() -> dict[str, str]:
    memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    settings = {
        "spark.app.name": "sparkgeo",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": f"{min(max(memory_mb // 4, 1024), _MOST_DRIVER_MB)}m",
        "spark.driver.extraJavaOptions": " ".join(
            [*_JVM_OPTIONS, f"-Dlog4j2.configurationFile={logging}"]
        ),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(os.cpu_count() or 1),
        "spark.buffer.size": str(1 << 20),
        "spark.shuffle.checksum.enabled": "false",
        # Coordinates hardly compress, and here they cross no network.
        "spark.shuffle.compress": "false",
        "spark.shuffle.file.buffer": "512k",
        # Fresh memory is slow to touch: write a shuffle once, and give no task a 64 MB page.
        "spark.shuffle.sort.bypassMergeThreshold": "0",
        "spark.buffer.pageSize": "4m",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
    }
    if SPARK_VERSION >= (4, 1):  # earlier versions do not also bound a batch's bytes
        settings["spark.sql.execution.arrow.maxRecordsPerBatch"] = "262144"
    return settings


def is_connect(spark: SparkSession) -> bool:
    return any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(spark).__mro__)


def setting(spark: SparkSession, name: str, hidden: str) -> str:
    """Return a setting, or `hidden` where the platform does not show it, as serverless may not."""
    try:
        return str(spark.conf.get(name))
    except PySparkException:
        return hidden


def runs_here(spark: SparkSession) -> bool:
    """Return whether tasks see this process's files."""
    return not is_connect(spark) and str(spark.sparkContext.master).split("[")[0] == "local"


def has_arrow_functions(spark: SparkSession) -> bool:
    server = tuple(map(int, spark.version.split(".")[:2])) if is_connect(spark) else SPARK_VERSION
    return min(server, SPARK_VERSION) >= (4, 1)


def parallelism(spark: SparkSession) -> int:
    """Return how many tasks run at once. Spark Connect does not tell, so there it is a guess."""
    if not is_connect(spark):
        return spark.sparkContext.defaultParallelism
    shuffle = setting(spark, "spark.sql.shuffle.partitions", "auto")
    return min(int(shuffle), _MOST_CONNECT_TASKS) if shuffle.isdigit() else _MOST_CONNECT_TASKS


def shuffle_tasks(spark: SparkSession) -> int:
    """Return how many tasks should read a shuffle whose size is not known."""
    asked = setting(spark, "spark.sql.shuffle.partitions", "auto")
    return max(int(asked) if asked.isdigit() else 0, parallelism(spark))


def jvm_limit(spark: SparkSession) -> int:
    """Return the most bytes of a broadcast side that may pass through the JVM driver."""
    return min(BROADCAST_LIMIT, _driver_memory(spark) // _DRIVER_HEAP_SHARE)


def _driver_memory(spark: SparkSession) -> int:
    """Return the JVM driver's heap in bytes. Spark Connect does not tell, so 4 GB is assumed."""
    if is_connect(spark):
        return 4 << 30
    setting = str(spark.conf.get("spark.driver.memory", "1g")).strip().lower()
    number = setting.rstrip("kmgtb")
    return int(number) << (10 * "bkmgt".index(setting[len(number) :][:1] or "m"))
