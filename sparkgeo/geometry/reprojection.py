"""Moving points and shapes between coordinate systems without inventing matches."""

import functools
import re

import numpy as np
import pyarrow as pa
import shapely
from pyproj import Proj

from sparkgeo.arrays import Flags, Floats, Integers, Objects, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry import crs as systems
from sparkgeo.geometry.datums import require_known_shift, transformer, transformer_with_heights
from sparkgeo.geometry.layer import Layer, Points, shapely_to_wkb
from sparkgeo.geometry.longitudes import OVERLAP, cut, wrap_layer, wrap_points, wrap_shapes
from sparkgeo.geometry.ordinates import ordinates_of, with_ordinates
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.wkb_types import HAS_M, types_in
from sparkgeo.kernels.shapes import NOTHING, POINT, vertex_counts

# A datum shift's round trip is off by metres; a projection that folds is off by continents.
_ROUND_TRIP_M = 1000.0
# An edge is followed to a millimetre, or if it is over 20 km long, to this share of its length.
_BEND_M, _BEND_SHARE = 1e-3, 5e-8
# Its bend is measured over pieces of the first length. One under the second has none to speak of.
_TRIAL_EDGE_M, _STRAIGHT_EDGE_M = 4000.0, 10.0
_LONGEST_EDGE_M = 500_000.0
_MOST_ADDED_VERTICES = 1_000_000
# Shapes are moved in runs of about this length, which bounds the vertices that GEOS holds.
_RUN_M = 2.5e8


def meeting_crs(shapes_crs: str | None, other_crs: str | None, other_is_points: bool) -> str | None:
    """Return the plane in which lines or polygons are tested against the other side."""
    if shapes_crs is None or other_crs is None or systems.same_crs(shapes_crs, other_crs):
        return other_crs
    if other_is_points:
        return shapes_crs
    # Sorted, so that the answer does not depend on which side is indexed.
    geographic = sorted(crs for crs in (shapes_crs, other_crs) if systems.is_geographic(crs))
    return geographic[0] if geographic else systems.LON_LAT


def move_points(points: Points, source: str | None, target: str | None) -> Points:
    """Transform points. Those that the target cannot hold faithfully become NaN."""
    if source is None or target is None or systems.same_crs(source, target):
        return points
    moved = Points(*transformer(source, target).transform(*points))
    landed = np.isfinite(moved.x) & np.isfinite(moved.y)
    if landed.any() and not _is_faithful_all_over(points.take(landed), source, target):  # type: ignore[arg-type]
        landed = _comes_back(points, moved, source, target)
    moved = Points(*(frozen(np.where(landed, axis, np.nan)) for axis in moved))
    return wrap_points(moved, systems.full_turn(target))


def _is_faithful_all_over(points: Points, source: str, target: str) -> bool:
    """Try a lattice over a small box of points, to spare each its own round trip."""
    if max(np.ptp(axis) for axis in points) * systems.metres_per_unit(source) > 2e6:
        return False
    lattice = np.meshgrid(*(np.linspace(axis.min(), axis.max(), 9) for axis in points))
    probes = Points(*(axis.ravel() for axis in lattice))
    moved = Points(*transformer(source, target).transform(*probes))
    return bool(_comes_back(probes, moved, source, target).all())


def _comes_back(points: Points, moved: Points, source: str, target: str) -> Flags:
    x, y = transformer(source, target).invert(*moved)
    with np.errstate(invalid="ignore"):
        dx, dy = x - points.x, y - points.y
        if systems.is_geographic(source):
            turn = systems.full_turn(source)
            dx = (dx - turn * np.round(dx / turn)) * np.cos(points.y * (2 * np.pi / turn))
        close: Flags = np.hypot(dx, dy) * systems.metres_per_unit(source) < _ROUND_TRIP_M
    return close


def move_box(box: Floats, source: str | None, target: str | None) -> Floats | None:
    """Return a box of the target that holds all of this one, or None if in any doubt."""
    if source is None or target is None or systems.same_crs(source, target):
        return box
    lattice = np.meshgrid(*(np.linspace(low, high, 17) for low, high in box.reshape(2, 2).T))
    points = Points(*(axis.ravel() for axis in lattice))
    if not (np.isfinite(box).all() and _is_faithful_all_over(points, source, target)):
        return None
    moved = np.array(transformer(source, target).transform(*points)).reshape(2, 17, 17)
    # A step of the lattice exceeds any bulge between its points, and spans any seam.
    pad = max(np.abs(np.diff(moved, axis=axis)).max() for axis in (1, 2))
    pad += _ROUND_TRIP_M / systems.metres_per_unit(target)
    return np.concatenate([moved.min(axis=(1, 2)) - pad, moved.max(axis=(1, 2)) + pad])


def datum_shift_m(points: Points, source: str) -> float:
    """Return the most that a change of datum moves these points on their way to lon/lat."""
    own = systems.horizontal(source).geodetic_crs
    assert own is not None
    lon, lat = transformer(source, own.to_wkt()).transform(*points)
    degrees = 360 / systems.full_turn(own.to_wkt())
    lon = lon * degrees + (own.prime_meridian.longitude * degrees if own.prime_meridian else 0)
    shifts = systems.WGS84.inv(lon, lat * degrees, *move_points(points, source, systems.LON_LAT))
    return float(np.nanmax(shifts[2], initial=0))


def move_layer(
    layer: Layer, source: str | None, target: str | None, most_bend_m: float = np.inf
) -> Layer:
    """Transform valid shapes. Unless all are points, the target must be geographic."""
    if source is None or target is None or systems.same_crs(source, target):
        return layer
    if layer.holds_only(POINT):
        return Layer.of(move_points(layer.points(), source, target))
    rows = np.flatnonzero(layer.shapes.kind != NOTHING)
    shapes = np.full(len(layer), None, object)
    shapes[rows] = shapely.force_2d(layer.to_shapely(rows))
    runs = [
        shapely_to_wkb(move_shapes(run, source, target, OVERLAP, most_bend_m))
        for run in in_runs(shapes, source)
    ]
    moved = GeometryReader("a reprojected shape").make_valid(Layer.from_wkb(pa.concat_arrays(runs)))
    return wrap_layer(moved, systems.full_turn(target))


def in_runs(shapes: Objects, crs: str) -> list[Objects]:
    metres = np.nan_to_num(shapely.length(shapes)) * systems.metres_per_unit(crs)
    return np.split(shapes, np.flatnonzero(np.diff(np.cumsum(metres) // _RUN_M)) + 1)


def move_vertices(shapes: Objects, source: str | None, target: str | None) -> Objects:
    """Transform each vertex and add none. A shape that the target cannot hold becomes None.

    Z and M stay as they are, unless Z is an axis of a geocentric CRS.
    """
    if source is None or target is None or systems.same_crs(source, target):
        return shapes
    geocentric = systems.parse(source).is_geocentric or systems.parse(target).is_geocentric
    shapes, axes = (shapely.force_3d(shapes), 3) if geocentric else (shapes, 2)
    xyz, owners = ordinates_of(shapes)
    xyz.T[:axes] = transformer_with_heights(source, target).transform(*xyz.T[:axes])
    lost = ~np.isfinite(xyz[:, :2]).all(axis=1)
    xyz[lost] = 0
    moved = with_ordinates(shapes, xyz)
    moved[owners[lost]] = None
    return moved


def move_wkb(wkb: pa.Array, source: str | None, target: str | None) -> pa.Array:
    """Transform sound WKB to a geographic CRS, for keeps: nothing is repaired or dropped."""
    if source is None or target is None or systems.same_crs(source, target):
        return wkb
    require_known_shift(source, target)
    if any(kind & HAS_M for kind in types_in(wkb)):
        raise InputError("M values would be lost in a change of CRS. Drop them first.")
    layer = Layer.from_wkb(wkb)
    shapes = layer.to_shapely(np.arange(len(wkb)), on_invalid="fix")
    placed = layer.shapes.kind != NOTHING
    shapes[placed] = move_shapes(shapes[placed], source, target)
    return shapely_to_wkb(shapes)


def move_shapes(
    shapes: Objects, source: str, target: str, overlap: float = 0, most_bend_m: float = np.inf
) -> Objects:
    """Transform to a geographic CRS, keeping Z as it is."""
    turn, projected = systems.full_turn(target), not systems.is_geographic(source)
    if projected:
        shapes = densified(_on_the_map(shapes, source, target), source, target, most_bend_m)
    xy, owner = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    lon, lat = transformer(source, target).transform(xy[:, 0], xy[:, 1])
    if (lost := ~np.isfinite(lon + lat)).any():
        raise _not_on_earth(xy[lost][0], source)
    if not projected:
        # A datum shift must not throw a vertex on the antimeridian to the other side of the map.
        lon += turn * np.round((xy[:, 0] * (turn / systems.full_turn(source)) - lon) / turn)
    moved: Objects = shapely.set_coordinates(shapes.copy(), np.column_stack([lon, lat, xy[:, 2]]))
    if projected:
        jumps = (np.abs(np.diff(lon)) > turn / 2) & (np.diff(owner) == 0)
        for row in np.unique(owner[1:][jumps]):
            moved[row] = cut(moved[row], turn, -turn / 2, overlap, jumps="all")
    return moved


def move_onto(shapes: Objects, source: str, others: Objects, target: str) -> Objects:
    """Transform valid lon/lat shapes to where each meets its like in `others`, nearby."""
    turn, projected = systems.full_turn(source), not systems.is_geographic(target)
    if projected:
        # The target's map has its own edge, and is whole at the antimeridian.
        west = (_central_meridian(target) - 180) * turn / 360
        shapes = wrap_shapes(shapes, turn, west, OVERLAP)
    runs = (densified(run, source, target) for run in in_runs(shapes, source))
    moved = np.concatenate([move_vertices(run, source, target) for run in runs])
    moved = shapely.make_valid(moved, method="structure")
    if projected and _repeats_sideways(target):
        west, east = _from_own_lon_lat(target, np.array([-180.0, 180]), np.zeros(2))[0]
        boxes = shapely.bounds(others)
        for lap, past in ((west - east, boxes[:, 0] < west), (east - west, boxes[:, 2] > east)):
            again = shapely.transform(moved[past], functools.partial(np.add, [lap, 0]))
            moved[past] = shapely.union(moved[past], again)
    return np.asarray(moved)


def densified(shapes: Objects, source: str, target: str, most_bend_m: float = np.inf) -> Objects:
    """Add as many vertices as each shape's edges need to keep their course in the target."""
    unit, turn = systems.metres_per_unit(source), systems.full_turn(target)
    finest = np.nan_to_num(shapely.length(shapes)) / _MOST_ADDED_VERTICES
    starts, ends, owners = _edges(
        shapely.segmentize(shapes, np.maximum(_TRIAL_EDGE_M / unit, finest))
    )
    lengths = np.hypot(*(ends - starts).T)
    long = lengths * unit > _STRAIGHT_EDGE_M
    starts, ends, owners, lengths = starts[long], ends[long], owners[long], lengths[long]
    move = transformer(source, target).transform
    start, end, middle = (np.array(move(*xy.T)) for xy in (starts, ends, (starts + ends) / 2))
    with np.errstate(all="ignore"):
        chord, half = end - start, middle - start
        for east, _ in (chord, half) if turn else ():
            east -= turn * np.round(east / turn)
            east *= np.cos(middle[1] * (2 * np.pi / turn))
        bends = np.abs(chord[0] * half[1] - chord[1] * half[0]) / np.hypot(*chord)
        *given, their_owners = _edges(shapes)
        allowed = np.full(len(shapes), _BEND_M)
        np.maximum.at(
            allowed, their_owners, np.hypot(*(given[1] - given[0]).T) * unit * _BEND_SHARE
        )
        allowed = np.minimum(allowed, most_bend_m)
        # A bend grows with the square of an edge's length.
        fitting = lengths * np.sqrt(allowed[owners] / (bends * systems.metres_per_unit(target)))
    steps = np.full(len(shapes), _LONGEST_EDGE_M / unit)
    np.fmin.at(steps, owners, fitting)
    dense: Objects = shapely.segmentize(shapes, np.maximum(steps, finest))
    return dense


def _edges(shapes: Objects) -> tuple[Floats, Floats, Integers]:
    """Return the start, the end and the row of each edge."""
    flat = Layer.from_wkb(shapely_to_wkb(shapes)).shapes
    starts = np.delete(np.arange(len(flat.xy)), flat.first_vertex[1:] - 1)
    rows = np.repeat(np.arange(len(shapes)), vertex_counts(flat))
    return flat.xy[starts], flat.xy[starts + 1], rows[starts]


def _on_the_map(shapes: Objects, source: str, target: str) -> Objects:
    """Clip the shapes that run off a world map, as the corner of a sinusoidal tile does."""
    xy, owners = shapely.get_coordinates(shapes, return_index=True)
    points = Points(*xy.T)
    if not len(xy) or _is_faithful_all_over(points, source, target):
        return shapes
    moved = Points(*transformer(source, target).transform(*points))
    off = ~_comes_back(points, moved, source, target)
    if not off.any() or _repeats_sideways(source):
        return shapes
    rows, shapes = np.unique(owners[off]), shapes.copy()
    if (outline := _map_outline(source)) is None or not outline.intersects(shapes[rows]).all():
        raise _not_on_earth(xy[off][0], source)
    shapes[rows] = shapely.intersection(shapely.make_valid(shapes[rows]), outline)
    return shapes


@functools.lru_cache(maxsize=16)
def _repeats_sideways(crs: str) -> bool:
    """Whether the map is cylindrical, so that past its edge the world begins again."""
    x, y = _from_own_lon_lat(crs, np.array([10.0, 10, 50]), np.array([10.0, 60, 10]))
    return bool(np.isclose(x[0], x[1]) and np.isclose(y[0], y[2]))


@functools.lru_cache(maxsize=16)
def _map_outline(crs: str) -> shapely.Geometry | None:
    """Return the whole world, on a map whose parallels are straight. Others have no simple one."""
    lat = np.linspace(-90, 90, 18_001)
    sides = [
        _from_own_lon_lat(crs, np.full(len(lat), lon), lat) for lon in (-179.999999, 179.999999)
    ]
    straight = _from_own_lon_lat(crs, np.zeros(len(lat)), lat)[1]
    if not (np.isfinite(sides).all() and np.allclose(sides[0][1], straight)):
        return None
    return shapely.make_valid(shapely.polygons(np.vstack([sides[0].T, sides[1].T[::-1]])))


def _from_own_lon_lat(crs: str, lon: Floats, lat: Floats) -> Floats:
    """Project degrees that count from the map's central meridian."""
    return np.array(Proj(systems.horizontal(crs))(lon + _central_meridian(crs), lat))


@functools.lru_cache(maxsize=16)
def _central_meridian(crs: str) -> float:
    found = re.search(r"lon_0=(\S+)", Proj(systems.horizontal(crs)).srs)
    return float(found[1]) if found else 0


def _not_on_earth(vertex: Floats, crs: str) -> InputError:
    return InputError(
        f"a shape has the vertex ({vertex[0]:g}, {vertex[1]:g}), which {systems.describe(crs)} "
        "cannot place on the Earth. Check its CRS, or state the right one with crs=."
    )
