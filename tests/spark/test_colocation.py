"""Partitioned joins that spare the shuffle: of sorted tables, and through a runtime filter."""

import numpy as np
import pytest
import shapely

import sparkgeo as sg
from sparkgeo.partition import layout
from tests import oracle
from tests.spark.support import frame, pairs
from tests.test_distances import distances_as_written_or_on_the_map

RANDOM = np.random.default_rng(1)
PLACES = np.vstack([RANDOM.uniform([150, 0], [182, 30], (700, 2)), [[160, 9]] * 200])
POINTS = np.array([*shapely.points(PLACES), None])
LOTS = np.array([*shapely.buffer(shapely.points(PLACES[:701:2] + 0.1), 0.6, quad_segs=1), None])
OPTIONS = {"strategy": "partitioned", "partitions": 6}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_FEWEST_GROUP_ROWS", 10)
        for name, shapes in (("l", POINTS), ("r", LOTS)):
            sg.write(frame(spark, shapes, name), folder / name, cluster=True)
    return sg.read(spark, folder / "l"), sg.read(spark, folder / "r")


@pytest.mark.parametrize(
    ("distance", "how"), [(0, "inner"), (0, "full"), (0.7, "left"), (0.01, "right")]
)
def test_sorted_tables_join_in_place(tables, capsys, distance, how):
    near = {"predicate": "dwithin", "distance": distance, "unit": "crs"} if distance else {}
    assert "no shuffle" in sg.explain(*tables, how=how, **near, **OPTIONS).routing
    joined = sg.join(*tables, how=how, **near, **OPTIONS)
    holds = distances_as_written_or_on_the_map(POINTS, LOTS) <= distance
    assert pairs(joined) == oracle.rows_of(holds, how)
    joined.explain()
    assert how != "inner" or "Exchange" not in capsys.readouterr().out


def test_sorted_tables_are_totalled_in_place(tables):
    totals = sg.aggregate(*tables, **OPTIONS).orderBy("r").select("count").collect()
    holds = distances_as_written_or_on_the_map(POINTS, LOTS) == 0
    assert [row[0] for row in totals] == holds.sum(axis=0).tolist()


@pytest.mark.parametrize("how", ["right", "left"])
def test_points_far_from_every_shape_skip_the_shuffle_unless_they_are_kept(spark, tmp_path, how):
    lots = shapely.buffer(shapely.points(PLACES[:701:20] + 0.01), 0.1, quad_segs=1)
    for name, shapes in (("l", POINTS), ("r", lots)):
        frame(spark, shapes, name).write.parquet(str(tmp_path / name))
    sides = [sg.read(spark, tmp_path / name) for name in "lr"]
    assert ("runtime filter" in sg.explain(*sides, how=how, **OPTIONS).routing) == (how == "right")
    holds = distances_as_written_or_on_the_map(POINTS, lots) == 0
    assert pairs(sg.join(*sides, how=how, **OPTIONS)) == oracle.rows_of(holds, how)


def test_a_point_s_stored_box_holds_it_to_a_float_s_digits(tables):
    rows = tables[0].orderBy("l").limit(len(PLACES)).select("bbox.*").collect()
    margins = (np.array(rows) - np.tile(PLACES, 2)) * [-1, -1, 1, 1]
    assert 0 <= margins.min() < margins.max() < 2**-16
    assert (np.float32(rows) == np.array(rows)).all()
