"""A standalone cluster whose workers share neither a disk nor a network stack with the driver.

All of it runs in a network namespace of its own, so nothing listens where this machine can reach.
"""

import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import geopandas
import pyarrow.parquet as pq
import pytest
import shapely
from moto.server import ThreadedMotoServer

import sparkgeo as sg
from sparkgeo.samples import write_city
from tests.slow.support import ROOT, environment, run

pytestmark = pytest.mark.slow
DRIVER = "10.99.0.1"
OWN_PROCESSES = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def start_worker(number, folder):
    """Its folder is an empty one, and its one link leads to the driver's bridge."""
    address = f"10.99.0.{number}"
    script = f"""mount -t tmpfs none "$0" && cd "$0" && echo && read _ && ip link set lo up &&
        ip addr add {address}/24 dev own{number} && ip link set own{number} up &&
        exec spark-class org.apache.spark.deploy.worker.Worker spark://{DRIVER}:7077 \
            --host {address} --cores 1 --work-dir "$0/work" """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    own = os.environ | {"SPARK_LOCAL_IP": address, "XDG_CACHE_HOME": f"{folder}/cache"}
    worker = subprocess.Popen(
        ["unshare", "--net", "--mount", "sh", "-c", script, folder], env=own, **pipes
    )
    worker.stdout.readline()
    ip(
        f"link add link{number} type veth peer name own{number} netns {worker.pid}",
        f"link set link{number} master bridge0 up",
    )
    worker.stdin.write(b"\n")
    worker.stdin.flush()
    return worker


def start_cluster(folder):
    ip(
        "link set lo up",
        "link add bridge0 type bridge",
        f"addr add {DRIVER}/24 dev bridge0",
        "link set bridge0 up",
    )
    master = ["spark-class", "org.apache.spark.deploy.master.Master", "--host", DRIVER]
    with (log := Path(folder, "master.log")).open("w") as out:
        started = [subprocess.Popen(master, stdout=out, stderr=out)]
    started += [start_worker(number, folder) for number in (2, 3)]
    deadline = time.time() + 120
    while log.read_text().count("Registering worker") < 2:
        assert time.time() < deadline, log.read_text()
        time.sleep(0.5)
    return started


def work_through_a_store(folder):
    _started = start_cluster(folder)
    ThreadedMotoServer(DRIVER, 9000, verbose=False).start()
    request = urllib.request.Request(f"http://{DRIVER}:9000/lake", method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    uri = f"s3://lake/{{}}?region=us-east-1&scheme=http&endpoint_override={DRIVER}:9000".format
    spark = sg.session(
        {
            "spark.master": f"spark://{DRIVER}:7077",
            "spark.driver.host": DRIVER,
            "spark.ui.enabled": False,
        }
    )
    trips, zones = write_city(Path(folder), 100_000)
    points, areas = pq.read_table(trips), geopandas.read_parquet(zones)
    with pytest.raises(Exception, match="not exist|FileNotFound"):
        spark.read.parquet(str(trips)).collect()
    pq.write_table(points, uri("trips/part-0.parquet"), 20_000)
    sg.write(sg.from_geopandas(spark, areas), uri("zones"))
    sg.write(sg.read(spark, uri("trips")), uri("delta"), format="delta", h3=7)
    expected = {
        z.zone: shapely.intersects_xy(z.geometry, points[0], points[1]).sum()
        for z in areas.itertuples()
    }
    for strategy in ("broadcast", "partitioned"):
        totals = sg.aggregate(
            sg.read(spark, uri("delta")), sg.read(spark, uri("zones")), strategy=strategy
        )
        sg.write(totals, uri("totals"), mode="overwrite")
        assert dict(sg.read(spark, uri("totals")).select("zone", "count").collect()) == expected


def test_workers_with_their_own_disks_read_and_write_a_store(tmp_path):
    if run(*OWN_PROCESSES, "ip", "link", "add", "bridge0", "type", "bridge").returncode:
        pytest.skip("this user cannot make namespaces")
    own = environment(SPARK_LOCAL_IP=DRIVER, PYTHONPATH=str(ROOT), no_proxy="*", NO_PROXY="*")
    done = run(*OWN_PROCESSES, sys.executable, "-m", __name__, tmp_path, env=own)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]


if __name__ == "__main__":
    work_through_a_store(sys.argv[1])
