import contextlib

import pytest
import shapely

import sparkgeo as sg
from sparkgeo.planner.relations import relation_of
from sparkgeo.spark import driver_rows, feeds
from sparkgeo.stages import late_columns, rows
from sparkgeo.stages.pipelines import pipeline
from tests import oracle

STRATEGIES = ["broadcast", "partitioned"]
CRS84 = "OGC:CRS84"


def frame(spark, shapes, name="id", crs=CRS84):
    shapes = oracle.from_wkt(shapes) if any(isinstance(s, str) for s in shapes) else shapes
    values = [(i, None if s is None else shapely.to_wkb(s)) for i, s in enumerate(shapes)]
    df = spark.createDataFrame(values, f"{name} long, geometry binary")
    return sg.with_geometry(df, "geometry", crs=crs)


def source_of(df):
    """Return what tasks read for this frame's columns, or None if Spark computes them."""
    relation = relation_of(df)
    return pipeline(relation, relation.names).source


def pairs(df):
    """Return the (l, r) ids of a join's result."""
    columns = ["l", "r"] if "r" in df.columns else ["l", "null"]
    return oracle.ordered(df.selectExpr(*columns).collect())


def points_at(spark, count, x, y):
    return sg.with_geometry(
        spark.range(count).selectExpr("id", f"{x} x", f"{y} y"), ("x", "y"), crs=CRS84
    )


@contextlib.contextmanager
def without_arrow_functions():
    """Take the feeds that Spark 3.5 has."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (rows, late_columns, driver_rows, feeds):
            patch.setattr(module, "has_arrow_functions", lambda spark: False)
        yield


@contextlib.contextmanager
def spark_setting(spark, name, value):
    before = spark.conf.get(name)
    spark.conf.set(name, value)
    try:
        yield
    finally:
        spark.conf.set(name, before)
