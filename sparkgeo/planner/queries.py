"""The part of a plan that is the same under either strategy: predicate, plane, mode and grid."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.reprojection import meeting_crs, move_points
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import choose_grid, count_widths
from sparkgeo.kernels.shapes import extent
from sparkgeo.matching.predicates import PREDICATES
from sparkgeo.matching.search import Query
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.side import Side
from sparkgeo.planner.crs import Tally, check_shared_plane, describe_meeting, require_meeting

log = logging.getLogger("sparkgeo")


class Outline(NamedTuple):
    """What is known of a side. `fetch` returns some or all of its geometries, and may run a job."""

    side: Side
    points: bool
    fetch: Callable[[], Layer]
    tally: Tally


def plan_query(
    join: SpatialJoin, probe: Outline, indexed: Outline
) -> tuple[Query, Plan, str | None]:
    """Return the query, a plan that lacks only its strategy, and the CRS where the sides meet."""
    (predicate, near, first_only, residual), options = join.condition, join.options
    is_left = probe.side.name == "left"
    query = Query(
        predicate if is_left else PREDICATES[predicate].converse,
        probe.side.columns,
        indexed.side.columns,
        options.mode,
        first_only=first_only,
        near=near,
        overlaps=join.overlaps,
        probe_is_left=is_left,
        residual=residual,
    )
    plane = indexed.side.crs
    if not probe.points:
        plane = meeting_crs(probe.side.crs, indexed.side.crs, indexed.points)
    if near:
        plane = near.metric.plane(plane)
    crs = {name: side.crs for name, side in join.sides.items()}
    require_meeting(crs["left"], crs["right"], plane)
    meeting = describe_meeting(crs["left"], crs["right"], plane)
    log.info("CRS: %s.", meeting)
    if plane is None and not join.is_filter:
        check_shared_plane([probe.fetch(), indexed.fetch()])

    mode, cells = ("exact", "none") if options.mode == "exact" else ("hybrid", "adaptive QR cells")
    if query.by_distance:
        mode, cells = "exact", "none"
    plan = Plan("", indexed.side.name, "", mode, cells, meeting)
    approximate = options.mode == "approximate"
    if options.uses_fixed_grid and (approximate or not indexed.points):
        points, polygons = (indexed, probe) if indexed.points else (probe, indexed)
        # The grid decides approximate mode's rows, so it must not depend on which come first.
        grid = choose_grid(
            options.mode,
            options.grid_name,
            options.resolution,
            options.cell_size,
            points.side.crs,
            lambda: polygons.tally(count_widths) if approximate else count_widths(polygons.fetch()),
            polygons.side.crs,
        )
        query = replace(query, grid=grid, snaps_indexed=indexed.points)
        plan = replace(plan, mode=options.mode, grid=str(grid))
        if approximate:
            plan = replace(plan, error_bound_m=_state_error_bound(grid, points, polygons))
    return query, plan, plane


def _state_error_bound(grid: Grid, points: Outline, polygons: Outline) -> float | None:
    west, south, east, north = np.nan_to_num(
        extent(polygons.fetch().shapes.box), posinf=0, neginf=0
    )
    x, y = np.meshgrid(np.linspace(west, east, 17), np.linspace(south, north, 17))
    bound = grid.reach_m(
        move_points(Points(x.ravel(), y.ravel()), polygons.side.crs, points.side.crs)
    )
    stated = "half a cell's diagonal" if bound is None else f"{bound:.4g} m"
    log.warning(
        "Approximate mode, on %s: points within %s of a border may be misplaced.", grid, stated
    )
    return bound
