"""Results that outlive their index, other threads, and the command line's own geometry."""

import gc
import shutil
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import pytest
import shapely

import sparkgeo as sg
from sparkgeo.cli import main
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.session import is_connect


def along_a_line(spark, count, step):
    rows = spark.range(count).selectExpr("id", f"id * {step}D lon", "0D lat")
    return sg.with_geometry(rows, ("lon", "lat"))


def test_a_view_outlives_its_index_and_every_python_object(spark):
    discs = shapely.buffer(shapely.points(np.arange(100)[::-1], 0), 0.4, quad_segs=100)
    zones = geopandas.GeoDataFrame({"zone": np.arange(100)[::-1]}, geometry=discs, crs=4326)
    tagged = sg.tag(along_a_line(spark, 100, 1), sg.from_geopandas(spark, zones))
    tagged.createOrReplaceTempView("outliving")
    del tagged
    gc.collect()
    if not is_connect(spark):
        spark._jvm.System.gc()
        (other := broadcast(spark, np.zeros(1 << 16))).open()  # once it is written
        shutil.rmtree(other.cache.folder)
    assert spark.table("outliving").where("id = zone").count() == 100
    spark.catalog.dropTempView("outliving")


def test_a_pile_is_matched_by_distance_without_listing_its_pairs(spark):
    pile, near = along_a_line(spark, 200_000, 0), {"distance": 1, "unit": "m"}
    assert sg.join(pile, pile, "dwithin", how="semi", **near).count() == 200_000


def test_another_thread_gets_the_running_session_untouched(spark):
    name = "spark.sql.shuffle.partitions"
    before = spark.conf.get(name)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(sg.session, {name: 777}).result().conf.get(name) == before


@pytest.mark.parametrize("end", [["x2,y2", "--left-crs", "4326"], ["end"]])
def test_left_on_matches_by_other_columns_and_keeps_the_geometry(spark, tmp_path, end):
    trips = geopandas.GeoDataFrame(
        {"x2": [5.5], "y2": [5.5], "end": geopandas.points_from_xy([5.5], [5.5], crs=4326)},
        geometry=[shapely.Point(1, 1)],
        crs=4326,
    )
    trips.to_parquet(left := tmp_path / "a.parquet")
    zones = geopandas.GeoDataFrame(geometry=[shapely.box(5, 5, 6, 6)], crs=4326)
    zones.to_parquet(right := tmp_path / "b.parquet")
    flags = ["--left-on", *end, "--fail-over", "unmatched=0", "-o", tmp_path / "out"]
    assert main(list(map(str, ["join", left, right, *flags]))) == 0
    assert geopandas.read_parquet(tmp_path / "out").geometry.tolist() == [shapely.Point(1, 1)]
