"""What each cell of a grid matches, so that points with stored cells need only look it up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkgeo.geometry.crs import is_geographic, same_crs
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.reprojection import datum_shift_m, move_layer
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.grids.cover import count_cells, whole_cover
from sparkgeo.kernels.segments import INTERIOR
from sparkgeo.kernels.shapes import extent
from sparkgeo.matching.index import Index
from sparkgeo.matching.matcher import Matcher
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.predicates import accepted_locations
from sparkgeo.matching.search import Query

CELL, MATCHES, BORDER = "cell", "matches", "border"

# Spark broadcasts the table, and beyond this it costs more than it saves.
_MOST_CELLS = 2_000_000
_MOVED_EDGE_ERROR_M = 0.1


def settle_cells(index: Index, query: Query, grid: Grid, wraps: bool = False) -> pa.Table | None:
    """Return CELL, MATCHES and BORDER, or None if no such table is both sound and small.

    A point in a BORDER cell needs the exact test. One in a cell that is absent matches nothing.
    `wraps` says that points with no cell may be at longitudes past 180, and so need the test.
    """
    moves = not same_crs(index.crs, grid.plane)
    if not index.only_areas or (moves and not is_geographic(grid.plane or "")):
        return None
    layer, margin_m = move_layer(index.layer, index.crs, grid.plane), 0.0
    if moves and index.crs:
        # PROJ changes its datum shift from one region to the next, by no more than the shift.
        corners = Points(*index.layer.shapes.box.reshape(-1, 2).T)
        margin_m = _MOVED_EDGE_ERROR_M + 2 * datum_shift_m(corners, index.crs)
    beyond = (extent(layer.shapes.box) - grid.domain) * [-1, -1, 1, 1]
    if beyond.max() > 1e-6 or count_cells(layer, grid).sum() > _MOST_CELLS:
        return None
    polygons, listed, is_core = whole_cover(layer, grid, margin_m)
    cells, numbers = np.unique(np.append(listed, NO_CELL), return_inverse=True)
    border = np.zeros(len(cells), bool)
    if query.mode == "approximate":
        border[0] = wraps
        matcher = Matcher(index, replace(query.rule, mode="auto", grid=None))
        pairs = matcher.all_pairs(grid.centres(cells[1:]))
        pairs = Pairs(pairs.probe + 1, pairs.indexed)
    else:
        border[numbers[np.append(~is_core, True)]] = True
        wanted = bool(accepted_locations(query.predicate) & INTERIOR)
        pairs = Pairs(numbers[:-1], polygons).keep(~border[numbers[:-1]] & wanted)
    pairs = pairs.first_only(len(cells)) if query.first_only else pairs
    matches = pa.ListArray.from_arrays(*pairs.by_probe(len(cells)))
    return pa.table({CELL: cells, MATCHES: matches, BORDER: border})
