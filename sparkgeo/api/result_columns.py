"""Which right columns a result has, and under what names."""

from dataclasses import replace

from pyspark.sql import types as T

from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.schema.derived import as_plain, carried
from sparkgeo.schema.geometry_type import GeometryType, demoted
from sparkgeo.schema.names import avoid_clashes
from sparkgeo.schema.types import Fields


def left_fields(left: Side) -> Fields:
    """Return the left columns as they are, but for a CRS that the join was told or found."""
    fields = dict(left.relation.fields)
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
    dropped = () if keep_geometry else (geometry, *carried(right.relation.fields))
    names = [name for name in right.relation.fields if name not in dropped]
    if options.columns is not None:
        names = right.find("columns", options.columns)
        names = list(dict.fromkeys([*names, geometry] if geometry and keep_geometry else names))
    wanted = [(options.prefix or "") + right.relation.fields[name].name for name in names]
    fields = {}
    for name, final in zip(names, avoid_clashes(wanted, taken), strict=True):
        field = right.relation.fields[name] if active else as_plain(right.relation.fields[name])
        field = demoted(right.geo_type.on(field) if name == geometry else field)
        field = (
            replace(right.geo_type, active=True).on(field) if active and name == geometry else field
        )
        fields[name] = T.StructField(final, field.dataType, metadata=field.metadata)
    return fields


def added_fields(types: dict[str, T.DataType], left: Side) -> Fields:
    """Return the fields of columns that a join computes, under names that the left side lacks."""
    names = avoid_clashes(list(types), left.relation.user_names)
    return dict(zip(types, map(T.StructField, names, types.values()), strict=True))
