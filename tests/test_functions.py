"""Each function against Shapely, pyproj or h3, without Spark."""

import re
from pathlib import Path

import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import pytest
import shapely
from pyproj import Geod, Transformer

from sparkgeo import InputError
from sparkgeo.functions.calls import Call, Constant, evaluate
from sparkgeo.functions.reference import reference
from sparkgeo.functions.table import FUNCTIONS
from tests import oracle
from tests.test_distances import line_distance
from tests.test_function_table import BESIDE_SEDONADB, KNOWN

GEOD = Geod(ellps="WGS84")
TO_MERCATOR = Transformer.from_crs(4326, 3857, always_xy=True)

A, B = (oracle.repaired(oracle.any_shapes(np.random.default_rng(n), 60)).tolist() for n in (5, 6))
B = [*A[:12], *B[12:-2], None, shapely.Point()]
POINTS = [shapely.Point(1.5, 2), None, shapely.Point(), shapely.Point(179.999, -89)]
FULL_POINTS = [POINTS[0], None, POINTS[3]]
POLYGONS = [shapely.box(0, 0, 3, 2).difference(shapely.box(1, 0.5, 2, 1)), None, shapely.Polygon()]
LINES = [shapely.LineString([(0, 1), (2, 3), (2, 5)]), None, shapely.LineString([(7, 7), (8, 9)])]
GROUPS = [
    [POINTS[0], None, POINTS[3]],
    None,
    [],
    [POLYGONS[0], shapely.box(2, 0, 5, 1)],
    LINES[:1] + POINTS[:1],
]
CELLS = [h3.latlng_to_cell(45, 100, 6), None, h3.get_pentagons(6)[0]]


def each(value, like):
    return [value] * len(like)


def bound(at):
    return lambda g: None if g.is_empty else g.bounds[at]


def parts(shape):
    if not hasattr(shape, "geoms"):
        return [] if shape.is_empty else [shape]
    return [part for member in shape.geoms for part in parts(member)]


def members(work):
    return lambda group: work([g for g in group if g]) if group else None


def collected(group):
    kinds = {g.geom_type for g in group}
    return getattr(shapely, f"Multi{kinds.pop()}" if len(kinds) == 1 else "GeometryCollection")(
        group
    )


def h3_cells(mode):
    def cells(g, resolution):
        if not hasattr(h3, "h3shape_to_cells_experimental"):
            pytest.skip("the oracle came with h3 4.2")
        return (
            []
            if g.is_empty
            else h3.h3shape_to_cells_experimental(h3.geo_to_h3shape(g), resolution, mode)
        )

    return cells


def qr(x, y):
    return int(x // 0.5) * 2**32 + int(y // 0.5) + 2**31


def length_of(dimension):
    return lambda g: sum(p.length for p in parts(g) if shapely.get_dimensions(p) == dimension)


def text_of(write):
    return [g and write(g) for g in A if g is None or not g.is_empty]


# A function's name, its answer for one row with no nulls, and columns of arguments.
CASES = {
    "ST_Point": (shapely.Point, [1, None, 2.5], [3.0, 1.0, -4.0]),
    "ST_MakePoint": (shapely.Point, [1, None, 2.5], [3.0, 1.0, -4.0], [30, 1, 2]),
    "ST_MakeEnvelope": (shapely.box, [0, 1], [1, None], [2, 2], [3, 3]),
    "ST_GeomFromText": (shapely.from_wkt, text_of(lambda g: g.wkt)),
    "ST_GeomFromWKB": (shapely.from_wkb, [g and g.wkb_hex for g in LINES]),
    "ST_GeomFromGeoJSON": (shapely.from_geojson, text_of(shapely.to_geojson)),
    "ST_SetSRID": (shapely.set_srid, A, each(3857, A)),
    "ST_MakeLine": (lambda a, b: shapely.LineString([*a.coords, *b.coords]), FULL_POINTS, LINES),
    "ST_AsText": (lambda g: shapely.to_wkt(g, rounding_precision=-1), A),
    "ST_AsBinary": (lambda g: shapely.to_wkb(g, flavor="iso"), [*A, shapely.Point(1, 2, 3)]),
    "ST_AsGeoJSON": (shapely.to_geojson, A),
    "ST_X": (bound(0), POINTS),
    "ST_Y": (bound(1), POINTS),
    **{f"ST_{name}": (bound(at), A) for at, name in enumerate(("XMin", "YMin", "XMax", "YMax"))},
    "ST_Envelope": (shapely.envelope, A),
    "ST_GeometryType": (lambda g: f"ST_{g.geom_type}", A),
    "ST_NPoints": (shapely.get_num_coordinates, A),
    "ST_SRID": (shapely.get_srid, list(shapely.set_srid(LINES, [4326, 0, 0]))),
    "ST_IsEmpty": (shapely.is_empty, A),
    "ST_IsValid": (shapely.is_valid, oracle.any_shapes(np.random.default_rng(5), 60).tolist()),
    **{
        "ST_" + name.title().replace("_", ""): (getattr(shapely, name), A, B)
        for name in [*oracle.PREDICATES, "disjoint"]
    },
    "ST_Equals": (lambda a, b: a.equals(b) and not a.is_empty, A, B),
    "ST_DWithin": (shapely.dwithin, A, B, each(3, A)),
    "ST_Distance": (lambda a, b: None if a.is_empty or b.is_empty else a.distance(b), A, B),
    "ST_DistanceSpheroid": (line_distance, FULL_POINTS, LINES),
    "ST_Area": (shapely.area, A),
    "ST_Length": (length_of(1), A),
    "ST_Perimeter": (length_of(2), A),
    "ST_AreaSpheroid": (
        lambda g: 0 if g.is_empty else GEOD.geometry_area_perimeter(shapely.orient_polygons(g).segmentize(0.002))[0],
        POLYGONS,
    ),
    "ST_LengthSpheroid": (GEOD.geometry_length, [*LINES, shapely.MultiLineString(LINES[::2])]),
    "ST_Buffer": (shapely.buffer, A, each(0.5, A)),
    "ST_Centroid": (shapely.centroid, A),
    "ST_ConvexHull": (shapely.convex_hull, A),
    "ST_Simplify": (lambda g, t: shapely.simplify(g, t, preserve_topology=False), A, each(1.5, A)),
    "ST_SimplifyPreserveTopology": (shapely.simplify, A, each(1.5, A)),
    "ST_MakeValid": (
        lambda g: shapely.make_valid(g, method="structure"),
        [shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]), *POLYGONS],
    ),
    "ST_Intersection": (shapely.intersection, A, B),
    "ST_Difference": (shapely.difference, A, B),
    "ST_Union": (shapely.union, A, B),
    "ST_Collect": (members(collected), GROUPS),
    "ST_Transform": (
        lambda g, *_: shapely.transform(g, TO_MERCATOR.transform, interleaved=False),
        A,
        each(4326, A),
        each("EPSG:3857", A),
    ),
    "ST_Dump": (parts, A),
    "ST_Union_Agg": (members(shapely.union_all), GROUPS),
    "ST_Collect_Agg": (members(collected), GROUPS),
    "ST_Extent": (members(lambda group: shapely.box(*shapely.total_bounds(group))), GROUPS),
    "h3_longlatash3": (lambda x, y, r: h3.latlng_to_cell(y, x, r), [100, 1, 2], [45, None, 3], [6, 6, 15]),
    "h3_pointash3": (lambda g, r: None if g.is_empty else h3.latlng_to_cell(g.y, g.x, r), POINTS, each(9, POINTS)),
    "h3_coverash3": (h3_cells("overlap"), POLYGONS, [4, 4, 4]),
    "h3_polyfillash3": (h3_cells("center"), POLYGONS, [5, 5, 5]),
    "h3_resolution": (h3.get_resolution, CELLS),
    "h3_toparent": (h3.cell_to_parent, CELLS, [0, 1, 6]),
    "h3_ischildof": (lambda c, p: c in h3.cell_to_children(p, 6), CELLS, each(h3.cell_to_parent(CELLS[0], 4), CELLS)),
    "h3_h3tostring": (h3.int_to_str, CELLS),
    "h3_stringtoh3": (h3.str_to_int, [c and h3.int_to_str(c) for c in CELLS]),
    "h3_tochildren": (h3.cell_to_children, CELLS, [8, 7, 7]),
    "h3_kring": (h3.grid_disk, CELLS, [1, 1, 2]),
    "h3_distance": (h3.grid_distance, CELLS[:2], each(h3.grid_ring(CELLS[0], 3)[0], "ab")),
    "h3_compact": (h3.compact_cells, [h3.cell_to_children(CELLS[0], 8)[1:], None, []]),
    "h3_uncompact": (h3.uncompact_cells, [CELLS[::2], None, []], [7, 7, 7]),
    "h3_boundaryaswkb": (lambda c: shapely.Polygon(np.fliplr(h3.cell_to_boundary(c))), CELLS),
    "h3_centeraswkb": (lambda c: shapely.Point(h3.cell_to_latlng(c)[::-1]), CELLS),
    "ST_AsQR": (
        lambda g, _: [] if g.is_empty else [qr(x / 2, y / 2) for x in range(7) for y in range(5)],
        POLYGONS,
        each(0.5, POLYGONS),
    ),
    "ST_IsLowerLeftInCell": (
        lambda a, b, cell, _: cell == qr(0, 1),
        POLYGONS[:1] * 3,
        each(LINES[0], "abc"),
        [qr(0, 1), qr(0, 0), None],
        each(0.5, "abc"),
    ),
    "ST_QRAsPolygon": (lambda *_: shapely.box(-1, 2, -0.5, 2.5), [qr(-1, 2), None], [0.5, 0.5]),
}  # fmt: skip


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return (
        shapely.to_wkb(value, include_srid=True) if isinstance(value, shapely.Geometry) else value
    )


def run(name, *columns):
    arrays = [pa.array(plain(column)) for column in columns]
    return evaluate(Call(name.lower(), (None,) * len(arrays)), arrays, len(arrays[0])).to_pylist()


def assert_same(found, expected):
    if isinstance(expected, shapely.Geometry):
        assert shapely.from_wkb(found).normalize().equals_exact(expected.normalize(), 1e-9)
    elif isinstance(expected, list):
        order = sorted if all(isinstance(value, int) for value in expected) else list
        for pair in zip(order(found), order(expected), strict=True):
            assert_same(*pair)
    else:
        assert found == (
            pytest.approx(expected, rel=1e-6) if isinstance(expected, float) else expected
        )


def check(name, found):
    answer, *columns = CASES[name]
    for value, row in zip(found, zip(*columns, strict=True), strict=True):
        assert_same(value, None if any(each is None for each in row) else answer(*row))


@pytest.mark.parametrize("name", CASES)
def test_a_function_agrees_with_its_library(name):
    check(name, run(name, *CASES[name][1:]))


def test_every_function_has_a_test_and_a_line_in_the_reference():
    tested_apart = {"ST_KNN", "ST_Subdivide", "h3_tessellateaswkb"}
    public = {f.name for f in FUNCTIONS.values() if f.is_public and not f.alias_of}
    calls = " ".join([*BESIDE_SEDONADB, *KNOWN])
    assert public <= CASES.keys() | tested_apart | set(re.findall(r"\w+", calls))
    assert (Path(__file__).parents[1] / "docs/functions.md").read_text() == reference() + "\n"


def test_the_published_cell():
    assert run("h3_longlatash3", [100], [45], [6]) == [604116085645508607]


def test_subdivided_pieces_are_small_and_add_up():
    for shape, pieces in zip(A, run("ST_Subdivide", A, each(8, A)), strict=True):
        if shape is not None:
            pieces = shapely.from_wkb(np.array(pieces, object))
            assert shapely.get_num_coordinates(pieces).max(initial=0) <= 8
            assert shapely.area(pieces).sum() == pytest.approx(shape.area)


def test_a_tessellation_s_chips_add_up():
    [chips, nothing, empty] = run("h3_tessellateaswkb", POLYGONS, [4, 4, 4])
    assert sum(shapely.from_wkb(c["chip"]).area for c in chips) == pytest.approx(POLYGONS[0].area)
    assert {c["cellid"] for c in chips if c["core"]} == set(h3_cells("full")(POLYGONS[0], 4))
    assert (nothing, empty) == (None, [])


def test_the_crs_passes_through_nested_calls_and_mixed_ones_are_refused():
    lon_lat = Call("st_point", (Constant(15), Constant(50), Constant(4326)))
    moved = Call("st_buffer", (Call("st_transform", (lon_lat, Constant(32633))), Constant(10)))
    [disc] = shapely.from_wkb(evaluate(moved, [], 1).to_pylist())
    assert (shapely.get_srid(disc), disc.centroid.x) == (32633, pytest.approx(500_000))
    with pytest.raises(InputError, match="mixed CRSs, EPSG:4326 and EPSG:32633"):
        evaluate(Call("st_distance", (lon_lat, moved)), [], 1)


@pytest.mark.parametrize("name", ["ST_Within", "ST_Intersects", "ST_Contains", "ST_Overlaps"])
def test_predicates_bring_two_systems_into_one_plane(name):
    shapes = [shapely.Point(1, 1), shapely.box(0, 0, 2, 2), shapely.box(1.5, 0.5, 3, 3)]
    others = [shapely.Point(1.7, 1), shapely.box(-1, -1, 2.5, 2.5), shapely.box(5, 5, 6, 6)]
    a, b = np.repeat(shapes, 3), np.tile(others, 3)
    moved = shapely.transform(b, TO_MERCATOR.transform, interleaved=False)
    columns = [list(shapely.set_srid(a, 4326)), list(shapely.set_srid(moved, 3857))]
    assert run(name, *columns) == getattr(shapely, name[3:].lower())(a, b).tolist()
    metres = run("ST_DistanceSpheroid", list(a), list(b))
    assert run("ST_DistanceSpheroid", *columns) == pytest.approx(metres, abs=0.01)


@pytest.mark.parametrize(
    ("lon", "lat", "srid"), [(-74, 40.7, 0), (179.9999, -17, 4326), (10, 84, 3857)]
)
def test_a_buffer_in_metres_is_so_far_from_the_point_all_round(lon, lat, srid):
    centre = shapely.Point(TO_MERCATOR.transform(lon, lat) if srid == 3857 else (lon, lat))
    found = run(
        "ST_Buffer", [shapely.set_srid(centre, srid), shapely.Point()], [100, 1], [True, True]
    )
    x, y = shapely.get_coordinates(disc := shapely.from_wkb(found[0])).T
    x, y = TO_MERCATOR.transform(x, y, direction="INVERSE") if srid == 3857 else (x, y)
    assert GEOD.inv(x, y, np.full(33, lon), np.full(33, lat))[2] == pytest.approx(100, abs=1e-3)
    assert disc.area < centre.buffer(1000 if srid == 3857 else 0.01).area
    assert shapely.from_wkb(found[1]).is_empty


@pytest.mark.parametrize(
    ("style", "options"),
    [
        ([2], {"quad_segs": 2}),
        ([False], {}),
        (["quad_segs=3 endcap=butt"], {"quad_segs": 3, "cap_style": "flat"}),
        ([False, "join=miter miter_limit=1.2"], {"join_style": "mitre", "mitre_limit": 1.2}),
        (["side=left"], {"single_sided": True}),
    ],
)
def test_a_buffer_takes_the_styles_of_postgis_and_sedona(style, options):
    [found] = run("ST_Buffer", LINES[:1], [0.5], *([each] for each in style))
    assert_same(found, shapely.buffer(LINES[0], 0.5, **{"quad_segs": 8} | options))


def test_each_line_has_the_dimensions_of_its_own_points():
    ends = {"": ("0 0", "1 1"), " Z": ("0 0 5", "1 1 6"), " M": ("0 0 7", "1 1 8")}
    points = ([f"POINT{form} ({pair[at]})" for form, pair in ends.items()] for at in (0, 1))
    lines = [f"LINESTRING{form} ({', '.join(pair)})" for form, pair in ends.items()]
    assert run("ST_AsText", run("ST_MakeLine", *points)) == lines
    assert run("ST_AsText", run("ST_MakePoint", [1], [2], [3], [4])) == ["POINT ZM (1 2 3 4)"]


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("ST_Area", [[b"\x01\x03junk"]], "corrupt WKB"),
        ("ST_Area", [[7]], "needs a geometry"),
        ("ST_Transform", [POINTS, each(3857, POINTS)], "cannot go from unknown"),
        ("ST_DWithin", [["SRID=4326;POINT (1 1)"], ["POINT (1 1)"], [400]], "400, true"),
        ("ST_Simplify", [LINES[:1], [True]], "needs double for tolerance"),
        ("ST_DWithin", [LINES[:1], LINES[:1], [1], [4326]], "needs boolean"),
        ("ST_Buffer", [LINES[:1], [1], ["cap=flat"]], "no style 'cap=flat'"),
        ("ST_Buffer", [["POINT (0 89.9999)"], [100], [True]], "round a pole"),
        ("ST_Buffer", [["SRID=3857;POINT (20037500 0)"], [100], [True]], "off the edge"),
        ("ST_MakeLine", [POLYGONS[:1], POINTS[:1]], "given a polygon"),
        (
            "ST_Within",
            [["POINT (-74.1 40.7)"], ["SRID=2263;POINT (9e5 2e5)"]],
            "looks like lon/lat",
        ),
        ("h3_centeraswkb", [[12345]], "not an H3 cell"),
        ("h3_kring", [CELLS, each(9999, CELLS)], "limits are"),
        ("h3_tochildren", [CELLS, each(15, CELLS)], "limits are"),
        ("h3_pointash3", [LINES, each(9, LINES)], "takes only points"),
        ("ST_AsQR", [POLYGONS, each(1e-6, POLYGONS)], "limits are"),
    ],
)
def test_bad_arguments_name_the_cause(name, columns, message):
    with pytest.raises(InputError, match=message):
        run(name, *columns)


@pytest.mark.parametrize(
    ("name", "more"),
    [("ST_AreaSpheroid", []), ("h3_coverash3", [[9]]), ("ST_DistanceSpheroid", [POINTS[:1]])],
)
def test_projected_coordinates_with_no_srid_are_not_taken_for_degrees(name, more):
    with pytest.raises(InputError, match="no SRID and is not in lon/lat"):
        run(name, [shapely.box(9e5, 2e5, 9.1e5, 2.1e5)], *more)


def test_hulls_of_flat_arrays_are_those_of_geos_vertex_for_vertex():
    random = np.random.default_rng(0)
    sizes = [*random.integers(1, 12, 500), 300]
    crowds = [shapely.multipoints(random.integers(0, 4, (n, 2)) * 0.1) for n in sizes]
    wkb = evaluate(
        Call("st_convexhull", (None,)), [oracle.as_wkb([*crowds, None])], len(crowds) + 1
    )
    assert shapely.from_wkb(wkb.to_pylist()).tolist() == [*shapely.convex_hull(crowds), None]
