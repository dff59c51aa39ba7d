"""`sg.overlay` and `sg.dissolve`, which follow GeoPandas."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.api.cells import without_derived
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.layer import shapely_to_wkb
from sparkgeo.geometry.parts import of_dimension
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.overlap import ERASER, PIECE
from sparkgeo.operators.join import JOIN_TYPES
from sparkgeo.plan.options import JoinOptions, Names
from sparkgeo.plan.result_columns import Fields, restore
from sparkgeo.plan.side import Side
from sparkgeo.planner.strategy import plan_join, resolve_sides
from sparkgeo.planning.goal import Goal
from sparkgeo.schema.geometry_type import GeometryType, demoted
from sparkgeo.schema.names import avoid_clashes, free_name
from sparkgeo.spark.feeds import computed
from sparkgeo.stages.rows import joined_rows
from sparkgeo.stages.totals import resolve_measures

_OPTIONS = (
    "left_on",
    "right_on",
    "left_crs",
    "right_crs",
    "invalid",
    "strategy",
    "partitions",
    "on",
)


def overlay(
    left: DataFrame, right: DataFrame, how: str = "intersection", **options: Any
) -> DataFrame:
    """Cut the left geometries by the right ones, keeping the left's CRS and dimension.

    "intersection" gives a row for each overlapping pair, with both sides' columns; names that
    clash gain `_1` and `_2`. "difference" gives what remains of each left row, if anything does.
    """
    require_choice("how", how, ("intersection", "difference"))
    for name in options:
        require_choice("sg.overlay's option", name, _OPTIONS)
    settings = JoinOptions.of(**options)
    ours, theirs = resolve_sides(left, right, settings)
    if how == "difference":
        return _difference(ours, theirs, settings)
    fields = _attributes(ours), _attributes(theirs)
    for side, own in zip((ours, theirs), fields, strict=True):
        side.use(values=list(own))
    rows = joined_rows(
        plan_join(ours, theirs, settings, Goal(overlaps=(PIECE,))), JOIN_TYPES["inner"]
    )
    clashes = set.intersection(*({field.name.lower() for field in own.values()} for own in fields))
    wanted = {
        name: (field, field.name + suffix * (field.name.lower() in clashes))
        for own, suffix in zip(fields, ("_1", "_2"), strict=True)
        for name, field in own.items()
    }
    names = avoid_clashes([name for _, name in wanted.values()], [])
    result = {
        column: T.StructField(name, field.dataType, metadata=field.metadata)
        for (column, (field, _)), name in zip(wanted.items(), names, strict=True)
    }
    return restore(
        rows.where(F.col(PIECE).isNotNull()), result | {PIECE: _geometry_field(ours, result)}
    )


def _attributes(side: Side) -> Fields:
    fields = without_derived(side.table.fields, [])
    return {name: demoted(field) for name, field in fields.items() if name != side.geometry_column}


def _geometry_field(side: Side, others: Fields) -> T.StructField:
    name = side.table.fields[side.geometry_column].name if side.geometry_column else "geometry"
    name = free_name(name, [field.name for field in others.values()])
    return GeometryType(side.geo_type.crs).on(T.StructField(name, T.BinaryType()))


def _difference(ours: Side, theirs: Side, settings: JoinOptions) -> DataFrame:
    table, geometry, fields = ours.table, ours.columns.geometry, _attributes(ours)
    row_id = table.number_rows()
    ours.use(values=[row_id])
    pairs = joined_rows(
        plan_join(ours, theirs, settings, Goal(overlaps=(ERASER,))), JOIN_TYPES["inner"]
    )
    erasers = pairs.groupBy(row_id).agg(F.collect_list(ERASER).alias(ERASER))
    rows = table.frame([*fields, geometry, row_id]).join(erasers, row_id, "left")
    erase = partial(_erased, ours.columns.reader)
    rows, remains = computed(rows, [geometry, ERASER], erase, T.ArrayType(T.BinaryType()))
    rows = rows.select(*fields, F.explode(remains).alias(PIECE))
    return restore(rows, fields | {PIECE: _geometry_field(ours, fields)})


def _unions(lists: pa.Array, reader: GeometryReader) -> np.ndarray:
    members = reader.as_drawn(lists.flatten())
    shapes = members.to_shapely(np.arange(len(members)), on_invalid="fix")
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy())
    return np.array([shapely.union_all(group) for group in np.split(shapes, ends)[:-1]], object)


def _united(reader: GeometryReader, batches: Batches) -> Iterator[pa.Array]:
    return (shapely_to_wkb(_unions(batch[0], reader)) for batch in batches)


def _erased(reader: GeometryReader, batches: Batches) -> Iterator[pa.Array]:
    """Yield, for each row, a list of what remains of it: one geometry or none."""
    for batch in batches:
        layer = reader.as_drawn(batch[0])
        shapes, erasers = (
            layer.to_shapely(np.arange(len(layer))),
            _unions(batch[1], GeometryReader("")),
        )
        left = np.where(shapely.is_empty(erasers), shapes, shapely.difference(shapes, erasers))
        left = of_dimension(left, shapely.get_dimensions(shapes))
        kept = ~shapely.is_missing(left)
        offsets = np.append(0, np.cumsum(kept)).astype(np.int32)
        yield pa.ListArray.from_arrays(offsets, shapely_to_wkb(left[kept]))


def dissolve(
    df: DataFrame, by: Names | None = None, aggs: Mapping[str, Names] | None = None
) -> DataFrame:
    """Return the union of each group's geometries.

    `aggs` is as in `sg.aggregate`, but a column with one function keeps its name. Without it,
    each other column gives its first value that is not null.
    """
    side = Side(df, "table", None, None, "repair")
    table, geometry, attributes = side.table, side.columns.geometry, _attributes(side)
    fields = {name: demoted(table.fields[name]) for name in side.find("by", by)}
    if geometry in fields:
        raise InputError("by= names the geometry itself. Group by other columns.")
    measures, others = resolve_measures(side, aggs), [n for n in attributes if n not in fields]
    totals = {name: F.first(name, ignorenulls=True) for name in others if aggs is None}
    totals |= {m.positional_name: F.expr(f"{m.function}({m.column})") for m in measures}
    frame = table.frame(list(dict.fromkeys([*attributes, *fields, geometry])))
    # With no key at all, Spark would make a group of no rows.
    rows = frame.groupBy(*fields or [F.lit(True)]).agg(
        F.collect_list(geometry).alias("members"), *(c.alias(n) for n, c in totals.items())
    )

    rows, united = computed(
        rows, ["members"], partial(_united, side.columns.reader), T.BinaryType()
    )
    kept = {name: attributes[name] for name in totals if name in attributes}
    single = {name.lower() for name, how in (aggs or {}).items() if isinstance(how, str)}
    alone = [m.field.name.lower() in single and m.column not in fields for m in measures]
    names = {
        m.positional_name: m.field.name if a else m.name
        for m, a in zip(measures, alone, strict=True)
    }
    result = fields | {PIECE: _geometry_field(side, fields | kept)} | kept
    return restore(rows.withColumn(PIECE, united), result, names)
