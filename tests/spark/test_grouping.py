"""Totals and joins by key that tasks make in Spark's place. Spark itself is the oracle."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import sparkgeo as sg
from sparkgeo.planner import strategy
from sparkgeo.spark.session import is_connect
from sparkgeo.stages import groups
from tests.spark.support import source_of, spark_setting

RANDOM, ROWS = np.random.default_rng(0), 400


def with_nulls(values, kind=None):
    return pa.array(values, kind).take(pa.array(np.arange(ROWS), mask=RANDOM.random(ROWS) < 0.2))


def amounts(digits, scale):
    values = RANDOM.integers(1 - 10**digits, 10**digits, ROWS).tolist()
    return with_nulls([Decimal(n).scaleb(-scale) for n in values], pa.decimal128(digits, scale))


@pytest.fixture(scope="module", autouse=True)
def tables(spark, tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("grouping"), RANDOM.uniform(0, 10, ROWS)
    times = RANDOM.integers(0, 10**15, (2, ROWS))
    rides = {
        **{"id": np.arange(ROWS), "x": x, "g": shapely.to_wkb(shapely.points(x, 0.5))},
        "rider": with_nulls(RANDOM.integers(0, 6, ROWS)),
        "big": with_nulls(RANDOM.integers(-(2**55), 2**55, ROWS)),
        "rate": with_nulls(RANDOM.choice([0.5, -2.0, 8.0, np.nan], ROWS, p=[0.4, 0.3, 0.29, 0.01])),
        **{"fare": amounts(18, 5), "tip": amounts(6, 2)},
        "began": with_nulls(times[0], pa.timestamp("us")),
        "ended": with_nulls(times[1], pa.timestamp("us")),
    }
    west = np.array([0, 2, 2.5, 6, 20])
    areas = {
        "area": list("abbcd"),
        "west": west,
        "g": shapely.to_wkb(shapely.box(west, 0, west + 2, 1)),
    }
    riders = {"rider": [0, 1, 1, 2, None, 9], "name": ["Ada", "Bo", "Bö", None, "none", "far"]}
    for name, columns in {"rides": rides, "areas": areas, "riders": riders}.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet", row_group_size=90)
        spark.read.parquet(str(folder / f"{name}.parquet")).createOrReplaceTempView(name)


TOTALS = """count(*), count(rider), sum(big), min(big), sum(rate), max(rate), min(rate), avg(rider),
    sum(fare), avg(fare), avg(tip), max(began), sum(ended - began), avg(ended - began)"""


@pytest.mark.parametrize(
    ("query", "partitioned"),
    [
        ("SELECT area, {} FROM rides r LEFT JOIN areas a ON {} GROUP BY area", False),
        ("SELECT area, rider, {} FROM rides r JOIN areas a ON {} GROUP BY 1, 2 HAVING count(*) > 9", False),
        ("SELECT area, {} FROM rides r JOIN areas a ON {} GROUP BY area", True),
        ("SELECT {} FROM rides r JOIN areas a ON {} WHERE x < west", False),
    ],
)  # fmt: skip
def test_tasks_total_a_join_s_rows_as_spark_does(spark, monkeypatch, capsys, query, partitioned):
    monkeypatch.setattr(groups, "FEWEST_ROWS", 0)
    if partitioned:
        monkeypatch.setattr(strategy, "BROADCAST_LIMIT", 0)
        monkeypatch.setattr(strategy, "jvm_limit", lambda spark: 0)
    with spark_setting(spark, "spark.sql.session.timeZone", "UTC"):
        ours = sg.sql(spark, query.format(TOTALS, "ST_Within(r.g, a.g)"))
        theirs = spark.sql(query.format(TOTALS, "x > west AND x < west + 2"))
        assert ours.dtypes == theirs.dtypes
        assert Counter(map(repr, ours.collect())) == Counter(map(repr, theirs.collect()))
    ours.explain()
    assert is_connect(spark) or "partial_avg" not in capsys.readouterr().out


def test_an_aggregate_that_tasks_lack_leaves_the_grouping_to_spark(spark, monkeypatch):
    monkeypatch.setattr(groups, "FEWEST_ROWS", 0)
    query = """SELECT rider, count(*), count(DISTINCT rider), sum(1), count(*) FILTER (WHERE x > 3)
        FROM rides r JOIN areas a ON {} GROUP BY rider"""
    ours = sg.sql(spark, query.format("ST_Within(r.g, a.g)")).collect()
    assert Counter(ours) == Counter(spark.sql(query.format("x > west AND x < west + 2")).collect())


def test_zones_total_decimals_as_spark_does(spark):
    sides = spark.table("rides"), spark.table("areas")
    aggs = {"fare": ["sum", "mean", "max"], "tip": "mean"}
    ours = sg.aggregate(*sides, aggs, left_on="g", right_on="g", columns=["west"]).drop("g")
    theirs = spark.sql("""SELECT west, count(id), sum(fare), avg(fare), max(fare), avg(tip)
        FROM areas LEFT JOIN rides ON x > west AND x < west + 2 GROUP BY west""")
    assert [kind for _, kind in ours.dtypes] == [kind for _, kind in theirs.dtypes]
    assert sorted(map(tuple, ours.collect())) == sorted(map(tuple, theirs.collect()))


@pytest.mark.parametrize("how", ["inner", "left"])
def test_tasks_look_up_keys_in_a_small_table(spark, how):
    named = spark.table("rides").join(spark.table("riders"), "rider", how)
    named = named.where("name IS NULL OR name != 'Ada'").select("id", "x", "name", "g")
    assert bool(source_of(named)) != is_connect(spark)
    ours = sg.join(named, spark.table("areas"), left_on="g", right_on="g").select(
        "id", "name", "west"
    )
    theirs = named.crossJoin(spark.table("areas")).where("x > west AND x < west + 2")
    assert Counter(ours.collect()) == Counter(theirs.select("id", "name", "west").collect())


def test_lists_and_totals_are_grouped_together(spark):
    query = """SELECT name, sum(tip), {} FROM rides JOIN riders USING (rider) GROUP BY name
        HAVING max(id) > 0"""
    ours = sg.sql(spark, query.format("ST_XMax(ST_ConvexHull(ST_Collect_Agg(g)))")).collect()
    assert Counter(map(tuple, ours)) == Counter(
        map(tuple, spark.sql(query.format("max(x)")).collect())
    )
