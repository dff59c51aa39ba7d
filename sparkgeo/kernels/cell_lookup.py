"""Queries on a CellTree."""

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.box_tree import OVERFLOW, Box, box_at, edge_box, meet
from sparkgeo.kernels.cell_tree import (
    COLUMNS,
    DIVIDED,
    ENDS_CELL,
    ENDS_POLYGON,
    FINER_GRID,
    FIRST,
    FIRST_SLOT,
    FLAGS,
    LAST,
    LISTED,
    POLYGON,
    ROWS,
    X0,
    X_SCALE,
    Y0,
    Y_SCALE,
    CellTree,
    run_parity,
)
from sparkgeo.kernels.intrinsics import greater, lesser, prefetch, stack_integers
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.segments import BOUNDARY, EXTERIOR, INTERIOR, cross_edges

BLOCK = 256
# A box that covers more cells than this is sent to the exact test without looking at them all.
_MOST_CELLS_PER_BOX = 128


@helper
def _cell_of(grids: Floats, grid: int, x: float, y: float) -> tuple[int, int]:
    """Return the nearest cell, which for NaN is the first."""
    column = greater((x - grids[grid, X0]) * grids[grid, X_SCALE], 0.0)
    row = greater((y - grids[grid, Y0]) * grids[grid, Y_SCALE], 0.0)
    return int(lesser(column, grids[grid, COLUMNS] - 1)), int(lesser(row, grids[grid, ROWS] - 1))


@helper
def _slot_number(grids: Floats, grid: int, column: int, row: int) -> int:
    return int(grids[grid, FIRST_SLOT]) + row * int(grids[grid, COLUMNS]) + column


@kernel
def locate_points(
    tree: CellTree,
    xy: Floats,
    xs: Floats,
    ys: Floats,
    accepted: int,
    found_point: Integers,
    found_polygon: Integers,
) -> tuple[int, int, int]:
    """List each (point, polygon) whose location is in the mask `accepted`, in no fixed order.

    Return the counts of pairs (or OVERFLOW), of exact tests, and of the tests that matched.
    The outputs need BLOCK spare places. Points that are not finite are in no polygon.
    """
    xmin, ymin, xmax, ymax = tree.box[0], tree.box[1], tree.box[2], tree.box[3]
    grids, entries = tree.grids, tree.entries
    # Points go down the tree a block at a time, so that their cache misses overlap.
    points, places = stack_integers(BLOCK), stack_integers(BLOCK)
    listed_points, first_entries = stack_integers(BLOCK), stack_integers(BLOCK)
    found = tested = passed = 0
    for block in range(0, len(xs), BLOCK):
        waiting = 0
        for point in range(block, min(block + BLOCK, len(xs))):
            x, y = xs[point], ys[point]
            within = (x >= xmin) & (x <= xmax) & (y >= ymin) & (y <= ymax)
            column, row = _cell_of(grids, 0, x, y)
            points[waiting], places[waiting] = point, _slot_number(grids, 0, column, row)
            prefetch(tree.slots, places[waiting])
            waiting += within
        while waiting:
            if found + BLOCK > len(found_point):
                return OVERFLOW, 0, 0
            listed = divided = 0
            for i in range(waiting):
                point, slot = points[i], tree.slots[places[i]]
                found_point[found], found_polygon[found] = point, slot
                found += (slot >= 0) & ((accepted & INTERIOR) != 0)
                listed_points[listed], first_entries[listed] = point, LISTED - slot
                listed += (slot <= LISTED) & (slot > DIVIDED)
                points[divided], places[divided] = point, DIVIDED - slot
                divided += slot <= DIVIDED
            for i in range(listed):
                prefetch(entries, first_entries[i])
            for i in range(divided):
                prefetch(grids, places[i])
            for i in range(listed):
                prefetch(xy, entries[first_entries[i], FIRST])
                prefetch(xy, entries[first_entries[i], LAST])
                prefetch(xy, entries[min(first_entries[i] + 1, len(entries) - 1), FIRST])
            for i in range(listed):
                point, entry, location, flags = listed_points[i], first_entries[i], EXTERIOR, 0
                x, y = xs[point], ys[point]
                while not flags & ENDS_CELL:
                    polygon, flags = entries[entry, POLYGON], entries[entry, FLAGS]
                    if flags & FINER_GRID:
                        points[divided], places[divided] = point, polygon
                        divided += 1
                        break
                    first, last = entries[entry, FIRST], entries[entry, LAST]
                    if location != BOUNDARY:
                        location ^= run_parity(xy, entries, entry, y)
                        location = cross_edges(xy, first, last, x, y, location)
                    if flags & ENDS_POLYGON:
                        if found == len(found_point):
                            return OVERFLOW, 0, 0
                        found_point[found], found_polygon[found] = point, polygon
                        found += (location & accepted) != 0
                        tested += first < last
                        passed += (first < last) & ((location & accepted) != 0)
                        location = EXTERIOR
                    entry += 1
            waiting = divided
            for i in range(waiting):
                column, row = _cell_of(grids, places[i], xs[points[i]], ys[points[i]])
                places[i] = _slot_number(grids, places[i], column, row)
                prefetch(tree.slots, places[i])
    return found, tested, passed


@kernel
def mark_clear_boxes(tree: CellTree, xy: Floats, boxes: Floats, clear: Flags) -> None:
    """Mark the boxes that no edge touches, in which every point lies in the same polygons.

    Errs toward leaving a box unmarked.
    """
    waiting = stack_integers(_MOST_CELLS_PER_BOX)
    for at in range(len(clear)):
        box = box_at(boxes, at)
        is_clear = box[0] <= box[2]
        waiting[0], count, allowance = 0, 1, _MOST_CELLS_PER_BOX
        while is_clear and count:
            count -= 1
            grid = waiting[count]
            left, bottom = _cell_of(tree.grids, grid, box[0], box[1])
            right, top = _cell_of(tree.grids, grid, box[2], box[3])
            allowance -= (right - left + 1) * (top - bottom + 1)
            is_clear = allowance >= 0
            for row in range(bottom, top + 1):
                for column in range(left, right + 1):
                    if not is_clear:
                        break
                    slot = tree.slots[_slot_number(tree.grids, grid, column, row)]
                    if slot <= DIVIDED:
                        waiting[count], count = DIVIDED - slot, count + 1
                        continue
                    entry, flags = LISTED - slot, 0
                    while entry >= 0 and is_clear and not flags & ENDS_CELL:
                        flags = tree.entries[entry, FLAGS]
                        if flags & FINER_GRID:
                            waiting[count], count = tree.entries[entry, POLYGON], count + 1
                        first, last = tree.entries[entry, FIRST], tree.entries[entry, LAST]
                        is_clear = _edges_miss(xy, first, last, box)
                        entry += 1
                if not is_clear:
                    break
        clear[at] = is_clear


@helper
def _edges_miss(xy: Floats, first: int, last: int, box: Box) -> bool:
    met = False
    for vertex in range(first, last):
        met |= meet(edge_box(xy, vertex), box)
    return not met
