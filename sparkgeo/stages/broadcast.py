"""The broadcast strategy: one side is indexed on the driver and mapped by every task."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.execution.strategy import Strategy
from sparkgeo.kernels.shapes import vertex_counts
from sparkgeo.matching.indexing import IndexedRows
from sparkgeo.matching.search import Operator, Query, Search
from sparkgeo.operators.join import KEY, match_lists
from sparkgeo.operators.nearest import neighbour_lists
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.side import Side
from sparkgeo.schema.types import spark_schema
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.driver_rows import DriverRows
from sparkgeo.spark.feeds import Compute, computed
from sparkgeo.stages.cell_join import MATCH_LIST, CellJoin

_Lists = Callable[[Search, pa.RecordBatch], Iterator[pa.Array]]


class Broadcast(Strategy):
    key_type = T.LongType()
    shares_probe_rows = False
    cell_join: CellJoin | None = None

    def __init__(
        self,
        probe: Side,
        indexed: Side,
        query: Query,
        plan: Plan,
        built: IndexedRows,
        for_points: bool,
    ) -> None:
        super().__init__(probe, indexed, query, plan)
        spark = probe.table.spark
        self._shared = shared = broadcast(
            spark, built, partial(query.rebuild, built.rows, for_points)
        )
        types = indexed.table.types(query.indexed.values)
        values = built.rows.select(list(types))
        inline = DriverRows.as_inline(values)
        self.rows = DriverRows(spark, lambda: shared.open().rows, len(values), types, inline)
        self.vertex_counts = vertex_counts(built.index.layer.shapes)
        self.values_bytes = values.nbytes

    def carrying(self, values: Sequence[str]) -> "Broadcast":
        """Return this join with other probe columns in its result."""
        other = copy(self)
        other.query = replace(self.query, probe=replace(self.query.probe, values=tuple(values)))
        return other

    def run(self, operator: Operator, output: T.StructType) -> DataFrame:
        query, shared = self.query, self._shared

        def search_task(batches: Batches) -> Batches:
            search = Search(query, shared.open())
            yield from operator(search, batches)
            search.report()

        return self.probe.table.map(query.probe.names, search_task, output)

    def match_lists(
        self, every_row: bool, lists: _Lists = match_lists
    ) -> list[tuple[DataFrame, Column]]:
        """Return frames that share out the probe rows, each with its column of matching KEYs.

        Unless `every_row`, rows that match nothing may be left out.
        """
        if self.cell_join:
            # Only border rows come to the test, and their cells have nothing more to tell.
            test = self._each_batch(replace(self.query, mode="auto", grid=None), lists)
            return self.cell_join.match_lists(self.query.probe.names, test, every_row)
        return [self._listed(lists, MATCH_LIST)]

    def _each_batch(self, query: Query, lists: _Lists) -> Compute:
        shared = self._shared

        def compute(batches: Batches) -> Iterator[pa.Array]:
            search = Search(query, shared.open())
            for batch in batches:
                yield from lists(search, batch)
            search.report()

        return compute

    def _listed(self, lists: _Lists, kind: T.DataType) -> tuple[DataFrame, Column]:
        frame = self.probe.table.frame(self.query.probe.names)
        return computed(frame, self.query.probe.deciding, self._each_batch(self.query, lists), kind)

    def neighbour_rows(self, measures: dict[str, T.DataType], every_row: bool) -> DataFrame:
        """Return each probe row once for each neighbour, with its KEY and these measures."""
        member = spark_schema({KEY: self.key_type, **measures})
        rows, lists = self._listed(neighbour_lists, T.ArrayType(member))
        inline = F.inline_outer if every_row else F.inline
        return rows.select(*self.query.probe.values, inline(lists))

    def keyed_rows(self, every_row: bool) -> DataFrame:
        """Return each probe row once for each KEY that it matches, or with a null one."""
        explode = F.explode_outer if every_row else F.explode
        values = self.query.probe.values
        lists = self.match_lists(every_row)
        return reduce(
            union, (rows.select(*values, explode(keys).alias(KEY)) for rows, keys in lists)
        )


def union(a: DataFrame, b: DataFrame) -> DataFrame:
    return a.union(b)
