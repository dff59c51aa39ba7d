"""Boxes of much the same size, each listed in every cell of a grid that it touches.

The grid wraps round, so it covers any extent at a fixed size. Far boxes that share a cell only
fail the test that follows.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers, frozen
from sparkgeo.kernels.box_tree import OVERFLOW, box_at, meet
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.segments import EXTERIOR, cross_edges
from sparkgeo.kernels.shapes import Shapes

_FARTHEST_CELL = 2.0**52
_MOST_SIDE_BITS = 12
_AHEAD, _BLOCK = 8, 512


class BoxGrid(NamedTuple):
    """Cell c lists the items from `item[first[c]]`, each once."""

    scale: tuple[float, float]
    bits: int
    first: Integers
    item: Integers


def build_box_grid(
    boxes: Floats, owners: Integers, across: float, most_entries: int, fewest_bits: int = 1
) -> BoxGrid | None:
    """`boxes` cover the items `owners`, and the usual one is so many cells `across`.

    Return None if they are too many or too unequal.
    """
    if not 0 < len(boxes) * across**2 < most_entries:
        return None
    some = boxes[:: len(boxes) // 4096 + 1]
    with np.errstate(all="ignore"):
        x, y = (across / np.median(some[:, 2:] - some[:, :2], axis=0)).tolist()
    return box_grid_at((x, y), boxes, owners, most_entries, fewest_bits)


def box_grid_at(
    scale: tuple[float, float],
    boxes: Floats,
    owners: Integers,
    most_entries: int,
    fewest_bits: int = 1,
) -> BoxGrid | None:
    """`scale` is the cells to a unit along each axis."""
    count_cells(frozen(boxes), scale, counts := np.empty(len(boxes)))
    if not counts.sum() < most_entries:
        return None
    if (np.diff(owners) < 0).any():
        order = np.argsort(owners, kind="stable")
        boxes, owners = boxes[order], owners[order]
    bits = min(max((int(counts.sum()).bit_length() + 1) // 2, fewest_bits), _MOST_SIDE_BITS)
    first, item = np.zeros((1 << 2 * bits) + 1, np.int32), np.empty(int(counts.sum()), np.int32)
    grid = BoxGrid(scale, bits, first, item)
    _list_boxes(frozen(boxes), owners.astype(np.int32), grid, np.empty_like(item))
    return grid._replace(item=item[: first[-1]])


@kernel
def count_cells(boxes: Floats, scale: tuple[float, float], counts: Floats) -> None:
    """Fill in how many cells each box touches, or infinity if they cannot be numbered."""
    for row in range(len(boxes)):
        counts[row] = 1.0
        for axis in range(2):
            low, high = boxes[row, axis] * scale[axis], boxes[row, axis + 2] * scale[axis]
            is_near = -_FARTHEST_CELL < low <= high < _FARTHEST_CELL
            counts[row] *= math.floor(high) - math.floor(low) + 1 if is_near else math.inf


@kernel
def _list_boxes(boxes: Floats, owners: Integers, grid: BoxGrid, cells: Integers) -> None:
    """A counting sort of the entries, in passes whose cache misses can overlap."""
    first, mask, count = grid.first, (1 << grid.bits) - 1, 0
    for fills in (False, True):
        count = 0
        for row in range(len(boxes)):
            west, south, east, north = box_at(boxes, row)
            for y in range(
                math.floor(south * grid.scale[1]), math.floor(north * grid.scale[1]) + 1
            ):
                for x in range(
                    math.floor(west * grid.scale[0]), math.floor(east * grid.scale[0]) + 1
                ):
                    if fills:
                        prefetch(grid.item, cells[min(count + 2 * _AHEAD, len(cells) - 1)] + 0)
                        grid.item[cells[count]] = owners[row]
                    else:
                        cells[count] = (y & mask) << grid.bits | (x & mask)
                    count += 1
        if not fills:
            _number_entries(first, cells)
    # An item that is listed twice in a cell has its entries side by side.
    kept = 0
    for cell in range(len(first) - 1):
        start, stop, first[cell] = first[cell], first[cell + 1], kept
        for entry in range(start, stop):
            is_new = entry == start or grid.item[entry] != grid.item[kept - 1]
            grid.item[kept], kept = grid.item[entry], kept + is_new
    first[len(first) - 1] = kept


@helper
def _number_entries(first: Integers, cells: Integers) -> None:
    """Fill in each cell's first entry, and replace each entry's cell by its own place."""
    last = len(cells) - 1
    for at in range(len(cells)):
        prefetch(first, cells[min(at + 2 * _AHEAD, last)] + 0)
        first[cells[at]] += 1
    for cell in range(1, len(first)):
        first[cell] += first[cell - 1]
    for at in range(last, -1, -1):
        prefetch(first, cells[max(at - 2 * _AHEAD, 0)] + 0)
        first[cells[at]] -= 1
        cells[at] = first[cells[at]]


@helper
def cell_at(grid: BoxGrid, x: float, y: float) -> int:
    column, row, mask = x * grid.scale[0], y * grid.scale[1], (1 << grid.bits) - 1
    placed = (abs(column) < _FARTHEST_CELL) & (abs(row) < _FARTHEST_CELL)
    column, row = (column, row) if placed else (0.0, 0.0)
    return (math.floor(row) & mask) << grid.bits | (math.floor(column) & mask)


@helper
def cell_ahead(grid: BoxGrid, xs: Floats, ys: Floats, row: int, ahead: int) -> int:
    row = min(row + ahead, len(xs) - 1)
    return cell_at(grid, xs[row], ys[row])


@kernel
def mark_listed(grid: BoxGrid, xs: Floats, ys: Floats, listed: Flags) -> None:
    """Mark the points whose cell lists anything."""
    for row in range(len(listed)):
        cell = cell_at(grid, xs[row], ys[row])
        listed[row] = grid.first[cell] < grid.first[cell + 1]


@kernel
def locate_in_small_areas(
    grid: BoxGrid,
    areas: Shapes,
    xs: Floats,
    ys: Floats,
    accepted: int,
    found_point: Integers,
    found_area: Integers,
) -> tuple[int, int, int]:
    """As `locate_points`, by passing every edge of each area whose box holds the point."""
    found = tested = 0
    for block in range(0, len(xs), _BLOCK):
        listed = found
        for row in range(block, min(block + _BLOCK, len(xs))):
            prefetch(grid.first, cell_ahead(grid, xs, ys, row, 2 * _AHEAD))
            prefetch(grid.item, grid.first[cell_ahead(grid, xs, ys, row, _AHEAD)] + 0)
            cell = cell_at(grid, xs[row], ys[row])
            if listed + grid.first[cell + 1] - grid.first[cell] > len(found_point):
                return OVERFLOW, 0, 0
            for entry in range(grid.first[cell], grid.first[cell + 1]):
                found_point[listed], found_area[listed], listed = row, grid.item[entry], listed + 1
        boxed = found
        for at in range(found, listed):
            prefetch(areas.box, found_area[min(at + 2 * _AHEAD, listed - 1)])
            row, area = found_point[at], found_area[at]
            found_point[boxed], found_area[boxed] = row, area
            boxed += meet(box_at(areas.box, area), (xs[row], ys[row], xs[row], ys[row]))
        for at in range(found, boxed):
            prefetch(areas.first_path, found_area[at])
        for at in range(found, boxed):
            prefetch(areas.first_vertex, areas.first_path[found_area[at]] + 0)
        tested += boxed - found
        for at in range(found, boxed):
            soon = areas.first_vertex[areas.first_path[found_area[min(at + 4, boxed - 1)]]] + 0
            prefetch(areas.xy, soon)
            prefetch(areas.xy, soon + 4)
            row, area, location = found_point[at], found_area[at], EXTERIOR
            for path in range(areas.first_path[area], areas.first_path[area + 1]):
                first, last = areas.first_vertex[path], areas.first_vertex[path + 1] - 1
                location = cross_edges(areas.xy, first, last, xs[row], ys[row], location)
            found_point[found], found_area[found] = row, area
            found += (location & accepted) != 0
    return found, tested, found
