"""Sessions of their own: launch settings, swept folders, and a cluster that outlives its driver."""

import sys
import textwrap

import pytest

from tests.slow.support import environment, run

pytestmark = pytest.mark.slow

TAGGING = """
import gc, pathlib, shutil, time
import geopandas, numpy, shapely
import sparkgeo as sg

def tagged(spark, n=0):
    discs = shapely.buffer(shapely.points(numpy.arange(100), 0), 0.3 + n / 1e3, quad_segs=160)
    zones = geopandas.GeoDataFrame({"zone": range(100)}, geometry=discs, crs=4326)
    stops = sg.with_geometry(spark.range(100).selectExpr("id", "id lon", "0 lat"), ("lon", "lat"))
    return sg.tag(stops, sg.from_geopandas(spark, zones)).where("id = zone")
"""


def printed(folder, script, *arguments, **env):
    command = sys.executable, "-c", TAGGING + textwrap.dedent(script), *arguments
    done = run(*command, cwd=folder, env=environment(**env))
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.splitlines()[-1].split()


def test_spark_defaults_stand_and_the_rest_is_tuned(tmp_path):
    (tmp_path / "spark-defaults.conf").write_text(
        "spark.master local[1]\nspark.sql.shuffle.partitions=7\nspark.driver.memory 700m\n"
    )
    script = """
        names = "master", "sql.shuffle.partitions", "driver.memory", "driver.host"
        print(*(sg.session().conf.get(f"spark.{name}") for name in names))
    """
    found = printed(tmp_path, script, SPARK_CONF_DIR=str(tmp_path))
    assert found == ["local[1]", "7", "700m", "127.0.0.1"]


def test_files_of_dropped_joins_go_and_a_swept_folder_is_made_again(tmp_path):
    script = """
        spark = sg.session({"spark.master": "local[1]", "spark.local.dir": "scratch"})
        first = tagged(spark)
        for n in range(1, 20):
            tagged(spark, n)
        for n in range(3):
            gc.collect()
            time.sleep(2)
            spark._jvm.System.gc()
        tagged(spark, 20)
        sources, cached = (
            sum(file.stat().st_size for file in pathlib.Path().glob(f"scratch/*/{files}")) >> 20
            for files in ("pyspark-*/*", "*/sparkgeo-cache/*")
        )
        kept = first.count()
        for folder in pathlib.Path().glob("scratch/spark-*"):
            shutil.rmtree(folder)
        print(sources, cached, kept, tagged(spark).count())
    """
    sources, cached, *counts = map(int, printed(tmp_path, script))
    assert 0 < sources < 14  # of 42, those of the first join and of the last few stay
    assert 0 < cached <= 64
    assert counts == [100, 100]


def test_a_view_works_on_a_cluster_after_the_process_that_made_it_has_left(tmp_path):
    notebook = """
        from pyspark import SparkConf, SparkContext
        from pyspark.java_gateway import launch_gateway

        gateway = launch_gateway()
        jvm = gateway.jvm
        running = jvm.JavaSparkContext(jvm.org.apache.spark.SparkContext.getOrCreate())
        SparkContext(gateway=gateway, jsc=running, conf=SparkConf(_jconf=running.getConf()))
        tagged(sg.session()).createGlobalTempView("tagged")
    """
    script = """
        import os, subprocess, sys

        spark = sg.session({"spark.master": "local-cluster[1,1,1024]"})
        gateway = spark.sparkContext._gateway.gateway_parameters
        os.environ["PYSPARK_GATEWAY_PORT"] = str(gateway.port)
        os.environ["PYSPARK_GATEWAY_SECRET"] = gateway.auth_token
        subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
        print(spark.range(10).count(), spark.table("global_temp.tagged").count())
        spark.stop()
    """
    assert printed(tmp_path, script, TAGGING + textwrap.dedent(notebook)) == ["10", "100"]
