"""Sessions that have neither checkpoints nor a cache, or that read Delta themselves."""

import pytest
import shapely

import sparkgeo as sg
from sparkgeo.spark import checkpoints
from tests.spark.support import frame, pairs


@pytest.mark.parametrize("most_rows", [0, 100])
@pytest.mark.slow
def test_every_call_works_with_no_checkpoint(spark, monkeypatch, tmp_path, most_rows):
    def refuse(*args, **options):
        raise RuntimeError("not supported on serverless compute")

    left = frame(spark, [shapely.box(n, 0, n + 2, 1) for n in (0, 3, 9)], "l")
    right = frame(spark, [shapely.box(1, 0, 4, 1)], "r")
    for name in ("localCheckpoint", "checkpoint", "persist", "cache"):
        monkeypatch.setattr(type(left), name, refuse)
    monkeypatch.setattr(checkpoints, "MOST_DRIVER_ROWS", most_rows)
    spark.sql(f"CREATE DATABASE scratch LOCATION '{tmp_path}'")
    spark.catalog.setCurrentDatabase("scratch")
    try:
        assert sorted(sg.nearest(left).select("l", "l_right").collect()) == [(0, 1), (1, 0), (2, 1)]
        if not most_rows:
            assert [t for t in spark.catalog.listTables() if t.name.startswith("sparkgeo_scratch")]
            return
        remains = sg.overlay(left, right, "difference").orderBy("l").collect()
        assert [shapely.from_wkb(bytes(row.geometry)).area for row in remains] == [1, 1, 2]
        assert pairs(sg.nearest(left, right, strategy="partitioned")) == [(0, 0), (1, 0), (2, 0)]
        left.createOrReplaceTempView("plots")
        query = """SELECT a.l, b.l r FROM plots a LEFT JOIN plots b
            ON ST_Distance(a.geometry, b.geometry) < 2 AND a.l < b.l"""
        assert pairs(sg.sql(spark, query)) == [(0, 1), (1, None), (2, None)]
    finally:
        spark.catalog.setCurrentDatabase("default")
        spark.sql("DROP DATABASE scratch CASCADE")


def test_a_session_that_has_delta_reads_the_table_itself(spark, monkeypatch, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    asked, reader = [], type(spark.read)
    monkeypatch.setattr(reader, "options", lambda self, **given: asked.append(given) or self)
    monkeypatch.setattr(
        reader, "load", lambda self, path: spark.range(2).selectExpr("id x", "id y")
    )
    assert sg.read(spark, tmp_path, version=3).count() == 2
    assert asked == [{"versionAsOf": 3}]
