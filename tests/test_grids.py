import h3.api.basic_int as h3
import numpy as np
import pytest
import shapely
from pyproj import Geod

from sparkgeo import InputError
from sparkgeo.geometry.layer import Points
from sparkgeo.grids.base import NO_CELL
from sparkgeo.grids.h3 import H3Grid
from sparkgeo.grids.qr import QRGrid
from tests import oracle
from tests.matches import matches

CRS = "OGC:CRS84"


def anywhere(count):
    random = np.random.default_rng(0)
    return Points(
        random.uniform(-180, 180, count), np.degrees(np.arcsin(random.uniform(-1, 1, count)))
    )


def test_h3_cells_match_the_published_ones(conformance):
    files = sorted((conformance / "h3").glob("rand*.txt"))
    assert files
    for file in files:
        cells, lat, lon = np.loadtxt(file, dtype=str).T
        points = Points((lon.astype(float) + 180) % 360 - 180, lat.astype(float))
        assert H3Grid(int(file.name[4:6]), CRS).cells(points).tolist() == [
            int(c, 16) for c in cells
        ]


@pytest.mark.parametrize(
    "grid", [H3Grid(0, CRS), H3Grid(5, CRS), H3Grid(12, CRS), QRGrid(0.01, CRS)], ids=str
)
def test_no_point_is_farther_from_its_centre_than_the_stated_reach(grid):
    points = anywhere(100_000)
    moved = Geod(ellps="WGS84").inv(*points, *grid.snap(points))[2]
    assert 0.85 * grid.reach_m(points) < moved.max() <= grid.reach_m(points)


def test_reach_in_a_projection_is_ground_distance():
    equator, north = Points(np.zeros(1), np.zeros(1)), Points(np.zeros(1), np.array([8.4e6]))
    assert QRGrid(100, "EPSG:3857").reach_m(equator) == pytest.approx(71, abs=1)
    assert QRGrid(100, "EPSG:6933").reach_m(north._replace(y=np.array([7e6]))) > 140


def test_points_off_the_globe_have_no_cell():
    points = Points(np.array([-736.0, np.nan, 0]), np.array([40.0, 1, 91]))
    assert H3Grid(9, CRS).cells(points).tolist() == [NO_CELL] * 3


@pytest.mark.parametrize(
    "plan", [{}, {"index": "left"}, {"partitions": 5}, {"index": "left", "partitions": 5}]
)
@pytest.mark.parametrize("option", [{"resolution": 3}, {"cell_size": 0.7}])
def test_approximate_mode_follows_the_cell_centre(option, plan):
    random = np.random.default_rng(5)
    zones, xy = oracle.zones(random), random.uniform(14, 50, (1500, 2))
    if "resolution" in option:
        centres = [h3.cell_to_latlng(h3.latlng_to_cell(y, x, 3))[::-1] for x, y in xy]
    else:
        centres = (np.floor(xy / 0.7) + 0.5) * 0.7
    rows = matches(
        shapely.points(xy), zones, "within", crs=(CRS, CRS), mode="approximate", **option, **plan
    )
    assert rows == oracle.brute_force(shapely.points(centres), zones, "within")
    assert rows != oracle.brute_force(shapely.points(xy), zones, "within")


@pytest.mark.parametrize("index", ["left", "right"])
def test_approximate_mode_refuses_lines(index):
    line = shapely.LineString([(0, 0), (1, 1)])
    with pytest.raises(InputError, match="holds a LineString"):
        matches([shapely.Point(0, 0)], [line], index=index, mode="approximate")
