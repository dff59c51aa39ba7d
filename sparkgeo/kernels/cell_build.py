"""Builds a CellTree, one level of grids at a time."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Bytes, Floats, Integers
from sparkgeo.kernels.box_tree import OVERFLOW, box_at
from sparkgeo.kernels.cell_tree import (
    COLUMNS,
    DIVIDED,
    ENDS_CELL,
    ENDS_POLYGON,
    FINER_GRID,
    FIRST,
    FIRST_ON_RIGHT,
    FIRST_SLOT,
    FLAGS,
    INSIDE,
    LAST,
    LAST_ON_RIGHT,
    LISTED,
    NO_POLYGON,
    POLYGON,
    ROWS,
    X0,
    X_SCALE,
    Y0,
    Y_SCALE,
    CellTree,
    cell_span,
    no_cells,
    run_parity,
)
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.shapes import AREA, Shapes, extent

# A cell is split when it lists this many edges more than polygons.
_CROWDED = 30
# Small layers get one fine grid, which answers a point in two thirds of the time. Larger ones are
# built and searched faster through grids that each fit in the cache (by 7% to 10% in all).
_ROOT_CELLS_PER_EDGE, _MOST_ROOT_CELLS, _CELLS_IN_CACHE = 10, 1 << 21, 1 << 16
_MOST_LEVELS = 12
_EDGES_PER_THREAD = 200_000

# In cell widths. Edges are listed within _EDGE_PAD of a cell; a finer grid spans _GRID_PAD more
# than its cell. Both exceed the rounding of cell lines, as no cell is under _NARROWEST of its
# own coordinates.
_EDGE_PAD, _GRID_PAD, _NARROWEST = 2.0**-14, 2.0**-18, 2.0**-30
_TINY = 1e-100  # keeps the largest coordinate finite when it is measured in cell widths


class _Level(NamedTuple):
    """Grid g spans `box[g]`, and sorts the runs from `first_run[g]` into its cells."""

    box: Floats
    edges: Integers
    first_run: Integers
    runs: Integers


class _Scratch(NamedTuple):
    cell: Integers  # of each scattered run
    runs: Integers
    latest: Integers  # for each cell, the last run put in it
    flips: Bytes  # for each cell, the parity of edges that pass just to its right
    reach: Integers  # for each row, the first and last column that the polygon touches


class _Filled(NamedTuple):
    """Some of a level's grids. Slots, entries and finer grids are numbered from zero."""

    grids: Floats
    slots: Integers
    entries: Integers
    finer_grids: int


def build_cell_tree(shapes: Shapes, threads: int = 1) -> CellTree:
    """Index the AREA shapes, which must be valid."""
    root = _root_level(shapes)
    if not len(root.runs):
        return no_cells()
    fine = int(root.edges[0]) * _ROOT_CELLS_PER_EDGE
    root_cells = max(fine, _CELLS_IN_CACHE) if fine <= _MOST_ROOT_CELLS else _CELLS_IN_CACHE
    # Long edges and deep overlaps multiply entries, so the tree is given a size to stay under.
    room = 3 * int(root.edges[0]) + (1 << 21)
    done: list[_Filled] = []
    parts, depth = [root], 0

    def fill(part: _Level) -> tuple[_Filled, _Level]:
        cells = np.minimum(part.edges, _CELLS_IN_CACHE) if depth else np.array([root_cells])
        share = part.edges.sum() / sum(other.edges.sum() for other in parts)
        spare = int(max(room, 0) * share + part.first_run[-1] - part.first_run[0]) + len(cells)
        while True:
            # With room for so few cells, a level below would only repeat this one.
            may_split = depth < _MOST_LEVELS and cells.mean() >= 4
            if filled := _fill_level(
                shapes.xy, part, _lay_grids(part.box, cells), spare, may_split
            ):
                return filled
            cells = np.maximum(cells // 4, 1)

    with ThreadPoolExecutor(threads) as pool:
        while parts:
            level = list(pool.map(fill, parts))
            # Runs that are handed down take room too, as each will end as at least one entry.
            room += sum(int(part.first_run[-1] - part.first_run[0]) for part in parts)
            room -= sum(len(filled.entries) + len(finer.runs) for filled, finer in level)
            done, depth = done + [filled for filled, _ in level], depth + 1
            parts = [part for _, finer in level for part in _divided(finer, threads)]
    return _joined(root.box[0], done)


def _divided(level: _Level, threads: int) -> list[_Level]:
    """Cut a level into parts of about equal work, none too small to be worth a thread."""
    work = np.cumsum(level.edges)
    part = work // max(level.edges.sum() // threads + 1, _EDGES_PER_THREAD)
    starts = np.flatnonzero(np.diff(part, prepend=-1)).tolist()
    return [
        _Level(level.box[a:b], level.edges[a:b], level.first_run[a : b + 1], level.runs)
        for a, b in pairwise([*starts, len(work)])
    ]


def _joined(box: Floats, parts: list[_Filled]) -> CellTree:
    """Number the parts' grids, slots and entries through one tree."""
    slots = np.empty(sum(len(part.slots) for part in parts), np.int32)
    entries = np.empty((sum(len(part.entries) for part in parts), 4), np.int32)
    slot, entry, grid = 0, 0, 1
    for part in parts:
        part.grids[:, FIRST_SLOT] += slot
        _renumber(part.slots, part.entries, entry, grid, slots[slot:], entries[entry:])
        slot, entry = slot + len(part.slots), entry + len(part.entries)
        grid += part.finer_grids
    return CellTree(box, np.concatenate([part.grids for part in parts]), slots, entries)


@kernel
def _renumber(
    slots: Integers,
    entries: Integers,
    first_entry: int,
    first_grid: int,
    new_slots: Integers,
    new_entries: Integers,
) -> None:
    for at in range(len(slots)):
        slot = slots[at]
        new_slots[at] = slot - (first_grid if slot <= DIVIDED else first_entry * (slot <= LISTED))
    for at in range(len(entries)):
        _copy_run(entries, at, new_entries, at)
        if entries[at, FLAGS] & FINER_GRID:
            new_entries[at, POLYGON] += first_grid


def _root_level(shapes: Shapes) -> _Level:
    owner = np.repeat(np.arange(len(shapes.kind), dtype=np.int32), np.diff(shapes.first_path))
    first, last = shapes.first_vertex[:-1], shapes.first_vertex[1:] - 1
    runs, boxes = np.column_stack([owner, first, last, np.zeros_like(owner)]), shapes.box
    if not (is_area := shapes.kind == AREA).all():
        runs, boxes = runs[is_area[owner]], boxes[is_area]
    edges = np.array([(runs[:, LAST] - runs[:, FIRST]).sum()])
    return _Level(np.array([extent(boxes)]), edges, np.array([0, len(runs)]), runs)


def _lay_grids(boxes: Floats, cells: Integers) -> Floats:
    """Divide each box into about so many cells, as square as they can be."""
    narrowest = np.abs(boxes).max(axis=1, keepdims=True) * _NARROWEST + _TINY
    size = np.maximum(boxes[:, 2:] - boxes[:, :2], narrowest)
    side = np.maximum(np.sqrt(size).prod(axis=1) / np.sqrt(cells), size.max(axis=1) / cells)
    shape = np.maximum(np.minimum(np.round(size / side[:, None]), size // narrowest), 1)
    counts = shape.prod(axis=1)
    first_slots = np.cumsum(counts) - counts
    return np.column_stack([boxes[:, :2], shape / size, shape, first_slots])


def _fill_level(
    xy: Floats, level: _Level, grids: Floats, room: int, may_split: bool
) -> tuple[_Filled, _Level] | None:
    """Return the filled grids and the level below them, or None if the entries exceed `room`."""
    cells = (grids[:, COLUMNS] * grids[:, ROWS]).astype(np.int64)
    most, total = int(cells.max()), int(cells.sum())
    # Untouched pages cost nothing, so every buffer is sized for the worst case.
    scratch = _Scratch(
        np.empty(room, np.int32),
        np.empty((room, 4), np.int32),
        np.empty(most + 1, np.int32),
        np.zeros(most, np.uint8),
        np.empty((int(grids[:, ROWS].max()), 2), np.int32),
    )
    slots, entries = np.empty(total, np.int32), np.empty((room + total, 4), np.int32)
    finer = _Level(
        np.empty((total, 4)),
        np.empty(total, np.int64),
        np.zeros(total + 1, np.int64),
        np.empty((room, 4), np.int32),
    )
    crowded = _CROWDED if may_split else np.iinfo(np.int64).max
    ordered = np.empty((room, 4), np.int32)
    used, split = _fill_grids(xy, level, grids, scratch, ordered, crowded, slots, entries, finer)
    if used == OVERFLOW:
        return None
    # A slice would hold on to the whole buffer, whose pages may have been used before.
    entries.resize((used, 4), refcheck=False)
    finer.runs.resize((finer.first_run[split], 4), refcheck=False)
    below = _Level(finer.box[:split], finer.edges[:split], finer.first_run, finer.runs)
    return _Filled(grids, slots, entries, split), below


@kernel
def _fill_grids(
    xy: Floats,
    level: _Level,
    grids: Floats,
    scratch: _Scratch,
    ordered: Integers,
    crowded: int,
    slots: Integers,
    entries: Integers,
    finer: _Level,
) -> tuple[int, int]:
    """Return the number of entries (or OVERFLOW) and of cells to split."""
    slot = used = split = 0
    room = len(ordered)
    for g in range(len(grids)):
        grid = grids[g]
        cells = int(grid[COLUMNS] * grid[ROWS])
        count = _scatter(xy, level.runs, level.first_run[g], level.first_run[g + 1], grid, scratch)
        room -= count
        if count == OVERFLOW or room < 0:
            return OVERFLOW, 0
        _sort_by_cell(scratch, count, cells, ordered)
        start = 0
        for cell in range(cells):
            stop = scratch.latest[cell]
            if stop == start:
                slots[slot] = NO_POLYGON
            elif stop == start + 1 and ordered[start, FIRST] == ordered[start, LAST]:
                slots[slot] = ordered[start, POLYGON]
            else:
                slots[slot] = LISTED - used
                edges, polygons = _close_polygons(ordered, start, stop)
                splits = edges - polygons > crowded and _cell_box(grid, cell, finer.box, split)
                handed_down, listed = finer.first_run[split], used
                for run in range(start, stop):
                    # Core entries stay at this level, and are picked up on the way down.
                    if splits and ordered[run, FIRST] < ordered[run, LAST]:
                        _copy_run(ordered, run, finer.runs, handed_down)
                        handed_down += 1
                    else:
                        _copy_run(ordered, run, entries, used)
                        used += 1
                if splits:
                    if used == listed:
                        slots[slot] = DIVIDED - split
                    else:
                        _put_run(entries, used, split, 0, 0, FINER_GRID)
                        used += 1
                    finer.edges[split], finer.first_run[split + 1] = edges, handed_down
                    split += 1
                if used > listed:
                    entries[used - 1, FLAGS] |= ENDS_CELL
            slot, start = slot + 1, stop
    return used, split


@helper
def _put_run(runs: Integers, at: int, polygon: int, first: int, last: int, flags: int) -> None:
    runs[at, POLYGON], runs[at, FIRST], runs[at, LAST], runs[at, FLAGS] = (
        polygon,
        first,
        last,
        flags,
    )


@helper
def _copy_run(source: Integers, run: int, target: Integers, at: int) -> None:
    for column in range(4):
        target[at, column] = source[run, column]


@helper
def _sort_by_cell(scratch: _Scratch, count: int, cells: int, ordered: Integers) -> None:
    """Copy the scattered runs to `ordered`, stably. Leave each cell's stop in `scratch.latest`."""
    position = scratch.latest
    for cell in range(cells + 1):
        position[cell] = 0
    for run in range(count):
        position[scratch.cell[run] + 1] += 1
    for cell in range(cells):
        position[cell + 1] += position[cell]
    for run in range(count):
        _copy_run(scratch.runs, run, ordered, position[scratch.cell[run]])
        position[scratch.cell[run]] += 1


@helper
def _close_polygons(runs: Integers, start: int, stop: int) -> tuple[int, int]:
    """Flag each polygon's last run in a cell. Return the counts of edges and of their polygons."""
    edges = polygons = 0
    for run in range(start, stop):
        edges += runs[run, LAST] - runs[run, FIRST]
        if run == stop - 1 or runs[run + 1, POLYGON] != runs[run, POLYGON]:
            runs[run, FLAGS] |= ENDS_POLYGON
            polygons += runs[run, FIRST] < runs[run, LAST]
    return edges, polygons


@helper
def _cell_box(grid: Floats, cell: int, boxes: Floats, at: int) -> bool:
    """Store the box of a grid inside the cell. Return whether it is wide enough to divide."""
    row, column = divmod(cell, int(grid[COLUMNS]))
    boxes[at, 0] = grid[X0] + (column - _GRID_PAD) / grid[X_SCALE]
    boxes[at, 1] = grid[Y0] + (row - _GRID_PAD) / grid[Y_SCALE]
    boxes[at, 2] = grid[X0] + (column + 1 + _GRID_PAD) / grid[X_SCALE]
    boxes[at, 3] = grid[Y0] + (row + 1 + _GRID_PAD) / grid[Y_SCALE]
    xmin, ymin, xmax, ymax = box_at(boxes, at)
    narrowest = max(-xmin, -ymin, xmax, ymax) * _NARROWEST + _TINY
    return min(xmax - xmin, ymax - ymin) > 4 * narrowest


@helper
def _scatter(
    xy: Floats, runs: Integers, start: int, stop: int, grid: Floats, scratch: _Scratch
) -> int:
    """List each polygon's runs and core entries by cell. Return how many, or OVERFLOW."""
    columns, rows = int(grid[COLUMNS]), int(grid[ROWS])
    for cell in range(columns * rows):
        scratch.latest[cell] = -1
    for row in range(rows):
        scratch.reach[row, 0], scratch.reach[row, 1] = columns, -1
    count = 0
    while start < stop:
        end, listed = start, count
        low, high, inherits = rows, -1, False
        while end < stop and runs[end, POLYGON] == runs[start, POLYGON]:
            prefetch(xy, runs[min(end + 8, len(runs) - 1), FIRST])
            prefetch(xy, runs[min(end + 8, len(runs) - 1), LAST])
            count, run_low, run_high = _scatter_run(xy, runs, end, grid, scratch, count)
            if count == OVERFLOW:
                return OVERFLOW
            low, high = min(low, run_low), max(high, run_high)
            inherits |= (runs[end, FLAGS] & (INSIDE | FIRST_ON_RIGHT | LAST_ON_RIGHT)) != 0
            end += 1
        for run in range(listed, count):
            _flag_ends(xy, grid, scratch, run)
        if inherits:
            low, high = 0, rows - 1
        for row in range(low, high + 1):
            parity = 0
            if inherits:
                for run in range(start, end):
                    parity ^= run_parity(xy, runs, run, _row_middle(grid, row))
            count = _sweep_row(runs[start, POLYGON], row, columns, parity, listed, scratch, count)
            if count == OVERFLOW:
                return OVERFLOW
        start = end
    return count


@helper
def _row_middle(grid: Floats, row: int) -> float:
    middle: float = grid[Y0] + (row + 0.5) / grid[Y_SCALE]
    return middle


@helper
def _scatter_run(
    xy: Floats, runs: Integers, run: int, grid: Floats, scratch: _Scratch, count: int
) -> tuple[int, int, int]:
    """Put each edge in the cells it may touch. Return the count and the lowest and highest row."""
    columns, rows = int(grid[COLUMNS]), int(grid[ROWS])
    x0, y0, x_scale, y_scale = grid[X0], grid[Y0], grid[X_SCALE], grid[Y_SCALE]
    low, high = rows, -1
    vertex, last = runs[run, FIRST] + 0, runs[run, LAST]
    while vertex < last:
        ay, by = xy[vertex, 1], xy[vertex + 1, 1]
        au, av = (xy[vertex, 0] - x0) * x_scale, (ay - y0) * y_scale
        bu, bv = (xy[vertex + 1, 0] - x0) * x_scale, (by - y0) * y_scale
        pad = _EDGE_PAD + (abs(au) + abs(av) + abs(bu) + abs(bv)) * 2.0**-48
        first_row, last_row = cell_span(min(av, bv) - pad, max(av, bv) + pad, rows)
        low, high = min(low, first_row), max(high, last_row)
        row = left = right = 0
        for row in range(first_row, last_row + 1):
            enter, leave = au, bu
            if first_row != last_row and av != bv:
                enter = au + (bu - au) * min(max((row - pad - av) / (bv - av), 0.0), 1.0)
                leave = au + (bu - au) * min(max((row + 1 + pad - av) / (bv - av), 0.0), 1.0)
            left, right = cell_span(min(enter, leave) - pad, max(enter, leave) + pad, columns)
            middle = _row_middle(grid, row)
            if left > 0:
                scratch.flips[row * columns + left - 1] ^= (ay <= middle) != (by <= middle)
            scratch.reach[row, 0] = min(scratch.reach[row, 0], max(left - 1, 0))
            scratch.reach[row, 1] = max(scratch.reach[row, 1], right)
            for cell in range(row * columns + left, row * columns + right + 1):
                latest = scratch.latest[cell]
                if latest < 0 or scratch.runs[latest, LAST] != vertex:
                    if count == len(scratch.cell):
                        return OVERFLOW, 0, 0
                    latest, count = count, count + 1
                    scratch.cell[latest], scratch.latest[cell] = cell, latest
                    _put_run(scratch.runs, latest, runs[run, POLYGON], vertex, 0, 0)
                scratch.runs[latest, LAST] = vertex + 1
        vertex += 1
        if first_row == last_row and left == right:
            # Most edges stay well inside the cell of the edge before, and only extend its run.
            start = vertex
            while vertex <= last and (
                (abs((xy[vertex, 0] - x0) * x_scale - (left + 0.5)) < 0.5 - 2 * _EDGE_PAD)
                & (abs((xy[vertex, 1] - y0) * y_scale - (row + 0.5)) < 0.5 - 2 * _EDGE_PAD)
            ):
                vertex += 1
            vertex = max(vertex - 1, start)
            cell, middle = row * columns + left, _row_middle(grid, row)
            scratch.runs[scratch.latest[cell], LAST] = vertex
            if left > 0:
                scratch.flips[cell - 1] ^= (by <= middle) != (xy[vertex, 1] <= middle)
    return count, low, high


@helper
def _flag_ends(xy: Floats, grid: Floats, scratch: _Scratch, run: int) -> None:
    """Flag the ends that lie right of the cell's middle, leaving the parity there unchanged."""
    runs = scratch.runs
    row, column = divmod(scratch.cell[run], int(grid[COLUMNS]))
    middle = grid[X0] + (column + 0.5) / grid[X_SCALE]
    runs[run, FLAGS] = FIRST_ON_RIGHT * (xy[runs[run, FIRST], 0] > middle)
    runs[run, FLAGS] |= LAST_ON_RIGHT * (xy[runs[run, LAST], 0] > middle)
    runs[run, FLAGS] |= run_parity(xy, runs, run, _row_middle(grid, row))


@helper
def _sweep_row(
    polygon: int, row: int, columns: int, parity: int, listed: int, scratch: _Scratch, count: int
) -> int:
    """Go left along a row, adding the parity of unlisted edges to each cell's runs or as a core."""
    left, right = scratch.reach[row, 0], scratch.reach[row, 1]
    scratch.reach[row, 0], scratch.reach[row, 1] = columns, -1
    column = columns - 1 if parity else right
    while column >= 0 and (parity or column >= left):
        cell = row * columns + column
        parity ^= scratch.flips[cell]
        scratch.flips[cell] = 0
        if scratch.latest[cell] >= listed:
            scratch.runs[scratch.latest[cell], FLAGS] ^= parity
        elif parity:
            if count == len(scratch.cell):
                return OVERFLOW
            scratch.cell[count] = cell
            _put_run(scratch.runs, count, polygon, 0, 0, INSIDE)
            count += 1
        column -= 1
    return count
