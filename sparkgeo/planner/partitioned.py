"""Preparing a partitioned join: samples of both sides decide which cells go to which task."""

from dataclasses import replace
from functools import partial

import numpy as np

from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import same_crs
from sparkgeo.geometry.layer import Points
from sparkgeo.partition.lanes import LANE_VALUES, choose_lanes
from sparkgeo.partition.packing import map_cells, partition_count
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.physical import PartitionedJoin, PhysicalJoin
from sparkgeo.plan.side import Side
from sparkgeo.planner.colocation import colocated
from sparkgeo.planner.crs import require_lon_lat
from sparkgeo.planner.looks import first_shapes, tally
from sparkgeo.planner.nearest import plan_nearest
from sparkgeo.planner.pruning import group_boxes
from sparkgeo.planner.queries import Outline, plan_query
from sparkgeo.planner.sampling import sample_sides
from sparkgeo.planner.sizes import Size, describe_sizes
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.session import parallelism

# A runtime filter that passes more of the points than this is not worth sending.
_WORTHWHILE_SHARE = 0.8


def plan_partitioned(
    join: SpatialJoin, probe: Side, indexed: Side, sizes: dict[str, Size]
) -> PhysicalJoin:
    measured = {side: sizes[side.name] for side in (probe, indexed)}
    condition, kept = join.condition, join.kept_with(probe)
    partitions = join.options.partitions or partition_count(
        measured[probe].indexed_bytes,
        measured[indexed].indexed_bytes,
        parallelism(probe.relation.spark),
    )
    asked = join.options.strategy == "partitioned"
    cause = "it was asked for" if asked else "no side that could be indexed fits in memory"

    def described(plan: Plan, routing: str) -> Plan:
        why = f"{cause} ({describe_sizes(sizes)})"
        return replace(
            plan, strategy="partitioned", reason=why, partitions=partitions, routing=routing
        )

    outlines = [Outline(s, False, partial(first_shapes, s), partial(tally, s)) for s in measured]
    for outline in outlines:
        require_lon_lat(outline.side.columns.reader, outline.fetch, outline.tally)
    if condition.near and condition.near.k and not condition.first_only:
        query, plan, _ = plan_query(join, *outlines)
        plan = described(plan, "a Hilbert curve")
        return plan_nearest(probe, indexed, query, kept, plan, measured[indexed])
    if condition.first_only and probe.columns.distance:
        raise InputError(
            "when the zones are partitioned, tag cannot take each left row's own distance. "
            "Use sg.join, or one distance for all."
        )
    stored = None
    if same_crs(probe.crs, indexed.crs) and not join.options.uses_fixed_grid:
        has_boxes = all(group_boxes(side) is not None for side in measured)
        if has_boxes and (probe.surely_points or not condition.first_only):
            guessed = (o._replace(points=measured[o.side].points) for o in outlines)
            query, plan, plane = plan_query(join, *guessed)
            stored = colocated(query, plane, measured, partitions)
    readers, places = None, None
    if stored:
        cells, readers = stored.cells, (stored.owners, stored.readers)
        routing = (
            f"{len(stored.owners):,} row groups, with no shuffle: tasks read the {indexed.name} "
            f"side {stored.reads:.1f} times"
        )
    else:
        may_filter = measured[probe].points and _drops_lone_points(join, probe, indexed)
        samples = sample_sides(measured, partitions, indexed if may_filter else None)
        if condition.first_only and not samples[probe].rows["is_point"].to_numpy().all():
            raise InputError(
                "tag takes only points when the zones are partitioned, and the left side holds "
                "lines or polygons. Use sg.join, or make the zones small enough to broadcast."
            )
        sampled = (o._replace(points=samples[o.side].points) for o in outlines)
        query, plan, plane = plan_query(join, *sampled)
        streamed, held = (samples[side].in_plane(plane) for side in measured)
        lanes, how = None, ""
        if found := samples[indexed].places:
            passes = found.holds(Points(streamed.x, streamed.y))
            if (share := passes.sum() / max(len(passes), 1)) <= _WORTHWHILE_SHARE:
                places = broadcast(probe.relation.spark, found)
                streamed = streamed._replace(bytes=streamed.bytes * passes)
                how = f"; a runtime filter leaves about {share:.0%} of the {probe.name} side"
        if probe.columns.keys or probe.columns.span:
            values = np.vstack(
                [np.column_stack([each.rows[n] for n in LANE_VALUES]) for each in samples.values()]
            )
            lanes = choose_lanes(
                values, np.append(streamed.bytes, held.bytes), partitions, not condition.first_only
            )
        each = partitions // lanes.number if lanes else partitions
        cells = map_cells(streamed, held, each, not condition.first_only)._replace(lanes=lanes)
        routing = f"{len(cells.boxes):,} QR cells, of which {cells.salted_cells} are salted"
        if lanes:
            routing += f", in {lanes.number} lanes by {'key' if lanes.by_key else 'range'}"
        routing += how
    return PartitionedJoin(
        probe.relation,
        indexed.relation.types(indexed.columns.values),
        query,
        kept,
        replace(described(plan, routing), cells=cells, plane=plane),
        indexed.relation,
        cells,
        plane,
        probe.surely_points,
        readers,
        places,
    )


def _drops_lone_points(join: SpatialJoin, probe: Side, indexed: Side) -> bool:
    """Return whether a probe point outside every indexed box, as written, adds no row."""
    is_plain = not (join.condition.near or join.options.mode == "approximate")
    return is_plain and same_crs(probe.crs, indexed.crs) and not join.keeps_unmatched(probe)
