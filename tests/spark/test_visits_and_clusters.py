import datetime

import numpy as np
import pytest
import shapely

import sparkgeo as sg
from tests.spark.support import STRATEGIES, frame
from tests.test_distances import GEOD, ground_distances
from tests.test_visits_and_density import dbscan, same_partition, stays_by_loop


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.slow
def test_real_buses_stay_in_overlapping_zones(spark, data, strategy):
    buses = sg.read(spark, data / "tracks/liverpool_bus_route14.csv")
    rows = buses.collect()
    places = shapely.points([(row.longitude, row.latitude) for row in rows])
    zones = shapely.buffer(places[:150:10], 0.006)
    inside = shapely.within(places[:, None], zones)
    fixes = [
        (row.vehicle_id, row.timestamp, zone)
        for row, own in zip(rows, inside, strict=True)
        for zone in np.flatnonzero(own).tolist() or [None]
    ]
    expected = stays_by_loop(fixes, datetime.timedelta(seconds=45))
    options = {"max_gap": "45 seconds", "predicate": "within", "strategy": strategy}
    found = sg.visits(
        buses, frame(spark, zones, "stop"), by="vehicle_id", time="timestamp", **options
    )
    assert found.columns == ["vehicle_id", "stop", "entered", "exited", "dwell_s", "fixes"]
    stays = found.collect()
    assert (
        len(expected) > 50
        and sorted(((*row[:4], row.fixes) for row in stays), key=repr) == expected
    )
    assert all(row.dwell_s == (row.exited - row.entered).total_seconds() for row in stays)


@pytest.mark.parametrize(
    "time", ["id * 86400", "date_add('2024-01-01', int(id))", "timestamp_seconds(id * 86400)"]
)
def test_any_kind_of_time_gives_seconds(spark, time):
    fixes = (
        frame(spark, [shapely.Point(1, 1)] * 6)
        .where("id != 3")
        .selectExpr("*", f"{time} at", "7 van")
    )
    found = sg.visits(
        fixes, frame(spark, [shapely.box(0, 0, 2, 2)]), by="van", time="at", max_gap="1 day"
    )
    assert sorted(found.select("dwell_s", "fixes").collect()) == [(86_400, 2), (172_800, 3)]


def test_clusters_are_the_same_under_any_partitioning(spark):
    random = np.random.default_rng(2)
    steps = random.normal(0, 300, (2, 500)) + random.choice([-900, 0, 900], (2, 500))
    lon, lat, _ = GEOD.fwd(
        np.full(500, 180), np.full(500, 60), np.degrees(np.arctan2(*steps)), np.hypot(*steps)
    )
    xy = np.vstack([np.column_stack([lon, lat]), [[10, 10]] * 50])
    is_core, labels = dbscan(ground_distances(xy, xy), 110, 4)
    points, answers = frame(spark, [*shapely.points(xy), None]), []
    for options in ({}, {"strategy": "partitioned", "partitions": 5}):
        found = sg.cluster(points, distance=110, unit="m", min_points=4, **options)
        answers.append(
            [tuple(row) for row in found.orderBy("id").select("cluster", "is_core").collect()]
        )
    assert answers[0] == answers[1] and answers[0].pop() == (None, False)
    numbers, flags = zip(*answers[0], strict=True)
    assert list(flags) == is_core.tolist() and same_partition(numbers, labels)
    assert set(numbers) == {None, *range(labels.max() + 1)} and labels.max() > 5


def test_bad_options_are_named(spark):
    lines = frame(spark, ["LINESTRING (0 0, 1 1)"])
    for call, message in [
        (lambda: sg.cluster(lines, distance=1, unit="crs"), "takes points"),
        (lambda: sg.cluster(lines, distance=1), "needs a unit"),
        (lambda: sg.visits(lines, lines, by="id", time="id", max_gap="soon"), "not a duration"),
        (lambda: sg.visits(lines, lines, by="id", time="geometry"), "Cast it to a timestamp"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            call()
