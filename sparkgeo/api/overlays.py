"""`sg.overlay` and `sg.dissolve`, which follow GeoPandas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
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
from sparkgeo.arrays import Integers, Objects
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.crs import describe, is_geographic, same_crs
from sparkgeo.geometry.layer import Layer, shapely_to_wkb
from sparkgeo.geometry.parts import of_dimension
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import densified, move_shapes, move_vertices
from sparkgeo.kernels.shapes import AREA, LINES, POINT, POINTS
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.overlap import ERASER, PIECE
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.planner.looks import pinned, tally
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

_ROW = "_row_number"
_PARTS = {
    "intersection": ("both",),
    "difference": ("left",),
    "identity": ("both", "left"),
    "union": ("both", "left", "right"),
    "symmetric_difference": ("left", "right"),
}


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
    "identity" gives both kinds of row, "union" adds what remains of each right row, and
    "symmetric_difference" gives only what remains of either.
    The other options are those of `sg.join`.
    """
    settings = JoinOptions.among(locals())
    require_choice("how", how, _PARTS)
    ours, theirs = resolve_sides(left, right, settings)
    if how != "intersection":
        # Each side is read several times, and no retry may change the rows' numbers.
        ours, theirs = _numbered(ours), theirs if how == "difference" else _numbered(theirs)
    fields = _attributes(ours), {} if how == "difference" else _attributes(theirs)
    parts = []
    if "both" in _PARTS[how]:
        sides = ours.using(values=list(fields[0])), theirs.using(values=list(fields[1]))
        parts.append(_pairs(*sides, settings, PIECE).where(F.col(PIECE).isNotNull()))
    if "left" in _PARTS[how]:
        parts.append(_remains(ours, theirs, settings))
    if "right" in _PARTS[how]:
        parts.append(
            _remains(replace(theirs, name="left"), replace(ours, name="right"), settings, ours)
        )
    rows = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), parts)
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
    return restore(rows, result | {PIECE: _geometry_field(ours, result)})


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


def _numbered(side: Side) -> Side:
    name = side.relation.prefix + _ROW
    numbered = with_spark_column(side.relation, name, F.monotonically_increasing_id(), T.LongType())
    return side.over(pinned(numbered, [name]))


def _remains(
    ours: Side, theirs: Side, options: JoinOptions, model: Side | None = None
) -> DataFrame:
    """Return what the others leave of our rows, in the CRS and dimension of any `model`."""
    geometry, fields, number = ours.columns.geometry, _attributes(ours), ours.relation.prefix + _ROW
    erasers = _pairs(ours.using(values=[number]), theirs, options, ERASER).groupBy(number)
    rows = frame(ours.relation, [*fields, geometry, number])
    rows = rows.join(erasers.agg(F.collect_list(ERASER).alias(ERASER)), number, "left")
    dimensions = np.flatnonzero(tally(model, _count_dimensions)).tolist() if model else []
    erase = partial(_erased, ours.columns, (model or ours).crs, dimensions)
    rows, remains = computed(rows, [geometry, ERASER], erase, T.ArrayType(T.BinaryType()))
    return rows.select(*fields, F.explode(remains).alias(PIECE))


def _count_dimensions(layer: Layer) -> Integers:
    return np.array(
        [np.isin(layer.shapes.kind, each).sum() for each in ((POINT, POINTS), LINES, AREA)]
    )


def _unions(lists: pa.Array, reader: GeometryReader) -> np.ndarray:
    members = reader.as_drawn(lists.flatten())
    shapes = members.to_shapely(np.arange(len(members)), on_invalid="fix")
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy())
    return np.array([shapely.union_all(group) for group in np.split(shapes, ends)[:-1]], object)


def _united(reader: GeometryReader, batches: Batches) -> Iterator[pa.Array]:
    return (shapely_to_wkb(_unions(batch[0], reader)) for batch in batches)


def _moved(shapes: Objects, source: str, target: str) -> Objects:
    if is_geographic(target):
        return move_shapes(shapes, source, target)
    moved = move_vertices(densified(shapes, source, target), source, target)
    if shapely.is_missing(moved).any():
        raise InputError(
            "a right shape reaches where the left side's CRS, "
            f"{describe(target)}, has no place for it. "
            "Swap the sides, or filter it out."
        )
    return moved


def _erased(
    own: Columns, crs: str | None, dimensions: Sequence[int], batches: Batches
) -> Iterator[pa.Array]:
    """Yield, for each row, a list of what remains of it: one geometry or none."""
    for batch in batches:
        layer = own.reader.as_drawn(batch[0])
        shapes, erasers = (
            layer.to_shapely(np.arange(len(layer))),
            _unions(batch[1], GeometryReader("")),
        )
        left = np.where(shapely.is_empty(erasers), shapes, shapely.difference(shapes, erasers))
        left = of_dimension(left, shapely.get_dimensions(shapes))
        kept = ~shapely.is_missing(left)
        kept &= np.isin(shapely.get_dimensions(left), dimensions) | (not len(dimensions))
        if own.crs and crs and not same_crs(own.crs, crs) and kept.any():
            left[kept] = _moved(left[kept], own.crs, crs)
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
