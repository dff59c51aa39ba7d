import itertools
import re

import numpy as np
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo import functions as st
from sparkgeo.functions.table import FUNCTIONS
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark.session import SPARK_VERSION, has_arrow_functions
from tests import oracle
from tests import test_functions as table
from tests.spark.support import frame, pairs
from tests.test_distances import flat_distances, ground_distances, ranked

A, B = (oracle.any_shapes(np.random.default_rng(seed), 25) for seed in (7, 8))
I, J = np.ogrid[:25, :25]  # noqa: E741
DISTANCES = flat_distances(A, B)
MEET = DISTANCES == 0
COVERED = shapely.covered_by(oracle.repaired(A)[:, None], oracle.repaired(B))
NEAREST = np.zeros_like(MEET)
for i, j, *_ in ranked(DISTANCES, 2):
    NEAREST[i, j or 0] |= j is not None


@pytest.fixture(scope="module", autouse=True)
def shapes(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    for name, column, geometries in (("a", "l", A), ("b", "r", B)):
        sg.write(frame(spark, geometries, column).withColumn("k", F.col(column) % 2), folder / name)
        sg.read(spark, folder / name).createOrReplaceTempView(name)


@pytest.fixture
def taxi(trips, taxi_zones):
    trips.createOrReplaceTempView("trips")
    taxi_zones.createOrReplaceTempView("zones")


@pytest.mark.parametrize(
    ("tables", "holds", "how"),
    [
        ("a JOIN b ON st.coveredby(a.geometry, b.geometry) AND l < r", COVERED & (I < J), "inner"),
        ("b, a WHERE ST_Covers(b.geometry, a.geometry) AND r > 3", COVERED & (J > 3), "inner"),
        ("a LEFT JOIN b ON ST_Covers(b.geometry, a.geometry) AND a.k = b.k AND r > 3", COVERED & (I % 2 == J % 2) & (J > 3), "left"),
        ("a FULL JOIN b ON ST_Intersects(a.geometry, b.geometry) AND l < r", MEET & (I < J), "full"),
        ("a RIGHT JOIN b ON ST_DWithin(a.geometry, b.geometry, r / 10)", DISTANCES <= J / 10, "right"),
        ("a JOIN b ON ST_Distance(a.geometry, b.geometry) < :far", DISTANCES < 2, "inner"),
        ("a JOIN b ON ST_KNN(a.geometry, b.geometry, 2, false) WHERE r > 9", NEAREST & (J > 9), "inner"),
        ("b RIGHT JOIN a ON ST_KNN(a.geometry, b.geometry, 2)", NEAREST, "left"),
        ("a WHERE NOT EXISTS (SELECT 1 FROM b WHERE ST_CoveredBy(a.geometry, geometry))", COVERED, "anti"),
        ("a LEFT SEMI JOIN b ON ST_Intersects(ST_MakeValid(a.geometry), b.geometry)", MEET, "semi"),
        ("a JOIN (SELECT l, 1 one FROM a) USING (l) JOIN b ON ST_Intersects(a.geometry, b.geometry)", MEET, "inner"),
        ("a JOIN b ON ST_Intersects(a.geometry, b.geometry) AND array_contains(array(b.k), a.k)", MEET & (I % 2 == J % 2), "inner"),
        ("a, (SELECT r s FROM b), b WHERE ST_Intersects(a.geometry, b.geometry) AND s = r", MEET, "inner"),
        ("a JOIN b ON ST_Distance(a.geometry, b.geometry) <= r - 20", DISTANCES <= J - 20, "inner"),
        ("a LEFT JOIN b ON l = r AND (ST_Intersects(a.geometry, b.geometry) OR l = 1)", (I == J) & (MEET | (I == 1)), "left"),
        ("a WHERE NOT (EXISTS (SELECT 1 FROM b WHERE ST_Intersects(a.geometry, b.geometry)))", MEET, "anti"),
    ],
)  # fmt: skip
def test_spatial_joins_are_planned(spark, capsys, tables, holds, how):
    result = sg.sql(
        spark, f"SELECT {'l' if how in ('semi', 'anti') else 'l, r'} FROM {tables}", {"far": 2}
    )
    assert pairs(result) == oracle.rows_of(holds, how)
    result.explain()
    plan = capsys.readouterr().out
    assert "NestedLoop" not in plan
    assert "Cartesian" not in plan


def test_several_joins_in_ctes_and_subqueries_keep_their_names(spark):
    query = """
        WITH near AS (SELECT * FROM b WHERE r < ?),
             both AS (
                SELECT a.*, one.r, two.r AS other
                FROM a JOIN near one ON ST_Intersects(a.geometry, one.geometry)
                       JOIN near two ON ST_Intersects(a.geometry, two.geometry)
                WHERE one.r != two.r)
        SELECT t.l, t.r, other, t.bbox.xmin FROM (SELECT * FROM both) t WHERE ? != "it's ?" ORDER BY t.l"""
    result = sg.sql(spark, query, [24, "'; DROP VIEW a; --"])
    triples = itertools.product(range(25), range(24), range(24))
    expected = [(i, j, k) for i, j, k in triples if MEET[i, j] and MEET[i, k] and j != k]
    assert result.columns == ["l", "r", "other", "xmin"]
    assert oracle.ordered(row[:3] for row in result.collect()) == expected != []
    every = sg.sql(spark, "SELECT * FROM a JOIN b ON ST_Touches(a.geometry, b.geometry)")
    assert every.columns == ["l", "geometry", "k", "bbox", "r", "geometry", "k", "bbox"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT x.n FROM t x WHERE {x} AND x.n = (SELECT max(y.n) FROM t y WHERE {y} AND y.k = x.k)",
        "SELECT x.n FROM t x JOIN t y ON x.n = y.n AND EXISTS (SELECT 1 FROM t WHERE t.k = y.k AND t.n = 1) WHERE {x}",
        "SELECT x.n FROM t x WHERE {x} AND x.n IN (SELECT n FROM t x WHERE n IN (SELECT n FROM t WHERE t.n = x.n + 0) AND x.k = 1)",
        "SELECT x.n FROM t x WHERE {x} AND x.n IN (SELECT n FROM t y WHERE n IN (SELECT n FROM t x) AND y.k = x.k)",
        "SELECT to_json(struct(*)) j, hash(*) h FROM t x WHERE {x}",
        "SELECT count(DISTINCT *) c, count(*) FROM t x WHERE {x}",
        "SELECT * FROM t x LATERAL VIEW explode(array(1)) e WHERE {x}",
        "SELECT struct(x.n, y.k) s, struct(y.*) r, x.info.*, CAST(y.n AS string) FROM t x JOIN t y ON {xy}",
        "SELECT sum(x.n) FROM t x JOIN t y ON {xy}",
        "SELECT DISTINCT x.k FROM t x JOIN t y ON {xy} ORDER BY -x.k LIMIT 1",
        "SELECT DISTINCT x.k, y.k FROM t x JOIN t y ON {xy} ORDER BY y.k DESC LIMIT 1",
        "SELECT * FROM t x JOIN t y USING (k, n) WHERE {xy}",
        "SELECT x.n+1, x.info.*, 'O''Hare' || y.n, y.n::string, (x.k), hash(*) FROM t x JOIN t y ON {xy}",
        "SELECT x.n DIV 2 AS x_n, count(*) FROM t x JOIN t y ON {xy} GROUP BY x_n",
        "SELECT 1 AS y_k, y_k + y.k FROM t x JOIN t y ON {xy} WHERE x.n >>> 1 = 1",
        "SELECT n FROM t x WHERE {x} AND timestampadd(DAY, n, TIMESTAMP '2024-05-10') - INTERVAL 1 DAY 2 HOURS < '2024-05-10'",
        "SELECT n, (WITH t AS (SELECT * FROM t WHERE n = 1) SELECT max(n) FROM t) m FROM t x WHERE {x}",
        "WITH u AS (SELECT t.n + 1 AS m, * FROM t WHERE t.k = 1) SELECT m, y.n FROM u x JOIN t y ON {xy}",
        "WITH u AS (SELECT *, uuid() id FROM t) SELECT x.n, x.id = y.id FROM u x JOIN u y ON {xy}",
        "WITH u AS (SELECT *, rand() r FROM t) SELECT n FROM u x WHERE {x} AND r IN (SELECT r FROM u)",
        "VALUES (7L) UNION ALL SELECT n FROM t x WHERE {x} INTERSECT SELECT y.n FROM t y WHERE {y} ORDER BY 1 DESC LIMIT 2",
        "SELECT /*+ REPARTITION(2, x.k) */ x.n -- one\n FROM t x, /* two */ t y WHERE {xy} -- three\n ORDER BY y.n LIMIT 1 OFFSET 1;",
        "SELECT n FROM (SELECT n FROM t x WHERE {x}) UNION ALL SELECT n FROM (SELECT * FROM t) y WHERE {y}",
        "SELECT n FROM t x WHERE {x} QUALIFY row_number() OVER (ORDER BY n) > 1 ORDER BY n LIMIT 1",
    ],
)  # fmt: skip
def test_planning_changes_neither_the_rows_nor_the_names_that_spark_gives(spark, query):
    if SPARK_VERSION < (4, 3) and re.search("AND EXISTS|QUALIFY|::|>>>|WITH t AS", query):
        pytest.skip("older versions of Spark refuse the query")
    spark.range(5).selectExpr(
        "id n", "id % 2 k", "struct(id AS i) info", "concat('POINT (', id, ' 0)') g"
    ).createOrReplaceTempView("t")
    inside = "ST_Intersects({}.g, 'LINESTRING (0 0, 3 0)')".format
    ours = sg.sql(spark, query.format(x=inside("x"), y=inside("y"), xy="ST_Intersects(x.g, y.g)"))
    plain = spark.sql(query.format(x="x.n <= 3", y="y.n <= 3", xy="x.n = y.n"))
    assert ours.schema.simpleString() == plain.schema.simpleString()
    assert sorted(ours.collect()) == sorted(plain.collect()) != []


def test_a_view_follows_its_tables(spark):
    frame(spark, ["POINT (1 1)"]).createOrReplaceTempView("changing")
    inside = "ST_Within(geometry, 'POLYGON ((0 0, 9 0, 0 9, 0 0))')"
    sg.sql(spark, f"CREATE OR REPLACE TEMP VIEW inside AS SELECT id FROM changing WHERE {inside}")
    frame(spark, ["POINT (9 9)", "POINT (2 2)"]).createOrReplaceTempView("changing")
    assert spark.table("inside").collect() == [(1,)]


@pytest.mark.slow
def test_a_subquery_is_evaluated_once(spark, tmp_path):
    def logged(value):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return value

    spark.udf.register("logged", F.udf(logged, "binary").asNondeterministic())
    shape = "SELECT logged(geometry) FROM b WHERE r = 3"
    found = sg.sql(spark, f"SELECT l FROM a WHERE ST_Distance(geometry, ({shape})) < 2").collect()
    assert sorted(row.l for row in found) == np.flatnonzero(DISTANCES[:, 3] < 2).tolist() != []
    assert (tmp_path / "calls").read_text() == "."


def test_subqueries_and_unions_keep_their_crs(spark):
    frame(spark, ["POINT (10 10)", "POINT (0 0)"]).createOrReplaceTempView("dots")
    frame(spark, [shapely.box(1e6, 1e6, 2e6, 2e6)], crs=3857).createOrReplaceTempView("area")
    test = "ST_Within(geometry, (SELECT geometry FROM area))"
    assert sg.sql(spark, f"SELECT id FROM dots WHERE {test}").collect() == [(0,)]
    assert sg.sql(spark, f"SELECT id FROM dots WHERE NOT {test}").collect() == [(1,)]
    with pytest.raises(sg.InputError, match="UNION would mix"):
        sg.sql(
            spark, "SELECT ST_X(geometry) FROM (SELECT * FROM dots UNION ALL SELECT * FROM area)"
        )


def test_an_optional_argument_may_be_none(spark):
    disc = st.ST_Buffer(st.ST_Point(0, 0, srid=None), 1, quad_segs=None)
    assert spark.range(1).select(st.ST_Area(disc)).first()[0] == pytest.approx(np.pi, rel=0.01)


def test_a_nearest_join_gives_its_own_distances(spark):
    query = "SELECT l, r, ST_Distance(b.geometry, a.geometry) FROM a JOIN b ON ST_KNN(a.geometry, b.geometry, 2)"
    rows = sg.sql(spark, query).collect()
    assert [row[2] for row in rows] == pytest.approx([DISTANCES[row[:2]] for row in rows])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1 FROM a JOIN b ON ST_Within(a.geometry, b.geometry) OR l = 0", "on every pair"),
        ("SELECT 1 FROM a, b WHERE NOT ST_Intersects(a.geometry, b.geometry)", "on every pair"),
        ("SELECT 1 FROM a JOIN b ON ST_DWithin(a.geometry, b.geometry, 400)", "400, true"),
        ("SELECT (SELECT max(r) FROM b WHERE ST_Within(a.geometry, b.geometry)) FROM a", "outside its subquery"),
        ("SELECT 1 FROM a JOIN b ON ST_Area(ST_Intersection(a.geometry, b.geometry)) > 0", "on every pair"),
        ("SELECT 1 FROM a JOIN b ON ST_DWithin(a.geometry, b.geometry, 400) = true", "400, true"),
        ("SELECT 1 FROM a JOIN b ON ST_Within(a.shape, b.geometry)", "none of its tables has"),
        ("SELECT k FROM a JOIN b ON ST_Within(a.geometry, b.geometry)", "several tables have a column k"),
        ("SELECT * EXCEPT (z) FROM a JOIN b ON ST_Within(a.geometry, b.geometry)", "names none of"),
        ("SELECT l FROM a WHERE EXISTS (SELECT 1 FROM b WHERE ST_Within(a.geometry, b.geometry) AND EXISTS (SELECT 1 FROM range(1) WHERE id = k))", "name of its table"),
        ("SELECT 1 FROM (a JOIN range(3) ON l = id) JOIN b ON ST_Within(a.geometry, b.geometry)", "in parentheses"),
        ("SELECT * FROM a JOIN b ON ST_Within(a.geometry, b.geometry) PIVOT (count(*) FOR r IN (1))", "PIVOT"),
        ("CREATE TEMP VIEW v AS SELECT l FROM a JOIN b ON ST_Within(a.geometry, b.geometry)", "follow later changes"),
        ("WITH RECURSIVE b AS (SELECT * FROM a UNION ALL SELECT a.* FROM a JOIN b ON ST_Touches(a.geometry, b.geometry)) SELECT 1", "recursive step"),
        ("FROM a |> LIMIT 2 |> WHERE ST_X(geometry) > 0", "pipe operator"),
        ("SELECT ST_KNN(geometry, geometry, 1) FROM a", "must be a condition of a join"),
        ("SELECT ST_Buffer(geometry) FROM a", r"It is ST_Buffer\(geometry, distance"),
        ("SELECT ST_Area(geometry) FROM a WHERE l = :missing", "has no value for it"),
        ("SELECT ST_Area(shape) FROM a", "Spark refused the query"),
        ("SELECT ST_Area( FROM a", "cannot be parsed"),
    ],
)  # fmt: skip
def test_what_cannot_be_planned_is_refused(spark, query, message):
    with pytest.raises(sg.InputError, match=message):
        sg.sql(spark, query)


def test_an_explicit_cross_join_and_other_sql_pass_through_unchanged(spark):
    query = "SELECT l, r FROM a CROSS JOIN b WHERE ST_Disjoint(a.geometry, b.geometry) AND l = 3"
    assert pairs(sg.sql(spark, query)) == [
        (3, j) for j in range(25) if B[j] is not None and not MEET[3, j]
    ]
    others = """1.25BD, 7 div 2, date_add(date'2024-02-28', 2), 'a\\'b', array(1, 2)[0], log(2, 8),
        transform(array(1), x -> x + 1), 5L % 3, max_by(1, 2), struct(1 AS z), try_cast('x' AS int)"""
    ours = sg.sql(spark, f"SELECT {others}, ST_X(ST_Point(1, 2))").first()
    assert tuple(ours) == (*spark.sql(f"SELECT {others}").first(), 1)


@pytest.mark.slow
def test_the_taxi_recipes(spark, taxi, trips):
    def one(query, args=None):
        return tuple(sg.sql(spark, query, args).first())

    lookup = "SELECT zone FROM zones WHERE ST_Contains(geometry, ST_Point(:lon, :lat))"
    assert one(lookup, {"lon": -73.985, "lat": 40.727}) == ("East Village",)
    by_zone = """SELECT count(*) FROM trips t JOIN zones z
        ON ST_Within(ST_Point(pickup_longitude, pickup_latitude), z.geometry)
        WHERE z.zone IN ('East Village', 'a', 'b', 'c') GROUP BY zone"""
    assert one(by_zone) == (1152,)
    sg.index(spark.table("zones")).createOrReplaceTempView("boxed")
    boxes = """FROM trips t JOIN boxed z ON pickup_longitude >= z.bbox.xmin AND pickup_longitude <= z.bbox.xmax
        AND pickup_latitude >= z.bbox.ymin AND pickup_latitude <= z.bbox.ymax"""
    assert one(f"SELECT count(*) {boxes} AND ST_Intersects(t.geometry, z.geometry)") == (39_846,)
    box_pairs, exact = one(
        f"SELECT count(*), count_if(ST_Intersects(t.geometry, z.geometry)) {boxes}"
    )
    assert box_pairs > exact == 39_846
    chips = """
        WITH chips AS (SELECT zone, inline(h3_tessellateaswkb(geometry, 9)) AS (cell, is_core, chip) FROM zones),
             pickups AS (SELECT geometry point, h3_pointash3(geometry, 9) pickup_cell FROM trips)
        SELECT count(*) FROM pickups JOIN chips ON cell = pickup_cell
        WHERE is_core OR ST_Contains(chip, point)"""
    assert one(chips) == (39_846,)
    by_qr = """
        SELECT count(*)
        FROM (SELECT geometry, explode(ST_AsQR(geometry, 0.01)) qr FROM trips) t
        JOIN (SELECT geometry, explode(ST_AsQR(geometry, 0.01)) qr FROM zones) z ON t.qr = z.qr
        WHERE ST_IsLowerLeftInCell(t.geometry, z.geometry, t.qr, 0.01) AND ST_Within(t.geometry, z.geometry)"""
    assert one(by_qr) == (39_846,)
    xy = np.array(trips.select("geometry.x", "geometry.y").collect(), float)
    near = "SELECT count(*) FROM trips WHERE ST_DWithin(geometry, :here, 400, true)"
    expected = (ground_distances(xy, np.array([[-73.99, 40.73]])) <= 400).sum()
    assert one(near, {"here": shapely.Point(-73.99, 40.73)}) == (expected,)


def test_a_view_that_is_not_just_the_files_is_not_read_from_them(spark):
    spark.table("a").where("l < 10").createOrReplaceTempView("some")
    result = sg.sql(
        spark, "SELECT l, r FROM some s JOIN b ON ST_Intersects(s.geometry, b.geometry)"
    )
    assert pairs(result) == oracle.rows_of(MEET & (I < 10), "inner")


def test_functions_keep_the_crs_of_a_column(spark, tmp_path):
    if not has_arrow_functions(spark):
        pytest.skip("before Spark 4.1, a function sees only the SRIDs in its values")
    mislabelled = frame(spark, ["POINT (500000 5538630.7)"], crs=3857).localCheckpoint()
    utm = sg.with_geometry(mislabelled, "geometry", crs=32633)
    discs = utm.withColumn("geometry", st.ST_Buffer("geometry", 100))
    assert sg.join(frame(spark, ["POINT (15 50)"]), discs, "within").count() == 1
    assert discs.select(st.ST_X(st.ST_Centroid(st.ST_Transform("geometry", "EPSG:4326")))).first()[
        0
    ] == pytest.approx(15)
    sg.write(discs.agg(st.ST_Union_Agg("geometry"), st.ST_Extent("geometry")), tmp_path / "t")
    assert {GeometryType.of(f).crs for f in sg.read(spark, tmp_path / "t").schema[:2]} == {
        "EPSG:32633"
    }
    with pytest.raises(Exception, match="mixed CRSs"):
        utm.select(st.ST_Intersection("geometry", "SRID=4326;POINT (15 50)")).collect()


@pytest.mark.parametrize("interface", ["columns", "registered"])
def test_each_kind_of_argument_and_result_crosses_spark(spark, interface):
    sg.register(spark, prefix="sg_")
    names = [f.name for f in FUNCTIONS.values() if f.in_jvm and not f.aggregate]
    for name in [*names, "ST_Dump", "ST_Collect", "h3_kring"]:
        columns = table.CASES[name][1:]
        rows = [(n, *row) for n, row in enumerate(zip(*map(table.plain, columns), strict=True))]
        if interface == "registered" and "h3" in name and not has_arrow_functions(spark):
            continue  # there, cells with a null among them are refused
        df = spark.createDataFrame(rows).coalesce(1)
        arguments = df.columns[1:]
        call = (
            getattr(st, name)(*arguments)
            if interface == "columns"
            else F.expr(f"sg_{name}({', '.join(arguments)})")
        )
        found = [as_bytes(row[0]) for row in df.select(call).collect()]
        table.check(name, found)


def as_bytes(value):
    if isinstance(value, list):
        return list(map(as_bytes, value))
    return bytes(value) if isinstance(value, bytearray) else value


def test_predicates_are_registered_only_on_request(spark):
    sg.register(spark, prefix="plain_")
    area = "SELECT plain_ST_Area(plain_ST_Union_Agg(geometry)) FROM a"
    assert spark.sql(area).first()[0] == pytest.approx(shapely.union_all(oracle.repaired(A)).area)
    assert not spark.catalog.functionExists("plain_ST_Within")
    sg.register(spark, prefix="plain_", predicates=True)
    assert spark.sql("SELECT plain_ST_Within('POINT (1 1)', 'POINT (1 1)')").first()[0]
