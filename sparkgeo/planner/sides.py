"""From DataFrames and the user's options to the sides of a join."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError, MissingColumnError
from sparkgeo.geometry.crs import crs_text
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.columns import Columns
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side, owner_of
from sparkgeo.planner.chips import originals
from sparkgeo.planner.crs import require_comparable
from sparkgeo.planner.geometries import converted, require_one_crs, with_crs, with_readable
from sparkgeo.planner.relations import relation_of
from sparkgeo.schema.geometry_type import find_geometry, with_edges
from sparkgeo.schema.names import Names, as_names
from sparkgeo.schema.types import PLAIN_TYPES, portable_type
from sparkgeo.spark.columns import require_frame


def side_of(
    df: DataFrame,
    name: str = "table",
    on: Names | None = None,
    crs: Any = None,
    invalid: str | None = None,
    as_chips: bool = False,
) -> Side:
    """A tessellation stands for the rows that it was made from, unless `as_chips`."""
    require_frame(df, owner := owner_of(name))
    df, grid = (df, None) if on or as_chips else originals(df)
    remedy = f"{name}_on= or sg.with_geometry" if name in ("left", "right") else "sg.with_geometry"
    found, geo_type = find_geometry(df.schema, on, owner, remedy)
    relation = relation_of(df, name[0])
    if crs is None:
        require_one_crs(relation, found[0])
    else:
        geo_type = replace(geo_type, crs=crs_text(crs, f"{name}_crs"))
    geo_type = with_edges(geo_type, None, found[0].field.name)
    own = relation.names[found[0].position] if len(found) == 1 and not found[0].path else None
    shown = "/".join(each.field.name for each in found)
    reader = GeometryReader(f"the {name} column {shown!r}", geo_type.layout, invalid)
    relation, geometry = with_readable(relation, found)
    relation, geo_type, reader = with_crs(relation, geometry, geo_type, reader)
    return Side(name, relation, geo_type, own, Columns(geometry, reader, geo_type.crs), grid)


def resolve_sides(
    left_df: DataFrame, right_df: DataFrame, options: JoinOptions
) -> tuple[Side, Side]:
    left = side_of(left_df, "left", options.left_on, options.left_crs, options.invalid)
    right = side_of(right_df, "right", options.right_on, options.right_crs, options.invalid)
    return as_a_pair(left, right, options)


def as_a_pair(left: Side, right: Side, options: JoinOptions) -> tuple[Side, Side]:
    """Settle what the sides must agree on: their CRSs, equal columns and distance."""
    # As in PostGIS, values with no SRID beside values with one are taken to share it.
    left, right = (
        side.in_crs(other.crs) if side.crs is None and other.columns.reader.srid else side
        for side, other in ((left, right), (right, left))
    )
    require_comparable(left.crs, right.crs)
    if options.uses_fixed_grid and options.grid_name == "h3" and left.crs is None:
        raise InputError(
            "H3 cells need to know where on Earth the points are. "
            'Pass left_crs= and right_crs=, or use grid="qr".'
        )
    for name in as_names("on", options.on):
        columns = [side.find("on", name)[0] for side in (left, right)]
        kinds = [s.relation.fields[c].dataType for s, c in zip((left, right), columns, strict=True)]
        common = _common_type(left, name, *kinds)
        left, right = _with_key(left, columns[0], common), _with_key(right, columns[1], common)
    if not isinstance(options.distance, str):
        return left, right
    try:
        return _with_distance(left, options.distance), right
    except MissingColumnError as not_on_the_left:
        try:
            return left, _with_distance(right, options.distance)
        except MissingColumnError:
            raise not_on_the_left from None


def _as_type(side: Side, name: str, kind: T.DataType) -> tuple[Side, str]:
    if (column := side.relation.column(name)).type == kind:
        return side, name
    name = f"{name}_{kind.typeName()}"
    return side.over(side.relation.adding(**{name: converted(column, kind)})), name


def _with_key(side: Side, name: str, kind: T.DataType) -> Side:
    side, name = _as_type(side, name, kind)
    return side.using(keys=[*side.columns.keys, name])


def _with_distance(side: Side, given: str) -> Side:
    [name] = side.find("distance", given)
    if not isinstance(kind := side.relation.fields[name].dataType, T.NumericType):
        raise InputError(f"distance={given!r} holds {kind.simpleString()}. Cast it to a number.")
    if isinstance(kind, T.DecimalType):
        side, name = _as_type(side, name, T.DoubleType())
    return replace(side, columns=replace(side.columns, distance=name))


def _common_type(side: Side, name: str, a: T.DataType, b: T.DataType) -> T.DataType:
    """Return one type in which Arrow compares two `on` columns as Spark would."""
    if all(isinstance(k, T.CharType | T.VarcharType) or k == T.StringType() for k in (a, b)):
        return portable_type(a)
    if a == b and isinstance(a, PLAIN_TYPES):
        return a
    if isinstance(a, T.NumericType) and isinstance(b, T.NumericType):
        widest = F.coalesce(F.lit(None).cast(a), F.lit(None).cast(b))
        return side.relation.spark.range(0).select(widest).schema[0].dataType
    raise InputError(
        f"on={name!r} is {a.simpleString()} on the left and {b.simpleString()} on the right. "
        "Cast both to one number, text, date or timestamp type."
    )
