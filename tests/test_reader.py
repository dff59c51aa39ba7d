import json
import struct

import numpy as np
import pyarrow as pa
import pytest
import shapely

from sparkgeo import InputError
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.kernels.shapes import NOTHING
from sparkgeo.kernels.validity import prove_valid
from tests import oracle
from tests.oracle import as_wkb

READER = GeometryReader("column 'g'")
SHAPES = oracle.any_shapes(np.random.default_rng(1), 120)


def assert_decodes_to(column, shapes, reader=READER):
    decoded = Layer.of(reader.decode(column)).shapes
    assert np.array_equal(decoded.xy, shapely.get_coordinates(shapes))
    has_rows = decoded.kind != NOTHING
    assert np.array_equal(has_rows, shapely.get_num_coordinates(shapes) > 0)
    assert np.array_equal(decoded.box[has_rows], shapely.bounds(shapes)[has_rows])


@pytest.mark.parametrize("byte_order", [0, 1])
@pytest.mark.parametrize("flavor", ["iso", "extended"])
@pytest.mark.parametrize("shapes", [SHAPES, shapely.points([[1, 2], [3, 4], [5, 6]])])
def test_every_wkb_flavour_decodes_alike_even_when_sliced(shapes, flavor, byte_order):
    with_z = shapely.set_srid(shapely.force_3d(shapes, 7), 4326)
    options = {"flavor": flavor, "byte_order": byte_order, "include_srid": flavor == "extended"}
    column = pa.array(shapely.to_wkb(with_z, **options), pa.binary())
    assert_decodes_to(column[1:], shapes[1:])
    rewritten = READER.to_iso_wkb(column).to_pylist()
    assert rewritten == shapely.to_wkb(with_z, flavor="iso", byte_order=1).tolist()


@pytest.mark.parametrize(
    "encode",
    [
        lambda shape: shapely.to_wkt(shape, rounding_precision=-1),
        lambda shape: " SRID=4326;" + shapely.to_wkt(shape, rounding_precision=-1).lower(),
        lambda shape: shape.wkb_hex,
        lambda shape: "\\x" + shape.wkb_hex.lower(),
        lambda shape: json.dumps(shapely.geometry.mapping(shape)),
    ],
)
@pytest.mark.parametrize("shapes", [SHAPES, shapely.points([[1.5, -0.25], [3, 4]])])
def test_text_decodes_to_the_same_coordinates(shapes, encode):
    shapes = shapely.transform(shapes, lambda xy: np.round(xy * 64) / 64)
    assert_decodes_to(pa.array([None if s is None else encode(s) for s in shapes]), shapes)


@pytest.mark.parametrize(
    ("wkt", "layout"),
    [
        ("POINT (1 2)", None),
        ("LINESTRING (0 0, 1 2)", None),
        ("MULTIPOINT (0 0, 1 2)", "multipoint"),
        ("POLYGON ((0 0, 9 0, 9 9, 0 0), (5 1, 7 1, 7 3, 5 1))", None),
        ("MULTILINESTRING ((0 0, 1 2), (3 3, 4 4))", "multilinestring"),
        ("MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)), ((5 5, 6 5, 6 6, 5 5)))", None),
    ],
)
@pytest.mark.parametrize("coordinate", [list, lambda xy: dict(zip("xy", xy, strict=True))])
def test_geoarrow_layouts_decode(wkt, layout, coordinate):
    def nest(value):
        return coordinate(value) if isinstance(value[0], float) else [nest(v) for v in value]

    shape, reader = shapely.from_wkt(wkt), GeometryReader("g", layout)
    value = nest(shapely.geometry.mapping(shape)["coordinates"])
    column = pa.array([value, None, value])[1:]
    assert_decodes_to(column, np.array([None, shape]), reader)
    assert reader.to_iso_wkb(column).to_pylist() == [None, shape.wkb]


def test_points_are_decoded_without_shapes():
    decoded = READER.read(as_wkb([shapely.Point(1, 2), None, shapely.Point()]))
    assert isinstance(decoded, Points)
    np.testing.assert_equal(decoded.x, [1, np.nan, np.nan])


def test_every_truncation_is_refused():
    for shape in SHAPES[1:25]:
        for length in range(min(len(shape.wkb), 150) if shape else 0):
            with pytest.raises(InputError, match="column 'g' holds corrupt WKB.*truncated"):
                READER.read(pa.array([shape.wkb[:length]], pa.binary()))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"POINT (1 2) as bytes", "byte-order"),
        (struct.pack("<BII", 1, 8, 0), "unknown or curved"),
        (struct.pack("<BII", 1, 6, 1) + shapely.Point(1, 2).wkb, "member of another type"),
        (struct.pack("<BII", 1, 3, 0xFFFFFFFF), "truncated"),
        (struct.pack("<BII", 1, 7, 1) * 100_000 + shapely.Point(1, 2).wkb, "nested"),
        (shapely.Point(1, 2).wkb + b"\0", "bytes follow"),
        (shapely.box(0, 0, 1e300, 1).wkb, "exceeds"),
        ("POINT (1 two)", "not WKT"),
        ('{"type": "Point"', "not WKT"),
        ("GEOMETRYCOLLECTION (" * 100_000 + "POINT (1 2)" + ")" * 100_000, "nested"),
        ("MULTISURFACE (" * 100_000, "not WKT"),
        ("CIRCULARSTRING (0 0, 1 1, 2 0)", "curved"),
        ('{"a":' * 100_000, "nested"),
    ],
    ids=range(13),
)
def test_bad_values_name_their_cause_or_are_skipped(value, cause):
    with pytest.raises(InputError, match=cause):
        READER.read(pa.array([value]))
    skipped = Layer.of(GeometryReader("g", invalid="skip").read(pa.array([value])))
    assert skipped.shapes.kind.tolist() == [NOTHING]


def test_mutated_wkb_is_refused_or_read_as_geos_reads_it():
    random, values = np.random.default_rng(2), []
    small = [s.wkb for s in SHAPES[2:] if s and len(s.wkb) < 300]
    for _ in range(4000):
        value = bytearray(small[random.integers(len(small))])
        value[random.integers(min(len(value), 40))] = random.choice([0, 1, 2, 3, 7, 128, 255])
        values.append(bytes(value))
    reader = GeometryReader("g", invalid="skip")
    with np.errstate(all="ignore"):
        accepted = reader.read(pa.array(values)).shapes.kind != NOTHING
    assert 500 < accepted.sum() < 3500
    survivors = np.array(values, object)[accepted]
    assert_decodes_to(pa.array(survivors), shapely.from_wkb(survivors))


def test_the_quick_proof_of_validity_never_passes_an_invalid_ring():
    random = np.random.default_rng(3)
    rings = [shapely.Polygon(random.integers(0, 4, (n, 2))) for n in random.integers(3, 7, 5000)]
    proven = np.empty(len(rings), bool)
    layer = Layer.from_wkb(as_wkb(rings))
    prove_valid(layer.shapes, lambda: layer.edges, proven)
    assert proven.sum() > 500
    assert shapely.is_valid(np.array(rings)[proven]).all()


def test_the_quick_proof_of_validity_agrees_with_geos_on_long_rings_holes_and_parts():
    random = np.random.default_rng(4)

    def ring():
        count, size = random.choice([3, 4, 9, 17, 70]), random.choice([2, 5, 12, 30])
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        angles += random.normal(0, random.choice([0.01, 0.01, 0.05]), count)
        radii = size * random.uniform(0.7, 1, (count, 1))
        xy = random.normal(0, 4, 2) + radii * np.c_[np.cos(angles), np.sin(angles)]
        return xy.round(random.choice([0, 9, 9]))

    def polygon():
        return shapely.Polygon(ring(), [ring() for _ in range(random.integers(3))])

    shapes = np.array(
        [shapely.MultiPolygon([polygon() for _ in range(n)]) for n in random.integers(1, 3, 8000)]
    )
    proven, valid = np.empty(len(shapes), bool), shapely.is_valid(shapes)
    layer = Layer.from_wkb(as_wkb(shapes))
    prove_valid(layer.shapes, lambda: layer.edges, proven)
    assert valid[proven].all() and proven.sum() > 0.8 * valid.sum()
    assert (shapely.get_num_geometries(shapes[proven]) > 1).sum() > 50


def test_invalid_rows_are_repaired_skipped_or_refused():
    bowtie = shapely.from_wkt("POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))")
    open_ring = struct.pack("<BIII8d", 1, 3, 1, 4, 0, 0, 3, 0, 3, 3, 0, 3)
    column = pa.array([bowtie.wkb, shapely.box(0, 0, 1, 1).wkb, open_ring])
    repaired = READER.read(column)
    assert repaired.invalid_rows == 2
    assert shapely.area(repaired.to_shapely(np.arange(3))).tolist() == [2, 1, 9]
    skipped = GeometryReader("g", invalid="skip").read(column)
    assert (skipped.shapes.kind != NOTHING).tolist() == [False, True, False]
    with pytest.raises(InputError, match="Self-intersection"):
        GeometryReader("g", invalid="error").read(column)
