"""From two DataFrames and the user's options to a strategy that is ready to run."""

import logging
import os
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkgeo.batches import one_batch
from sparkgeo.errors import InputError
from sparkgeo.execution.distances import check_coordinates, tally, use_distance_column
from sparkgeo.execution.equal_columns import use_equal_columns
from sparkgeo.execution.strategy import Strategy
from sparkgeo.grids.h3 import H3Grid
from sparkgeo.grids.qr import QRGrid
from sparkgeo.matching.cell_table import settle_cells
from sparkgeo.matching.indexing import index_rows
from sparkgeo.partition.packing import map_cells, partition_count
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import BROADCAST_LIMIT, Side
from sparkgeo.planner.crs import require_comparable
from sparkgeo.planner.nearest import PartitionedNearest
from sparkgeo.planner.pruning import group_boxes, may_pass_the_edge, skip_far_rows
from sparkgeo.planner.queries import Outline, plan_query
from sparkgeo.planner.sampling import sample_sides
from sparkgeo.planner.sizes import Size, cheaper_side, choose_indexed_side, describe_sizes
from sparkgeo.planning.goal import Goal
from sparkgeo.spark.session import parallelism
from sparkgeo.stages.broadcast import Broadcast
from sparkgeo.stages.cell_join import CellJoin
from sparkgeo.stages.partitioned import Partitioned

log = logging.getLogger("sparkgeo")


def resolve_sides(
    left_df: DataFrame, right_df: DataFrame, options: JoinOptions
) -> tuple[Side, Side]:
    """Check all that can be checked without a Spark job."""
    left = Side(left_df, "left", options.left_on, options.left_crs, options.invalid)
    right = Side(right_df, "right", options.right_on, options.right_crs, options.invalid)
    for side, other in ((left, right), (right, left)):
        # As in PostGIS, values with no SRID beside values with one.
        if side.geo_type.crs is None and other.columns.reader.srid:
            side.take_to_be_in(other.geo_type.crs)
    require_comparable(left.geo_type.crs, right.geo_type.crs)
    if options.uses_fixed_grid and options.grid_name == "h3" and left.geo_type.crs is None:
        raise InputError(
            "H3 cells need to know where on Earth the points are. "
            'Pass left_crs= and right_crs=, or use grid="qr".'
        )
    use_equal_columns(left, right, options.on)
    if isinstance(options.distance, str):
        use_distance_column(left, right, options.distance)
    return left, right


def plan_join(left: Side, right: Side, options: JoinOptions, goal: Goal) -> Strategy:
    """Size the sides, choose a strategy and a side to index, and prepare what the tasks need."""
    options, goal = (
        _on_stored_grid(options, left, right),
        goal._replace(near=goal.near or options.proximity),
    )
    check_coordinates(goal.near.metric if goal.near else None, left, right)
    if options.unit and not goal.near:
        raise InputError('unit= goes with a distance. Give the predicate "dwithin" and distance=.')
    if left.table.df.isStreaming or right.table.df.isStreaming:
        options, goal = _for_a_stream(right, options, goal)
    sides = {"right": right, "left": left}
    eligible = ["right"] if goal.index_right else list(sides)
    skipped = {
        side.name: skip_far_rows(side, group_boxes(other), other, options, goal)
        for side, other in ((left, right), (right, left))
        if side.table.scan
    }
    strategy = _choose(sides, eligible, options, goal)
    strategy.query = replace(
        strategy.query, overlaps=goal.overlaps, probe_is_left=strategy.probe is left
    )
    notes = filter(None, [*skipped.values(), strategy.plan.skipped])
    strategy.plan = replace(strategy.plan, skipped=", then ".join(notes) or None)
    log.debug("Planned:\n%s", strategy.plan, extra={"plan": strategy.plan})
    return strategy


def _for_a_stream(right: Side, options: JoinOptions, goal: Goal) -> tuple[JoinOptions, Goal]:
    if right.table.df.isStreaming:
        raise InputError("only the left side can be a stream, and the right must be static.")
    if "right" in goal.whole:
        raise InputError(
            "a stream never ends, so no right row is ever known to be unmatched. Use an inner, "
            "left, semi or anti join; for totals, follow it with groupBy."
        )
    if options.strategy == "partitioned":
        raise InputError("a stream is joined by broadcasting the right side. Leave strategy= out.")
    return replace(options, strategy="broadcast"), goal._replace(index_right=True)


def _on_stored_grid(options: JoinOptions, left: Side, right: Side) -> JoinOptions:
    """Where the mode needs a grid and none is given, take the finest that a side was stored on."""
    sized = options.resolution is not None or options.cell_size is not None
    if options.mode not in ("hybrid", "approximate") or sized:
        return options
    grids = [*left.point_cells.values(), *right.point_cells.values()]
    grids = grids or [side.tessellated_on for side in (left, right) if side.tessellated_on]
    resolutions = [grid.resolution for grid in grids if isinstance(grid, H3Grid)]
    sizes = [grid.cell_size for grid in grids if isinstance(grid, QRGrid)]
    if resolutions and options.grid != "qr":
        return replace(options, resolution=max(resolutions))
    return replace(options, cell_size=min(sizes)) if sizes and options.grid != "h3" else options


def _choose(
    sides: dict[str, Side], eligible: list[str], options: JoinOptions, goal: Goal
) -> Strategy:
    other = {"left": sides["right"], "right": sides["left"]}
    known: dict[str, Size] = {}
    if options.strategy != "partitioned":
        name, fits, known = choose_indexed_side(
            {name: sides[name].candidate() for name in eligible}
        )
        indexed = sides[name]
        rows = indexed.table.collect(indexed.columns.names, BROADCAST_LIMIT) if fits else None
        if rows is not None:
            return _broadcast(other[name], indexed, rows, known, options, goal)
        if options.strategy == "broadcast":
            raise InputError(
                f'strategy="broadcast" needs a side under {indexed.candidate().limit >> 20} MB '
                f'({describe_sizes(known)}). Use strategy="auto", or bring fewer columns=.'
            )
    sizes = {
        n: known[n] if n in known and known[n].complete else side.measure(None)
        for n, side in sides.items()
    }
    name = cheaper_side({name: sizes[name] for name in eligible})
    return _partitioned(other[name], sides[name], sizes, options, goal)


def _broadcast(
    probe: Side,
    indexed: Side,
    rows: pa.Table,
    sizes: dict[str, Size],
    options: JoinOptions,
    goal: Goal,
) -> Broadcast:
    built = index_rows(one_batch(rows), indexed.columns, os.cpu_count() or 1)
    index = built.index
    indexed.columns.reader.report(index.layer.invalid_rows)
    guess = sizes[probe.name].points if probe.name in sizes else probe.holds_points()
    probe_points = not index.only_points if guess is None else guess

    def indexed_geometries() -> pa.Array:
        return built.rows[indexed.columns.geometry]

    first_look = (lambda: pa.array([], pa.binary())) if goal.is_filter else probe.first_geometries
    indexed_points = index.only_points and not index.only_areas
    query, plan, _ = plan_query(
        options,
        Outline(probe.name, probe.columns, probe_points, first_look, partial(tally, probe)),
        Outline(indexed.name, indexed.columns, indexed_points, indexed_geometries),
        goal.first_only,
        goal.near,
    )
    built = query.prepare(built, probe_points, os.cpu_count() or 1)
    if built.near:
        built.near.oddities.report(indexed.columns.reader.label)
    reason = (
        f"the {indexed.name} side is the cheapest that fits in memory ({describe_sizes(sizes)})"
    )
    skipped = skip_far_rows(probe, index.layer.shapes.box, indexed, options, goal)
    plan = replace(plan, strategy="broadcast", reason=reason, skipped=skipped)
    strategy = Broadcast(probe, indexed, query, plan, built, probe_points)
    if (
        query.grid
        and not (query.probe.keys or query.near or goal.overlaps)
        and strategy.values_bytes <= probe.jvm_limit
    ):
        for column, grid in probe.point_cells.items():
            wraps = may_pass_the_edge(probe)
            if grid.column == query.grid.column and (
                cells := settle_cells(index, query, grid, wraps)
            ):
                on_map = grid.cells_on_map if wraps else None
                strategy.cell_join = CellJoin(probe, column, cells, on_map)
                strategy.plan = replace(plan, stored_cells=grid.column)
    return strategy


def _partitioned(
    probe: Side, indexed: Side, sizes: dict[str, Size], options: JoinOptions, goal: Goal
) -> Strategy:
    measured = {side: sizes[side.name] for side in (probe, indexed)}
    partitions = options.partitions or partition_count(
        measured[probe].indexed_bytes,
        measured[indexed].indexed_bytes,
        parallelism(probe.table.spark),
    )
    cause = (
        "it was asked for"
        if options.strategy == "partitioned"
        else "no side that could be indexed fits in memory"
    )

    def described(plan: Plan, routing: str) -> Plan:
        reason = f"{cause} ({describe_sizes(sizes)})"
        return replace(
            plan, strategy="partitioned", reason=reason, partitions=partitions, routing=routing
        )

    if goal.near and goal.near.k and not goal.first_only:
        streamed, held = (Outline(s.name, s.columns, False, s.first_geometries) for s in measured)
        query, plan, _ = plan_query(options, streamed, held, False, goal.near)
        plan = described(plan, "a Hilbert curve")
        return PartitionedNearest(probe, indexed, query, plan, measured[indexed], partitions)
    samples, first_only = sample_sides(measured, partitions), goal.first_only
    streamed, held = (
        Outline(s.name, s.columns, samples[s].points, s.first_geometries, partial(tally, s))
        for s in measured
    )
    if first_only and probe.columns.distance:
        raise InputError(
            "when the zones are partitioned, tag cannot take each left row's own distance. "
            "Use sg.join, or one distance for all."
        )
    if first_only and not samples[probe].rows["is_point"].to_numpy().all():
        raise InputError(
            "tag takes only points when the zones are partitioned, and the left side holds lines "
            "or polygons. Use sg.join, or make the zones small enough to broadcast."
        )
    query, plan, plane = plan_query(options, streamed, held, first_only, goal.near)
    cells = map_cells(
        samples[probe].in_plane(plane), samples[indexed].in_plane(plane), partitions, not first_only
    )
    routing = f"{len(cells.boxes):,} QR cells, of which {cells.salted_cells} are salted"
    plan = replace(described(plan, routing), cells=cells, plane=plane)
    return Partitioned(probe, indexed, query, plan, cells, plane)
