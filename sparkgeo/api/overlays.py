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

from sparkgeo.api.results import with_origins
from sparkgeo.api.signatures import checked
from sparkgeo.api.totals import resolve_measures
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.layer import shapely_to_wkb
from sparkgeo.geometry.parts import of_dimension
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.overlap import ERASER, PIECE
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.planner.looks import pinned
from sparkgeo.planner.ordering import with_spark_column
from sparkgeo.planner.sides import resolve_sides, side_of
from sparkgeo.planner.strategy import plan_join
from sparkgeo.schema.derived import without_derived
from sparkgeo.schema.geometry_type import GeometryType, demoted
from sparkgeo.schema.names import Names, avoid_clashes, free_name
from sparkgeo.schema.types import Fields
from sparkgeo.spark.columns import restore
from sparkgeo.spark.feeds import computed
from sparkgeo.stages.pipelines import frame
from sparkgeo.stages.rows import joined_rows

_ROW = "row_number"


@checked
def overlay(
    left: DataFrame,
    right: DataFrame,
    how: str = "intersection",
    *,
    on: Names | None = None,
    left_on: Names | None = None,
    right_on: Names | None = None,
    left_crs: Any = None,
    right_crs: Any = None,
    invalid: str = "repair",
    strategy: str = "auto",
    partitions: int | None = None,
) -> DataFrame:
    """Cut the left geometries by the right ones, keeping the left's CRS and dimension.

    >>> sg.overlay(zones, sg.dissolve(zones.limit(3)), "difference")

    "intersection" gives a row for each overlapping pair, with both sides' columns; names that
    clash gain `_1` and `_2`. "difference" gives what remains of each left row, if anything does.
    The other options are those of `sg.join`.
    """
    settings = JoinOptions.among(locals())
    require_choice("how", how, ("intersection", "difference"))
    ours, theirs = resolve_sides(left, right, settings)
    if how == "difference":
        return _difference(ours, theirs, settings)
    fields = _attributes(ours), _attributes(theirs)
    ours, theirs = ours.using(values=list(fields[0])), theirs.using(values=list(fields[1]))
    rows = _pairs(ours, theirs, settings, PIECE)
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


def _pairs(ours: Side, theirs: Side, options: JoinOptions, measure: str) -> DataFrame:
    join = SpatialJoin(ours, theirs, JoinCondition.of(options), "inner", options, (measure,))
    return with_origins(joined_rows(planned := plan_join(join)), planned)


def _attributes(side: Side) -> Fields:
    fields = without_derived(side.relation.fields)
    return {name: demoted(field) for name, field in fields.items() if name != side.geometry_column}


def _geometry_field(side: Side, others: Fields) -> T.StructField:
    name = side.relation.fields[side.geometry_column].name if side.geometry_column else "geometry"
    name = free_name(name, [field.name for field in others.values()])
    return GeometryType(side.geo_type.crs).on(T.StructField(name, T.BinaryType()))


def _difference(ours: Side, theirs: Side, settings: JoinOptions) -> DataFrame:
    geometry, fields = ours.columns.geometry, _attributes(ours)
    numbered = with_spark_column(ours.relation, _ROW, F.monotonically_increasing_id(), T.LongType())
    # No retry may change the numbers.
    ours = ours.over(pinned(numbered, [_ROW])).using(values=[_ROW])
    erasers = _pairs(ours, theirs, settings, ERASER).groupBy(_ROW)
    rows = frame(ours.relation, [*fields, geometry, _ROW])
    rows = rows.join(erasers.agg(F.collect_list(ERASER).alias(ERASER)), _ROW, "left")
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


@checked
def dissolve(
    df: DataFrame, by: Names | None = None, aggs: Mapping[str, Names] | None = None
) -> DataFrame:
    """Return the union of each group's geometries.

    >>> sg.dissolve(zones, by="zone")

    `aggs` is as in `sg.aggregate`, but a column with one function keeps its name. Without it,
    each other column gives its first value that is not null.
    """
    side = side_of(df)
    relation, geometry, attributes = side.relation, side.columns.geometry, _attributes(side)
    fields = {name: demoted(relation.fields[name]) for name in side.find("by", by)}
    if geometry in fields:
        raise InputError("by= names the geometry itself. Group by other columns.")
    measures, others = resolve_measures(side, aggs), [n for n in attributes if n not in fields]
    totals = {name: F.first(name, ignorenulls=True) for name in others if aggs is None}
    totals |= {m.positional_name: F.expr(f"{m.function}({m.column})") for m in measures}
    rows = frame(relation, list(dict.fromkeys([*attributes, *fields, geometry])))
    # With no key at all, Spark would make a group of no rows.
    rows = rows.groupBy(*fields or [F.lit(True)]).agg(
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
