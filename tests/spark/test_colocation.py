"""Joins of two tables that are sorted by place, which need no shuffle."""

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


@pytest.mark.parametrize(("distance", "how"), [(0, "inner"), (0, "full"), (0.7, "left")])
def test_sorted_tables_join_in_place(tables, capsys, distance, how):
    near = {"predicate": "dwithin", "distance": distance, "unit": "crs"} if distance else {}
    assert "no shuffle" in sg.explain(*tables, how=how, **near, **OPTIONS).routing
    joined = sg.join(*tables, how=how, **near, **OPTIONS)
    holds = distances_as_written_or_on_the_map(POINTS, LOTS) <= distance
    assert pairs(joined) == oracle.rows_of(holds, how)
    joined.explain()
    assert how != "inner" or "Exchange" not in capsys.readouterr().out


def test_a_point_s_stored_box_holds_it_to_a_float_s_digits(tables):
    rows = tables[0].orderBy("l").limit(len(PLACES)).select("bbox.*").collect()
    margins = (np.array(rows) - np.tile(PLACES, 2)) * [-1, -1, 1, 1]
    assert 0 <= margins.min() < margins.max() < 2**-16
    assert (np.float32(rows) == np.array(rows)).all()
