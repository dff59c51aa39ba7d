import logging

import numpy as np
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.cli import main
from sparkgeo.schema.geometry_type import GeometryType
from tests import oracle
from tests.spark.support import CRS84, STRATEGIES, frame, pairs, points_at
from tests.test_distances import (
    GEOD,
    assert_same_neighbours,
    flat_distances,
    ground_distances,
    ranked,
)

LEFT, RIGHT = (oracle.any_shapes(np.random.default_rng(seed), 30) for seed in (3, 4))


def neighbours(df, right="r"):
    return oracle.ordered(df.select("l", right, "distance", "rank").collect())


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("case", oracle.NEAREST_CASES, ids=lambda case: case["name"])
def test_hard_cases(spark, case, strategy):
    left, right = (frame(spark, case[side], side[0], case["crs"]) for side in ("left", "right"))
    right, name = (None, "l_right") if case["exclude_self"] else (right, "r")
    options = {"unit": case["unit"], "ties": "all", "strategy": strategy, "partitions": 5}
    rows = neighbours(sg.nearest(left, right, case["k"], **options), name)
    assert [(i, j, d and round(d, 3)) for i, j, d, _ in rows] == oracle.ordered(case["expected"])


@pytest.mark.parametrize(("how", "owner"), [("full", "l"), ("anti", "r")])
def test_each_row_may_have_its_own_distance(spark, route, how, owner):
    sides = {"l": frame(spark, LEFT, "l"), "r": frame(spark, RIGHT, "r")}
    sides[owner] = sides[owner].withColumn("reach", F.expr(f"nullif({owner} % 4, 3) * 1.5"))
    own = np.array([0, 1.5, 3, np.nan])[np.arange(30) % 4]
    holds = flat_distances(LEFT, RIGHT) <= (own[:, None] if owner == "l" else own)
    joined = sg.join(*sides.values(), "dwithin", how=how, distance="reach", unit="crs", **route)
    assert pairs(joined) == oracle.rows_of(holds, how)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_real_pickups_within_400_m(spark, trips, strategy, caplog):
    places = np.array([(-73.99, 40.73), (-73.98, 40.76), (-73.78, 40.645), (-736.5, 40.7)])
    xy = np.array(trips.select("geometry.x", "geometry.y").collect(), float)
    expected = (ground_distances(xy, places[:3]) <= 400).sum(axis=0).tolist()
    stations = frame(spark, shapely.points(places))
    options = {"predicate": "dwithin", "distance": 0.4, "unit": "km", "strategy": strategy}
    with caplog.at_level(logging.WARNING, "sparkgeo"):
        totals = sg.aggregate(trips, stations, **options).orderBy("id").collect()
    assert [row["count"] for row in totals] == [*expected, 0]
    if strategy == "broadcast":
        assert "Skipped 1 geometries out of range" in caplog.text
        report = sg.profile(trips, stations, **options)
        assert report.at_origin == (xy == 0).all(axis=1).sum() > 0
        assert report.out_of_range == (np.abs(xy) > [180, 90]).any(axis=1).sum() > 0
        near = sg.filter(trips, "POINT (-73.99 40.73)", "dwithin", distance=400, unit="m")
        assert near.count() == expected[0]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_nearest_within_a_group_and_a_limit(spark, strategy):
    left = frame(spark, LEFT, "l").withColumn("day", F.expr("int(nullif(l % 3, 2))"))
    right = frame(spark, RIGHT, "r").withColumn("day", F.expr("r % 3")).orderBy(F.desc("r"))
    days = np.arange(30) % 3
    distances = np.where((days[:, None] == days) & (days != 2), flat_distances(LEFT, RIGHT), np.nan)
    options = {"unit": "crs", "max_distance": 4, "on": "day", "strategy": strategy, "partitions": 3}
    assert_same_neighbours(
        neighbours(sg.nearest(left, right, 2, **options)), ranked(distances, 2, limit=4)
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_table_s_rows_are_each_other_s_neighbours(spark, strategy):
    xy = np.array([(179.99, 0), (179.99, 0), (-179.99, 0), (0, 89.9), (180, 89.9)])
    distances = ground_distances(xy, xy) + np.diag([np.nan] * 5)
    table = frame(spark, shapely.points(xy), "l").withColumn("noise", F.array(F.expr("uuid()")))
    found = sg.nearest(table, ties="all", strategy=strategy, partitions=2)
    assert_same_neighbours(neighbours(found, "l_right"), ranked(distances, 1, True), abs=1e-4)


def test_points_snap_to_roads_in_another_crs(spark, tmp_path):
    roads = frame(spark, ["LINESTRING (500000 5000000, 500000 6000000)"] * 2, "r", 32633)
    sg.write(frame(spark, ["POINT (15.001 50)", None], "l"), tmp_path / "gps")
    gps = sg.read(spark, tmp_path / "gps")
    snapped = sg.nearest(
        gps, roads, closest_point=True, order_by=F.desc("r"), how="inner", unit="ft"
    )
    assert snapped.columns == ["l", "geometry", "bbox", "r", "distance", "rank", "closest_point"]
    assert GeometryType.of(snapped.schema["closest_point"]).crs == CRS84
    sg.write(snapped, tmp_path / "out")
    [row] = sg.read(spark, tmp_path / "out").collect()
    assert (row.r, row.distance) == (1, pytest.approx(GEOD.inv(15.001, 50, 15, 50)[2] / 0.3048))
    assert shapely.from_wkb(bytes(row.closest_point)).coords[0] == pytest.approx((15, 50), abs=1e-7)


def test_a_point_in_a_gap_takes_the_nearest_zone(spark, route):
    zones = frame(spark, [shapely.box(0, 0, 1, 1), shapely.box(1.001, 0, 2, 1)], "r")
    dots = frame(spark, shapely.points([(x, 0.5) for x in (0.5, 1.0002, 1.0008, 2.01)]), "l")
    tagged = sg.tag(dots, zones, fallback_distance=100, unit="m", **route)
    assert pairs(tagged) == [(0, 0), (1, 0), (2, 1), (3, None)]


def test_distances_that_would_mislead_are_refused(spark):
    dots, bare = frame(spark, ["POINT (1 1)"]), frame(spark, ["POINT (1 1)"], crs=None)
    swapped = points_at(spark, 9, "37.7", "-122.4")
    for call, message in [
        (lambda: sg.join(dots, dots, "dwithin", distance=5), "needs a unit="),
        (lambda: sg.join(dots, dots, "dwithin", distance=-1, unit="m"), "cannot be negative"),
        (lambda: sg.join(dots, dots, "dwithin", distance=np.nan, unit="m"), "NaN"),
        (lambda: sg.join(dots, dots, distance=5, unit="m"), "go together"),
        (lambda: sg.join(bare, bare, "dwithin", distance=5, unit="m"), "CRS is unknown"),
        (
            lambda: sg.join(dots, dots, "dwithin", distance=5, unit="crs", right_crs=3857),
            "could mean",
        ),
        (lambda: sg.nearest(dots, dots, max_distance=5), "needs a unit="),
        (lambda: sg.nearest(dots, dots, k=0), "is not a count"),
        (lambda: sg.nearest(swapped, dots), "plainly longitude"),
        (lambda: sg.tag(dots, dots, fallback_distance=5), "needs a unit="),
    ]:
        with pytest.raises(sg.InputError, match=message):
            call()


def test_the_nearest_command(spark, data, capsys):
    cities = str(data / "world/cities1000.parquet")
    arguments = ["nearest", cities, "--where", "countrycode = 'IS'", "-k", "2", "--columns", "name"]
    assert main([*arguments, "--unit", "km", "--limit", "4"]) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert (header.split()[-3:], len(rows)) == (["name_right", "distance", "rank"], 4)


def test_a_stored_table_s_rows_are_each_other_s_neighbours(spark, tmp_path):
    sg.write(frame(spark, LEFT, "l"), tmp_path / "t", cell_size=4)
    distances = flat_distances(LEFT, LEFT) + np.diag([np.nan] * len(LEFT))
    found = sg.nearest(sg.read(spark, tmp_path / "t"), unit="crs", ties="all")
    assert_same_neighbours(neighbours(found, "l_right"), ranked(distances, 1, True))
