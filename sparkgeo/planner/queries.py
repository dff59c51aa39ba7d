"""The part of a plan that is the same under either strategy: predicate, plane, mode and grid."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.reprojection import meeting_crs, move_points
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import choose_grid, count_widths
from sparkgeo.kernels.shapes import extent
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.predicates import PREDICATES
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.search import Query
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.options import JoinOptions
from sparkgeo.planner.crs import check_shared_plane, describe_meeting, require_meeting

log = logging.getLogger("sparkgeo")


@dataclass(frozen=True)
class Outline:
    """What is known of a side. `fetch` returns some or all of its geometries, and may run a job.

    Unless it returns all, `tally` runs a job that adds up a count over all of them.
    """

    name: str
    columns: Columns
    points: bool
    fetch: Callable[[], pa.Array]
    tally: Callable[[Callable[[Layer], Integers]], Integers] | None = None

    @cached_property
    def geometries(self) -> pa.Array:
        return self.fetch()

    @cached_property
    def layer(self) -> Layer:
        return Layer.of(self.columns.reader.decode(self.geometries))


def plan_query(
    options: JoinOptions,
    probe: Outline,
    indexed: Outline,
    first_only: bool,
    near: Proximity | None = None,
) -> tuple[Query, Plan, str | None]:
    """Return the query, a plan that lacks only its strategy, and the CRS where the sides meet."""
    predicate = (
        options.predicate if probe.name == "left" else PREDICATES[options.predicate].converse
    )
    query = Query(
        predicate, probe.columns, indexed.columns, options.mode, first_only=first_only, near=near
    )
    plane = indexed.columns.crs
    if not probe.points:
        plane = meeting_crs(probe.columns.crs, indexed.columns.crs, indexed.points)
    if near:
        plane = near.metric.plane(plane)
    crs = {side.name: side.columns.crs for side in (probe, indexed)}
    require_meeting(crs["left"], crs["right"], plane)
    meeting = describe_meeting(crs["left"], crs["right"], plane)
    log.info("CRS: %s.", meeting)
    if plane is None:
        check_shared_plane([probe.layer, indexed.layer])

    mode, cells = ("exact", "none") if options.mode == "exact" else ("hybrid", "adaptive QR cells")
    if query.by_distance:
        mode, cells = "exact", "none"
    plan = Plan("", indexed.name, "", mode, cells, meeting)
    approximate = options.mode == "approximate"
    if options.uses_fixed_grid and (approximate or not indexed.points):
        points, polygons = (indexed, probe) if indexed.points else (probe, indexed)
        # The grid decides approximate mode's rows, so it must not depend on which come first.
        tally = approximate and polygons.tally
        grid = choose_grid(
            options.mode,
            options.grid_name,
            options.resolution,
            options.cell_size,
            points.columns.crs,
            lambda: tally(count_widths) if tally else count_widths(polygons.layer),
            polygons.columns.crs,
        )
        query = replace(query, grid=grid, snaps_indexed=indexed.points)
        plan = replace(plan, mode=options.mode, grid=str(grid))
        if approximate:
            plan = replace(plan, error_bound_m=_state_error_bound(grid, points, polygons))
    return query, plan, plane


def _state_error_bound(grid: Grid, points: Outline, polygons: Outline) -> float | None:
    west, south, east, north = np.nan_to_num(extent(polygons.layer.shapes.box), posinf=0, neginf=0)
    x, y = np.meshgrid(np.linspace(west, east, 17), np.linspace(south, north, 17))
    bound = grid.reach_m(
        move_points(Points(x.ravel(), y.ravel()), polygons.columns.crs, points.columns.crs)
    )
    stated = "half a cell's diagonal" if bound is None else f"{bound:.4g} m"
    log.warning(
        "Approximate mode, on %s: points within %s of a border may be misplaced.", grid, stated
    )
    return bound
