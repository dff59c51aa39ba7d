"""Which right columns a result has, and under what names."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.nearest import CLOSEST, DISTANCE, RANK
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.schema.geometry_type import GeometryType, demoted, is_derived
from sparkgeo.schema.names import avoid_clashes
from sparkgeo.schema.types import unwrap

Fields = dict[str, T.StructField]


def left_fields(left: Side) -> Fields:
    """Return the left columns as they are, but for a CRS that the join was told or found."""
    fields = dict(left.table.fields)
    if (name := left.geometry_column) and left.geo_type.crs:
        own = GeometryType.of(fields[name])
        active = own.active if own else not any(map(GeometryType.of, fields.values()))
        fields[name] = replace(left.geo_type, active=active).on(fields[name])
    return fields


def right_fields(
    right: Side, options: JoinOptions, taken: list[str], keep_geometry: bool, active: bool = False
) -> Fields:
    """Return the result's field for each right column. `active` makes theirs its geometry."""
    geometry = right.geometry_column
    # Boxes and cells go with the geometry that they describe.
    names = [
        name
        for name, field in right.table.fields.items()
        if keep_geometry or not (name == geometry or is_derived(field))
    ]
    if options.columns is not None:
        names = right.find("columns", options.columns)
        names = list(dict.fromkeys([*names, geometry] if geometry and keep_geometry else names))
    wanted = [(options.prefix or "") + right.table.fields[name].name for name in names]
    fields = {}
    for name, final in zip(names, avoid_clashes(wanted, taken), strict=True):
        field = right.table.fields[name]
        field = demoted(right.geo_type.on(field) if name == geometry else field)
        field = (
            replace(right.geo_type, active=True).on(field) if active and name == geometry else field
        )
        fields[name] = T.StructField(final, field.dataType, metadata=field.metadata)
    return fields


def measure_types(near: Proximity) -> dict[str, T.DataType]:
    """Return the columns that a nearest-neighbour join adds."""
    types: dict[str, T.DataType] = {DISTANCE: T.DoubleType(), RANK: T.IntegerType()}
    return types | {CLOSEST: T.BinaryType()} if near.closest_points else types


def added_fields(types: dict[str, T.DataType], left: Side) -> Fields:
    """Return the fields of columns that a join computes, under names that the left side lacks."""
    names = avoid_clashes(list(types), left.user_names)
    return dict(zip(types, map(T.StructField, names, types.values()), strict=True))


def restore(df: DataFrame, fields: Fields, computed: dict[str, str] | None = None) -> DataFrame:
    """Select the users' columns as they were, then any computed ones under their final names."""
    renamed = (F.col(name).alias(final) for name, final in (computed or {}).items())
    return df.select(*(unwrap(name, field) for name, field in fields.items()), *renamed)
