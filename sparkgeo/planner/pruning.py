"""Leaving out the row groups and rows of one side that cannot meet the other."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from sparkgeo.arrays import Floats
from sparkgeo.expr.binding import BOOLEAN, DOUBLE
from sparkgeo.expr.tree import Call, Expr, Literal
from sparkgeo.geometry.longitudes import lapped, reach_of
from sparkgeo.kernels.shapes import extent
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.nodes import Scan, with_leaf
from sparkgeo.plan.side import Side
from sparkgeo.planner.windows import meeting_any, windows_around, windows_on_globe, with_rounding
from sparkgeo.schema.types import XY_TYPE
from sparkgeo.sources.base import Covering
from sparkgeo.sources.parquet_scan import ParquetScan


def group_boxes(side: Side, narrowed: ParquetScan | None = None) -> Floats | None:
    """Return a box for each of the side's row groups, or of some, if their footers give any."""
    scan, geometry = side.stored_geometry or (None, None)
    scan = narrowed or scan
    boxes = scan.boxes(geometry) if isinstance(scan, ParquetScan) and geometry else None
    # Another writer's boxes may hold only the vertices of an arc.
    if boxes is None or (
        side.geo_type.spherical and not (side.surely_points or side.trusted.covering)
    ):
        return None
    return with_rounding(boxes if side.surely_points else reach_of(boxes, side.columns.reader.turn))


def may_pass_the_edge(side: Side) -> bool:
    """Whether, for all that its footers say, a side may have longitudes past 180."""
    boxes, turn = group_boxes(side), side.columns.reader.turn
    if boxes is None or not turn:
        return bool(turn)
    # A stray far to the west, as taxi trips have, is no sign of another convention.
    west, east = boxes[:, 0], boxes[:, 2]
    return bool(((east > turn / 2) | ((-turn <= west) & (west < -turn / 2))).any())


def covering(side: Side, of_points: bool) -> Covering | None:
    """Return the columns that bound each row. `of_points` counts a point's own coordinates."""
    name = side.geometry_column
    if of_points and name and side.relation.fields[name].dataType == XY_TYPE:
        return Covering(((name, "x"), (name, "y")) * 2, exact=True)
    return side.trusted.covering


def without_far_rows(
    side: Side, find_boxes: Callable[[], Floats | None], join: SpatialJoin
) -> tuple[Side, str | None]:
    """Narrow a side to what may meet boxes that hold all of the other, and say what that skips."""
    if join.keeps_unmatched(side) or join.options.mode == "approximate" or join.options.network:
        return side, None
    bounds, groups = covering(side, of_points=join.is_filter), group_boxes(side)
    boxes = None if bounds is None and groups is None else find_boxes()
    if boxes is None or (windows := _windows(side, boxes, join)) is None:
        return side, None
    own, *others = lapped(windows, side.columns.reader.turn)
    laps = [own, *(lap for lap in others if groups is None or meeting_any(groups, lap).any())]
    relation, skipped = side.relation, None
    if groups is not None:
        if not (met := meeting_any(groups, np.vstack(laps))).all():
            scan = side.stored_geometry and side.stored_geometry[0]
            assert isinstance(scan, ParquetScan)
            relation = with_leaf(relation, Scan(scan.only(met)))
            skipped = f"{(~met).sum():,} of the {side.name} side's {len(met):,} row groups"
        if not join.is_filter and 2 * met.sum() > len(met):
            bounds = None  # reading the boxes would cost Spark more than they save
    if bounds:
        extents = np.array([extent(lap) for lap in laps])
        relation = replace(relation, prefilter=_meets(side, bounds, extents))
    return side.over(relation), skipped


def _windows(side: Side, boxes: Floats, join: SpatialJoin) -> Floats | None:
    crs = join.other(side).crs
    if near := join.condition.near:
        plane = near.metric.plane(crs)
        known = not isinstance(join.options.distance, str) and near.radius < math.inf
        if not known or (moved := windows_around(boxes, crs, plane)) is None:
            return None
        moved = windows_on_globe(moved) if near.metric.on_ground else moved
        boxes, crs = near.metric.grown(moved, near.radius)[0], plane
    return windows_around(boxes, crs, side.crs)


def _test(function: str, *args: Expr) -> Expr:
    return Call(BOOLEAN, function, args=args)


def _meets(side: Side, bounds: Covering, laps: Floats) -> Expr:
    """Return plain comparisons with a window at each of its longitudes, which Spark pushes down."""
    sides = [side.relation.column(*path) for path in bounds.paths]
    laps = laps if bounds.exact else with_rounding(laps)
    (west, south, east, north), turn = laps[0].tolist(), side.columns.reader.turn
    if west > east:
        return Literal(BOOLEAN, False)
    both, either = partial(_test, "and"), partial(_test, "or")

    def reaching(axis: int, low: float, high: float) -> Expr:
        least, most = sides[axis::2]
        return both(
            _test(">=", most, Literal(DOUBLE, low)), _test("<=", least, Literal(DOUBLE, high))
        )

    across = reduce(either, (reaching(0, *lap) for lap in laps[:, ::2].tolist()))
    meets = both(reaching(1, south, north), across)
    if turn and not side.surely_points:
        # A shape that jumps reaches past its stored box, which spans one of these thirds of a turn.
        thirds = pairwise((turn * (np.arange(-3, 3) + 0.5) / 3).tolist())
        wide = reduce(either, (reaching(0, high, low) for low, high in thirds))
        meets = either(meets, both(wide, reaching(1, min(south, 0.0), max(north, 0.0))))
    return meets if bounds.exact else reduce(either, (_test("isnull", s) for s in sides), meets)
