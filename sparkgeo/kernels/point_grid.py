"""Many points within one distance of other points. Each is listed once, in a cube of a grid.

A cube is two radii wide, so a search looks into two along each axis. Cubes share a bounded table
of slots, and far points in the same slot only fail the test.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.distance import places_apart
from sparkgeo.kernels.ellipsoid import Earth, in_space, longest_chord
from sparkgeo.kernels.intrinsics import prefetch, stack_floats, stack_integers, trailing_zeros
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.space import Vector, dot, minus
from sparkgeo.kernels.threads import in_parts

_FARTHEST_CUBE = 2.0**40
_STRIDES = (0x9E3779B1, 0x85EBCA6B)
# Searches are begun so many rows ahead, so that their cache misses overlap.
_AHEAD = 16
_AHEAD_FLOATS = 3 * _AHEAD
_STRETCHES = 256


class PointGrid(NamedTuple):
    """Slot s lists the entries from `first[s]`. Entry e is the point `item[e]`, at `places[e]`."""

    radius: float
    scale: float
    first: Integers
    item: Integers
    places: Floats


def build_point_grid(
    xs: Floats, ys: Floats, radius: float, on_ground: bool, threads: int = 1
) -> PointGrid | None:
    """Return None if the radius is too small to number the cubes."""
    items = np.flatnonzero(np.isfinite(xs)).astype(np.int32)
    farthest = 1e7 if on_ground else max(np.fmax.reduce(np.abs(a), initial=0) for a in (xs, ys))
    width = 2.01 * (radius + 0.01 * on_ground)
    if not 0 < width * _FARTHEST_CUBE > 2 * farthest:
        return None
    first = np.zeros((1 << max(len(items).bit_length(), 10)) + 1, np.int32)
    places = np.empty((len(items), 2 + on_ground))
    grid = PointGrid(radius, 1 / width, first, np.empty_like(items), places)
    slots, dealt = np.empty_like(items), np.empty_like(items)
    in_parts(lambda at: _find_slots(xs, ys, items[at], grid, slots[at]), len(items), threads)
    # The table far outgrows the cache, so points are dealt into stretches of it that do not.
    span, starts = (len(first) - 1) // _STRETCHES, np.zeros(_STRETCHES + 2, np.int64)
    _deal(xs, ys, items, slots, span, starts, grid, dealt)

    def sort(stretches: slice) -> None:
        for stretch in range(stretches.start, stretches.stop):
            at, counts = slice(*starts[stretch : stretch + 2]), first[stretch * span :][:span]
            _sort_stretch(
                dealt[at], grid.item[at].copy(), places[at].copy(), at.start, counts, grid
            )

    in_parts(sort, _STRETCHES, threads, len(items) // _STRETCHES)
    first[-1] = len(items)
    return grid


@helper
def _place(on_ground: bool, x: float, y: float) -> Vector:
    return in_space(x, y) if on_ground else (x, y, 0.0)


@helper
def _slot(grid: PointGrid, p: Vector, shift: float) -> int:
    """Return the slot of the cube at a place, or so many cubes before it along each axis."""
    x, y, z = p[0] * grid.scale - shift, p[1] * grid.scale - shift, p[2] * grid.scale - shift
    if not max(abs(x), abs(y)) < _FARTHEST_CUBE:
        return 0
    layer = math.floor(z) if grid.places.shape[1] == 3 else 0
    return math.floor(x) + math.floor(y) * _STRIDES[0] + layer * _STRIDES[1]


@kernel
def _find_slots(xs: Floats, ys: Floats, items: Integers, grid: PointGrid, slots: Integers) -> None:
    on_ground, mask = grid.places.shape[1] == 3, len(grid.first) - 2
    for at in range(len(items)):
        slots[at] = _slot(grid, _place(on_ground, xs[items[at]], ys[items[at]]), 0.0) & mask


@kernel
def _deal(
    xs: Floats,
    ys: Floats,
    items: Integers,
    slots: Integers,
    span: int,
    starts: Integers,
    grid: PointGrid,
    dealt: Integers,
) -> None:
    """Enter each point in its stretch of `span` slots, and its slot within that in `dealt`."""
    on_ground, shift = grid.places.shape[1] == 3, trailing_zeros(span)
    for slot in slots:
        starts[(slot >> shift) + 2] += 1
    for stretch in range(2, len(starts)):
        starts[stretch] += starts[stretch - 1]
    for at, item in enumerate(items):
        entry, p = starts[(slots[at] >> shift) + 1], _place(on_ground, xs[item], ys[item])
        starts[(slots[at] >> shift) + 1] = entry + 1
        dealt[entry], grid.item[entry] = slots[at] & (span - 1), item
        for axis in range(grid.places.shape[1]):
            grid.places[entry, axis] = p[axis]


@kernel
def _sort_stretch(
    slots: Integers, items: Integers, places: Floats, start: int, first: Integers, grid: PointGrid
) -> None:
    """Put a copy of the entries from `start` back in order, and fill in their slots' `first`."""
    for slot in slots:
        first[slot] += 1
    for slot in range(len(first)):
        start += first[slot]
        first[slot] = start
    for at in range(len(slots) - 1, -1, -1):
        first[slots[at]] = entry = first[slots[at]] - 1
        grid.item[entry] = items[at]
        for axis in range(places.shape[1]):
            grid.places[entry, axis] = places[at, axis]


@helper
def _row_slot(grid: PointGrid, corner: int, row: int) -> int:
    return (corner + (row & 1) * _STRIDES[0] + (row >> 1) * _STRIDES[1]) & (len(grid.first) - 2)


@kernel
def find_near_points(
    earth: Earth,
    grid: PointGrid,
    indexed: tuple[Floats, Floats],
    xs: Floats,
    ys: Floats,
    start: int,
    wanted: int,
    found_point: Integers,
    found_item: Integers,
) -> tuple[int, int, int]:
    """As `find_discs`. `indexed` are the x and y that the grid was built from."""
    on_ground, radius, mask = grid.places.shape[1] == 3, grid.radius, len(grid.first) - 2
    sure, most = radius * (1 - 2.0**-40), radius * (1 + 2.0**-40)
    if on_ground:
        sure, most = radius * (1 - (radius / 3e7) ** 2) - 1e-3, longest_chord(radius)
    corners: Any = stack_integers(_AHEAD)
    spots: Any = stack_floats(_AHEAD_FLOATS)
    row, begun, count, tested, rows = start, start, 0, 0, 4 if on_ground else 2
    while row < len(xs) and count < wanted and tested < 16 * wanted:
        while begun < min(row + _AHEAD, len(xs)):
            p, turn = _place(on_ground, xs[begun], ys[begun]), begun % _AHEAD
            spots[3 * turn], spots[3 * turn + 1], spots[3 * turn + 2] = p
            corners[turn], begun = _slot(grid, p, 0.5) if p[0] == p[0] else 0, begun + 1
            for each in range(rows):
                prefetch(grid.first, _row_slot(grid, corners[turn], each))
        for each in range(rows):
            soon = corners[min(row + _AHEAD // 2, begun - 1) % _AHEAD]
            prefetch(grid.places, grid.first[_row_slot(grid, soon, each)] + 0)
            prefetch(grid.item, grid.first[_row_slot(grid, soon, each)] + 0)
        turn = row % _AHEAD
        p = spots[3 * turn], spots[3 * turn + 1], spots[3 * turn + 2]
        for cube in range(2 * rows):
            slot = (_row_slot(grid, corners[turn], cube >> 1) + (cube & 1)) & mask
            for entry in range(grid.first[slot], grid.first[slot + 1]):
                places, item = grid.places, grid.item[entry]
                q = places[entry, 0], places[entry, 1], places[entry, 2] if on_ground else 0.0
                chord2 = dot(minus(p, q), minus(p, q))
                matches = chord2 <= sure * abs(sure)
                if matches != (chord2 <= most * most):
                    ends = xs[row], ys[row], indexed[0][item], indexed[1][item]
                    matches = places_apart(earth, ends, p, q, radius) <= radius
                found_point[count], found_item[count] = row - start, item
                count += matches
            tested += grid.first[slot + 1] - grid.first[slot]
        row += 1
    return row, count, tested
