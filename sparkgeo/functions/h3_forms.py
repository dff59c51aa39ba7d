"""The rest of the H3 family: cells as text, rings, checks, and Sedona's names."""

import functools
import re
from collections.abc import Callable
from typing import Any

import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Integers
from sparkgeo.errors import InputError
from sparkgeo.functions.cells import (
    TEXT_CELLS,
    each_row,
    h3_boundaryaswkb,
    h3_centeraswkb,
    h3_coverash3,
    h3_kring,
    h3_longlatash3,
    h3_pointash3,
    h3_polyfillash3,
    h3_tessellateaswkb,
    require_few,
)
from sparkgeo.functions.forms import ST_AsGeoJSON, ST_AsText
from sparkgeo.functions.table import FUNCTIONS, Function, function
from sparkgeo.functions.values import Geometries, by_value, lists_of
from sparkgeo.grids.h3 import require_cells

_HEXADECIMAL = re.compile("[0-9a-fA-F]{15}")


def _on_members(values: pa.Array, work: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert cells, wherever they lie in lists and structs."""
    if pa.types.is_list(values.type):
        ends = np.append(0, np.cumsum(values.value_lengths().fill_null(0))).astype(np.int32)
        return pa.ListArray.from_arrays(
            ends, _on_members(values.flatten(), work), mask=values.is_null()
        )
    if pa.types.is_struct(values.type):
        cells, *others = values.flatten()
        return pa.StructArray.from_arrays([work(cells), *others], [f.name for f in values.type])
    return work(values)


def _as_text(cells: pa.Array) -> pa.Array:
    return _on_members(
        cells, lambda each: pa.array([c and f"{c:x}" for c in each.to_pylist()], pa.string())
    )


def _number(cell: Any) -> int | None:
    """Before Spark 4.1 a number comes as decimal text, which has more digits."""
    if not isinstance(cell, str):
        return cell
    return (
        int(cell, 16) if _HEXADECIMAL.fullmatch(cell) else int(cell) if cell.isdecimal() else None
    )


def as_numbers(cells: pa.Array, taker: Function) -> pa.Array:
    def parsed(some: pa.Array) -> pa.Array:
        if (
            not pa.types.is_string(some.type)
            or not pc.any(pc.equal(pc.binary_length(some), 15)).as_py()
        ):
            return some
        if taker.gives_cells:
            raise InputError(TEXT_CELLS)
        return sparkgeo_cells(some)

    return _on_members(cells, parsed)


def with_text_cells(call: Callable[..., Any], taker: Function, arguments: list[Any]) -> Any:
    """Spell a function of cells that are text, whose result is text too."""
    is_list = taker.parameters[0].name == "cells"
    parse = (
        "sparkgeo_cell_list"
        if is_list
        else "sparkgeo_try_cells"
        if "_try_" in taker.name
        else "sparkgeo_cells"
    )
    numbers = call(taker.name, call(parse, arguments[0]), *arguments[1:])
    return call(_TO_TEXT[taker.result], numbers)


_RINGS = "array<struct<cellid: bigint, distance: int>>"
_TO_TEXT = {
    "bigint": "h3_h3tostring",
    "array<bigint>": "sparkgeo_text_list",
    _RINGS: "sparkgeo_text_rings",
}


@function("bigint")
def sparkgeo_try_cells(text: pa.Array) -> pa.Array:
    found = map(_number, text.to_pylist())
    return pa.array(
        [n if n is not None and 0 < n < 2**63 and h3.is_valid_cell(n) else None for n in found],
        pa.int64(),
    )


@function("bigint")
def sparkgeo_cells(text: pa.Array) -> pa.Array:
    if (cells := sparkgeo_try_cells(text)).null_count > text.null_count:
        raise InputError(
            f"{text.filter(cells.is_null()).drop_null()[0].as_py()!r} is not an H3 cell."
        )
    return cells


@function("array<bigint>")
def sparkgeo_cell_list(texts: pa.Array) -> pa.Array:
    return _on_members(texts, sparkgeo_cells)


@function("array<string>")
def sparkgeo_text_list(numbers: pa.Array) -> pa.Array:
    return _as_text(numbers)


@function(_RINGS.replace("bigint", "string"))
def sparkgeo_text_rings(numbers: pa.Array) -> pa.Array:
    return _as_text(numbers)


def _declare(
    name: str, given: Any, meaning: str, then: Callable[[Any], Any], result: str = "", **traits: Any
) -> None:
    """Declare a variant of another function."""

    @functools.wraps(given)
    def variant(*arguments: Any) -> Any:
        return then(given(*arguments))

    variant.__name__, variant.__doc__ = name, meaning
    own = FUNCTIONS[given.__name__]
    function(result or own.result, on_sphere=own.on_sphere, **traits)(variant)


_given: Callable[..., Any]
for _given in (h3_longlatash3, h3_pointash3, h3_coverash3, h3_polyfillash3):
    _name = f"{_given.__name__}string"
    _result = FUNCTIONS[_given.__name__].result.replace("bigint", "string")
    _declare(_name, _given, "The same, as text.", _as_text, _result)
    if "array" in _result:
        _declare(
            _name.replace("h3_", "h3_try_"),
            _given,
            "The same, as text.",
            _as_text,
            _result,
            lenient=True,
        )
for _given in (h3_coverash3, h3_polyfillash3, h3_tessellateaswkb):
    _meaning = f"`{_given.__name__}`, or null if the geometry cannot be read."
    _declare(
        _given.__name__.replace("h3_", "h3_try_"), _given, _meaning, lambda same: same, lenient=True
    )
for _given in (h3_boundaryaswkb, h3_centeraswkb):
    _name = _given.__name__.removesuffix("wkb")
    _declare(f"{_name}wkt", _given, f"`{_given.__name__}` as WKT.", ST_AsText, "string")
    _declare(f"{_name}geojson", _given, f"`{_given.__name__}` as GeoJSON.", ST_AsGeoJSON, "string")


@function("boolean")
def h3_isvalid(value: pa.Array) -> pa.Array:
    """Whether a number or a text is a cell."""
    return sparkgeo_try_cells(value).is_valid()


@function("bigint")
def h3_validate(cell: Integers) -> Integers:
    """The cell, or an error if it is none."""
    return require_cells(cell)


@function("bigint")
def h3_try_validate(cell: Integers) -> pa.Array:
    """The cell, or null if it is none."""
    return sparkgeo_try_cells(pa.array(cell))


@function("boolean")
def h3_ispentagon(cell: Integers) -> pa.Array:
    """Whether a cell is one of the twelve pentagons of its resolution."""
    return each_row(h3.is_pentagon, pa.bool_(), require_cells(cell))


@function("bigint")
def h3_minchild(cell: Integers, resolution: Integers) -> pa.Array:
    """The descendant with the least number."""
    return each_row(h3.cell_to_center_child, pa.int64(), require_cells(cell), resolution)


@function("bigint")
def h3_maxchild(cell: Integers, resolution: Integers) -> Integers:
    """The descendant with the greatest number."""
    sixes = (8 ** (resolution - (cell >> 52 & 15)).clip(0, 15) - 1) // 7 * 6
    return h3_minchild(cell, resolution).to_numpy() | sixes << 3 * (15 - resolution)


@function("array<bigint>")
def h3_hexring(cell: Integers, k: Integers) -> pa.Array:
    """The cells at exactly k steps."""
    require_few(k.astype(float) * 6)
    return each_row(h3.grid_ring, pa.list_(pa.int64()), require_cells(cell), k)


@function(_RINGS)
def h3_kringdistances(cell: Integers, k: Integers) -> pa.Array:
    """The cells within k steps, each with its steps, nearest first."""
    h3_kring(cell, k)  # for its checks

    def rings(centre: int, most: int) -> list[tuple[int, int]]:
        return [(each, n) for n in range(most + 1) for each in h3.grid_ring(centre, n)]

    return each_row(
        rings, pa.list_(pa.struct({"cellid": pa.int64(), "distance": pa.int32()})), cell, k
    )


@function("array<bigint>", on_sphere="arcs")
def ST_H3CellIDs(geometry: Geometries, resolution: Integers, full_cover: Flags) -> pa.Array:
    """`h3_coverash3`, or for polygons without `full_cover`, `h3_polyfillash3`."""
    dimensions = shapely.get_dimensions(geometry.shapes)
    is_point = (shapely.get_type_id(geometry.shapes) == 0) & ~shapely.is_empty(geometry.shapes)

    def cells(rows: Integers, way: int) -> pa.Array:
        found = (h3_coverash3, h3_polyfillash3, h3_pointash3)[way](
            geometry.take(rows), resolution[rows]
        )
        return (
            lists_of(found.drop_null(), np.flatnonzero(found.is_valid()), len(rows))
            if way == 2
            else found
        )

    return by_value(np.where(is_point, 2, (dimensions == 2) & ~full_cover), cells)


@function("array<bigint>")
def ST_H3KRing(cell: Integers, k: Integers, exact_ring: Flags) -> pa.Array:
    """`h3_hexring` if `exact_ring`, and else `h3_kring`."""
    return by_value(
        exact_ring.astype(int),
        lambda rows, exact: (h3_hexring if exact else h3_kring)(cell[rows], k[rows]),
    )


@function("array<geometry>", srid=4326)
def ST_H3ToGeom(cells: pa.Array) -> pa.Array:
    """The polygon of each cell in an array."""
    return _on_members(
        cells, lambda each: h3_boundaryaswkb(each.fill_null(0).to_numpy()).to_arrow()
    )
