"""Aggregates against Spark's own functions over brute-force pairs."""

import itertools

import numpy as np
import pytest
import shapely
from chispa import assert_approx_df_equality
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.schema.geometry_type import GeometryType
from tests import oracle
from tests.spark.support import frame, spark_setting

FUNCTIONS = ["sum", "mean", "min", "max", "stddev"]
VALUES = {
    "real": "if(id % 5 = 0, null, 1e9 + id / 7D)",
    "odd": "case id % 37 when 0 then double('NaN') when 1 then null else cast(id as float) end",
    "whole": "if(id % 3 = 0, null, id * id - 40)",
    "tiny": "cast(id % 100 as tinyint)",
    "nothing": "cast(null as double)",
    "money": "cast(id / 3 as decimal(12, 2))",
    "label": "nullif(chr(97 + id % 3), 'c')",
}
RANDOM = np.random.default_rng(0)
FEATURES = np.append(shapely.points(RANDOM.uniform(0, 20, (150, 2))), oracle.any_shapes(RANDOM, 20))
# Repeats, a zone that spans every partition, an empty zone and a null one.
ZONES = [
    *oracle.any_shapes(RANDOM, 20),
    *[shapely.box(0, 0, 19, 19)] * 2,
    shapely.box(90, 90, 91, 91),
]


TOTALS = {
    "numbers": (["real", "odd", "whole", "tiny", "nothing"], []),
    "by": (["real", "whole"], ["label", "tiny"]),
    "decimals": (["money", "label", "real"], []),
    "count": ([], ["label"]),
}
QUICK_TOTALS = {
    ("scalar", "numbers"),
    ("mapInArrow", "decimals"),
    ("partitioned", "by"),
    ("scalar", "count"),
}


@pytest.mark.parametrize(
    ("route", "totals"),
    [
        pytest.param(*case, marks=() if case in QUICK_TOTALS else pytest.mark.slow)
        for case in itertools.product(("scalar", "mapInArrow", "partitioned"), TOTALS)
    ],
    indirect=["route"],
)
def test_totals_are_spark_s_own(spark, route, totals):
    columns, by = TOTALS[totals]
    features = frame(spark, FEATURES).withColumns({n: F.expr(sql) for n, sql in VALUES.items()})
    zones = frame(spark, ZONES, "zone")
    aggs = {name: ["min", "max"] if name == "label" else FUNCTIONS for name in columns}
    matches = spark.createDataFrame(
        oracle.brute_force(FEATURES, ZONES, "intersects", "right"), "id long, zone long"
    )
    totals = [
        F.expr(f"{f}({name}) as {name}_{f}") for name, functions in aggs.items() for f in functions
    ]
    expected = (
        matches.join(features, "id", "left")
        .groupBy("zone", *by)
        .agg(F.count("id").alias("count"), *totals)
    )

    result = sg.aggregate(features, zones, aggs, by=by, **route)
    assert result.columns[:2] == ["zone", "geometry"]
    assert_approx_df_equality(
        result.drop("geometry").orderBy("zone", *by),
        expected.orderBy("zone", *by),
        precision=1e-4,
        ignore_nullable=True,
        allow_nan_equality=True,
    )


def test_zones_keep_their_geometry_and_yield_clashing_names(spark, route):
    zones = frame(spark, [shapely.box(0, 0, 2, 2)], "count")
    result = sg.aggregate(frame(spark, ["POINT (1 1)"] * 3), zones, **route)
    assert GeometryType.of(result.schema["geometry"]).crs == "OGC:CRS84"
    assert result.first().asDict() == {
        "count_right": 0,
        "geometry": shapely.box(0, 0, 2, 2).wkb,
        "count": 3,
    }


def test_large_integers_sum_exactly_and_overflow_as_in_spark(spark):
    dots, zones = frame(spark, ["POINT (1 1)"] * 3), frame(spark, [shapely.box(0, 0, 2, 2)])

    def total(value):
        return sg.aggregate(dots.withColumn("v", F.lit(value)), zones, {"v": "sum"}).first().v_sum

    assert total(-(2**61) - 1) == 3 * (-(2**61) - 1)
    with spark_setting(spark, "spark.sql.ansi.enabled", "false"):
        assert total(2**62) == -(2**62)
    with (
        spark_setting(spark, "spark.sql.ansi.enabled", "true"),
        pytest.raises(Exception, match="OVERFLOW"),
    ):
        total(2**62)
