"""Calls written as in SQL, against SedonaDB where it has the function, and else a known answer."""

import math
import re

import h3
import pytest
import shapely
from sqlglot import exp

from sparkgeo import InputError
from sparkgeo.functions.calls import Builder, Call, Tree, evaluate
from sparkgeo.functions.table import FUNCTIONS
from sparkgeo.sql_text.parser import parse
from tests import oracle

SHAPES = {
    "P": ["POINT (1.25 2)", "POINT Z (-3 4 5)", "POINT M (7 1 9)", "POINT ZM (1 2 3 4)"],
    "L": ["LINESTRING (0.12 0.46, 3.77 4.11, 5 5)", "LINESTRING (0 0, 4 0, 4 3, 0 0)", "LINESTRING Z (0 0 1, 2 3 5, 6 1 2)"],
    "A": ["POLYGON ((0 0, 4 0, 4.5 3, 2 1, 0 3.2, 0 0))", "POLYGON ((0 0, 0 9, 8 9, 8 0, 0 0), (1 1, 2 1, 2 3, 1 1))"],
    "M": ["MULTIPOINT ((0 0), (3 1), (1 4))", "MULTILINESTRING ((0 0, 1 1), (1 1, 2 0.5))", "MULTIPOLYGON (((0 0, 1 0, 0 1, 0 0)), ((5 5, 6 5, 5 7, 5 5)))"],
    "Z": ["LINESTRING ZM (0 0 1 8, 2 3 5 7)", "POLYGON M ((0 0 1, 1 0 2, 0 1 3, 0 0 1))", "GEOMETRYCOLLECTION (POINT (1 1), LINESTRING (0 0, 2 5))"],
}  # fmt: skip
OTHER = "ST_GeomFromText('LINESTRING (-1 0.5, 3 2.5, 9 2)')"
ARC = "ST_GeogFromWKT('LINESTRING (-60 50, 60 50)')"
CAP = "ST_GeogFromWKT('POLYGON ((0 70, 120 70, -120 70, 0 70))')"

# {X} stands for each shape of the kinds X.
BESIDE_SEDONADB = [
    *(f"ST_{name}({{PLAMZ}})" for name in ("Dimension", "HasZ", "HasM", "Zmflag", "ZMin", "ZMax", "MMin", "MMax", "NumGeometries", "NumPoints", "NRings", "IsCollection", "Points", "Force2D", "Force3D", "Force3DM", "Force4D", "Reverse", "IsValidReason", "AsEWKB")),
    *(f"ST_{name}({{LAM}})" for name in ("IsClosed", "IsSimple", "Normalize", "PointOnSurface", "MinimumClearance", "MinimumClearanceLine", "UnaryUnion", "DelaunayTriangles", "Boundary")),
    *(f"ST_{name}({{L}})" for name in ("StartPoint", "EndPoint", "IsRing", "Polygonize", "BuildArea")),
    *(f"ST_{name}(ST_Force2D({{PLAM}}), {OTHER})" for name in ("MaxDistance", "HausdorffDistance", "Relate", "SymDifference")),
    f"ST_Relate({{LA}}, {OTHER}, 'T*T******')", f"ST_Snap({{A}}, {OTHER}, 1.2)",
    "ST_Z({P})", "ST_M({P})", "ST_ExteriorRing({PA})", "ST_NumInteriorRings({PA})", "ST_InteriorRingN({A}, 1)",
    "ST_GeometryN({PM}, 2)", "ST_GeometryN({LZ}, 1)", "ST_PointN({LA}, 2)", "ST_PointN({L}, -1)", "ST_PointN({L}, 9)",
    "ST_FlipCoordinates(ST_Force2D({PLAM}))", "ST_Translate({PLAMZ}, 1, -2)", "ST_Translate({PL}, 1, 2, 3)", "ST_Scale({PLAZ}, 2, 3)",
    "ST_Rotate({PLA}, 0.5)", "ST_RotateX({L}, 0.5)", "ST_RotateY({L}, 0.5)",
    "ST_LineLocatePoint({L}, ST_Point(3, 1))", "ST_LineInterpolatePoint(ST_Force2D({L}), 0.3)", "ST_LineSubstring({L}, 0.2, 0.9)", "ST_LineMerge(ST_GeomFromText('MULTILINESTRING ((0 0, 1 1), (2 0, 1 1))'))",
    "ST_Segmentize({LA}, 2)", "ST_ReducePrecision({A}, 0.5)", "ST_ConcaveHull({AM}, 0.2)", "ST_Azimuth({P}, ST_Point(1.25, 2))",
    "ST_GeoHash({P})", "ST_GeoHash({LA}, 7)", "ST_PointZ(1, 2, 3)", "ST_PointM(1, 2, 3)", "ST_PointZM(1, 2, 3, 4)", "ST_CRS(ST_SetCRS(ST_Point(1, 2), 'EPSG:2263'))",
    "ST_PointFromText('POINT (1 2)')", "ST_LineFromText('LINESTRING (1 2, 3 4)')", "ST_PolygonFromText('POLYGON ((0 0, 1 0, 0 1, 0 0))')", "ST_MPointFromText('MULTIPOINT ((1 2))')",
    "ST_MLineFromText('MULTILINESTRING ((1 2, 3 4))')", "ST_MPolyFromText('MULTIPOLYGON (((0 0, 1 0, 0 1, 0 0)))')", "ST_GeomCollFromText('GEOMETRYCOLLECTION (POINT (1 2))')",
    f"ST_Intersects({CAP}, ST_GeogPoint(60, 78))", f"ST_Intersects({CAP}, ST_GeogPoint(60, 80))", f"ST_Contains({CAP}, ST_GeogPoint(0, 90))", f"ST_DWithin({ARC}, ST_GeogPoint(0, 67), 30000)",
    f"ST_ToGeometry({ARC})", f"ST_NPoints(ST_GeogFromWKB(ST_AsBinary({ARC})))", f"ST_Y(ST_Centroid({ARC}))", "ST_X(ST_Centroid(ST_GeogFromWKT('POLYGON ((170 0, -150 10, 175 40, 170 0))')))",
]  # fmt: skip
# SedonaDB measures on a sphere, which is within half a percent of the ellipsoid, or in area twice that.
FIJI = "ST_GeogFromWKT('POLYGON ((170 -10, -170 -10, -170 10, 170 10, 170 -10))')"
IN_METRES = [
    f"ST_Perimeter(ST_Intersection({FIJI}, {FIJI}))", f"ST_Perimeter(ST_Union({CAP}, {CAP}))", "ST_Area(ST_Reverse(ST_Buffer(ST_GeogPoint(0, 0), 1000)))",
    "ST_Area(ST_Buffer(ST_GeogFromWKT('LINESTRING (179.99 -17, -179.99 -17)'), 100))", "ST_GeoHash(ST_GeogFromWKT('LINESTRING (175 5, -170 8)'), 3)",
    f"ST_Length({ARC})", f"ST_Perimeter({CAP})", f"ST_Area({CAP})", f"ST_Distance({ARC}, ST_GeogPoint(0, 50))",
    f"ST_Area(ST_Buffer({ARC}, 1000))".replace("-60 50", "50 50"), f"ST_Length(ST_Intersection({CAP}, ST_GeogFromWKT('LINESTRING (0 60, 170 60)')))",
]  # fmt: skip

CELL = h3.latlng_to_cell(45, 100, 6)
NUMBER, CORNERS = h3.str_to_int(CELL), [corner[::-1] for corner in h3.cell_to_boundary(CELL)]
CENTRE = shapely.Point(h3.cell_to_latlng(CELL)[::-1])
SQUARE, BEND = "'POLYGON ((0 0, 2 0, 2 2, 0 2, 0 0))'", "'LINESTRING (0 0, 2 0, 2 2)'"
COVER = [
    cell
    for cell in h3.grid_disk(h3.latlng_to_cell(1, 1, 3), 5)
    if shapely.Polygon(h3.cell_to_boundary(cell)).intersects(shapely.box(0, 0, 2, 2))
]
FILL = h3.geo_to_cells(shapely.box(0, 0, 2, 2), 3)


def numbers(cells):
    return set(map(h3.str_to_int, cells))


MEASURED = "'LINESTRING M (0 0 10, 4 0 30)'"
KNOWN = {
    f"ST_NumGeometries(ST_Collect({ARC}, ST_Centroid({ARC})))": 2, "h3_distance(h3_longlatash3(0, 0, 5), h3_longlatash3(170, 60, 5))": None,
    f"ST_LineSubstring({MEASURED}, 0, 0.5)": "LINESTRING M (0 0 10, 2 0 20)", f"ST_Segmentize({MEASURED}, 2)": "LINESTRING M (0 0 10, 2 0 20, 4 0 30)",
    "ST_LineInterpolatePoint('LINESTRING ZM (0 0 1 10, 4 0 5 30)', 0.25)": "POINT ZM (1 0 2 15)", f"ST_LineInterpolatePoints({BEND}, 0.5)": "MULTIPOINT ((2 0), (2 2))",
    "ST_MakePolygon('LINESTRING M (0 0 1, 1 0 2, 0 1 3, 0 0 1)')": "POLYGON M ((0 0 1, 1 0 2, 0 1 3, 0 0 1))", "ST_Area(ST_Segmentize('POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))', 1))": 2.0,
    "ST_Area(ST_SnapToGrid('POLYGON ((0 0, .1 0, .1 .1, 0 0))', 1))": 0.0, "ST_IsEmpty(ST_ForceCollection('GEOMETRYCOLLECTION EMPTY'))": True,
    f"ST_ClipByBox2D({BEND}, 'LINESTRING (1 -1, 3 1)')": "LINESTRING (1 0, 2 0, 2 1)", f"ST_IsEmpty(ST_Expand({SQUARE}, -2))": True,
    "ST_CoordDim('POINT ZM (1 2 3 4)')": 4, f"GeometryType({SQUARE})": "POLYGON", f"ST_IsPolygonCCW({SQUARE})": True, f"ST_IsPolygonCW({SQUARE})": False,
    f"ST_IsPolygonCW(ST_ForcePolygonCW({SQUARE}))": True, f"ST_IsPolygonCW(ST_ForcePolygonCCW({SQUARE}))": False,
    "ST_Multi('POINT (1 2)')": "MULTIPOINT ((1 2))", "ST_ForceCollection('POINT (1 2)')": "GEOMETRYCOLLECTION (POINT (1 2))",
    "ST_CollectionExtract('GEOMETRYCOLLECTION (POINT (1 2), LINESTRING (0 0, 1 1))', 1)": "MULTIPOINT ((1 2))",
    f"ST_DumpPoints({BEND})": ["POINT (0 0)", "POINT (2 0)", "POINT (2 2)"], f"ST_DumpRings({SQUARE})": [SQUARE[1:-1]],
    "ST_AsEWKT(ST_Point(1, 2, 4326))": "SRID=4326;POINT (1 2)", "ST_AsHEXEWKB(ST_Point(1, 2, 4326))": "0101000020E6100000000000000000F03F0000000000000040",
    f"ST_MakePolygon(ST_ExteriorRing({SQUARE}))": SQUARE[1:-1], f"ST_SRID(ST_Polygon(ST_Boundary({SQUARE}), 3857))": 3857, f"ST_LineFromMultiPoint(ST_Points({BEND}))": BEND[1:-1],
    "ST_GeomFromGeoHash('s')": "POLYGON ((0 0, 45 0, 45 45, 0 45, 0 0))", "ST_PointFromGeoHash('ezs42')": "POINT (-5.60302734375 42.60498046875)",
    "ST_DistanceSphere(ST_Point(0, 0), ST_Point(90, 0))": 6371008 * math.pi / 2, "ST_RelateMatch('101202FFF', 'TTTTTTFFF')": True,
    f"ST_OrderingEquals({BEND}, ST_Reverse({BEND}))": False, f"ST_FrechetDistance({BEND}, ST_Reverse({BEND}))": 8**0.5,
    "ST_ShiftLongitude('LINESTRING (-170 0, 190 1)')": "LINESTRING (190 0, -170 1)", "ST_Rotate('POINT (2 1)', 3.141592653589793, 1, 1)": "POINT (0 1)",
    "ST_SnapToGrid('LINESTRING (0.1 0, 0.2 0, 1.4 2.6)', 1)": "LINESTRING (0 0, 1 3)", "ST_RemoveRepeatedPoints('LINESTRING (0 0, 0 0, 1 1)')": "LINESTRING (0 0, 1 1)",
    f"ST_AddPoint({BEND}, 'POINT (5 5)')": "LINESTRING (0 0, 2 0, 2 2, 5 5)", f"ST_SetPoint({BEND}, 1, 'POINT (5 5)')": "LINESTRING (0 0, 5 5, 2 2)", f"ST_RemovePoint({BEND}, 0)": "LINESTRING (2 0, 2 2)",
    f"ST_Length(ST_SharedPaths({BEND}, 'LINESTRING (1 0, 5 0)'))": 1.0, "ST_Degrees(ST_Angle('POINT (0 1)', 'POINT (0 0)', 'POINT (1 0)'))": 90.0,
    "ST_Project('POINT (1 1)', 2, 0)": "POINT (1 3)", "ST_X(ST_Project(ST_GeogPoint(0, 0), 111319.49079327357, 1.5707963267948966))": 1.0,
    "ST_Area(ST_OrientedEnvelope('MULTIPOINT ((0 1), (1 0), (3 2), (2 3))'))": 4.0, f"ST_BoundingDiagonal({BEND})": "LINESTRING (0 0, 2 2)",
    f"ST_NumGeometries(ST_TriangulatePolygon({SQUARE}))": 2, "ST_NumGeometries(ST_Node('MULTILINESTRING ((0 0, 2 2), (0 2, 2 0))'))": 4,
    f"ST_NumGeometries(ST_Split({SQUARE}, 'LINESTRING (1 -1, 1 3)'))": 2, "ST_OffsetCurve('LINESTRING (0 0, 2 0)', 1)": "LINESTRING (0 1, 2 1)",
    f"ST_NumGeometries(ST_VoronoiPolygons({BEND}))": 3, f"ST_NumGeometries(ST_VoronoiLines({BEND}))": 3, f"ST_Area(ST_Expand({SQUARE}, 1, 2))": 24.0,
    f"ST_XMax(ST_MinimumBoundingCircle({SQUARE}))": 1 + 2**0.5, f"ST_MinimumBoundingRadius({SQUARE})": ["POINT (1 1)", 2**0.5],
    f"ST_MaximumInscribedCircle({SQUARE})": ["POINT (1 1)", ..., 1.0], f"ST_Intersection_Agg(ST_Dump('GEOMETRYCOLLECTION (LINESTRING (1 1, 5 1), {SQUARE[1:-1]})'))": "LINESTRING (1 1, 2 1)",
    f"ST_YMax(ST_TessellateGeom({ARC}))": math.degrees(math.atan(2 * math.tan(math.radians(50)))), "ST_YMax(ST_TessellateGeog('LINESTRING (0 50, 9 50)'))": 50.0,
    f"ST_ClosestPoint({BEND}, 'POINT (1 -3)')": "POINT (1 0)", f"ST_ShortestLine({BEND}, 'POINT (5 1)')": "LINESTRING (2 1, 5 1)", f"ST_LongestLine({BEND}, 'POINT (5 1)')": "LINESTRING (0 0, 5 1)",
    # SedonaDB reads the matrix by columns, and PostGIS by rows.
    "ST_Affine('POINT (1 10)', 1, 2, 3, 4, 5, 6)": "POINT (26 49)", "ST_Affine('POINT Z (1 10 100)', 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3)": "POINT Z (322 656 990)",
    "h3_longlatash3string(100, 45, 6)": CELL, "h3_pointash3string('POINT (100 45)', 6)": CELL,
    f"h3_coverash3string({SQUARE}, 3)": set(COVER), f"h3_polyfillash3string({SQUARE}, 3)": set(FILL), f"h3_try_coverash3({SQUARE}, 3)": numbers(COVER),
    "h3_try_coverash3string('POLYGON ((', 3)": None, "h3_try_polyfillash3('junk', 3)": None, f"h3_try_polyfillash3string({SQUARE}, 3)": set(FILL), "h3_try_tessellateaswkb('junk', 3)": None,
    f"h3_boundaryaswkt({NUMBER})": shapely.Polygon(CORNERS).wkt, f"ST_GeomFromGeoJSON(h3_boundaryasgeojson('{CELL}'))": shapely.Polygon(CORNERS).wkt,
    f"h3_centeraswkt('{CELL}')": CENTRE.wkt, f"ST_GeomFromGeoJSON(h3_centerasgeojson({NUMBER}))": CENTRE.wkt,
    f"h3_isvalid('{CELL}')": True, "h3_isvalid('cell')": False, f"h3_validate({NUMBER})": NUMBER, "h3_try_validate(7)": None, f"h3_ispentagon('{h3.get_pentagons(2)[0]}')": True,
    f"h3_minchild({NUMBER}, 8)": min(numbers(h3.cell_to_children(CELL, 8))), f"h3_maxchild({NUMBER}, 8)": max(numbers(h3.cell_to_children(CELL, 8))),
    f"h3_hexring('{CELL}', 2)": set(h3.grid_ring(CELL, 2)), f"h3_kringdistances('{CELL}', 0)": [[CELL, 0]], f"h3_compact(h3_tochildren('{CELL}', 7))": {CELL},
    f"ST_H3CellIDs({SQUARE}, 3, false)": numbers(FILL), "ST_H3CellIDs('POINT (100 45)', 6, true)": {NUMBER}, f"ST_H3KRing({NUMBER}, 1, true)": numbers(h3.grid_ring(CELL, 1)),
    f"ST_H3ToGeom(h3_kring({NUMBER}, 0))": [shapely.Polygon(CORNERS).wkt],
}  # fmt: skip


class OnlyPython(Builder):
    has_arrow, literal, in_jvm, in_python = True, None, None, None

    def of(self, node):
        if not isinstance(node, exp.Anonymous):
            value = node.to_py()
            return value if isinstance(value, str | int) else float(value)
        arguments = [self.of(each) for each in node.expressions]
        if FUNCTIONS[node.name.lower()].aggregate:
            return Tree(Call(node.name.lower(), (arguments[0].call,)), ())
        return self.call(node.name, *arguments)


def ours(call):
    [value] = evaluate(
        OnlyPython().of(parse(f"SELECT {call}").expressions[0]).call, [], 1
    ).to_pylist()
    return value


def assert_alike(found, expected, tolerance=1e-7):
    if isinstance(expected, bytes) or re.match(r"[A-Z]+ ?[ZM]* ?\(", str(expected)):
        a, b = (
            shapely.normalize((shapely.from_wkt if isinstance(g, str) else shapely.from_wkb)(g))
            for g in (found, expected)
        )
        assert (a.geom_type, a.has_z, a.has_m) == (b.geom_type, b.has_z, b.has_m) or (
            a.is_empty and b.is_empty
        )
        xyzm = [shapely.get_coordinates(g, include_z=True, include_m=True) for g in (a, b)]
        assert xyzm[0] == pytest.approx(xyzm[1], abs=1e-9, nan_ok=True)
    elif isinstance(expected, list):
        for pair in zip(
            found.values() if isinstance(found, dict) else found, expected, strict=True
        ):
            assert_alike(*pair)
    elif expected is not ...:
        found = set(found) if isinstance(expected, set) else found
        assert found == (
            pytest.approx(expected, rel=tolerance) if isinstance(expected, float) else expected
        )


@pytest.mark.parametrize("call", BESIDE_SEDONADB + IN_METRES)
def test_a_function_agrees_with_sedonadb(call):
    kinds = re.search(r"\{(\w+)\}|$", call)[1] or "P"
    for text in {
        re.sub(r"\{\w+\}", f"ST_GeomFromText('{wkt}')", call)
        for kind in kinds
        for wkt in SHAPES[kind]
    }:
        [theirs] = oracle.in_sedonadb(f"SELECT {text}")
        assert_alike(ours(text), theirs, 0.01 if call in IN_METRES else 1e-7)


@pytest.mark.parametrize("call", KNOWN)
def test_a_function_gives_the_known_answer(call):
    assert_alike(ours(call), KNOWN[call])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (f"ST_GeometryN({BEND}, 0)", "counts from 1"),
        ("ST_ReducePrecision(ST_Point(1.5, 2, 4326), 6)", "count of digits"),
        (f"ST_ConvexHull({ARC})", "works in the plane"),
        (f"ST_Collect({ARC}, ST_Point(1, 2, 4326))", "mix spherical and planar"),
        ("ST_Area(ST_GeogFromWKT('LINESTRING (0 0, 180 0)'))", "opposite places"),
        (f"ST_LineSubstring({BEND}, 0, 2)", "fractions from 0 to 1"),
        (f"ST_DistanceSphere({BEND}, {BEND})", "takes two points"),
        (f"ST_PointFromText({BEND})", "given a LineString"),
        (f"ST_Segmentize({BEND}, 1e-9)", "vertices in a batch"),
        (f"ST_Affine({BEND}, 1, 2, 3, 4, 5, 6, 7)", "six numbers or twelve"),
        ("ST_MaxDistance(ST_GeogPoint(0, 0), ST_GeogPoint(1, 0))", "works in the plane"),
        (f"h3_tochildren({NUMBER}, 3)", "H3 refused"),
        ("h3_kring('86zzzzzzzzzzzzz', 1)", "not an H3 cell"),
    ],
)
def test_what_would_mean_something_else_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        ours(call)


def test_a_result_may_cover_most_of_the_globe():
    halves = [
        f"ST_GeogFromWKT('POLYGON (({x} -80, {x + 150} 0, {x} 80, {x - 10} 0, {x} -80))')"
        for x in (-160, -40, 20)
    ]
    a, b, c = halves
    union = f"ST_Union(ST_Union({a}, {b}), {c})"
    parts = a, f"ST_Difference({b}, {a})", f"ST_Difference(ST_Difference({c}, {b}), {a})"
    area = ours(f"ST_Area({union})")
    assert area > 2.6e14
    assert area == pytest.approx(sum(ours(f"ST_Area({part})") for part in parts), rel=1e-5)
    assert ours(f"ST_Intersects({union}, ST_GeogPoint(0, 0))")
    assert not ours(f"ST_Intersects({union}, ST_GeogPoint(180, 0))")
