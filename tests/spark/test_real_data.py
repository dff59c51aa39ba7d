"""Answers on real layers, known from GeoPandas."""

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyproj import Transformer
from pyspark.sql import functions as F

import sparkgeo as sg
from tests import oracle
from tests.spark.support import STRATEGIES, frame

pytestmark = pytest.mark.slow

EXACT_MODES = [
    {"mode": "auto"},
    {"mode": "exact"},
    {"mode": "hybrid", "grid": "h3"},
    {"mode": "hybrid", "grid": "qr"},
    {"strategy": "partitioned"},
]


@pytest.mark.parametrize("options", EXACT_MODES, ids=str)
def test_known_answers(spark, data, trips, uber, taxi_zones, options):
    fares = sg.aggregate(trips, taxi_zones, {"fare_amount": "sum"}, predicate="within", **options)
    rows = fares.drop("geometry").collect()
    assert len(rows) == 263
    assert sum(row["count"] for row in rows) == 39_846
    assert sum(row.fare_amount_sum or 0 for row in rows) == pytest.approx(449_598.04, abs=0.005)
    assert [row["count"] for row in rows if row.zone == "East Village"] == [1152]

    by_zone = dict(sg.join(uber, taxi_zones, "within", **options).groupBy("zone").count().collect())
    assert (sum(by_zone.values()), by_zone["Midtown Center"]) == (554_490, 26_348)

    cities = sg.read(spark, data / "world/cities1000.parquet")
    countries = sg.read(spark, data / "world/countries_ne50m.parquet")
    assert sg.join(countries, cities, "contains", **options).count() == 165_677


@pytest.mark.parametrize("options", EXACT_MODES, ids=str)
def test_zones_in_state_plane_feet_give_the_same_fares(spark, data, trips, options, caplog):
    zones = sg.read(spark, data / "nyc/taxi_zones_2263/taxi_zones.shp")
    with caplog.at_level("INFO", "sparkgeo"):
        joined = sg.join(trips, zones, "within", **options)
    count, fares = joined.agg(F.count("*"), F.sum("fare_amount")).first()
    assert (count, round(fares, 2)) == (39_846, 449_598.04)
    assert "transforming the left side from OGC:CRS84 to EPSG:2263" in caplog.text


def test_approximate_h3_errs_rarely_and_only_within_its_bound(data, uber, taxi_zones):
    options = {"mode": "approximate", "resolution": 12}
    places = uber.groupBy("lon", "lat").count().cache()
    exact, rough = (
        set(
            sg.join(places, taxi_zones, "within", **o)
            .select("lon", "lat", "count", "OBJECTID")
            .collect()
        )
        for o in ({}, options)
    )
    wrong = np.array(list({row[:3] for row in exact ^ rough}))
    assert 0 < wrong[:, 2].sum() < 0.04 * 564_516

    bound = sg.explain(uber, taxi_zones, "within", **options).error_bound_m
    borders = geopandas.read_parquet(data / "nyc/taxi_zones.parquet").to_crs(32618).boundary
    moved = Transformer.from_crs(4326, 32618, always_xy=True).transform(*wrong.T[:2])
    _, distances = borders.sindex.nearest(shapely.points(*moved), return_distance=True)
    assert distances.max() <= bound < 13


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("file", "columns", "where", "crs"),
    [
        (
            "world/cities1000.parquet",
            ["longitude", "latitude"],
            [("countrycode", "=", "GB")],
            27700,
        ),
        ("nyc/uber_pickups_2014_04.parquet", ["lon", "lat"], [("base", "=", "B02512")], 32618),
    ],
)
def test_local_points_meet_world_polygons(
    spark, data, tmp_path, file, columns, where, crs, strategy
):
    lon, lat = (c.to_numpy() for c in pq.read_table(data / file, columns=columns, filters=where))
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    pq.write_table(pa.table({"l": np.arange(len(x)), "x": x, "y": y}), tmp_path / "p.parquet")
    zones = geopandas.read_parquet(data / "world/time_zones_ne10m.parquet")
    zone, point = shapely.STRtree(shapely.points(lon, lat)).query(zones.geometry, "contains")
    joined = sg.join(
        sg.read(spark, tmp_path / "p.parquet", crs=crs),
        sg.read(spark, data / "world/time_zones_ne10m.parquet"),
        "within",
        strategy=strategy,
    )
    assert len(point) > 4000
    assert oracle.ordered(joined.select("l", "name").collect()) == oracle.ordered(
        zip(point, zones.name[zone], strict=True)
    )


def test_left_on_wins_over_the_marked_geometry(trips, taxi_zones):
    dropoff = ("dropoff_longitude", "dropoff_latitude")
    both = trips.transform(sg.join, taxi_zones, "within").transform(
        sg.join, taxi_zones, "within", left_on=dropoff
    )
    same = F.sum((F.col("OBJECTID") == F.col("OBJECTID_right")).cast("int"))
    assert tuple(both.agg(F.count("*"), same).first()) == (39_716, 2913)


def test_each_vertex_gets_one_zip_area_under_any_partitioning(spark, data):
    path = data / "us/zcta_2010_ca.parquet"
    areas = geopandas.read_parquet(path).sort_values("ZCTA5CE10", ignore_index=True)
    vertices = shapely.points(np.vstack([shapely.get_coordinates(areas.geometry)[::1500], [0, 0]]))
    area, vertex = shapely.STRtree(vertices).query(areas.geometry, "intersects")
    expected = {len(vertices) - 1: None} | dict(
        zip(vertex[::-1], areas.ZCTA5CE10[area[::-1]], strict=True)
    )
    assert len(vertex) > 1.3 * len(vertices)

    points, zones = frame(spark, vertices), sg.read(spark, path)
    for left, right, strategy in [
        (points, zones, "auto"),
        (points.repartition(5), zones.repartition(3), "auto"),
        (points, zones, "partitioned"),
    ]:
        tagged = sg.tag(left, right, columns=["ZCTA5CE10"], strategy=strategy)
        assert oracle.ordered(tagged.select("id", "ZCTA5CE10").collect()) == oracle.ordered(
            expected.items()
        )


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("left", "right", "predicate"),
    [
        ("world/rivers_ne10m.parquet", "world/countries_ne50m.parquet", "crosses"),
        ("helsinki/roads.parquet", "helsinki/buildings.parquet", "intersects"),
        ("helsinki/buildings.parquet", "helsinki/buildings.parquet", "touches"),
        (
            "world/railroads_north_america_ne10m.parquet",
            "world/countries_ne10m_unsplit.parquet",
            "within",
        ),
    ],
)
def test_real_lines_and_polygons_agree_with_geos(spark, data, left, right, predicate, strategy):
    a, b = (oracle.repaired(geopandas.read_parquet(data / file).geometry) for file in (left, right))
    found = shapely.STRtree(b).query(a, predicate)
    joined = sg.join(
        sg.read(spark, data / left), sg.read(spark, data / right), predicate, strategy=strategy
    )
    assert joined.count() == found.shape[1] > 50
