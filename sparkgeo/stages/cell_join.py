"""Points that carry their cell, matched by an equi-join in the JVM."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.grids.base import NO_CELL
from sparkgeo.matching.cell_table import BORDER, CELL, MATCHES
from sparkgeo.operators.join import KEY
from sparkgeo.plan.side import Side
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.driver_rows import DriverRows
from sparkgeo.spark.feeds import Compute, computed

MATCH_LIST = T.ArrayType(T.IntegerType())


class CellJoin:
    def __init__(
        self, points: Side, column: str, cells: pa.Table, on_map: tuple[int, int] | None
    ) -> None:
        """Points whose stored cell is outside the range `on_map` count as having none."""
        self._points, self._column, self._on_map = points, column, on_map
        self._has_borders = bool(cells[BORDER].to_numpy().any())
        shared = broadcast(points.table.spark, cells)
        types = {CELL: T.LongType(), MATCHES: MATCH_LIST, BORDER: T.BooleanType()}
        self._cells = DriverRows(points.table.spark, shared.open, len(cells), types)

    def match_lists(
        self, names: list[str], test: Compute, every_row: bool
    ) -> list[tuple[DataFrame, Column]]:
        """Return frames that share out the points, each with its column of matching KEYs."""
        table, geometry = self._points.table, self._points.columns.geometry
        cells, is_border = self._cells.frame().drop(KEY), F.coalesce(BORDER, F.lit(False))
        points = table.frame(list(dict.fromkeys([*names, self._column])))
        cell = F.col(self._column)
        cell = F.when(cell.between(*self._on_map), cell) if self._on_map else cell
        same_cell = F.coalesce(cell, F.lit(NO_CELL)) == F.col(CELL)
        rows = points.join(F.broadcast(cells), same_cell, "left" if every_row else "inner")
        settled = F.coalesce(MATCHES, F.array().cast(MATCH_LIST))
        if not self._has_borders:
            return [(rows, settled)]
        if table.in_files([geometry]):
            # Only files are sure to give the same rows twice.
            border = computed(rows.where(is_border), [geometry], test, MATCH_LIST)
            return [(rows.where(~is_border), settled), border]
        rows = rows.withColumn("unsettled", F.when(is_border, F.col(geometry)))

        def test_unsettled(batches: Batches) -> Iterator[pa.Array]:
            return test(batch.rename_columns([geometry]) for batch in batches)

        rows, tested = computed(rows, ["unsettled"], test_unsettled, MATCH_LIST)
        return [(rows, F.concat(settled, tested))]
