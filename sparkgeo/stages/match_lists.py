"""A broadcast join that sends Python only what decides a match, and gets back lists of matches.

The other columns stay in the JVM, where Spark prunes them and pushes filters past the join.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.grids.base import NO_CELL
from sparkgeo.matching.cell_table import BORDER, CELL, MATCHES
from sparkgeo.matching.search import Query, Search
from sparkgeo.operators.join import KEY, match_lists, some_match_lists
from sparkgeo.operators.nearest import neighbour_lists
from sparkgeo.plan.physical import BroadcastJoin, StoredCells
from sparkgeo.schema.types import spark_schema
from sparkgeo.spark.feeds import Compute, computed
from sparkgeo.stages.pipelines import frame, pipeline

MATCH_LIST = T.ArrayType(T.IntegerType())

_Lists = Callable[[Search, pa.RecordBatch], Iterator[pa.Array]]


def rows_by_lists(join: BroadcastJoin) -> DataFrame:
    kept, values = join.kept, join.query.probe.values
    if not kept.pairs:
        matched = kept.probe == "matched"
        return _united(
            rows.where(F.size(keys) > 0 if matched else F.size(keys) == 0).select(*values)
            for rows, keys in _lists(join, not matched, some_match_lists)
        )
    if join.query.is_nearest:
        member = spark_schema({KEY: join.key_type, **join.measures})
        rows, lists = _listed(join, neighbour_lists, T.ArrayType(member))
        keyed = rows.select(*values, (F.inline_outer if kept.probe else F.inline)(lists))
    else:
        keyed = keyed_rows(join, every_row=bool(kept.probe))
    return keyed.join(F.broadcast(join.rows.frame()), KEY, "left" if kept.probe else "inner")


def keyed_rows(join: BroadcastJoin, every_row: bool) -> DataFrame:
    """Return each probe row once for each KEY that it matches, or with a null one."""
    explode, values = F.explode_outer if every_row else F.explode, join.query.probe.values
    return _united(
        rows.select(*values, explode(keys).alias(KEY)) for rows, keys in _lists(join, every_row)
    )


def _united(frames: Iterator[DataFrame]) -> DataFrame:
    return reduce(lambda a, b: a.union(b), frames)


def _lists(
    join: BroadcastJoin, every_row: bool, lists: _Lists = match_lists
) -> list[tuple[DataFrame, Column]]:
    """Return frames that share out the probe rows, each with its column of matching KEYs.

    Unless `every_row`, rows that match nothing may be left out.
    """
    if join.stored_cells:
        return _by_stored_cells(join, join.stored_cells, every_row, lists)
    return [_listed(join, lists, MATCH_LIST)]


def _listed(join: BroadcastJoin, lists: _Lists, kind: T.DataType) -> tuple[DataFrame, Column]:
    probe, compute = join.query.probe, _each_batch(join, join.query, lists)
    return computed(frame(join.child, probe.names), probe.deciding, compute, kind)


def _each_batch(join: BroadcastJoin, query: Query, lists: _Lists) -> Compute:
    index = join.index

    def compute(batches: Batches) -> Iterator[pa.Array]:
        search = Search(query, index.open())
        for batch in batches:
            yield from lists(search, batch)
        search.report()

    return compute


def _by_stored_cells(
    join: BroadcastJoin, stored: StoredCells, every_row: bool, lists: _Lists
) -> list[tuple[DataFrame, Column]]:
    """Points that carry their cell meet an equi-join, and only those on a border go to Python."""
    probe, geometry = join.query.probe, join.query.probe.geometry
    points = frame(join.child, list(dict.fromkeys([*probe.names, stored.column])))
    cell = F.col(stored.column)
    cell = F.when(cell.between(*stored.on_map), cell) if stored.on_map else cell
    same_cell = F.coalesce(cell, F.lit(NO_CELL)) == F.col(CELL)
    cells, is_border = stored.cells.frame().drop(KEY), F.coalesce(BORDER, F.lit(False))
    rows = points.join(F.broadcast(cells), same_cell, "left" if every_row else "inner")
    settled = F.coalesce(MATCHES, F.array().cast(MATCH_LIST))
    if not stored.has_borders:
        return [(rows, settled)]
    # A border row's cell has nothing more to tell.
    test = _each_batch(join, replace(join.query, mode="auto", grid=None), lists)
    if (planned := pipeline(join.child, [geometry])).source and not planned.joins:
        # Only a source is sure to give the same rows twice.
        border = computed(rows.where(is_border), [geometry], test, MATCH_LIST)
        return [(rows.where(~is_border), settled), border]

    def test_unsettled(batches: Batches) -> Iterator[pa.Array]:
        return test(batch.rename_columns([geometry]) for batch in batches)

    rows = rows.withColumn("unsettled", F.when(is_border, F.col(geometry)))
    rows, tested = computed(rows, ["unsettled"], test_unsettled, MATCH_LIST)
    return [(rows, F.concat(settled, tested))]
