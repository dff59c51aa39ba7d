"""Values and types come out of a join as they went in."""

import pytest
import shapely
from chispa import assert_df_equality
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.spark.session import SPARK_VERSION
from tests.spark.support import frame, spark_setting

AWKWARD = [
    "617524582724927487L",
    "timestamp'2023-10-29 00:30:00Z'",
    "timestamp'2023-10-29 01:30:00Z'",
    "timestamp'0001-01-01 12:00:00Z'",
    "array(timestamp'2023-10-29 00:30:00Z', null)",
    "map('k', timestamp_ntz'2023-10-29 02:30:00')",
    "cast('12345678901234567890.123456789012345678' as decimal(38, 18))",
    "cast(null as struct<a: int>)",
    "named_struct('a', cast(null as int), 'b', cast(null as string))",
    "array(double('NaN'), null, -0.0D)",
    "array(named_struct('x', 1, 'x', 'two'))",
    "interval '1-2' year to month",
    "interval '3' year",
    "interval '4 05:06:07.000008' day to second",
    "date'1500-03-01'",
    "null",
    "x'007f'",
    "cast(-3 as tinyint)",
    "cast(0.1 as float)",
]
if SPARK_VERSION >= (4, 0):
    AWKWARD += [
        """parse_json('{"a": [1, null]}')""",
        "collate('Text', 'UTF8_LCASE')",
        "make_interval(1, 2, 0, 3, 4, 5, 6.5)",
    ]
if SPARK_VERSION >= (4, 2):
    AWKWARD += [f"st_geomfromwkb(x'{shapely.Point(1, 2).wkb_hex}', 4326)"]


def as_text(df, names):
    columns = (
        F.st_asbinary(n) if "geometry" in dict(df.dtypes)[n] else F.col(n).cast("string")
        for n in names
    )
    return [tuple(row) for row in df.select(*columns).collect()]


def test_awkward_values_survive_on_both_sides(spark, route):
    names = [f"v{i}" for i in range(len(AWKWARD))]
    values = [f"{sql} as {name}" for sql, name in zip(AWKWARD, names, strict=True)]
    with spark_setting(spark, "spark.sql.session.timeZone", "Europe/Berlin"):
        left = frame(spark, ["POINT (1 1)", "POINT (5 5)"]).selectExpr("*", *values)
        right = frame(spark, [shapely.box(0, 0, 2, 2)]).selectExpr("geometry", *values)
        joined = sg.join(left, right, "within", how="left", **route).orderBy("id")
        brought = [f"{name}_right" for name in names]
        assert joined.dtypes == left.dtypes + list(
            zip(brought, dict(right.dtypes[1:]).values(), strict=True)
        )
        expected = as_text(right, names)
        assert as_text(joined, names) == expected * 2
        assert as_text(joined, brought) == [*expected, (None,) * len(names)]


@pytest.mark.slow
def test_any_names_come_out_unique_with_their_own_values(spark, route):
    internal = ["key", "matched", "partitions", "l0", "r1", "origin", "count", "a`b c"]
    left = frame(spark, ["POINT (1 1)"]).selectExpr("1L id", "2L id_right", "3L `a.b`", "geometry")
    right = frame(spark, [shapely.box(0, 0, 2, 2)]).select(
        "geometry",
        *(F.lit(10 + i).cast("long").alias(n) for i, n in enumerate(["id", "ID", *internal])),
    )
    joined = sg.join(left, right, **route).drop("geometry")
    assert joined.columns == [
        "id",
        "id_right",
        "a.b",
        "id_right_right",
        "ID_right_right_right",
        *internal,
    ]
    assert tuple(joined.first()) == (1, 2, 3, *range(10, 20))


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_semi_and_anti_joins_return_the_left_frame_s_own_rows(spark, how, route):
    left = frame(spark, ["POINT (1 1)", "POINT (5 5)"]).withMetadata("id", {"comment": "kept"})
    joined = sg.join(left, frame(spark, [shapely.box(0, 0, 2, 2)] * 2), how=how, **route)
    assert_df_equality(joined, left.where(f"id = {int(how == 'anti')}"), ignore_nullable=True)
