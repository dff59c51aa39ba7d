"""Preparing a broadcast join: the index is built here, on the driver."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from sparkgeo.batches import one_batch
from sparkgeo.geometry.crs import same_crs
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.kernels.shapes import AREA, POINT, vertex_counts
from sparkgeo.matching.cell_table import BORDER, CELL, MATCHES, settle_cells
from sparkgeo.matching.index import Index
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.matcher import Matcher, MatchRule
from sparkgeo.matching.road_search import Routes
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.physical import BroadcastJoin, StoredCells
from sparkgeo.plan.side import Side
from sparkgeo.planner.crs import require_lon_lat
from sparkgeo.planner.looks import FIRST_ROWS, first_shapes, tally
from sparkgeo.planner.pruning import may_pass_the_edge, without_far_rows
from sparkgeo.planner.queries import Outline, plan_query
from sparkgeo.planner.relations import files_read
from sparkgeo.planner.sampling import holds_areas, holds_points
from sparkgeo.planner.sizes import Size, describe_sizes
from sparkgeo.planner.windows import meeting_any
from sparkgeo.spark.broadcast import broadcast, build_and_broadcast
from sparkgeo.spark.driver_rows import DriverRows
from sparkgeo.stages.late_columns import fits_in_jvm
from sparkgeo.stages.match_lists import MATCH_LIST

# Past these, tasks that read the files and test every row are faster than Spark's own scan.
_MANY_ROWS, _LARGE_SHARE = 1_000_000, 0.15


def plan_broadcast(
    join: SpatialJoin, probe: Side, indexed: Side, rows: pa.Table, sizes: dict[str, Size]
) -> BroadcastJoin:
    spark, threads = probe.relation.spark, os.cpu_count() or 1
    built = index_rows(one_batch(rows, threads), indexed.columns, threads)
    index, reader = built.index, indexed.columns.reader
    reader.report(index.layer.invalid_rows)
    guess = sizes[probe.name].points if probe.name in sizes else holds_points(probe)
    points = not index.only_points if guess is None else guess
    streamed = Outline(probe, points, partial(first_shapes, probe), partial(tally, probe))
    geometries = built.rows[indexed.columns.geometry]

    def decoded(rows: int | None = None) -> Layer:
        return Layer.of(reader.decode(geometries[:rows]))

    only_points = index.only_points and not index.only_areas
    shown = (lambda: decoded(_MANY_ROWS // 10)) if only_points else (lambda: index.layer)
    held = Outline(indexed, only_points, shown, lambda count: count(decoded()))
    require_lon_lat(probe.columns.reader, streamed.fetch, streamed.tally)
    require_lon_lat(reader, partial(decoded, FIRST_ROWS), held.tally)
    query, plan, _ = plan_query(join, streamed, held)
    kind = POINT if points else AREA if only_points and holds_areas(probe) else None
    built, shared = build_and_broadcast(
        spark,
        partial(query.prepare, built, kind, threads),
        partial(query.rebuild, built.rows, kind),
    )
    if built.near:
        built.near.oddities.report(reader.label)
    probe, skipped = without_far_rows(probe, index.layer.boxes, join)
    why = f"the {indexed.name} side is the cheapest that fits in memory ({describe_sizes(sizes)})"
    if (network := join.options.network) and built.near:
        is_filtered = bool(query.probe.keys or query.residual)
        graph, backward = network.graph, query.probe_is_left
        routes = Routes.of(graph, built.near, query.probe, reader.label, backward, is_filtered)
        query = replace(query, roads=(network.shared.result().open, broadcast(spark, routes).open))
        how = "each row searches" if routes.targets.explores else "its nodes list the indexed rows"
        plan = replace(plan, network=f"{network}; {how}")
    types = indexed.relation.types(indexed.columns.values)
    values = built.rows.select(list(types))
    inline = DriverRows.as_inline(values)
    boxed, share = _shares_within(probe, indexed, index) if join.is_filter else (None, None)
    has_comparisons = bool(join.is_filter and probe.relation.prefilter and probe.stored_geometry)
    planned = BroadcastJoin(
        probe.relation,
        types,
        query,
        join.kept_with(probe),
        replace(plan, strategy="broadcast", reason=why, skipped=skipped),
        shared,
        DriverRows(spark, lambda: shared.open().rows, len(values), types, inline),
        values.nbytes,
        values.take(np.arange(min(len(values), FIRST_ROWS))),
        np.ones(1, np.int64) if only_points else vertex_counts(index.layer.shapes),
        files_read(indexed.relation),
        is_selective=has_comparisons and (boxed is None or boxed <= _LARGE_SHARE),
        share=share,
    )
    return _with_stored_cells(planned, probe, built.index)


def _shares_within(rows: Side, window: Side, index: Index) -> tuple[float | None, float | None]:
    """Guess from the first rows of a large table what shares are in a window's box, and in it."""
    source = rows.stored_geometry and rows.stored_geometry[0]
    if not (
        source and source.is_sized and source.rows >= _MANY_ROWS and same_crs(rows.crs, window.crs)
    ):
        return None, None
    boxes = first_shapes(rows).shapes.box
    boxed = inside = boxes[meeting_any(boxes, index.layer.shapes.box)]
    if index.only_areas:
        matcher = Matcher(index, MatchRule("intersects", rows.columns.reader, index.crs))
        inside = boxed[matcher.all_pairs(Points(boxed[:, 0], boxed[:, 1])).probe]
    return len(boxed) / max(len(boxes), 1), len(inside) / max(len(boxes), 1)


def _with_stored_cells(join: BroadcastJoin, probe: Side, index: Index) -> BroadcastJoin:
    query, spark = join.query, probe.relation.spark
    if (
        not query.grid
        or query.probe.keys
        or query.residual
        or query.near
        or query.overlaps
        or not fits_in_jvm(join)
    ):
        return join
    for column, grid in probe.point_cells.items():
        wraps = may_pass_the_edge(probe)
        if grid.column == query.grid.column and (cells := settle_cells(index, query, grid, wraps)):
            types = {CELL: T.LongType(), MATCHES: MATCH_LIST, BORDER: T.BooleanType()}
            rows = DriverRows(spark, broadcast(spark, cells).open, len(cells), types)
            borders, on_map = cells[BORDER].to_numpy().any(), grid.cells_on_map if wraps else None
            stored = StoredCells(column, rows, bool(borders), on_map)
            return replace(
                join, stored_cells=stored, plan=replace(join.plan, stored_cells=grid.column)
            )
    return join
