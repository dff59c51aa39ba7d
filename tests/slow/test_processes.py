"""Checks that need Spark processes of their own. Each runs a function of this file as a script."""

import contextlib
import datetime
import itertools
import sys
import threading
import time
from pathlib import Path

import deltalake
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from benchmarks.measure import peak_megabytes
from sparkgeo.cli import main
from sparkgeo.samples import write_city
from sparkgeo.sinks import commit, delta
from tests.slow.support import ROOT, run
from tests.spark.support import STRATEGIES, frame, points_at

pytestmark = pytest.mark.slow


def in_new_process(function, *arguments):
    done = run(sys.executable, "-m", __name__, function.__name__, *map(str, arguments), cwd=ROOT)
    assert done.returncode == 0, done.stderr[-4000:]


def lose_an_executor(strategy, folder):
    spark = sg.session({"spark.master": "local-cluster[2,1,2048]", "spark.driver.memory": "2g"})
    count, side = 6_000_000, 100
    # Half the points share a coordinate, so that salted rows are routed again too.
    x, y = (
        f"if(id % 2 = 0, 7.25D, pmod(hash(id, {axis}), 11000) / 100D + 0.005D)" for axis in (1, 2)
    )
    points = points_at(spark, count, x, y).repartition(8)
    column, row = np.divmod(np.arange(side * side), side)
    sg.write(frame(spark, shapely.box(column, row, column + 1, row + 1), "r"), f"{folder}/squares")
    joined = sg.join(
        points,
        sg.read(spark, f"{folder}/squares"),
        "within",
        how="left",
        strategy=strategy,
        partitions=8,
    )
    expected = points.withColumn(
        "r", F.expr(f"if(greatest(x, y) < {side}, floor(x) * {side} + floor(y), null)")
    )

    def digest(df):
        return df.agg(F.count("*"), F.count("r"), F.sum(F.hash("id", "x", "y", "r"))).first()

    wanted, killed, tracker = digest(expected), [], spark.sparkContext.statusTracker()

    def kill_mid_join():
        # Under either strategy, the join is the one stage of eight tasks.
        while not killed:
            stages = [tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds()]
            busy = [s for s in stages if s and s.numTasks == 8 and 2 <= s.numCompletedTasks < 8]
            if busy:
                children = psutil.Process().children(recursive=True)
                commands = {c: " ".join(c.as_dict(["cmdline"])["cmdline"] or []) for c in children}
                victim = next(c for c in children if "CoarseGrainedExecutorBackend" in commands[c])
                victim.kill()
                killed.append(victim.pid)
            time.sleep(0.02)

    threading.Thread(target=kill_mid_join, daemon=True).start()
    assert digest(joined) == wanted
    assert killed
    spark.stop()
    assert wanted[0] == count > wanted[1]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_killing_an_executor_changes_no_row(strategy, tmp_path):
    in_new_process(lose_an_executor, strategy, tmp_path)


def move_gigabytes(strategy):
    spark = sg.session()
    giant = shapely.Point(0, 0).buffer(1, quad_segs=5000)
    dots, zones = points_at(spark, 10_000, "id / 2e4", "0"), frame(spark, [giant], "r")
    for how in ("inner", "full"):
        kept = sg.join(dots, zones, "within", how=how, keep_geometry=True, strategy=strategy)
        assert kept.agg(F.sum(F.length("geometry_right"))).first()[0] == 10_000 * len(giant.wkb)

    count = 30_000_000
    pile = points_at(spark, count, "0", "0").selectExpr("geometry", "lpad(id, 100, '0') payload")
    joined = sg.join(pile, frame(spark, [shapely.box(-1, -1, 1, 1)]), "within", strategy=strategy)
    assert tuple(joined.agg(F.count("*"), F.sum(F.length("payload"))).first()) == (
        count,
        100 * count,
    )
    assert 0 < peak_megabytes()["worker"] < 1024


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_gigabytes_of_output_and_a_hot_group_stream_through_small_workers(strategy):
    in_new_process(move_gigabytes, strategy)


def test_spark_submit_runs_the_example_config(tmp_path):
    write_city(tmp_path / "sparkgeo-demo", 1000)
    job = [ROOT / "jobs/aggregate.py", "--config", ROOT / "conf/fares.toml"]
    done = run(
        "spark-submit", "--properties-file", ROOT / "conf/spark-local.conf", *job, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout[-4000:]
    assert list((tmp_path / "sparkgeo-demo/fares.parquet").glob("part-*.parquet"))


def die():
    for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
        with contextlib.suppress(psutil.Error):
            process.kill()


def job_killed_at(stage, *arguments):
    """Run a command, and kill it with its JVM and workers as it reaches a stage of its write."""

    def die_once_a_task_writes():
        while not list(Path().glob("*/daily/_sparkgeo_staging*/*")):
            time.sleep(0.001)
        die()

    set_journal, calls = commit._set_journal, itertools.count(1)

    def journal(table, names):
        call = next(calls)
        if stage == f"before journal {call}":
            die()
        set_journal(table, names)
        if stage == f"after journal {call}":
            die()

    commit._set_journal = journal
    if stage == "tasks":
        threading.Thread(target=die_once_a_task_writes, daemon=True).start()
    main(arguments)


def test_a_job_killed_at_each_stage_and_rerun_ends_with_the_same_rows(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write_city(tmp_path / "sparkgeo-demo", 300_000)
    job, table = (
        ["tag", "--config", str(ROOT / "conf/daily_zones.toml")],
        tmp_path / "sparkgeo-demo/daily",
    )

    def rows():
        return sorted(
            sg.read(spark, table).select("day", "pickup_longitude", "zone").fillna("").collect()
        )

    assert main(job) == main([*job, "--param", "run_date=2024-05-02"]) == 0
    undisturbed = rows()
    for stage in (
        "tasks",
        "before journal 1",
        "after journal 1",
        "before journal 2",
        "after journal 2",
    ):
        assert run(sys.executable, "-m", __name__, "job_killed_at", stage, *job).returncode == -9
        assert rows() == undisturbed
        assert main(job) == 0
        assert rows() == undisturbed
        assert pq.read_table(table).num_rows == len(undisturbed)
        assert sorted(path.name for path in table.iterdir()) == ["day=2024-05-01", "day=2024-05-02"]


def delta_job_killed_at(stage, *arguments):
    def commit_or_die(self, *given):
        if stage == "after the commit":
            attempt(self, *given)
        die()

    def die_once_a_task_writes(before):
        while set(Path().glob("*/lake/tagged/*/*.parquet")) == before:
            time.sleep(0.001)
        die()

    attempt, delta.DeltaWrite._try = delta.DeltaWrite._try, commit_or_die
    if stage == "tasks":
        before = set(Path().glob("*/lake/tagged/*/*.parquet"))
        threading.Thread(target=die_once_a_task_writes, args=[before], daemon=True).start()
    main(arguments)


def test_the_nightly_delta_job_survives_a_kill_at_each_stage(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    trips, _ = write_city(tmp_path / "sparkgeo-demo", 300_000)
    sg.write(sg.read(spark, trips), "sparkgeo-demo/lake/trips", format="delta", partition_by="day")
    job = ["tag", "--config", str(ROOT / "conf/nightly_delta.toml")]
    day = pq.read_table(trips, filters=[("day", "=", datetime.date(2024, 5, 1))])

    def logged():
        rows = deltalake.DeltaTable("sparkgeo-demo/lake/tagged").to_pyarrow_table()
        return sorted(rows["pickup_longitude"].to_pylist())

    for stage in ("before the first commit", "tasks", "before the commit", "after the commit"):
        assert (
            run(sys.executable, "-m", __name__, "delta_job_killed_at", stage, *job).returncode == -9
        )
        if "first" in stage:
            with pytest.raises(sg.InputError, match="no commit"):
                sg.read(spark, "sparkgeo-demo/lake/tagged")
        else:
            assert logged() == sorted(day["pickup_longitude"].to_pylist())
        assert main(job) == 0
        assert logged() == sorted(day["pickup_longitude"].to_pylist())


def test_a_fault_inside_a_task_is_one_line_on_the_terminal(tmp_path, data):
    (tmp_path / "bad.geojson").write_text(
        '{"type": "Feature", "properties": {"g": "01ff"}, '
        '"geometry": {"type": "Point", "coordinates": [0, 0]}}'
    )
    done = run(
        "sparkgeo",
        "tag",
        "bad.geojson",
        data / "nyc/taxi_zones.parquet",
        "--geometry",
        "g",
        "--crs",
        "4326",
        cwd=tmp_path,
    )
    assert done.returncode == 2
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["CRS", "sparkgeo"]


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
