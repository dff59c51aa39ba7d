"""Covers, chips, the curve and derived columns, against h3 and Shapely."""

import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer

from sparkgeo import InputError
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.native import Native
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import move_box
from sparkgeo.geometry.wkb_types import types_in
from sparkgeo.grids.chips import cut_chips
from sparkgeo.grids.choice import grid_of_column
from sparkgeo.grids.cover import covers
from sparkgeo.grids.h3 import H3Grid
from sparkgeo.grids.qr import QRGrid
from sparkgeo.kernels.box_tree import hilbert_keys
from sparkgeo.operators.derive import Derive
from sparkgeo.planner.windows import meeting_any, windows_around
from tests import oracle
from tests.oracle import as_wkb

CRS = "OGC:CRS84"
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def cover_of(shape, grid):
    [(_, cover)] = covers(Layer.from_wkb(as_wkb([shape])), grid)
    return cover


def cells_of(xy, grid):
    if isinstance(grid, H3Grid):
        return np.array([h3.latlng_to_cell(y, x, grid.resolution) for x, y in xy])
    column, row = np.floor(xy / grid.cell_size).astype(np.int64).T
    return column * 2**32 + row + 2**31


def check_cover(shape, grid, random):
    cover = cover_of(shape, grid)
    west, south, east, north = shape.bounds
    rim = shapely.get_coordinates(shapely.segmentize(shape, max(shape.length, 1e-9) / 500))
    spread = rim + random.normal(0, grid.widths(np.zeros(1))[1] / 20, rim.shape)
    xy = np.vstack([rim, spread, random.uniform([west, south], [east, north], (700, 2))])
    xy = xy[(np.abs(xy) <= [180, 90]).all(axis=1)]
    cells, points = cells_of(xy, grid), shapely.points(xy)
    assert len(set(cover.cells)) == len(cover.cells)
    assert set(cells[shapely.intersects(shape, points)]) <= set(cover.cells)
    assert shapely.contains(shape, points[np.isin(cells, cover.cells[cover.is_core])]).all()
    return cover


@given(seeds, st.sampled_from([H3Grid(1, CRS), H3Grid(3, CRS), QRGrid(0.5, CRS), QRGrid(0.3, CRS)]))
def test_a_cover_holds_every_point_s_cell_and_cores_lie_inside(random, grid):
    shift = [random.choice([-178, -20, 158]), random.choice([-88, 0, 68])]
    shape = random.choice(oracle.repaired(oracle.any_shapes(random, 12))[2:])
    if shape is not None and not shape.is_empty:
        check_cover(shapely.transform(shape, lambda xy: xy + shift), grid, random)


@pytest.mark.parametrize("resolution", [0, 2])
@pytest.mark.parametrize("box", [(-180, -90, 180, 90), (-180, 80, 180, 90), (-170, -5, 170, 5)])
def test_covers_of_the_world_a_polar_cap_and_a_wide_box(box, resolution):
    cover = check_cover(shapely.box(*box), H3Grid(resolution, CRS), np.random.default_rng(0))
    assert box[1] > -90 or len(cover.cells) == h3.get_num_cells(resolution)


@pytest.mark.parametrize("resolution", [5, 9, 15])
def test_a_cover_is_as_tight_as_h3_s_own_even_around_a_pentagon(resolution):
    if not hasattr(h3, "h3shape_to_cells_experimental"):
        pytest.skip("the oracle came with h3 4.2")
    lat, lon = h3.cell_to_latlng(h3.get_pentagons(resolution)[3])
    disc = shapely.Point(lon, lat).buffer(h3.average_hexagon_edge_length(resolution) / 6)
    cover = check_cover(disc, H3Grid(resolution, CRS), np.random.default_rng(1))
    touched, inside = (
        set(h3.h3shape_to_cells_experimental(h3.geo_to_h3shape(disc), resolution, mode))
        for mode in ("overlap", "full")
    )
    assert len(set(cover.cells) ^ touched) <= 0.01 * len(touched)
    assert len(set(cover.cells[cover.is_core]) ^ inside) <= 0.01 * len(inside)


def test_a_box_on_the_grid_s_lines_has_only_the_cells_of_its_points():
    cover = cover_of(shapely.box(0, 0, 2, 1.5), QRGrid(0.5, None))
    assert (len(cover.cells), cover.is_core.sum()) == (5 * 4, 2)


def test_too_fine_a_grid_is_refused_with_one_that_works():
    with pytest.raises(InputError, match="the limit is 4,000,000. Use h3=6 or coarser"):
        cover_of(shapely.box(-20, -35, 50, 37), H3Grid(15, CRS))


@pytest.mark.parametrize("grid", [H3Grid(3, CRS), QRGrid(0.7, CRS)], ids=str)
def test_chips_add_up_to_their_shape(grid):
    zones = np.append(oracle.zones(np.random.default_rng(3), 4), shapely.box(175, 0, 180, 5))
    zones = shapely.set_precision(zones, 0)
    [(_, cover)] = covers(Layer.from_wkb(as_wkb(zones)), grid)
    areas = np.bincount(cover.rows, shapely.area(cut_chips(zones, cover, grid)))
    assert areas == pytest.approx(shapely.area(zones), rel=1e-9)


def test_the_curve_steps_from_each_square_to_a_neighbour():
    x, y = (axis.ravel() + 0.5 for axis in np.meshgrid(np.arange(64.0), np.arange(64.0)))
    keys = hilbert_keys(x, y, (0.0, 0.0, 64.0), 6)
    assert sorted(keys) == list(range(4096))
    order = np.argsort(keys)
    assert set(np.abs(np.diff(x[order])) + np.abs(np.diff(y[order]))) == {1}


def test_derived_columns_of_odd_rows():
    bow_tie = "POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))"
    column = as_wkb(oracle.from_wkt([bow_tie, None, "POINT EMPTY", "POINT Z (5 6 7)"]))
    box, cells = Derive(GeometryReader("g"), "bbox", (QRGrid(4, None),), points=False)(column)
    assert [b and str(list(b.values())) for b in box.to_pylist()] == [
        "[0.0, 0.0, 2.0, 2.0]", None, "[nan, nan, nan, nan]", "[5.0, 6.0, 5.0, 6.0]",
    ]  # fmt: skip
    assert cells.to_pylist() == [[2**31], None, [], [2**32 + 2**31 + 1]]


@pytest.mark.parametrize("grid", [H3Grid(15, CRS), QRGrid(1e-5, CRS), QRGrid(2500.0, CRS)], ids=str)
def test_a_cell_column_s_name_gives_its_grid_back(grid):
    assert grid_of_column(grid.column, CRS) == grid


def test_native_encoding_takes_one_type():
    wkb = as_wkb(oracle.from_wkt(["LINESTRING (0 1, 2 3)", None, "MULTILINESTRING EMPTY"]))
    assert Native.holding(types_in(wkb), "g").encode(wkb).to_pylist() == [
        [[{"x": 0, "y": 1}, {"x": 2, "y": 3}]], None, [],
    ]  # fmt: skip
    assert Native("point", False).encode(pa.array([None], pa.binary())).to_pylist() == [None]
    with pytest.raises(InputError, match="has Point, Polygon"):
        Native.holding({1, 3}, "g")


@given(seeds, st.sampled_from([27700, 3857, 3413, 32660]))
def test_a_moved_box_holds_all_of_the_original(random, crs):
    corner = random.uniform(-1e6, 1e6, 2)
    box = np.append(corner, corner + 10 ** random.uniform(1, 6, 2))
    xy = random.uniform(box[:2], box[2:], (500, 2))
    moved = move_box(box, f"EPSG:{crs}", CRS)
    lon_lat = np.column_stack(Transformer.from_crs(crs, CRS, always_xy=True).transform(*xy.T))
    assert moved is None or ((moved[:2] <= lon_lat) & (lon_lat <= moved[2:])).all()


def test_windows_hold_every_box_and_skip_the_gaps():
    random = np.random.default_rng(2)
    corners = random.random((5000, 2)) + random.choice([0, 50], (5000, 1))
    boxes = np.hstack([corners, corners + 0.01])
    windows = windows_around(boxes, None, None)
    assert len(windows) <= 256
    assert shapely.covers(shapely.box(*windows.T)[:, None], shapely.box(*boxes.T)).any(axis=0).all()
    assert not meeting_any(np.array([[0.0, 50, 1, 51]]), windows).any()
