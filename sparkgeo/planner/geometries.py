"""Which of a relation's columns is geometry, in what form, and in what CRS."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.expr import binding
from sparkgeo.expr.tree import Column, Expr, Literal, Opaque
from sparkgeo.geometry.crs import crs_of_srid, describe, same_crs
from sparkgeo.geometry.reader import MIXED_EDGES, GeometryReader
from sparkgeo.plan.nodes import Filter, SparkRows, descend, origin
from sparkgeo.plan.relation import Relation
from sparkgeo.planner.looks import computed_once, first_stored, first_values, values_seen
from sparkgeo.schema.geometry_type import GeometryType, Located, is_spark_geometry, wkb_field
from sparkgeo.schema.types import XY_TYPE
from sparkgeo.spark.lineage import unions_in
from sparkgeo.spark.lineage.model import Cost
from sparkgeo.stages.pipelines import is_repeatable


def readable_geometry(columns: Sequence[Expr], names: Sequence[str]) -> Expr:
    """Return one or two columns as one that the geometry reader understands."""
    if len(columns) == 2:
        x, y = map(_coordinate, columns, names)
        if isinstance(x, Opaque) or isinstance(y, Opaque):
            return Opaque(XY_TYPE, f"named_struct('x', {x}, 'y', {y})", args=tuple(columns))
        return binding.struct("xy", [x, y])
    [column] = columns
    if is_spark_geometry(column.type):
        return Opaque(T.BinaryType(), f"st_asbinary({column})", args=(column,))
    inner = wkb_field(column.type)
    return binding.field(column, inner) if inner else column


def _coordinate(column: Expr, name: str) -> Expr:
    if not isinstance(column.type, T.StringType):
        return converted(column, binding.DOUBLE)
    start, end = (
        Literal(binding.STRING, text)
        for text in (
            f"InputError: column {name!r} holds '",
            "', which is not a number. Fix the value or set it to null.",
        )
    )
    number, complaint = f"try_cast({column} as double)", f"concat({start}, {column}, {end})"
    text = f"if({number} is null and trim({column}) != '', raise_error({complaint}), {number})"
    return Opaque(binding.DOUBLE, text, args=(column,))


def converted(column: Expr, kind: T.DataType) -> Expr:
    """Return a cast, which is Spark's to make unless Arrow's is the same."""
    try:
        return binding.cast(column, kind)
    except binding.UnsupportedError:
        return Opaque(kind, f"cast({column} as {kind.simpleString()})", args=(column,))


def with_readable(relation: Relation, found: Sequence[Located]) -> tuple[Relation, str]:
    """Return a relation that has this geometry as one readable column, and that column's name."""
    columns = [relation.column(relation.names[each.position], *each.path) for each in found]
    geometry = readable_geometry(columns, [each.field.name for each in found])
    if isinstance(geometry, Column):
        return relation, geometry.name
    name = f"{relation.names[found[0].position]}_geometry"
    return relation.adding(**{name: geometry}), name


def with_crs(
    relation: Relation, name: str, geo_type: GeometryType, reader: GeometryReader
) -> tuple[Relation, GeometryType, GeometryReader]:
    """Where a geometry column has no CRS, take the SRID that its values may carry."""
    reader = replace(reader, edges=geo_type.edges)
    if not isinstance(relation.column(name).type, T.BinaryType | T.StringType):
        return relation, geo_type, reader
    if (crs := _crs_beside_results(relation, name)) and same_crs(crs, geo_type.crs or crs):
        return (
            relation,
            replace(geo_type, crs=crs),
            replace(reader, srid=replace(geo_type, crs=crs).srid),
        )
    if geo_type.crs:
        return relation, geo_type, reader
    # A filter may pick just the rows that carry one.
    tests = (c for node in descend(relation) if isinstance(node, Filter) for c in node.conditions)
    is_filtered = not all(str(test).startswith("the step") for test in tests)
    stored = None if is_filtered else first_stored(relation, name)
    if stored and not replace(reader, invalid="skip").srids(stored).any():
        return relation, geo_type, reader
    if not is_repeatable(relation, [name]) and values_seen(relation, name) is None:
        relation = computed_once(relation, relation.names, Cost.HIGH)
    srid = reader.one_srid(first_values(relation, name))
    geo_type = replace(geo_type, crs=crs_of_srid(srid)).with_edges_of(srid)
    return relation, geo_type, replace(reader, srid=srid, edges=geo_type.edges)


def _united(relation: Relation, name: str) -> Iterator[list[GeometryType]]:
    """Yield the types in the parts of each of Spark's unions that a column may come from."""
    field = relation.fields.get(name)
    if not (field and GeometryType.of(field)):
        return
    if not isinstance(origin(relation, relation.column(name))[0], SparkRows):
        return
    if "unions" not in relation.seen:
        relation.seen["unions"] = unions_in(relation.df)
    for parts in relation.seen["unions"]:
        for fields in zip(*parts, strict=False):
            label = GeometryType.of(fields[0])
            # Under another name, only the active column can be told to be this one.
            if label and (label.active or fields[0].name == field.name):
                yield list(filter(None, map(GeometryType.of, fields)))


def _crs_beside_results(relation: Relation, name: str) -> str | None:
    """Return the CRS of rows that are united with functions' results, whose SRIDs must fit it."""
    for parts in _united(relation, name):
        if any(part.computed and not part.crs for part in parts):
            return next((part.crs for part in parts if part.crs), None)
    return None


def require_one_crs(relation: Relation, found: Located) -> None:
    """Spark's own union labels all its rows with the CRS of its first part."""
    if (ours := GeometryType.of(found.field)) and ours.crs and not found.path:
        for first, *others in _united(relation, relation.names[found.position]):
            for other in others:
                _require_same(found.field.name, ours, first, other)


def _require_same(name: str, ours: GeometryType, first: GeometryType, other: GeometryType) -> None:
    if ours.edges == first.edges != other.edges and other.crs and not other.points:
        raise InputError(f"a union in column {name!r} {MIXED_EDGES}")
    if other.crs and same_crs(ours.crs, first.crs) and not same_crs(first.crs, other.crs):
        raise InputError(
            f"column {name!r} comes from a union of rows in {describe(first.crs)} with rows in "
            f"{describe(other.crs)}, which Spark does not reconcile. Use sg.union instead."
        )
