"""H3 and QR cells. A geometry with no CRS is taken to be in lon/lat for H3."""

from collections.abc import Callable
from typing import Any

import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import shapely
from h3 import H3BaseException, H3FailedError

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.table import function
from sparkgeo.functions.values import Geometries, by_value, lists_of, shared_srids
from sparkgeo.geometry.crs import LON_LAT
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.reprojection import move_layer
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.grids.chips import cut_chips
from sparkgeo.grids.choice import h3_grid, require_cell_size, require_resolution
from sparkgeo.grids.cover import MOST_CELLS, MOST_CELLS_IN_A_BATCH, Cover, whole_cover
from sparkgeo.grids.h3 import H3Grid, centres_of, disks_of, require_cells
from sparkgeo.grids.qr import QRGrid
from sparkgeo.kernels.shapes import POINT

Call = Callable[..., Any]

_NO_PADDING = np.zeros(1)


def _on_h3(
    geometry: Geometries, resolution: Integers, work: Callable[[Geometries, Grid], Any]
) -> Any:
    def at(rows: Integers, value: int) -> Any:
        require_resolution("resolution", value)
        some = geometry.take(rows)
        return some.on_earth(lambda own, crs: work(some.take(own), h3_grid(value, crs)))

    return by_value(resolution, at)


def _on_qr(sizes: Floats, work: Callable[[Integers, QRGrid], Any]) -> Any:
    def at(rows: Integers, size: float) -> Any:
        require_cell_size(size)
        return work(rows, QRGrid(size, None))

    return by_value(sizes, at)


def _cover(geometry: Geometries, grid: Grid) -> Cover:
    return whole_cover(move_layer(geometry.on_map(grid.crs), grid.crs, grid.plane), grid)


def _on_map(geometry: Geometries, grid: Grid) -> Objects:
    return geometry.on_map(grid.crs).to_shapely(np.arange(len(geometry)))


def require_few(counts: Floats | Integers) -> None:
    if counts.max() > MOST_CELLS or counts.sum() > MOST_CELLS_IN_A_BATCH:
        raise InputError(
            f"one value would hold {counts.max():,.0f} cells, and one batch {counts.sum():,.0f}. "
            f"The limits are {MOST_CELLS:,} and {MOST_CELLS_IN_A_BATCH:,}. Use larger cells."
        )


@function("bigint")
def h3_longlatash3(longitude: Floats, latitude: Floats, resolution: Integers) -> pa.Array:
    """The cell of a place; null if it is out of range."""
    return h3_pointash3(Geometries.of(Points(longitude, latitude), 4326), resolution)


@function("bigint", on_sphere="arcs")
def h3_pointash3(point: Geometries, resolution: Integers) -> pa.Array:
    """The cell of a point."""

    def cells(some: Geometries, grid: Grid) -> pa.Array:
        points = some.distinct.decoded
        if isinstance(points, Layer) and (points.shapes.kind[some.picks] > POINT).any():
            raise InputError("h3_pointash3 takes only points. Use h3_coverash3 for other shapes.")
        found = grid.cells(Points(*some.sides[:2]))
        return pa.array(found, mask=found == NO_CELL)

    return _on_h3(point, resolution, cells)


@function("array<bigint>", on_sphere="arcs")
def h3_coverash3(geometry: Geometries, resolution: Integers) -> pa.Array:
    """The cells that it touches, erring toward one too many."""

    def cells(some: Geometries, grid: Grid) -> pa.Array:
        cover = _cover(some, grid)
        return lists_of(cover.cells, cover.rows, len(some))

    return _on_h3(geometry, resolution, cells)


@function("array<bigint>", on_sphere="arcs")
def h3_polyfillash3(geometry: Geometries, resolution: Integers) -> pa.Array:
    """The cells whose centres are inside it."""

    def cells(some: Geometries, grid: Grid) -> pa.Array:
        rows, found, inside = _cover(some, grid)
        shapes, border = _on_map(some, grid), ~inside
        shapely.prepare(shapes)
        inside[border] = shapely.contains_xy(shapes[rows[border]], *grid.centres(found[border]))
        return lists_of(found[inside], rows[inside], len(some))

    return _on_h3(geometry, resolution, cells)


@function("array<struct<cellid: bigint, core: boolean, chip: geometry>>", on_sphere="arcs")
def h3_tessellateaswkb(geometry: Geometries, resolution: Integers) -> pa.Array:
    """Each cell that it touches, with its part in that cell. Use `inline` for rows."""

    def chips(some: Geometries, grid: Grid) -> pa.Array:
        cover = _cover(some, grid)
        cut = Geometries.of(cut_chips(_on_map(some, grid), cover, grid), 0).iso_wkb()
        rows = pa.StructArray.from_arrays(
            [cover.cells, cover.is_core, cut], ["cellid", "core", "chip"]
        )
        return lists_of(rows, cover.rows, len(some))

    return _on_h3(geometry, resolution, chips)


def _number(call: Call, cell: Any) -> Any:
    """Spark settles the test of the type before it runs."""
    from_text = call("conv", call("string", cell), 16, 10)
    is_text = call("=", call("typeof", cell), "string")
    return call("if", is_text, call("bigint", from_text), call("bigint", cell))


def _resolution(call: Call, cell: Any) -> Any:
    return call("int", call("&", call("shiftright", cell, 52), 15))


def _ancestor(call: Call, cell: Any, resolution: Any) -> Any:
    unused = call(
        "-",
        call("shiftleft", call("bigint", 1), call("int", call("-", 45, call("*", resolution, 3)))),
        1,
    )
    renumbered = call(
        "|", call("&", cell, ~(15 << 52)), call("shiftleft", call("bigint", resolution), 52)
    )
    return call("|", renumbered, unused)


def _unless(call: Call, wrong: Any, complaint: str, value: Any) -> Any:
    return call("if", wrong, call("raise_error", f"InputError: {complaint}"), value)


def _parent(call: Call, cell: Any, resolution: Any) -> Any:
    number = call("bigint", cell)
    wrong = call("or", call("<", resolution, 0), call(">", resolution, _resolution(call, number)))
    parent = _unless(call, wrong, _NO_PARENT, _ancestor(call, number, resolution))
    return _unless(call, call("=", call("typeof", cell), "string"), TEXT_CELLS, parent)


def _is_child(call: Call, cell: Any, parent: Any) -> Any:
    cell, parent = _number(call, cell), _number(call, parent)
    ours, theirs = _resolution(call, cell), _resolution(call, parent)
    return call("and", call(">=", ours, theirs), call("=", _ancestor(call, cell, theirs), parent))


def _from_text(call: Call, text: Any) -> Any:
    wrong = call("not", call("rlike", text, "^[0-9a-fA-F]{15}$"))
    return _unless(call, wrong, _NOT_A_CELL, call("bigint", call("conv", text, 16, 10)))


_NO_PARENT = "h3_toparent needs a resolution from 0 to the cell's own."
TEXT_CELLS = (
    "these H3 cells are text, which is not known before the query runs. Convert them with "
    "h3_stringtoh3, and the result with h3_h3tostring."
)
_NOT_A_CELL = "h3_stringtoh3 needs 15 hexadecimal digits."


def each_row(work: Call, kind: pa.DataType, *columns: Any) -> pa.Array:
    """Call the h3 package for each row."""
    rows = zip(
        *(c.to_pylist() if isinstance(c, pa.Array) else c.tolist() for c in columns), strict=True
    )
    try:
        return pa.array([work(*row) for row in rows], kind)
    except (H3BaseException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"H3 refused a value: {error or type(error).__name__}") from None


@function("int", in_jvm=lambda call, cell: _resolution(call, _number(call, cell)))
def h3_resolution(cell: Integers) -> pa.Array:
    """A cell's resolution."""
    return each_row(h3.get_resolution, pa.int32(), cell)


@function("bigint", in_jvm=_parent)
def h3_toparent(cell: Integers, resolution: Integers) -> pa.Array:
    """A cell's ancestor. For about 7% of points, that is not the point's own coarser cell."""
    return each_row(h3.cell_to_parent, pa.int64(), cell, resolution)


@function("boolean", in_jvm=_is_child)
def h3_ischildof(cell: Integers, parent: Integers) -> pa.Array:
    """Whether the second cell is the first or an ancestor of it."""

    def descends(child: int, other: int) -> bool:
        coarser = min(h3.get_resolution(child), h3.get_resolution(other))
        return bool(h3.cell_to_parent(child, coarser) == other)

    return each_row(descends, pa.bool_(), cell, parent)


@function("string", in_jvm=lambda call, cell: call("lower", call("hex", cell)))
def h3_h3tostring(cell: Integers) -> pa.Array:
    """A cell in hexadecimal."""
    return each_row(h3.int_to_str, pa.string(), cell)


@function("bigint", in_jvm=_from_text)
def h3_stringtoh3(text: pa.Array) -> pa.Array:
    """A cell from hexadecimal."""
    return each_row(h3.str_to_int, pa.int64(), text)


@function("array<bigint>")
def h3_tochildren(cell: Integers, resolution: Integers) -> pa.Array:
    """A cell's descendants at a resolution."""
    require_few(7.0 ** (np.minimum(resolution, 15) - (cell >> 52 & 15)))
    return each_row(h3.cell_to_children, pa.list_(pa.int64()), cell, resolution)


@function("array<bigint>")
def h3_kring(cell: Integers, k: Integers) -> pa.Array:
    """The cells within k steps."""
    if k.min() < 0:
        raise InputError("h3_kring needs a k of 0 or more.")
    require_few(3.0 * k * (k + 1))

    def disks(rows: Integers, steps: int) -> pa.Array:
        found = disks_of(require_cells(cell[rows]), steps)
        return lists_of(found[found != 0], np.nonzero(found)[0], len(rows))

    return by_value(k, disks)


@function(
    "bigint", "h3_try_distance", "ST_H3CellDistance", keywords={"a": "cell", "b": "other_cell"}
)
def h3_distance(cell: Integers, other_cell: Integers) -> pa.Array:
    """The steps between two cells; null where H3 finds no way, as across a pentagon."""

    def steps(start: int, end: int) -> int | None:
        try:
            return int(h3.grid_distance(start, end))
        except H3FailedError:
            return None

    return each_row(steps, pa.int64(), cell, other_cell)


@function("array<bigint>")
def h3_compact(cells: pa.Array) -> pa.Array:
    """The same area in as few cells as can be."""
    return each_row(lambda each: h3.compact_cells(list(set(each))), pa.list_(pa.int64()), cells)


@function("array<bigint>")
def h3_uncompact(cells: pa.Array, resolution: Integers) -> pa.Array:
    """The same area in cells of one resolution."""
    owners, members = (
        cells.value_parent_indices().to_numpy(),
        cells.flatten().fill_null(0).to_numpy(),
    )
    require_few(
        np.bincount(owners, 7.0 ** (np.minimum(resolution[owners], 15) - (members >> 52 & 15)), 1)
    )
    return each_row(h3.uncompact_cells, pa.list_(pa.int64()), cells, resolution)


@function("geometry", srid=4326)
def h3_boundaryaswkb(cell: Integers) -> Geometries:
    """A cell's corners as a lon/lat polygon, cut in two if it crosses the antimeridian."""
    return Geometries.of(H3Grid(15, LON_LAT).polygons(require_cells(cell)), 4326)


@function("geometry", srid=4326)
def h3_centeraswkb(cell: Integers) -> Geometries:
    """A cell's centre, in lon/lat."""
    return Geometries.of(centres_of(require_cells(cell)), 4326)


@function("array<bigint>", on_sphere="arcs")
def ST_AsQR(geometry: Geometries, cell_size: Floats, padding: Floats = _NO_PADDING) -> pa.Array:
    """The QR cells that its box touches, once grown by `padding`. Use `explode` for rows."""
    boxes = np.column_stack(geometry.sides) + padding[:, None] * [-1, -1, 1, 1]

    def cells(rows: Integers, grid: QRGrid) -> pa.Array:
        first, last = (grid.cells(Points(*corner.T)) for corner in np.hsplit(boxes[rows], 2))
        if ((first == NO_CELL) | (last == NO_CELL))[~np.isnan(boxes[rows, 0])].any():
            raise InputError(
                f"{grid.argument} is too small to number these cells. Use a larger one."
            )
        tall = np.where(first == NO_CELL, 0, (last & 0xFFFFFFFF) - (first & 0xFFFFFFFF) + 1).clip(0)
        counts = tall * ((last >> 32) - (first >> 32) + 1.0).clip(0)
        require_few(counts)
        owners = np.repeat(np.arange(len(rows)), counts.astype(np.int64))
        across, up = np.divmod(
            np.arange(len(owners)) - np.searchsorted(owners, owners), tall[owners]
        )
        return lists_of(first[owners] + (across << 32) + up, owners, len(rows))

    return _on_qr(cell_size, cells)


@function("boolean", on_sphere="arcs")
def ST_IsLowerLeftInCell(a: Geometries, b: Geometries, cell: Integers, cell_size: Floats) -> Flags:
    """Whether two boxes meet, and their overlap's lower left corner is in the QR cell."""
    shared_srids(a.srids, b.srids)
    low, high = np.maximum(a.sides[:2], b.sides[:2]), np.minimum(a.sides[2:], b.sides[2:])
    corners = _on_qr(cell_size, lambda rows, grid: grid.cells(Points(*low[:, rows])))
    return (np.asarray(corners) == cell) & (low <= high).all(axis=0)


@function("geometry")
def ST_QRAsPolygon(cell: Integers, cell_size: Floats) -> Geometries:
    """A QR cell's square."""
    return _on_qr(cell_size, lambda rows, grid: Geometries.of(grid.polygons(cell[rows]), 0))
