import numpy as np
import pyarrow as pa
import pytest
import shapely

import sparkgeo as sg
from sparkgeo import InputError
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.columns import Columns
from sparkgeo.partition.packing import Sample, map_cells
from sparkgeo.partition.routing import Route, Router
from sparkgeo.planner.sizes import Candidate, Size, choose_indexed_side
from sparkgeo.schema.names import avoid_clashes
from tests.oracle import as_wkb


def table(rows, row_bytes, hint=None):
    def measure(most):
        seen = min(rows, most)
        return Size(seen, seen * row_bytes, seen * row_bytes, row_bytes < 48, rows < most)

    return Candidate(measure, 256 << 20, hint)


@pytest.mark.parametrize(
    ("left", "right", "side", "fits"),
    [
        (table(10**9, 21), table(263, 6000), "right", True),
        (table(263, 6000), table(10**9, 21), "left", True),
        (table(263, 6000), table(1000, 21), "right", True),
        (table(1000, 21), table(10**6, 150), "left", True),
        (table(10**9, 21), table(10**6, 150), "right", True),
        (table(1769, 27_000), table(2 * 10**6, 100), "left", True),
        (table(10**9, 21), table(10**8, 150), "right", False),
    ],
)
def test_the_cheapest_side_that_fits_is_indexed(left, right, side, fits):
    assert choose_indexed_side({"right": right, "left": left})[:2] == (side, fits)


def test_known_points_are_not_measured_against_small_polygons():
    untouchable = Candidate(lambda most: pytest.fail("measured"), 1, True)
    assert choose_indexed_side({"right": untouchable, "left": table(263, 6000)}).side == "left"


def router_for(xy, partitions):
    nothing = Sample(*np.empty((3, 0)))
    cells = map_cells(Sample(*xy.T, np.ones(len(xy))), nothing, partitions, True)
    return Router(Route(cells, Columns("g", GeometryReader("g"), None), True, None, None))


@pytest.mark.parametrize("crowd", [1, 0.03, 1e-9, 0], ids=["even", "dense", "speck", "pile"])
def test_partitions_get_equal_shares_however_skewed_the_points(crowd):
    random = np.random.default_rng(9)
    xy = random.uniform(0, 100, (200_000, 2))
    xy[20_000:] = 40 + xy[20_000:] * crowd
    router = router_for(xy[::20], 16)
    routed = router.partitions(Points(*xy.T).to_wkb(), np.arange(len(xy)), 0)
    assert routed.probe.tolist() == list(range(len(xy)))
    shares = np.bincount(routed.indexed, minlength=16)
    assert shares.max() < 1.5 * np.median(shares)


def test_diagonals_and_archipelagos_go_only_where_they_touch():
    router = router_for(np.random.default_rng(10).uniform(0, 128, (50_000, 2)), 256)
    islands = shapely.MultiPolygon([shapely.box(1, 1, 2, 2), shapely.box(120, 120, 121, 121)])
    shapes = [shapely.LineString([(1, 2), (120, 126)]), islands, shapely.box(1, 1, 127, 127)]
    copies = np.bincount(router.partitions(as_wkb(shapes), np.zeros(3, int), 0).probe)
    assert copies[0] < 64
    assert copies[1] <= 4
    assert 240 < copies[2] <= 256


def test_null_rows_go_to_one_partition():
    router = router_for(np.zeros((10, 2)), 4)
    routed = router.partitions(pa.array([None, None], pa.binary()), np.arange(2), 6)
    assert (routed.probe.tolist(), routed.indexed.tolist()) == ([0, 1], [2, 2])


def test_clashing_names_never_take_another_column_s_name():
    assert avoid_clashes(["id", "ID", "id_right", "x"], ["Id"]) == [
        "id_right_right", "ID_right_right_right", "id_right", "x",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predicate": "whithin"}, "Did you mean 'within'"),
        ({"mode": "fast"}, "Choose from: auto, exact, hybrid, approximate"),
        ({"resoluton": 9}, "no option 'resoluton'. Did you mean 'resolution'"),
        ({"resolution": 16}, "from 0 to 15"),
        ({"cell_size": float("nan")}, "positive number"),
        ({"grid": "qr", "resolution": 9}, "Drop one"),
        ({"resolution": 9, "cell_size": 1}, "Drop one"),
        ({"partitions": 0}, "not a count"),
        ({"mode": "approximate", "predicate": "touches"}, "cannot answer 'touches'"),
    ],
)
def test_bad_options_name_the_way_out(options, message):
    with pytest.raises(InputError, match=message):
        sg.join(None, None, **options)


def test_each_partition_gets_a_share_of_both_sides_when_they_lie_apart():
    random = np.random.default_rng(12)
    crowd, spread = 40 + random.random((20_000, 2)), random.uniform(0, 100, (20_000, 2))
    cells = map_cells(*(Sample(*xy.T, np.ones(len(xy))) for xy in (crowd, spread)), 12, True)
    router = Router(Route(cells, Columns("g", GeometryReader("g"), None), True, None, None))
    for xy in (crowd, spread):
        shares = np.bincount(
            router.partitions(Points(*xy.T).to_wkb(), np.arange(len(xy)), 0).indexed
        )
        assert (len(shares), shares.max() < 1.3 * np.median(shares)) == (12, True)
