"""Great-circle edges. The oracles are S2, through SedonaDB, and plain spherical trigonometry."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyproj import Geod
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo import functions as st
from sparkgeo.geometry.crs import ORIENTED, SPHERICAL
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark.session import SPARK_VERSION
from tests import oracle
from tests.spark.support import STRATEGIES, frame, pairs

RANDOM, SPHERE = np.random.default_rng(8), Geod(a=6371010, b=6371010)
ARC = "LINESTRING (-60 50, 60 50)"
TOP = np.degrees(np.arctan(2 * np.tan(np.radians(50))))


def anywhere(count):
    return RANDOM.uniform(-180, 180, count), np.degrees(np.arcsin(RANDOM.uniform(-1, 1, count)))


def ring(lon, lat, metres, corners):
    bearings = (np.arange(corners) + RANDOM.uniform(0, 0.4, corners)) * 360 / corners
    reach = metres * RANDOM.uniform(0.6, 1, corners)
    return np.column_stack(SPHERE.fwd([lon] * corners, [lat] * corners, bearings, reach)[:2])[
        :: RANDOM.choice([1, -1])
    ]


CENTRES = [(0, 90), (30, -88), (180, 0), (-179, 65), *zip(*anywhere(16), strict=True)]
AREAS = [
    shapely.Polygon(ring(*c, 4e6, 6), [ring(*c, 8e5, 4)] * (n % 2)) for n, c in enumerate(CENTRES)
]
AREAS += [shapely.from_wkt("POLYGON ((0 0, 90 0, 17 90, 0 0))")]
LINES = [shapely.LineString(ring(*centre, 3e6, 3)) for centre in zip(*anywhere(40), strict=True)]
POINTS = [*shapely.points(*anywhere(400)), shapely.Point(5, -90), shapely.Point(180, 15)]


def s2(test, left, right):
    tables = {
        name: pa.table({"id": np.arange(len(shapes)), "g": shapely.to_wkb(shapes)})
        for name, shapes in (("l", left), ("r", right))
    }
    query = f"SELECT {test}(ST_GeogFromWKB(l.g), ST_GeogFromWKB(r.g)) FROM l, r ORDER BY l.id, r.id"
    return np.reshape(oracle.in_sedonadb(query, **tables), (len(left), len(right)))


def geography(spark, shapes, name="id"):
    return sg.with_geometry(frame(spark, shapes, name), "geometry", edges="spherical")


def drawing(wkt, edges=SPHERICAL):
    return (
        GeometryReader("", turn=360, edges=edges).read(pa.array([wkt])).to_shapely(np.arange(1))[0]
    )


def test_arcs_are_followed_within_the_tolerance_and_alike_both_ways():
    for length in [300, 2e4, 1e6, 1.99e7] * 10:
        (lon,), (lat,) = anywhere(1)
        ends = [
            (lon, lat := RANDOM.choice([lat, 89.9])),
            SPHERE.fwd(lon, lat, RANDOM.uniform(0, 360), length)[:2],
        ]
        there, back = (drawing(shapely.LineString(way).wkt) for way in (ends, ends[::-1]))
        assert there.equals(back)
        middles = [
            (xy[1:] + xy[:-1]) / 2 for xy in map(shapely.get_coordinates, shapely.get_parts(there))
        ]
        x, y = np.radians(np.vstack([ends, *middles])).T
        a, b, *rest = np.column_stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)])
        off = np.abs(rest @ np.cross(a, b) / np.linalg.norm(np.cross(a, b))) * SPHERE.a
        assert off.max() <= max(0.01, 1e-7 * length)


@pytest.mark.parametrize(
    "wkt", ["POLYGON ((0 0, 0 9, 9 0, 0 0))", "POLYGON ((0 60, -120 60, 120 60, 0 60))"]
)
def test_a_clockwise_ring_is_its_smaller_side_unless_the_file_is_oriented(wkt):
    small, large = drawing(wkt), drawing(wkt, SPHERICAL | ORIENTED)
    assert small.area < large.area and small.union(large).area == pytest.approx(360 * 180)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_joins_agree_with_s2(spark, strategy):
    areas, options = geography(spark, AREAS, "r"), {"strategy": strategy}
    inside, met = s2("ST_Within", POINTS, AREAS), s2("ST_Intersects", LINES, AREAS)
    assert inside[-2:].any(axis=1).all()
    assert pairs(sg.join(frame(spark, POINTS, "l"), areas, "within", **options)) == oracle.rows_of(
        inside
    )
    assert pairs(sg.join(geography(spark, LINES, "l"), areas, **options)) == oracle.rows_of(met)
    near = sg.nearest(frame(spark, POINTS[:30], "l"), geography(spark, LINES, "r"), **options)
    apart = s2("ST_Distance", POINTS[:30], LINES).min(axis=1)
    assert [row.distance for row in near.orderBy("l").collect()] == pytest.approx(apart, rel=0.006)


def test_a_planar_shape_keeps_its_own_edges(spark):
    arc = geography(spark, [ARC])
    assert [sg.filter(arc, (-1, south, 1, south + 2)).count() for south in (49, TOP - 1)] == [0, 1]
    assert sg.filter(
        frame(spark, [f"POINT (0 {TOP})"]), ARC, "dwithin", distance=1, unit="m", edges="spherical"
    ).count()


def test_a_write_keeps_the_edges_and_no_box_of_mere_vertices_is_trusted(spark, tmp_path):
    sg.write(frame(spark, [ARC]), tmp_path / "planar")
    arcs = sg.read(spark, tmp_path / "planar", edges="spherical")
    sg.write(arcs, tmp_path / "arcs")
    [row] = pq.read_table(tmp_path / "arcs").to_pylist()
    geo = json.loads(pq.read_metadata(next(tmp_path.glob("arcs/*.parquet"))).metadata[b"geo"])
    assert (shapely.from_wkb(row["geometry"]).wkt, geo["columns"]["geometry"]["edges"]) == (
        ARC,
        "spherical",
    )
    assert TOP <= row["bbox"]["ymax"] < TOP + 1e-4
    for rows in (arcs, sg.read(spark, tmp_path / "arcs")):
        assert sg.filter(rows, (-1, 60, 1, 70)).count() == 1
    with pytest.raises(sg.InputError, match="kind of edge"):
        sg.write(arcs, tmp_path / "planar", mode="append")
    with pytest.raises(sg.InputError, match="mix spherical and planar"):
        sg.union(arcs, frame(spark, [ARC]))


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="PyArrow lacks the type")
def test_parquet_s_geography_files_agree_with_s2(spark, conformance):
    files = [
        conformance / f"parquet-testing/geography-{kind}.parquet" for kind in ("lines", "polygons")
    ]
    left, right = (shapely.from_wkb(pq.read_table(file)["geometry"].to_pylist()) for file in files)
    assert (
        sg.join(*(sg.read(spark, file) for file in files)).count()
        == s2("ST_Intersects", left, right).sum()
        > 0
    )


def test_sql_and_functions_measure_in_metres_along_the_arcs(spark):
    geography(spark, [ARC]).createOrReplaceTempView("arcs")
    spark.sql(f"SELECT 0d x, {TOP + 0.01}d y, '{ARC}' wkt").createOrReplaceTempView("places")
    metres = Geod(ellps="WGS84").inv(-60, 50, 60, 50)[2]
    query = """SELECT ST_Length(ST_Reverse(coalesce(a.geometry, ST_GeogFromWKT(wkt)))), ST_Reverse(a.geometry) g
        FROM places p JOIN arcs a ON ST_DWithin(ST_GeogPoint(x, y), a.geometry, 1200)"""
    found = sg.sql(spark, query)
    assert (
        found.first()[0] == pytest.approx(metres) and GeometryType.of(found.schema["g"]).spherical
    )
    query = "SELECT 1 FROM places WHERE ST_DWithin(ST_Point(x, y), ST_GeogFromWKT(:arc), :metres)"
    assert [sg.sql(spark, query, {"arc": ARC, "metres": m}).count() for m in (1000, 1200)] == [0, 1]
    made = spark.table("places").select(st.ST_GeogFromWKT("wkt").alias("geometry"))
    assert sg.filter(made, (-1, 60, 1, 70)).select(st.ST_Length("geometry")).first()[
        0
    ] == pytest.approx(metres)
    if SPARK_VERSION >= (4, 2):
        native = spark.sql(f"SELECT st_geogfromwkb(x'{shapely.from_wkt(ARC).wkb_hex}') g")
        assert sg.filter(native, (-1, 60, 1, 70)).count() == 1


def test_a_geography_stays_one_through_spark_s_own_functions(spark, tmp_path):
    sg.write(geography(spark, [ARC]), tmp_path / "arcs")
    text = spark.sql(f"SELECT 0L id, '{ARC}' geometry")
    arcs = sg.read(spark, tmp_path / "arcs").select("id", "geometry")
    metres, length = Geod(ellps="WGS84").inv(-60, 50, 60, 50)[2], st.ST_Length("geometry")
    for rows in (arcs, sg.with_geometry(text, "geometry", edges="spherical")):
        first = rows.groupBy("id").agg(F.first("geometry").alias("geometry"))
        assert first.select(length).first()[0] == pytest.approx(metres)
    either = arcs.select(F.coalesce("geometry", F.lit(b"")).alias("geometry"))
    assert sg.filter(either, (-1, 60, 1, 70)).count() == 1
    planar = sg.with_geometry(arcs, "geometry", edges="planar")
    both = planar.union(arcs).select(length).collect()
    assert [row[0] for row in both] == pytest.approx([120, metres])
    with pytest.raises(Exception, match="said to be planar, and holds geographies"):
        sg.join(either, planar, left_crs=4326).count()
    with pytest.raises(Exception, match="said to be planar, and holds geographies"):
        sg.write(sg.with_geometry(either, "geometry", crs=4326), tmp_path / "planar")


def test_a_catalog_table_holds_plain_wkb_and_gives_back_geographies(spark):
    arc = geography(spark, [ARC])
    arc.createOrReplaceTempView("arc")
    sg.write(arc, "table:stored_arcs")
    try:
        sg.sql(spark, "INSERT INTO stored_arcs (id, geometry) SELECT 1, geometry FROM arc")
        stored = [row.geometry for row in spark.table("stored_arcs").collect()]
        assert stored == [shapely.from_wkt(ARC).wkb] * 2
        first = sg.sql(spark, "SELECT * FROM stored_arcs").agg(F.first("geometry").alias("g"))
        assert first.select(st.ST_Length("g")).first()[0] > 7e6
    finally:
        spark.sql("DROP TABLE stored_arcs")


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("srid", [0, SPHERICAL + 4326])
def test_a_stamp_changes_only_the_srid_and_leaves_bad_values(order, srid):
    shapes = shapely.from_wkt([ARC, "POINT Z (1 2 3)", "POLYGON EMPTY"])
    shapes = shapely.set_srid(shapes, SPHERICAL + 4269)
    flavours = {"flavor": "iso"}, {"flavor": "extended"}, {"include_srid": True}
    given = [wkb for f in flavours for wkb in shapely.to_wkb(shapes, byte_order=order, **f)]
    stamp = GeometryReader("the column").with_srid
    *found, short, null = stamp(srid, pa.array([b"", *given, b"\x01", None])[1:]).to_pylist()
    assert list(shapely.to_wkt(shapely.from_wkb(found))) == list(shapely.to_wkt(shapes)) * 3
    srids = [srid] * 6 + [srid or 4269] * 3
    assert (list(shapely.get_srid(shapely.from_wkb(found))), short, null) == (srids, b"\x01", None)
    assert stamp(srid, pa.array([{"x": None, "y": 3.0}, {"x": 1.0, "y": 3.0}])).null_count == 1
    with pytest.raises(sg.InputError, match="SRID 3857"):
        stamp(SPHERICAL + 4326, pa.array(["SRID=3857;POINT (1 2)"]))
    assert stamp(srid, pa.array(["POINT (", " ", None])).to_pylist() == [b"POINT (", None, None]


def test_cells_as_text_structs_and_near_misses_in_sql(spark):
    spark.sql("SELECT '86254e64fffffff' c, 0d x, 0d y").createOrReplaceTempView("texts")
    query = """SELECT h3_toparent(c, 0), size(h3_kring(c, 1)), h3_resolution(c), h3_kringdistances(c, 0)[0].cellid,
        ST_X(ST_MinimumBoundingRadius('LINESTRING (0 0, 4 0)').center), ST_Relate(ST_Point(x, y), ST_Point(0, 0), 'T********')
        FROM texts"""
    assert tuple(sg.sql(spark, query).first()) == (
        "8025fffffffffff",
        7,
        6,
        "86254e64fffffff",
        2,
        True,
    )
    query = "SELECT 1 FROM texts a JOIN texts b ON ST_DistanceSphere(ST_Point(a.x, a.y), ST_Point(b.x + 1, b.y)) < :m"
    assert [sg.sql(spark, query, {"m": m}).count() for m in (111_190, 111_200)] == [0, 1]
    with pytest.raises(
        sg.InputError, match=r"^there is no function ST_Bufer. Did you mean ST_Buffer[^\n]*$"
    ):
        sg.sql(spark, "SELECT ST_Bufer(ST_Point(0, 0), 1)")
