"""A write loses no column of the user's, and no row that another job added."""

import geopandas
import h3.api.basic_int as h3
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.api import writing
from sparkgeo.spark.session import is_connect
from tests.spark.support import frame, points_at

PIXELS = {"xmin": 120, "ymin": 40, "xmax": 380, "ymax": 300}


def test_a_box_of_the_user_s_own_is_kept_everywhere(spark, tmp_path):
    box = F.struct(*(F.lit(value).alias(side) for side, value in PIXELS.items()))
    photos = frame(spark, [shapely.box(0, 0, 1, 1)]).withColumn("bbox", box)
    sg.write(photos, tmp_path)
    sg.write(sg.read(spark, tmp_path), tmp_path, mode="append")
    stored = pq.read_table(tmp_path)
    assert stored["bbox"].to_pylist() == [PIXELS] * 2
    assert stored["bbox_covering"].to_pylist()[0] == dict(zip(PIXELS, (0, 0, 1, 1), strict=True))
    for result in (sg.index(photos), sg.union(photos, photos), sg.tessellate(photos, cell_size=5)):
        assert result.first().bbox.asDict() == PIXELS


def test_another_writer_s_covering_is_derived_afresh(spark, tmp_path):
    layer = geopandas.GeoDataFrame(geometry=[shapely.Point(1, 2)], crs=4326)
    layer.to_parquet(tmp_path / "a.parquet", write_covering_bbox=True)
    assert sg.index(sg.read(spark, tmp_path)).columns == ["geometry", "bbox"]


def test_a_cell_column_is_replaced_only_by_the_same_values(spark, tmp_path):
    sg.write(points_at(spark, 1, "1", "1"), tmp_path / "trips", h3=7)
    cell = h3.latlng_to_cell(1, 1, 7)
    counts = sg.read(spark, tmp_path / "trips").groupBy("h3_7").count()
    depots = sg.with_geometry(counts.withColumn("g", F.lit("POINT (5 5)")), "g", crs=4326)
    sg.write(depots, tmp_path / "counts")
    assert pq.read_table(tmp_path / "counts")["h3_7"].to_pylist() == [cell]
    with pytest.raises(Exception, match="'h3_7' would be replaced"):
        sg.write(depots, tmp_path / "other", h3=7)
    with pytest.raises(Exception, match="'h3_7' would be replaced"):
        sg.index(depots, h3=7).collect()
    # Spark's own reader loses the labels of the box and the cell.
    unlabelled = sg.with_geometry(
        spark.read.parquet(f"{tmp_path}/trips"), "geometry", crs="OGC:CRS84"
    )
    sg.write(unlabelled, tmp_path / "trips", mode="append")
    assert pq.read_table(tmp_path / "trips")["h3_7"].to_pylist() == [cell] * 2


def day(spark, number):
    return points_at(spark, 1, "1", "1").withColumn("day", F.lit(number))


def test_an_overwrite_refuses_to_drop_rows_added_since_its_read(spark, tmp_path):
    table = tmp_path / "my table"
    sg.write(day(spark, 1), table, partition_by="day")
    (tmp_path / "link").symlink_to(table)
    opened = sg.read(spark, tmp_path / "link")
    jobs = [opened, opened.where("id >= 0").distinct()]
    jobs += [] if is_connect(spark) else [opened.select("*").cache()]
    sg.write(day(spark, 1), table, mode="append")
    for job in jobs:
        with pytest.raises(sg.InputError, match="has changed since this job read it"):
            sg.write(job, table, mode="overwrite_partitions")
    jobs[-1].unpersist()
    assert sg.read(spark, table).count() == 2

    opened = sg.read(spark, table)
    sg.write(day(spark, 2), table, mode="append")
    with pytest.raises(sg.InputError, match="added in day=2"):
        sg.write(opened, table, mode="overwrite", drop_partitions=True)
    sg.write(opened, table, mode="overwrite_partitions")
    sg.write(
        sg.read(spark, table / "day=1").withColumn("day", F.lit(2)),
        table,
        mode="overwrite_partitions",
    )
    assert sorted(pq.read_table(table)["day"].to_pylist()) == [1, 1, 2, 2]


def test_an_overwrite_refuses_to_drop_rows_added_while_it_ran(spark, tmp_path, monkeypatch):
    sg.write(day(spark, 1), tmp_path)

    def append_first(*arguments):
        monkeypatch.undo()
        sg.write(day(spark, 2), tmp_path, mode="append")
        writing.commit(*arguments)

    monkeypatch.setattr(writing, "commit", append_first)
    with pytest.raises(sg.InputError, match="Nothing was changed"):
        sg.write(day(spark, 3), tmp_path, mode="overwrite")
    assert sorted(pq.read_table(tmp_path)["day"].to_pylist()) == [1, 2]


def test_a_join_keeps_the_right_side_s_own_cells_and_box(spark, tmp_path):
    sg.write(
        sg.with_geometry(spark.sql("SELECT 1D lon, 1D lat"), ("lon", "lat")), tmp_path / "a", h3=7
    )
    stored = sg.read(spark, tmp_path / "a")
    counts = stored.groupBy("h3_7").agg(F.first("geometry").alias("geometry"))
    square = sg.with_geometry(spark.sql(f"SELECT '{shapely.box(0, 0, 2, 2)}' wkt"), "wkt", crs=4326)
    assert sg.join(square, counts, right_crs=4326).first().h3_7 == stored.first().h3_7
    sg.write(sg.join(square, stored, keep_geometry=True), tmp_path / "b")
    written = sg.read(spark, tmp_path / "b").first()
    assert (written.bbox.xmax, written.bbox_covering.xmax) == (1, 2)
