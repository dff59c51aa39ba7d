"""The package as users install it and ship it to a cluster."""

import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import geopandas
import psutil
import pyarrow.parquet as pq
import pytest
import shapely
import yaml

from sparkgeo.samples import write_city
from tests.slow.support import ROOT, environment, run

pytestmark = pytest.mark.slow


def succeeds(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    succeeds("git", "clone", ROOT, folder / "clone")
    succeeds(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, folder / "clone")
    return next(folder.glob("*.whl"))


def python_without_sparkgeo(folder):
    """Return a new environment that borrows this one's libraries, to spare their download."""
    succeeds(sys.executable, "-m", "venv", folder)
    next(folder.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    python = folder / "bin/python"
    assert run(python, "-c", "import sparkgeo", cwd=folder).returncode
    return python


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_while_read_only(wheel, tmp_path, source):
    python = python_without_sparkgeo(tmp_path / "env")
    wanted = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    succeeds(
        python, "-m", "pip", "install", "--ignore-installed", "--no-deps", wanted, cwd=tmp_path
    )
    package = next(tmp_path.glob("env/lib/*/site-packages/sparkgeo"))
    succeeds("chmod", "-R", "a-w", package)
    before = sorted(package.rglob("*"))
    own = environment(PYSPARK_PYTHON=str(python), SPARK_HOME=spark_home())
    assert "of 500,000 pickups" in succeeds(
        python.with_name("sparkgeo"), "demo", cwd=tmp_path, env=own
    )
    assert sorted(package.rglob("*")) == before
    succeeds("chmod", "-R", "u+w", package)


def test_an_install_leaves_a_connect_client_and_its_libraries_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = tmp_path / "env/bin/python"
    succeeds(sys.executable, "-m", "venv", tmp_path / "env")
    succeeds(python, "-m", "pip", "install", "--quiet", "pyspark-client")
    before = set(succeeds(python, "-m", "pip", "freeze").split())
    succeeds(python, "-m", "pip", "install", "--quiet", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    after = set(succeeds(python, "-m", "pip", "freeze").split())
    assert before < after and not [line for line in after if line.startswith("pyspark==")]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = f"""import sparkgeo as sg, sys
sg.session({{"spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": {port}}})
print(flush=True); sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment()}
    with subprocess.Popen([sys.executable, "-c", serve], **pipes) as server:
        server.stdout.readline()
        remote = environment(SPARK_REMOTE=f"sc://127.0.0.1:{port}")
        demo = [python.with_name("sparkgeo"), "demo", "-o", tmp_path / "demo"]
        assert "of 500,000 pickups" in succeeds(*demo, cwd=tmp_path, env=remote)


def spark_home():
    return str(Path(sysconfig.get_path("purelib"), "pyspark"))


def test_a_standalone_cluster_runs_a_job_shipped_with_py_files(wheel, tmp_path):
    python = python_without_sparkgeo(tmp_path / "env")
    own = environment(PYSPARK_PYTHON=str(python), SPARK_HOME=spark_home())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    master, daemon = f"spark://127.0.0.1:{port}", ["spark-class"]
    local = ["--host", "127.0.0.1", "--webui-port", "0"]
    commands = [[*daemon, "org.apache.spark.deploy.master.Master", *local, "--port", str(port)]] + [
        [
            *daemon,
            "org.apache.spark.deploy.worker.Worker",
            master,
            *local,
            "--cores",
            "1",
            "--work-dir",
            tmp_path / name,
        ]
        for name in ("one", "two")
    ]
    own["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    with (tmp_path / "daemons.log").open("w") as log:
        daemons = [subprocess.Popen(each, env=own, stdout=log, stderr=log) for each in commands]
    try:
        deadline = time.time() + 120
        while (tmp_path / "daemons.log").read_text().count("Registering worker") < 2:
            assert time.time() < deadline
            time.sleep(0.5)
        trips, zones = write_city(tmp_path, 200_000)
        shipped = shutil.copy(wheel, tmp_path / "sparkgeo.zip")
        settings = ["--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"]
        job = [
            ROOT / "jobs/aggregate.py",
            trips,
            zones,
            "--strategy",
            "partitioned",
            "-o",
            tmp_path / "out",
        ]
        succeeds(
            "spark-submit",
            "--master",
            master,
            "--py-files",
            shipped,
            *settings,
            *job,
            cwd=tmp_path,
            env=own,
        )
    finally:
        for started in map(psutil.Process, (each.pid for each in daemons)):
            for process in [*started.children(recursive=True), started]:
                process.kill()
    points = pq.read_table(trips)
    totals = geopandas.read_parquet(tmp_path / "out")
    assert totals["count"].tolist() == [
        shapely.intersects_xy(zone, points[0], points[1]).sum() for zone in totals.geometry
    ]
    assert len(list(tmp_path.glob("*/app-*/*/stderr"))) == 2


def test_the_compose_file_publishes_ports_on_localhost_alone():
    found = [
        each
        for each in (["docker", "compose"], ["docker-compose"])
        if shutil.which(each[0]) and not run(*each, "version").returncode
    ]
    if not found:
        pytest.skip("Docker Compose is not installed")
    services = yaml.safe_load(succeeds(*found[0], "config", cwd=ROOT))["services"]
    assert sorted(services) == ["master", "notebook", "worker-1", "worker-2"]
    ports = [port for each in services.values() for port in each.get("ports", [])]
    # Compose 1 prints a port as text, and Compose 2 as a table.
    hosts = {port.split(":")[0] if isinstance(port, str) else port["host_ip"] for port in ports}
    assert hosts == {"127.0.0.1"}
