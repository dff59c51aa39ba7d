"""Which CRSs are one plane, which datum shifts are known, and what lies off a map."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from pyproj import CRS
from shapely import LineString, Point, box

from sparkgeo import InputError, batches
from sparkgeo.geometry.crs import crs_text, same_crs
from sparkgeo.geometry.encodings import geoarrow_to_wkb
from sparkgeo.geometry.reprojection import densified, move_vertices
from sparkgeo.matching import matcher
from sparkgeo.partition import routing
from sparkgeo.planner.crs import require_comparable
from tests.matches import matches
from tests.test_reprojection import project


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (7415, 28992),
        ("EPSG:2263+6360", 2263),
        (4979, "OGC:CRS84"),
        (5677, 31467),
        ("ESRI:102718", 2263),
        ("ESRI:102100", 3857),
        ("+proj=utm +zone=33 +datum=WGS84", 32633),
        *((CRS(code).to_wkt("WKT1_ESRI"), code) for code in (3035, 2193, 4269)),
        (
            CRS(27700).to_wkt("WKT1_GDAL").replace("]],", "]],TOWGS84[446,-125,542,0,0,0,0],", 1),
            27700,
        ),
    ],
)
def test_height_axis_order_and_spelling_make_no_other_plane(a, b):
    assert same_crs(crs_text(a), crs_text(b))
    assert same_crs(crs_text(b), crs_text(a))


@pytest.mark.parametrize(
    ("a", "b"),
    [(25833, 32633), (4269, 4326), (4258, 4326), (2263, 32118), (4978, 4979), (4490, 4326)],
)
def test_another_datum_or_unit_is_another_plane(a, b):
    assert not same_crs(crs_text(a), crs_text(b))


def test_datums_with_no_shift_between_them_go_through_wgs84():
    peg = Point(333_400, 6_250_600)
    lot = project(project(peg, 20256, 28356), 28356, 7856).buffer(10)
    assert matches([peg], [lot], "within", crs=("EPSG:20256", "EPSG:7856")) == [(0, 0)]


def test_a_guessed_datum_shift_is_refused_and_the_remedy_works():
    bessel = "+proj=utm +zone=33 +ellps=bessel"
    with pytest.raises(InputError, match=r"ballpark.*\+towgs84"):
        require_comparable(crs_text(bessel), "EPSG:4326")
    for crs in (
        f"{bessel} +towgs84=598,73,418",
        "+proj=sinu +R=6371007.181",
        "+proj=utm +zone=3 +ellps=GRS80",
    ):
        require_comparable(crs_text(crs), "EPSG:4326")
    require_comparable(crs_text(bessel), crs_text(bessel.replace("33", "32")))


def test_geocentric_points_are_refused_and_the_remedy_works():
    with pytest.raises(InputError, match="geocentric.*ST_Transform"):
        require_comparable("EPSG:4978", "EPSG:4978")
    [pole] = move_vertices(np.array([Point(0, 0, 6_356_762.314)]), "EPSG:4978", "EPSG:4326")
    assert (pole.y, pole.z) == pytest.approx((90, 10), abs=1e-3)


def test_a_tile_ends_at_the_edge_of_its_map():
    tile = box(-13_343_406, 5_559_752, -12_231_455, 6_671_703)
    zones = [box(-179, 50.5, -176, 51.5), box(156, 55, 162, 58)]
    assert matches([tile], zones, crs=("ESRI:54008", "EPSG:4326")) == [(0, 0)]


def test_a_cylindrical_map_begins_again_past_its_edge():
    tile = box(19e6, 0, 21e6, 1e6)
    zones = [box(-175, 1, -174, 2), box(175, 1, 176, 2), box(0, 1, 1, 2)]
    assert matches([tile], zones, crs=("EPSG:3857", "EPSG:4326")) == [(0, 0), (0, 1)]


def test_edges_get_only_the_vertices_that_their_bend_needs():
    lines = np.array([LineString([(-13e6, 5e6), (-10.5e6, y)]) for y in (5e6, 7e6)])
    level, slanted = shapely.get_num_coordinates(densified(lines, "EPSG:3857", "EPSG:4326"))
    assert level < 10 < slanted < 2000


def test_a_transformation_keeps_z_and_m():
    line = shapely.from_wkt("MULTILINESTRING ZM ((0 0 1 2, 1e-7 0 -3 4), EMPTY)")
    [moved] = move_vertices(np.array([line]), "EPSG:4326", "EPSG:3857")
    found = shapely.get_coordinates(moved, include_z=True, include_m=True)
    assert found == pytest.approx(np.array([[0, 0, 1, 2], [0.0111319491, 0, -3, 4]]))


@pytest.mark.parametrize("axes", ["xy", "xyz", "xym", "xyzm"])
def test_geoarrow_keeps_z_and_m_in_every_layout(axes):
    ring = [dict(zip(axes, map(float, v), strict=False)) for v in ("0012", "4034", "4456", "0012")]
    texts = [" ".join(f"{value:g}" for value in vertex.values()) for vertex in ring]
    path = f"({', '.join(texts)})"
    for layout, value, body in (
        ("point", ring[1], f"({texts[1]})"),
        ("linestring", ring, path),
        ("multipoint", ring[:2], f"(({texts[0]}), ({texts[1]}))"),
        ("polygon", [ring[:3]], f"({path})"),
        ("multilinestring", [ring, ring], f"({path}, {path})"),
        ("multipolygon", [[ring], [ring]], f"(({path}), ({path}))"),
    ):
        empties = [[]] * (layout != "point")
        wkb = geoarrow_to_wkb(pa.array([value, None, value, *empties])[1:], layout, "it")
        name = f"{layout} {axes[2:]}"
        assert wkb.to_pylist()[:2] == [
            None,
            shapely.to_wkb(shapely.from_wkt(name + body), flavor="iso"),
        ]
        assert {each[:5] for each in wkb.to_pylist()[1:]} == {wkb[1].as_py()[:5]}


@pytest.mark.parametrize("partitions", [None, 3])
def test_long_projected_lines_are_moved_a_few_at_a_time(monkeypatch, partitions):
    lines = [LineString([(-1e6, y), (1.5e6, y)]) for y in np.linspace(1e6, 2e6, 90)]
    counts, move = [], routing.move_layer if partitions else matcher.move_layer

    def counted(layer, *systems):
        counts.append(len(layer))
        return move(layer, *systems)

    monkeypatch.setattr(routing if partitions else matcher, "move_layer", counted)
    monkeypatch.setattr(batches, "BATCH_BYTES", 2 << 20)
    zones = [box(-100, 0, -95, 80)]
    rows = matches(lines, zones, crs=("EPSG:5070", "EPSG:4326"), partitions=partitions)
    assert rows == [(i, 0) for i in range(len(lines))]
    assert max(counts) < 20
