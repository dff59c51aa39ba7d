"""`sg.index` and `sg.tessellate`."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.api.result_columns import left_fields
from sparkgeo.api.signatures import checked
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError
from sparkgeo.grids.base import Grid
from sparkgeo.operators.derive import Derive, require_unchanged
from sparkgeo.operators.tessellate import CHIP, TESSELLATION, Tessellate
from sparkgeo.planner.looks import computed_once, survey
from sparkgeo.planner.sides import side_of
from sparkgeo.schema.derived import (
    box_name,
    carried_grids,
    make_room,
    without_derived,
)
from sparkgeo.schema.geometry_type import GeometryType, demoted
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sinks.cell_request import CellRequest
from sparkgeo.sinks.write import derived_fields
from sparkgeo.spark.columns import restore
from sparkgeo.spark.feeds import computed
from sparkgeo.spark.lineage.model import Cost
from sparkgeo.stages.pipelines import frame, run

# Delta keeps statistics for a table's first 32 leaf columns, and Iceberg for its first 100.
_STATISTICS_WINDOW = 32


def _fixed_grids(h3: Any, cell_size: Any, crs: str | None) -> tuple[Grid, ...]:
    request = CellRequest.of(h3, cell_size, crs)
    if request.automatic:
        raise InputError(
            '"auto" is only for sg.write, since its choice could differ from one run to the next. '
            "Give a number."
        )
    return request.grids


@checked
def index(df: DataFrame, *, h3: Any = None, cell_size: Any = None) -> DataFrame:
    """Return `df` with the `bbox` and cell columns of `sg.write`, for Delta or Iceberg tables.

    >>> sg.index(trips, h3=9)

    `h3` is a resolution and `cell_size` the width of a square; each may be a list.
    Where a table is too wide for Delta to keep statistics on them, they come first. Runs one job
    if cells are wanted and it is not known whether the geometries are all points.
    """
    side = side_of(df, as_chips=True)
    relation, geometry, fields = side.relation, side.columns.geometry, left_fields(side)
    grids = _fixed_grids(h3, cell_size, side.crs) or carried_grids(fields, side.crs)
    (kept, claimed), points = make_room(fields, grids), side.geo_type.points
    if grids and points is None:
        points = survey(relation, [geometry], geometry, side.columns.reader, {}).only_points
    derive = Derive(side.columns.reader, box_name(kept), grids, bool(points))
    added = {field.name: field for field in derived_fields(derive)}

    def compute(batches: Batches) -> Iterator[pa.Array]:
        for batch in batches:
            derived = derive(batch[0])
            require_unchanged(batch, claimed, derive, derived)
            yield pa.StructArray.from_arrays(derived, fields=list(derive.schema))

    rows = frame(relation, list(dict.fromkeys([*kept, *claimed, geometry])))
    rows, column = computed(rows, [geometry, *claimed], compute, from_arrow_schema(derive.schema))
    rows = rows.select(*kept, column.alias("derived")).select(*kept, "derived.*")
    leaves = sum(_leaves(field.dataType) for field in (kept | added).values())
    return restore(rows, kept | added if leaves <= _STATISTICS_WINDOW else added | kept)


def sorted_by_place(df: DataFrame) -> DataFrame:
    """Return the rows along a Hilbert curve, in Spark's own partitions."""
    side = side_of(df, as_chips=True)
    relation = computed_once(side.relation, side.relation.names, Cost.STREAMED)
    geometry, reader = side.columns.geometry, side.columns.reader
    curve = survey(relation, [geometry], geometry, reader, {}).curve

    def keys(batches: Batches) -> Iterator[pa.Array]:
        return (pa.array(curve.keys_of(reader.vertices(batch[0]))) for batch in batches)

    rows = frame(relation, list(dict.fromkeys([*relation.names, geometry])))
    rows, key = computed(rows, [geometry], keys, T.LongType())
    return restore(rows.withColumn("curve", key).orderBy("curve"), relation.fields)


def _leaves(kind: T.DataType) -> int:
    return sum(_leaves(f.dataType) for f in kind) if isinstance(kind, T.StructType) else 1


@checked
def tessellate(df: DataFrame, *, h3: Any = None, cell_size: Any = None) -> DataFrame:
    """Return one row for each cell of each geometry: `cell`, `is_core`, `chip` and `original`.

    >>> sg.tessellate(zones, h3=8)

    The chip is the geometry's part in the cell, for drawing and hand-written SQL. A geometry's
    first row has it whole in `original`, from which joins answer.
    """
    side = side_of(df)
    grids = _fixed_grids(h3, cell_size, side.crs)
    if len(grids) != 1:
        raise InputError("a tessellation has one grid. Give either h3= or cell_size=, as a number.")
    fields = without_derived(side.relation.fields)
    kept = {name: demoted(f) for name, f in fields.items() if name != side.geometry_column}
    for field in kept.values():
        if field.name.lower() in TESSELLATION.names:
            raise InputError(f"a tessellation adds a column {field.name!r}. Rename yours first.")
    side = side.using(values=list(kept))
    added = {field.name: field for field in from_arrow_schema(TESSELLATION)}
    added[CHIP] = GeometryType(side.crs, chips=grids[0].column).on(added[CHIP])
    output = spark_schema(
        side.relation.types(list(kept)) | {n: f.dataType for n, f in added.items()}
    )
    stage = Tessellate(side.columns, grids[0], arrow_schema(output))
    return restore(run(side.relation, side.columns.names, stage, output), kept | added)
