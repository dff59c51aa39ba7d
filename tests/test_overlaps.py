"""The pieces of an overlay, where the sides meet in other coordinates than the left's."""

import numpy as np
import pytest
import shapely
from shapely import box

from sparkgeo.geometry.clipping import clipped
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.overlap import ERASER, PIECE, Overlaps
from sparkgeo.matching.pairs import Pairs
from tests.matches import Input
from tests.test_reprojection import project

TROPICS = box(179, 0, 185, 15)
CIRCLE = shapely.Polygon([(x / 100, -75) for x in range(-18_000, 18_000)])


@pytest.mark.parametrize("probe_is_left", [True, False])
@pytest.mark.parametrize(
    ("left", "crs", "right", "right_there"),
    [
        (box(6e5, 1e6, 12e5, 2e6), 32660, TROPICS, project(TROPICS.segmentize(0.01), 4326, 32660)),
        (box(-2e6, -2e6, 2e6, 2e6), 3031, box(-180, -90, 180, -75), project(CIRCLE, 4326, 3031)),
        (box(19e6, 0, 21e6, 1e6), 3857, TROPICS, box(19_926_188.85, 0, 20_594_105.8, 2e6)),
        (box(170, 1, 200, 4), 4326, box(-178, 0, 179, 3), box(179, 0, 182, 3)),
    ],
    ids=["antimeridian", "pole", "past the edge", "to 360"],
)
def test_pieces_are_whole_and_where_the_left_is_drawn(left, crs, right, right_there, probe_is_left):
    sides = [
        Input.of("left", [left], f"EPSG:{crs}"),
        Input.of("right", [right], "EPSG:4326"),
    ]
    probe, indexed = sides if probe_is_left else sides[::-1]
    rows = index_rows(indexed.rows, indexed.columns)
    overlaps = Overlaps(rows, indexed.columns, probe.columns, probe_is_left)
    found = overlaps.columns([PIECE, ERASER], probe.rows, Pairs(*np.zeros((2, 1), np.int64)))
    piece, eraser = (shapely.from_wkb(found[name][0].as_py()) for name in (PIECE, ERASER))
    for got, expected in ((piece, left & right_there), (left - eraser, left - right_there)):
        assert (got ^ expected).area < 1e-5 * expected.area
        assert len(shapely.get_rings(shapely.get_parts(got))) == len(
            shapely.get_rings(shapely.get_parts(expected))
        )


def test_a_clip_from_nearby_edges_is_the_whole_overlay_s():
    random, angles = np.random.default_rng(1), np.linspace(0, 2 * np.pi, 12_000, endpoint=False)
    reach = 10 + np.sin(40 * angles) + random.uniform(0, 0.1, len(angles))
    shore = np.column_stack([reach * np.cos(angles), reach * np.sin(angles)])
    island = shapely.Polygon(shore, [shapely.box(-5, -5, 5, 5).exterior])
    corners = np.vstack([random.uniform(-12, 11, (60, 2)), (4, 5), (4, 4), shore[0]])
    frames = shapely.box(*corners.T, *(corners + 1).T)
    found = clipped(np.full(len(frames), island), frames)
    expected = shapely.intersection(island, frames)
    assert shapely.is_valid(found).all() and 0 < shapely.is_empty(expected).sum() < 50
    assert shapely.area(shapely.symmetric_difference(found, expected)).max() < 1e-12
