"""Leaving out the row groups and rows of one side that cannot meet the other."""

import math
from functools import reduce
from itertools import pairwise
from operator import or_

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkgeo.api.geometry_columns import XY_TYPE
from sparkgeo.arrays import Floats
from sparkgeo.execution.trust import Covering
from sparkgeo.geometry.longitudes import lapped, reach_of
from sparkgeo.kernels.shapes import extent
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.planner.windows import meeting_any, windows_around, windows_on_globe, with_rounding
from sparkgeo.planning.goal import Goal


def group_boxes(side: Side) -> Floats | None:
    """Return a box for each of the side's row groups, if their footers give any."""
    scan, recipe = side.table.scan, side.table.recipe(side.columns.geometry)
    boxes = scan.boxes(recipe) if scan and recipe else None
    if boxes is None:
        return None
    return with_rounding(
        boxes if side.surely_points() else reach_of(boxes, side.columns.reader.turn)
    )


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
    field = side.table.fields.get(side.geometry_column or "")
    if of_points and field and field.dataType == XY_TYPE:
        return Covering(((field.name, "x"), (field.name, "y")) * 2, exact=True)
    return side.trusted.covering


def skip_far_rows(
    side: Side, boxes: Floats | None, other: Side, options: JoinOptions, goal: Goal
) -> str | None:
    """Narrow a side to what may meet these boxes, which hold all of the other side."""
    if boxes is None or side.name in goal.whole or options.mode == "approximate":
        return None
    bounds = covering(side, of_points=goal.is_filter)
    if bounds is None and group_boxes(side) is None:
        return None
    windows, crs = boxes, other.geo_type.crs
    if near := goal.near:
        plane = near.metric.plane(crs)
        known = not isinstance(options.distance, str) and near.radius < math.inf
        if not known or (moved := windows_around(boxes, crs, plane)) is None:
            return None
        moved = windows_on_globe(moved) if near.metric.on_ground else moved
        windows, crs = near.metric.grown(moved, near.radius)[0], plane
    found = windows_around(windows, crs, side.geo_type.crs)
    return None if found is None else _keep_near(side, found, bounds, goal.is_filter)


def _keep_near(side: Side, windows: Floats, bounds: Covering | None, is_filter: bool) -> str | None:
    """Narrow a side to what may meet the windows, and say what that skips."""
    scan, boxes, skipped = side.table.scan, group_boxes(side), None
    own, *others = lapped(windows, side.columns.reader.turn)
    laps = [own, *(lap for lap in others if boxes is None or meeting_any(boxes, lap).any())]
    if scan and boxes is not None and not (met := meeting_any(boxes, np.vstack(laps))).all():
        scan = scan.only(met)
        skipped = f"{(~met).sum():,} of the {side.name} side's {len(met):,} row groups"
    if scan and boxes is not None and not is_filter and 2 * len(scan.groups) > len(boxes):
        # Reading the boxes would cost Spark more than they save.
        bounds = None
    side.table.narrow(
        scan, bounds and _meets(side, bounds, np.array([extent(lap) for lap in laps]))
    )
    return skipped


def _meets(side: Side, bounds: Covering, laps: Floats) -> Column:
    """Return plain comparisons with a window at each of its longitudes, which Spark pushes down."""
    xmin, ymin, xmax, ymax = sides = [side.table.nested(path) for path in bounds.paths]
    laps = laps if bounds.exact else with_rounding(laps)
    (west, south, east, north), turn = laps[0].tolist(), side.columns.reader.turn
    if west > east:
        return F.lit(False)
    across = reduce(or_, ((xmax >= low) & (xmin <= high) for low, high in laps[:, ::2].tolist()))
    meets = (ymax >= south) & (ymin <= north) & across
    if turn and not side.surely_points():
        # A shape that jumps reaches past its stored box, which spans one of these thirds of a turn.
        thirds = pairwise((turn * (np.arange(-3, 3) + 0.5) / 3).tolist())
        wide = reduce(or_, ((xmin <= low) & (xmax >= high) for low, high in thirds))
        meets |= wide & (ymax >= min(south, 0)) & (ymin <= max(north, 0))
    return meets if bounds.exact else reduce(lambda a, b: a | b.isNull(), sides, meets)
