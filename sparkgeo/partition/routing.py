"""Which partitions a row goes to: one copy for each that holds a cell which the row touches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.geometry.crs import is_geographic, same_crs
from sparkgeo.geometry.layer import Layer, Points, shapely_to_wkb
from sparkgeo.geometry.reprojection import move_layer, move_points
from sparkgeo.grids.base import Grid
from sparkgeo.kernels.box_tree import tree_over
from sparkgeo.kernels.shapes import NOTHING, POINT, extent
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.index import Index
from sparkgeo.matching.matcher import Matcher, MatchRule
from sparkgeo.matching.pairs import Pairs, expand, runs_met
from sparkgeo.matching.proximity import Oddities, Proximity
from sparkgeo.matching.search import Query
from sparkgeo.partition.lanes import Lanes
from sparkgeo.partition.runtime_filter import RuntimeFilter


class CellMap(NamedTuple):
    """Closed squares that tile one square. Whatever reaches beyond it goes to partition 0 too.

    Cell c has the slots from `first_slot[c]`, each in a `partition`. Where it has several, each
    row of one side takes one slot by its salt, and the other side's rows take them all.
    If `in_place`, the cells are instead the boxes of the probe side's row groups, which stay put.
    """

    boxes: Floats
    first_slot: Integers
    partition: Integers
    spreads_probe: Flags
    partitions: int
    lanes: Lanes | None = None
    in_place: bool = False

    @property
    def tasks(self) -> int:
        return self.partitions * (self.lanes.number if self.lanes else 1)

    @property
    def salted_cells(self) -> int:
        return int((np.diff(self.first_slot) > 1).sum())


@dataclass(frozen=True)
class Route:
    """One side's way into the cells, which lie in `plane`. `snap` is approximate mode's grid.

    In a join by distance, the side that `reaches` goes to every cell within that distance.
    """

    cells: CellMap
    columns: Columns
    is_probe: bool
    plane: str | None
    snap: Grid | None
    near: Proximity | None = None
    reaches: bool = False
    # Opens a filter. A point that it does not hold goes nowhere.
    places: Callable[[], RuntimeFilter] | None = None

    @classmethod
    def of(cls, query: Query, cells: CellMap, is_probe: bool, plane: str | None) -> "Route":
        snaps = query.mode == "approximate" and query.snaps_indexed != is_probe
        columns = query.probe if is_probe else query.indexed
        reaches = is_probe == (query.probe.distance is not None)
        return cls(
            cells, columns, is_probe, plane, query.grid if snaps else None, query.near, reaches
        )


class Router:
    """Serves one task. Two rows that intersect always get a partition in common."""

    def __init__(self, route: Route) -> None:
        self.route, self.invalid_rows, self.oddities = route, 0, Oddities()
        self._places = route.places and route.places()
        self.use(route.cells)

    def use(self, cells: CellMap) -> None:
        """Route by these cells from now on."""
        self.route, self._extent = replace(self.route, cells=cells), extent(cells.boxes)
        self._cell_boxes = tree_over(cells.boxes, np.arange(len(cells.boxes)))
        vars(self).pop("_matcher", None)

    @cached_property
    def _matcher(self) -> Matcher:
        wkb = shapely_to_wkb(shapely.box(*self.route.cells.boxes.T))
        squares = Index(Layer.from_wkb(wkb), None)
        squares.has_wide_cores = True
        return Matcher(squares, MatchRule("intersects", self.route.columns.reader, None))

    def partitions(
        self, column: pa.Array, salts: Integers, spare: int, radii: Floats | float = 0
    ) -> Pairs:
        """Return distinct (row, partition) pairs in order. Rows in no cell go to `spare`."""
        placed, everywhere = self._in_plane(self.route.columns.reader.read(column))
        if self._places and isinstance(placed, Points) and not len(everywhere):
            rows = np.flatnonzero(self._places.holds(placed))
            return self._routed(placed.take(rows), everywhere, salts[rows], spare, 0).of_rows(rows)
        return self._routed(placed, everywhere, salts, spare, radii)

    def _routed(
        self,
        placed: Points | Layer,
        everywhere: Integers,
        salts: Integers,
        spare: int,
        radii: Floats | float,
    ) -> Pairs:
        cells, count = self.route.cells, len(salts)
        if self.route.near and self.route.reaches:
            turn = self.route.columns.reader.turn
            grown = self.route.near.metric.grown(Layer.of(placed).shapes.box, radii, turn)
            touched, beyond = self._meeting(*grown, count)
        elif cells.in_place:
            touched, beyond = self._meeting(Layer.of(placed).shapes.box, np.arange(count), count)
        elif isinstance(placed, Points):
            # The other side is in every closed cell that it touches, so any one will do.
            touched = self._matcher.all_pairs(placed).first_only(count)
            beyond = np.isfinite(placed.x) & np.isfinite(placed.y)
            beyond[touched.probe] = False
        else:
            touched, beyond = self._matcher.all_pairs(placed), self._beyond(placed.shapes.box)
        found = [self._slots(touched, salts), Pairs.all_to(np.flatnonzero(beyond), 0)]
        if len(everywhere):
            found += [Pairs.all_to(everywhere, partition) for partition in range(cells.partitions)]
        nowhere = np.ones(count, bool)
        for part in found:
            nowhere[part.probe] = False
        pairs = Pairs.concatenate(
            [*found, Pairs.all_to(np.flatnonzero(nowhere), spare % cells.partitions)]
        )
        return (
            pairs.in_order(count) if len(pairs.probe) == count else pairs.distinct(cells.partitions)
        )

    def report(self) -> None:
        self.route.columns.reader.report(self.invalid_rows)
        self.oddities.report(self.route.columns.reader.label)

    def _beyond(self, boxes: Floats) -> Flags:
        return ((boxes - self._extent) * [1, 1, -1, -1]).min(axis=1) < 0

    def _meeting(self, boxes: Floats, rows: Integers, count: int) -> tuple[Pairs, Flags]:
        beyond = np.zeros(count, bool)
        beyond[rows[self._beyond(boxes)]] = not self.route.cells.in_place
        every = np.zeros(len(rows), np.int64), np.full(len(rows), len(self.route.cells.boxes))
        return runs_met(self._cell_boxes, boxes, *every, 1).of_rows(rows), beyond

    def _in_plane(self, geometries: Points | Layer) -> tuple[Points | Layer, Integers]:
        """Return the geometries in the cells' plane, and the rows that cannot be put in it."""
        crs, plane, no_rows = self.route.columns.crs, self.route.plane, np.empty(0, np.int64)
        self.invalid_rows += geometries.invalid_rows if isinstance(geometries, Layer) else 0
        if self.route.near:
            return self.oddities.place(self.route.near.metric, geometries, crs), no_rows
        if isinstance(geometries, Layer):
            kinds = geometries.shapes.kind
            if geometries.holds_only(POINT):
                geometries = geometries.points()
            elif plane is None or same_crs(crs, plane) or is_geographic(plane):
                return move_layer(geometries, crs, plane), no_rows
            else:
                # Only points are pushed into a projection; these strays meet theirs in lon/lat.
                strays = np.flatnonzero((kinds != POINT) & (kinds != NOTHING))
                return move_points(geometries.points(), crs, plane), strays
        if self.route.snap:
            geometries = self.route.snap.snap(geometries)
        return move_points(geometries, crs, plane), no_rows

    def _slots(self, touched: Pairs, salts: Integers) -> Pairs:
        cells = self.route.cells
        if not cells.salted_cells:
            return Pairs(touched.probe, cells.partition[touched.indexed])
        spread = cells.spreads_probe == self.route.is_probe
        takes_one = (spread | (np.diff(cells.first_slot) == 1))[touched.indexed]
        one, every = touched.keep(takes_one), touched.keep(~takes_one)
        slot = (
            cells.first_slot[one.indexed]
            + salts[one.probe] % np.diff(cells.first_slot)[one.indexed]
        )
        copies = expand(cells.first_slot, cells.partition, every.indexed).of_rows(every.probe)
        return Pairs.concatenate([Pairs(one.probe, cells.partition[slot]), copies])
