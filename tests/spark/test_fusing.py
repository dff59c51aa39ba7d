"""Functions and groupings that run in the tasks that read the files."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo import functions as st
from sparkgeo.spark.session import has_arrow_functions, is_connect
from sparkgeo.stages import groups
from tests.spark.support import frame

IDS = np.arange(60)
SQUARES = shapely.box(IDS, 0, IDS + 1 + IDS % 3, 1)
CITY = np.array([None, "Oslo", "Łódź", ""], object)[IDS % 4]


@pytest.fixture(scope="module", autouse=True)
def lots(spark, tmp_path_factory):
    """Row 60 has corrupt WKB, and row 61 none."""
    path = tmp_path_factory.mktemp("fusing") / "lots.parquet"
    columns = {"id": np.arange(62), "x": np.arange(62) + 0.5, "city": [*CITY, "bad", "none"]}
    table = pa.table({**columns, "g": [*shapely.to_wkb(SQUARES), b"\1\3", None]})
    pq.write_table(table, path, row_group_size=10)
    spark.read.parquet(str(path)).createOrReplaceTempView("lots")
    sg.read(spark, path, geometry="g", crs=2263).where("id != 60").createOrReplaceTempView("feet")
    return spark.read.parquet(str(path))


def steps(df, capsys):
    df.explain()
    return re.findall("MapInArrow|EvalPython|collect_list", capsys.readouterr().out)


def fuses(spark):
    return has_arrow_functions(spark) and not is_connect(spark)


AREAS = [(n, 1.0 + n % 3) for n in range(60)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT id, ST_Area(g) FROM lots WHERE id < 60", AREAS),
        ("SELECT l.id, ST_Area(l.g) a FROM lots l WHERE ST_Area(g) > 2 AND id < 60 ORDER BY a, l.id", AREAS[2::3]),
        ("WITH a AS (SELECT id, ST_Area(g) a FROM lots WHERE id < 3) SELECT a, a + a FROM a", [(1, 2), (2, 4), (3, 6)]),
        ("SELECT ST_Area(g), count(*) FROM lots WHERE id < 60 GROUP BY 1", [(1, 20), (2, 20), (3, 20)]),
        ("SELECT id % 2, sum(ST_XMin(g)) FROM lots WHERE id < 4 GROUP BY id % 2", [(0, 2), (1, 4)]),
        ("SELECT max(ST_Area(g)), max(ST_X(ST_Point(x * 2, 0))) FROM lots WHERE city != 'bad'", [(3, 123)]),
        ("SELECT DISTINCT ST_SRID(g) FROM feet WHERE id < 9", [(2263,)]),
        ("SELECT id FROM lots WHERE id < 60 AND ST_Intersects(g, 'POINT (9.5 0.5)') AND ST_Area(g) > 2", [(8,)]),
    ],
)  # fmt: skip
def test_sql_functions_share_the_scan_and_see_no_filtered_row(spark, capsys, query, expected):
    result = sg.sql(spark, query)
    assert not fuses(spark) or steps(result, capsys) == ["MapInArrow"]
    assert sorted(map(tuple, result.collect())) == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ST_Area(g), count(*) FROM few GROUP BY g",
        "SELECT x + 1 x2, ST_X(ST_Point(x2, 0)) FROM lots WHERE id = 2",
        "SELECT ST_Area(g), _metadata.file_name FROM lots WHERE id = 2",
        "SELECT a FROM (SELECT id, ST_Area(g) a FROM lots) WHERE id = 2",
        "SELECT ST_Area(g) FROM lots WHERE id IN (SELECT 2)",
        "SELECT st_area(few.g), count(*) FROM few GROUP BY ST_Area(g)",
        "SELECT ST_Area(g) a, count(*) FROM few GROUP BY 1 ORDER BY ST_Area(few.g)",
        "SELECT to_json(struct(id, ST_Area(g))) FROM few",
        "SELECT current_user, IDENTIFIER('id'), ST_Area(g) FROM few",
        "SELECT to_json(struct(city, count(*))), {0} FROM few GROUP BY city",
        "SELECT coalesce(few.city, '-') city, {0} FROM few GROUP BY few.city HAVING city IS NULL",
        "SELECT count(*) id, {0} FROM few GROUP BY few.id HAVING id > 1",
        "SELECT upper(few.city) city, city AS was, {0} FROM few GROUP BY few.city",
        "SELECT max(r) < 0.5 FROM (SELECT rand(1) r, {0} FROM feet GROUP BY id HAVING r < 0.5)",
        "WITH s AS (SELECT uuid() u, g FROM few), a AS (SELECT u, {0} FROM s GROUP BY u) SELECT count(*) FROM a JOIN s USING (u)",
    ],
)
def test_a_query_keeps_the_meaning_that_it_has_in_spark(spark, lots, query):
    lots.where("id < 6").withColumn("current_user", lots.city).createOrReplaceTempView("few")
    sg.register(spark, "plain_")
    query = query.format("ST_Area(ST_Union(array_agg(g))) united")
    try:
        plain = spark.sql(re.sub("(?i)st_", "plain_ST_", query)).collect()
    except AnalysisException:
        with pytest.raises(sg.InputError, match="Spark refused"):
            sg.sql(spark, query).collect()
    else:
        found = sg.sql(spark, query).collect()
        assert Counter(map(tuple, found)) == Counter(map(tuple, plain))


def test_a_result_follows_its_catalog_table(spark, tmp_path):
    spark.sql(f"CREATE TABLE growing (x double) USING parquet LOCATION '{tmp_path}'")
    spark.sql("INSERT INTO growing VALUES (1)")
    for name, value in (("summed", "sum(ST_X({}))"), ("listed", "ST_XMax(ST_Collect_Agg({}))")):
        query = f"SELECT {value.format('ST_Point(x, 0)')} AS x FROM growing"
        sg.sql(spark, query).createOrReplaceTempView(name)
    spark.sql("INSERT INTO growing VALUES (2)")
    assert [spark.table(name).first().x for name in ("summed", "listed")] == [3, 2]
    spark.sql("DROP TABLE growing")


def test_a_function_s_result_is_joined_in_the_same_pass(spark, lots, capsys):
    zones = frame(spark, [shapely.box(0, -1, 5, 1)], "zone", crs=None)
    points = lots.withColumn("place", st.ST_Point("x", F.lit(0.0))).where("id > 1")
    joined = sg.join(points.select("id", "place"), zones, left_on="place")
    assert sorted(row.id for row in joined.collect()) == [2, 3, 4]
    left = sg.explain(points.select("id", "place"), zones, left_on="place").left
    assert left.startswith("tasks read") == fuses(spark)


@pytest.mark.parametrize(
    "gathered", ["ST_Union_Agg(g)", "ST_Union(array_agg(g))", "ST_Union(ST_Collect_Agg(g), 'POLYGON EMPTY')"]
)  # fmt: skip
def test_geometries_are_grouped_in_tasks(spark, capsys, gathered):
    query = f"""SELECT f.city, id % 2 = 0 AS even, count(*) n, {gathered} whole FROM feet f
        GROUP BY f.city, even HAVING n > 1 OR f.city = 'none' ORDER BY f.city NULLS FIRST"""
    result = sg.sql(spark, query)
    rows = result.collect()
    assert [tuple(row[:3]) for row in rows] == [
        *((None, True, 15), ("", False, 15), ("Oslo", False, 15)),
        *(("none", False, 1), ("Łódź", True, 15)),
    ]
    assert rows.pop(3).whole is None
    for row in rows:
        expected = shapely.union_all(SQUARES[row.city == CITY])
        assert shapely.from_wkb(bytes(row.whole)).equals(expected)
    assert "collect_list" not in steps(result, capsys)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT ST_Area(ST_Union_Agg(g)), count(*) FROM feet", [(62, 61)]),
        ("SELECT ST_Union_Agg(g), count(*) FROM feet WHERE id < 0", [(None, 0)]),
        ("SELECT ST_SRID(ST_Collect_Agg(g)), sum(id) FROM feet WHERE id < 3", [(2263, 3)]),
        ("SELECT ST_SRID(ST_Union_Agg(g)) FROM feet WHERE id < 3 GROUP BY id > 9", [(2263,)]),
        ("SELECT id % 2 id, ST_NPoints(ST_Collect_Agg(g)) FROM feet WHERE id < 4 GROUP BY id", [(0, 5), (0, 5), (1, 5), (1, 5)]),
        ("SELECT ST_Area(ST_Union_Agg(g)) FROM feet WHERE id < 2 GROUP BY ROLLUP (id)", [(1,), (2,), (3,)]),
        ("SELECT ST_NPoints(ST_Collect(array_agg(ST_Point(x, 0)))) FROM lots", [(62,)]),
    ],
)  # fmt: skip
def test_any_grouping_of_geometries_gives_its_rows(spark, query, expected):
    assert sorted(map(tuple, sg.sql(spark, query).collect())) == expected


@pytest.mark.parametrize(
    ("items", "order", "prunes"),
    [
        ("id, nullif(id % 7, 3) k", "k, id", True),
        ("id, nullif(id % 7, 3) k", "k DESC, id", True),
        ("id, if(id % 9 = 0, double('nan'), x) k", "2 DESC NULLS FIRST, id", True),
        ("id", "x / nullif(id % 5, 0) NULLS LAST, id", True),
        ("id, -id x", "x + 0, id", False),
        ("cast(id AS string)", "id DESC", False),
        ("id, city", "city, id", False),
        ("id, count(*) OVER () n", "id DESC", False),
        ("id, explode(array_repeat(1, int(id % 2))) e", "id DESC", False),
    ],
)
def test_tasks_send_only_rows_that_may_come_first(spark, monkeypatch, capsys, items, order, prunes):
    monkeypatch.setattr(groups, "FEWEST_ROWS", 0)
    query = f"SELECT {items} FROM lots ORDER BY {order} LIMIT 12"
    result = sg.sql(spark, f"SELECT *, ST_X('POINT (1 2)') FROM ({query})")
    assert not fuses(spark) or ("MapInArrow" in steps(result, capsys)) == prunes
    assert [str(row[:-1]) for row in result.collect()] == [
        str(tuple(row)) for row in spark.sql(query).collect()
    ]
