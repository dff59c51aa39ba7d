"""Choosing how a join runs: broadcast or partitioned, and which side is indexed."""

import logging
from dataclasses import replace
from functools import partial

from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import same_crs
from sparkgeo.grids.h3 import H3Grid
from sparkgeo.grids.qr import QRGrid
from sparkgeo.operators.conditions import RowSpan
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.physical import PhysicalJoin
from sparkgeo.plan.side import Side
from sparkgeo.planner.broadcast import plan_broadcast
from sparkgeo.planner.conditions import with_condition
from sparkgeo.planner.crs import require_measurable
from sparkgeo.planner.looks import computed_once
from sparkgeo.planner.masks import with_row_mask
from sparkgeo.planner.partitioned import plan_partitioned
from sparkgeo.planner.pruning import group_boxes, without_far_rows
from sparkgeo.planner.sampling import holds_areas, holds_points, measure, stored_size
from sparkgeo.planner.sizes import (
    Candidate,
    Size,
    cheaper_side,
    choose_indexed_side,
    describe_sizes,
)
from sparkgeo.spark.lineage.model import Cost
from sparkgeo.spark.session import BROADCAST_LIMIT, jvm_limit
from sparkgeo.stages.collecting import collect
from sparkgeo.stages.pipelines import pipeline
from sparkgeo.stages.rows import why_spark_reads

log = logging.getLogger("sparkgeo")

# Such an index is no larger than its rows are reckoned to be, where others are this much larger.
_POINT_INDEX_SAVING = 2.5


def plan_join(join: SpatialJoin) -> PhysicalJoin:
    """Size the sides, choose a strategy, and prepare what the tasks need. This may run jobs."""
    if near := join.condition.near:
        require_measurable(near.metric, join.left.crs, join.right.crs)
    join = _for_a_stream(replace(join, options=_on_stored_grid(join)))
    join = with_condition(join, plan_join)
    left, left_skipped = without_far_rows(join.left, partial(group_boxes, join.right), join)
    right, right_skipped = without_far_rows(join.right, partial(group_boxes, left), join)
    planned, indexed = _choose(replace(join, left=left, right=right))
    plan, probe = planned.plan, pipeline(planned.child, planned.query.probe.names)
    if join.gives_rows and (cause := why_spark_reads(planned)):
        probe = replace(probe, feed=planned.child, cause=cause)
    feeds = {indexed.name: pipeline(indexed.relation, indexed.columns.names)}
    feeds[join.other(indexed).name] = probe
    skipped = ", then ".join(filter(None, [left_skipped, right_skipped, plan.skipped])) or None
    plan = replace(
        plan,
        condition=_pruning(join.left),
        skipped=skipped,
        left=str(feeds["left"]),
        right=str(feeds["right"]),
    )
    log.debug("Planned:\n%s", plan, extra={"plan": plan})
    return replace(planned, plan=plan)


def _pruning(side: Side) -> str | None:
    span, keys = side.columns.span, len(side.columns.keys)
    found = [f"{keys} equal key{'s' * (keys > 1)}"] * bool(keys)
    found += ["a range"] * bool(isinstance(span, RowSpan) and (span.low or span.high))
    return " and ".join(found) or None


def _for_a_stream(join: SpatialJoin) -> SpatialJoin:
    if join.right.relation.df.isStreaming:
        raise InputError("only the left side can be a stream, and the right must be static.")
    if not join.left.relation.df.isStreaming:
        return join
    if join.keeps_unmatched(join.right):
        raise InputError(
            "a stream never ends, so no right row is ever known to be unmatched. Use an inner, "
            "left, semi or anti join; for totals, follow it with groupBy."
        )
    if join.options.strategy == "partitioned":
        raise InputError("a stream is joined by broadcasting the right side. Leave strategy= out.")
    return replace(join, options=replace(join.options, strategy="broadcast"), index_right=True)


def _on_stored_grid(join: SpatialJoin) -> JoinOptions:
    """Where the mode needs a grid and none is given, take the finest that a side was stored on."""
    options, sides = join.options, join.sides.values()
    sized = options.resolution is not None or options.cell_size is not None
    if options.mode not in ("hybrid", "approximate") or sized:
        return options
    grids = [grid for side in sides for grid in side.point_cells.values()]
    grids = grids or [side.tessellated_on for side in sides if side.tessellated_on]
    resolutions = [grid.resolution for grid in grids if isinstance(grid, H3Grid)]
    sizes = [grid.cell_size for grid in grids if isinstance(grid, QRGrid)]
    if resolutions and options.grid != "qr":
        return replace(options, resolution=max(resolutions))
    return replace(options, cell_size=min(sizes)) if sizes and options.grid != "h3" else options


def _has_a_point_index(join: SpatialJoin, side: Side) -> bool:
    """Return whether this side's index would be one of the two that hold only bare points."""
    other, near = join.other(side), join.condition.near
    if side.columns.keys or side.columns.span or join.options.network:
        return False
    if near and near.distance and not (near.k or join.overlaps):
        return join.condition.predicate == "dwithin" and side.surely_points and other.surely_points
    is_plain = join.options.mode in ("auto", "hybrid") and not (
        join.condition.near or join.overlaps
    )
    is_plain = is_plain and same_crs(side.crs, other.crs)
    return bool(is_plain and side.stored_geometry and holds_points(side) and holds_areas(other))


def _choose(join: SpatialJoin) -> tuple[PhysicalJoin, Side]:
    """Return the physical join, and the side that it indexes."""
    sides, eligible = join.sides, ["right"] if join.index_right else ["right", "left"]

    def ready(name: str, least: Cost) -> Side:
        """Return a side whose rows, if the planner is about to look at them, are computed once."""
        side = sides[name]
        relation = with_row_mask(side.relation, side.columns.names)
        sides[name] = side.over(computed_once(relation, side.needed, least))
        return sides[name]

    def candidate(name: str) -> Candidate:
        side = sides[name]
        limit = BROADCAST_LIMIT if stored_size(side) else jvm_limit(side.relation.spark)
        if _has_a_point_index(join, side):
            limit = int(limit * _POINT_INDEX_SAVING)
        return Candidate(
            lambda rows: measure(ready(name, Cost.HIGH), rows), limit, holds_points(side)
        )

    known: dict[str, Size] = {}
    # Every task has the whole of a network, and no cell bounds what lies near along it.
    if join.options.strategy != "partitioned" or join.options.network:
        name, fits, known = choose_indexed_side({name: candidate(name) for name in eligible})
        indexed = sides[name]
        rows = known[name].table if fits else None
        if fits and rows is None:
            limit = max(candidate(name).limit, BROADCAST_LIMIT)
            rows = collect(indexed.relation, indexed.columns.names, limit)
        if rows is not None:
            probe = sides[join.other(indexed).name]
            if not join.is_filter:
                probe = probe.over(with_row_mask(probe.relation, probe.columns.names))
            if not probe.stored_geometry and (probe.columns.reader.turn or not probe.crs):
                probe = ready(probe.name, Cost.HIGH)  # its first rows are to be checked
            return plan_broadcast(join, probe, indexed, rows, known), indexed
        if join.options.network:
            raise InputError(
                f"network= needs a side to index under {candidate(name).limit >> 20} MB "
                f"({describe_sizes(known)}). Select fewer rows or columns."
            )
        if join.options.strategy == "broadcast":
            raise InputError(
                f'strategy="broadcast" needs a side under {candidate(name).limit >> 20} MB '
                f'({describe_sizes(known)}). Use strategy="auto", or select fewer columns.'
            )
    sizes = {
        name: known[name] if name in known and known[name].complete else measure(side, None)
        for name, side in ((name, ready(name, Cost.STREAMED)) for name in ("right", "left"))
    }
    indexed = sides[cheaper_side({name: sizes[name] for name in eligible})]
    return plan_partitioned(join, sides[join.other(indexed).name], indexed, sizes), indexed
