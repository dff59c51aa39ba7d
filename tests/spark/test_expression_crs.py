"""A geometry's CRS follows it through expressions, in SQL and in Python."""

import numpy as np
import pytest
import shapely
from pyproj import Transformer
from pyspark.sql import Window
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo import functions as st
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark.session import has_arrow_functions

# Stop 0 is in zone 0, stop 1 in zone 1, and stop 2 in neither.
STOPS = shapely.points([(-73.98, 40.75), (-73.95, 40.78), (-73.90, 40.70)])
ZONES = shapely.box([-74.0, -73.96], [40.74, 40.77], [-73.97, -73.94], [40.76, 40.79])
LOCAL = "+proj=aea +lat_0=40 +lon_0=-75 +lat_1=39 +lat_2=42 +datum=WGS84 +units=m"
TABLES = {
    "stops": (STOPS, 4326),
    "feet": (STOPS, 2263),
    "albers": (STOPS, LOCAL),
    "utm_zones": (ZONES, 32618),
}
MATCHES = [(0, 0), (1, 1)]


@pytest.fixture(scope="module", autouse=True)
def tables(spark):
    for name, (shapes, crs) in TABLES.items():
        move = Transformer.from_crs(4326, crs, always_xy=True).transform
        moved = shapely.transform(shapes, move, interleaved=False)
        values = (
            f"({n}, {shapes[n].bounds[0]}D, {shapes[n].bounds[1]}D, X'{shape.wkb_hex}')"
            for n, shape in enumerate(moved)
        )
        df = spark.sql(f"SELECT * FROM VALUES {', '.join(values)} AS t(id, lon, lat, geometry)")
        sg.with_geometry(df.coalesce(1), "geometry", crs=crs).createOrReplaceTempView(name)


@pytest.fixture
def sees_columns(spark):
    if not has_arrow_functions(spark):
        pytest.skip("before Spark 4.1, a function in Python sees only the SRIDs in its values")


def rows(df):
    return sorted(map(tuple, df.collect()))


def lon(geometry):
    return f"ST_X(ST_Centroid(ST_Transform({geometry}, 4326)))"


def test_the_crs_passes_through_spark_s_expressions(spark):
    expressions = [
        "CASE WHEN id >= 0 THEN geometry END",
        "if(id < 0, NULL, geometry)",
        "coalesce(geometry, ST_Centroid(geometry))",
        "array(geometry)[0]",
        "named_struct('a', geometry).a",
        "ST_Collect(array(geometry, geometry))",
        "ST_Collect(transform(array(struct(id, geometry)), s -> s.geometry))",
        "first(geometry) IGNORE NULLS OVER (PARTITION BY id)",
        "(SELECT max_by(geometry, id) FROM feet WHERE id = 0)",
        "part",
        "grouped",
    ]
    query = f"""
        WITH g(id, grouped) AS (SELECT id, ST_Union(collect_list(geometry)) FROM feet GROUP BY id)
        SELECT {", ".join(map(lon, expressions))}
        FROM (SELECT * FROM albers JOIN g USING (id)) LATERAL VIEW explode(array(geometry)) AS part
        WHERE id = 0"""
    assert list(sg.sql(spark, query).first()) == pytest.approx([STOPS[0].x] * len(expressions))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, ST_Centroid(geometry) AS geometry FROM albers",
        "SELECT id, first(geometry) AS geometry FROM feet GROUP BY id",
        "SELECT id, ST_Extent(geometry) AS geometry FROM albers GROUP BY id",
    ],
)
def test_a_result_has_its_crs(spark, query):
    joined = sg.join(sg.sql(spark, query), spark.table("utm_zones"), columns="id")
    assert rows(joined.select("id", "id_right")) == MATCHES


@pytest.mark.parametrize("point", ["ST_Point(s.lon, s.lat)", "coalesce(s.geometry, NULL)"])
def test_a_predicate_means_the_same_in_on_and_in_where(spark, point):
    test = f"ST_Within({point}, z.geometry)"
    for condition in (test, f"s.id = z.id WHERE {test}"):
        query = f"SELECT s.id, z.id FROM feet s JOIN utm_zones z ON {condition}"
        assert rows(sg.sql(spark, query)) == MATCHES


@pytest.mark.parametrize(
    "query",
    [
        "SELECT geometry FROM stops UNION ALL SELECT ST_Centroid(geometry) FROM feet",
        "SELECT * FROM stops EXCEPT SELECT * FROM feet",
        "SELECT geometry FROM feet UNION ALL SELECT ST_Point(lon, lat) FROM stops",
        "SELECT s.* FROM (SELECT struct(geometry) s FROM stops) UNION SELECT geometry FROM feet",
        "SELECT nvl(a.geometry, b.geometry) FROM stops a JOIN albers b USING (id)",
        "SELECT ST_Collect(array(a.geometry, b.geometry)) FROM stops a JOIN feet b USING (id)",
    ],
)
def test_mixing_is_refused(spark, query):
    with pytest.raises(sg.InputError, match="would mix"):
        sg.sql(spark, query)


def test_equal_geometries_compare_equal(spark):
    stored, made = (f"SELECT {g} FROM utm_zones" for g in ("geometry", "ST_MakeValid(geometry)"))
    query = f"""SELECT
        (SELECT count(DISTINCT geometry) FROM ({stored} UNION ALL {made})),
        (SELECT count(*) FROM ({made} INTERSECT {stored})),
        (SELECT count(*) FROM utm_zones WHERE geometry = ST_MakeValid(geometry)),
        (SELECT count(*) FROM utm_zones WHERE geometry IN ({made}))"""
    assert tuple(sg.sql(spark, query).first()) == (2, 2, 2, 2)


def test_an_insert_moves_rows_into_the_table_s_crs(spark, tmp_path):
    first = spark.table("feet").where("id = 2").select("id", "geometry")
    first.write.saveAsTable("all_feet", path=str(tmp_path / "t"))
    try:
        sg.sql(spark, "INSERT INTO all_feet SELECT id, geometry FROM albers WHERE id = 0")
        new = "SELECT ST_Point(lon, lat), id FROM stops WHERE id = 1"
        sg.sql(spark, f"INSERT INTO all_feet (geometry, id) {new}")
        found, expected = (
            shapely.from_wkb(
                [bytes(row.geometry) for row in spark.table(name).sort("id").collect()]
            )
            for name in ("all_feet", "feet")
        )
        assert np.all(shapely.distance(found, expected) < 1e-3)
    finally:
        spark.sql("DROP TABLE all_feet")


def test_a_view_of_an_expression_keeps_its_crs(spark):
    query = "SELECT id, first(geometry) AS g FROM albers WHERE ST_IsValid(geometry) GROUP BY id"
    sg.sql(spark, f"CREATE OR REPLACE TEMPORARY VIEW firsts AS {query}")
    found = sg.sql(spark, f"SELECT {lon('g')} FROM firsts WHERE id = 0").first()[0]
    assert found == pytest.approx(STOPS[0].x)


def test_an_srid_stated_in_a_condition_leaves_the_column_alone(spark):
    tests = "ST_Within(ST_SetSRID(geometry, 4269), ST_MakeEnvelope(-75, 40, -73, 41, 4269))"
    result = sg.sql(spark, f"SELECT geometry FROM stops WHERE {tests}")
    assert GeometryType.of(result.schema[0]).crs == "EPSG:4326"


def test_the_crs_passes_through_spark_s_expressions_in_python(spark, sees_columns):
    def lon_of(geometry):
        return st.ST_X(st.ST_Centroid(st.ST_Transform(geometry, 4326)))

    first = spark.table("albers").where("id = 0").withColumn("centre", st.ST_Centroid("geometry"))
    chosen = F.when(first.id >= 0, first.geometry)
    over = F.first("geometry").over(Window.partitionBy("id"))
    by_row = [
        "centre",
        chosen,
        F.coalesce("geometry", "centre"),
        st.ST_Collect(F.array("geometry")),
        over,
    ]
    by_group = [
        F.first("geometry"),
        st.ST_Union(F.collect_list("geometry")),
        st.ST_Union_Agg(chosen),
    ]
    found = [
        *first.select(*map(lon_of, by_row)).first(),
        *first.agg(*map(lon_of, by_group)).first(),
    ]
    assert found == pytest.approx([STOPS[0].x] * 8)


def test_a_join_checks_results_that_are_united_with_stored_rows(spark, sees_columns):
    stored = spark.table("stops").select("geometry")
    made = spark.table("feet").select(st.ST_Centroid("geometry").alias("geometry"))
    for both in (stored.union(made), made.union(stored)):
        with pytest.raises(Exception, match="different SRIDs"):
            sg.join(both, spark.table("utm_zones")).collect()


def test_a_join_takes_a_call_as_its_condition(spark):
    a, b = spark.table("stops"), spark.table("utm_zones").select("id", "geometry")
    for condition in (
        st.ST_Contains(b.geometry, st.ST_Point(a.lon, a.lat)),
        st.ST_DWithin(st.ST_SetSRID(a.geometry, 4326), b.geometry, b.id + 1, True),
    ):
        joined = sg.join(a, b, condition)
        assert joined.columns == [*a.columns, "id_right"]
        assert rows(joined.select("id", "id_right")) == MATCHES
    within = st.ST_Within(a.geometry, b.geometry)
    assert str(sg.explain(a, b, within)) == str(sg.explain(a, b, "within"))
    for condition, message in (
        (within & (a.id == b.id), "takes one call"),
        (st.ST_Within(a.geometry, a.geometry), "from each side"),
        (st.ST_Within(F.col("geometry"), F.col("geometry")), "either side"),
    ):
        with pytest.raises(sg.InputError, match=message):
            sg.join(a, b, condition)
