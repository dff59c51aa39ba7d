"""Every way that rows can travel through the real planner and operators, against brute force.

The default suite has each pair of choices at least once. The slow suite has every combination of
feed, strategy, call and mode.
"""

import contextlib
import logging
import re
from itertools import combinations, product
from random import Random
from typing import NamedTuple

import geopandas
import h3.api.basic_int as h3
import numpy as np
import pytest
import shapely

import sparkgeo as sg
from sparkgeo.planner import masks, sizes
from sparkgeo.spark.session import has_arrow_functions
from tests import oracle
from tests.spark.support import CRS84, pairs, without_arrow_functions
from tests.test_distances import assert_same_neighbours, flat_distances, ranked

RANDOM = np.random.default_rng(3)
AREAS = [zone for zone in oracle.zones(RANDOM) if shapely.get_num_coordinates(zone) < 100]
PILE = [shapely.Point(32, 30)] * 60
SHAPES = {
    "zones": np.array(
        [*AREAS, AREAS[0], shapely.box(22, 22, 44, 44), None, shapely.box(60, 60, 61, 61)]
    ),
    "points": np.array([*oracle.hard_points(RANDOM, AREAS, 15), *PILE, None]),
    "shapes": shapely.transform(oracle.any_shapes(RANDOM, 120), lambda xy: xy * 1.5 + 12),
}
RESOLUTION, CELL_SIZE = 3, 0.5
GRIDS = {"h3": {"resolution": RESOLUTION}, "qr": {"cell_size": CELL_SIZE}}

# What the plan must say of a side that is fed so.
FEEDS = {
    "files": "tasks read .* Parquet files$",
    "filtered": "tasks read .* pushed down: keep",
    "masked": "tasks read .* masked by Spark",
    "driver": "tasks read .* from the driver",
    "scalar": "Spark computes",
    "mapInArrow": "Spark computes",
    "cells": "stored cells|tasks read",
    "chain": "tasks read .* 1 earlier join in the same pass",
}


class Route(NamedTuple):
    feed: str
    strategy: str
    # The side that the zones are on. They are the smaller, and so are indexed.
    indexed: str
    call: str
    mode: str
    grid: str
    features: str
    zones: str

    def __str__(self):
        return "-".join(self)

    @property
    def has_grid(self):
        return self.mode in ("hybrid", "approximate")

    @property
    def exists(self):
        partitioned = self.strategy == "partitioned"
        needs_points = self.mode == "approximate" or (partitioned and self.call == "tag")
        return (
            (self.indexed == "right" or self.call in oracle.HOWS)
            and (self.mode == "auto" or self.call != "nearest")
            and self.has_grid == (self.grid in GRIDS)
            and (self.features == "points" or not (needs_points or self.feed == "cells"))
            and (self.feed != "cells" or (self.has_grid and not partitioned))
        )


CHOICES = Route(
    feed=FEEDS,
    strategy=["broadcast", "partitioned"],
    indexed=["right", "left"],
    call=[*oracle.HOWS, "tag", "aggregate", "nearest"],
    mode=["auto", "exact", "hybrid", "approximate"],
    grid=["adaptive", *GRIDS],
    features=["points", "shapes"],
    zones=["zones_in_files", "zones_fed_alike"],
)


def covering_pairs(routes):
    """Return few routes that still have each pair of choices. Ties go to the earlier."""
    met = {route: set(combinations(enumerate(route), 2)) for route in routes}
    missing, chosen = set().union(*met.values()), []
    while missing:
        chosen.append(max(routes, key=lambda route: len(met[route] & missing)))
        missing -= met[chosen[-1]]
    return chosen


def table_of_routes():
    routes = [route for route in map(Route._make, product(*CHOICES)) if route.exists]
    Random(0).shuffle(routes)
    # The cheaper routes win ties.
    routes.sort(key=lambda r: (r.strategy == "partitioned", r.zones == "zones_fed_alike"))
    quick = covering_pairs(routes)
    Random(0).shuffle(routes)
    others = {route[:5]: route for route in routes}
    for route in quick:
        others.pop(route[:5], None)
    return [*quick, *(pytest.param(r, marks=pytest.mark.slow) for r in sorted(others.values()))]


@pytest.fixture(scope="module")
def fed(spark, tmp_path_factory):
    """Return a function that gives the same numbered shapes by any feed."""
    folder, made = tmp_path_factory.mktemp("routes"), {}
    world = geopandas.GeoDataFrame({"world": [1]}, geometry=[shapely.box(0, 0, 80, 80)], crs=CRS84)

    def make(feed, name, number):
        shapes, path = SHAPES[name], str(folder / f"{feed}_{name}_{number}.parquet")
        table = geopandas.GeoDataFrame({number: range(len(shapes))}, geometry=shapes, crs=CRS84)
        if feed == "driver":
            return sg.from_geopandas(spark, table)
        if feed == "files":
            table.to_parquet(path, row_group_size=50)
            return sg.read(spark, path)
        if feed in ("filtered", "masked"):
            # Each row has a twin that the filter drops.
            twins = table.iloc[table.index.repeat(2)].assign(keep=[True, False] * len(table))
            twins.rename(columns={number: "n"}).to_parquet(path, index=False, row_group_size=50)
            keep = "keep" if feed == "filtered" else "xxhash64(keep) = xxhash64(true)"
            rows = spark.read.parquet(path).where(keep).withColumnRenamed("n", number)
            return sg.with_geometry(rows, "geometry", crs=CRS84)
        files = get("files", name, number)
        if feed == "cells":
            sg.write(files, path, h3=RESOLUTION, cell_size=CELL_SIZE)
            return sg.read(spark, path)
        if feed == "chain":
            tagged = sg.tag(files, sg.from_geopandas(spark, world))
            return tagged.where("world = 1 or world is null").drop("world")
        return files.localCheckpoint()

    def get(*key):
        if key not in made:
            made[key] = make(*key)
        return made[key]

    return get


def as_tested(route):
    """Return the features, or in approximate mode the centres of their cells."""
    features = SHAPES[route.features]
    if route.mode != "approximate":
        return features
    xy = shapely.get_coordinates(features)
    centres = (np.floor(xy / CELL_SIZE) + 0.5) * CELL_SIZE
    if route.grid == "h3":
        centres = [h3.cell_to_latlng(h3.latlng_to_cell(y, x, RESOLUTION))[::-1] for x, y in xy]
    return np.append(shapely.points(centres), None)


def check_join(route, features, zones, options):
    sides, shapes, predicate = (features, zones), (as_tested(route), SHAPES["zones"]), "covered_by"
    if route.indexed == "left":
        sides, shapes, predicate = sides[::-1], shapes[::-1], "covers"
    joined = sg.join(*sides, predicate, how=route.call, **options)
    expected = oracle.brute_force(*shapes, predicate, route.call)
    assert expected and pairs(joined) == expected
    if route.call == "inner":
        sg.explain(*sides, predicate, **options)
    return joined


def check_tag(route, features, zones, options):
    tagged = sg.tag(features, zones, predicate="covered_by", **options)
    every = oracle.brute_force(as_tested(route), SHAPES["zones"], "covered_by", "left")
    assert pairs(tagged) == sorted(dict(reversed(every)).items()) != every
    return tagged


def check_aggregate(route, features, zones, options):
    totals = sg.aggregate(features, zones, {"l": "sum"}, predicate="covered_by", **options)
    every = oracle.brute_force(as_tested(route), SHAPES["zones"], "covered_by")
    members = ([i for i, j in every if j == zone] for zone in range(len(SHAPES["zones"])))
    assert oracle.ordered(totals.select("r", "count", "l_sum").collect()) == [
        (zone, len(own), sum(own) if own else None) for zone, own in enumerate(members)
    ]
    return totals


def check_nearest(route, features, zones, options):
    found = sg.nearest(features, zones, 2, unit="crs", **options)
    rows = oracle.ordered(found.select("l", "r", "distance", "rank").collect())
    assert_same_neighbours(rows, ranked(flat_distances(as_tested(route), SHAPES["zones"]), 2))
    return found


CHECKS = {"tag": check_tag, "aggregate": check_aggregate, "nearest": check_nearest}


@pytest.mark.parametrize("route", table_of_routes(), ids=str)
def test_every_route_gives_the_same_rows(spark, fed, route, monkeypatch, caplog, capsys):
    monkeypatch.setattr(masks, "FEWEST_ROWS", 0)
    if route.indexed == "left":
        # Otherwise a right side as small as ours is indexed with no look at the left.
        monkeypatch.setattr(sizes, "_SMALL", 0)
    streamed = "left" if route.indexed == "right" else "right"
    zone_feed = route.feed if route.zones == "zones_fed_alike" else "files"
    features = fed(route.feed, route.features, streamed[0])
    zones = fed(zone_feed, "zones", route.indexed[0])
    options = {"strategy": route.strategy, "partitions": 3, **GRIDS.get(route.grid, {})}
    options |= {} if route.call == "nearest" else {"mode": route.mode}

    old_spark = without_arrow_functions if route.feed == "mapInArrow" else contextlib.nullcontext
    caplog.clear()
    with old_spark(), caplog.at_level(logging.DEBUG, "sparkgeo"):
        result = CHECKS.get(route.call, check_join)(route, features, zones, options)

    # Every call logs the plan that it runs, and `sg.explain` must give that very plan.
    plan, *explained = (record.plan for record in caplog.records if hasattr(record, "plan"))
    assert explained == [plan] * (route.call == "inner")
    assert (plan.strategy, plan.indexed_side) == (route.strategy, route.indexed)
    assert re.search(FEEDS[route.feed], getattr(plan, streamed))
    assert re.search(FEEDS[zone_feed], getattr(plan, route.indexed))
    assert bool(plan.stored_cells) == (route.feed == "cells")
    assert plan.mode == (route.mode if route.mode != "auto" else plan.mode)
    assert not route.has_grid or route.grid in plan.grid.lower()
    if route.feed in ("scalar", "mapInArrow") and route.call in ("inner", "tag", "nearest"):
        result.explain()
        by_function = route[:2] == ("scalar", "broadcast") and has_arrow_functions(spark)
        assert ("EvalPython sparkgeo" in capsys.readouterr().out.replace("[", "")) == by_function
