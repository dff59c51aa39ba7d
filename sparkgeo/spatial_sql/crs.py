"""Keeping each geometry's CRS from a statement's tables to its result, or to the table it fills."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import describe, number_of, same_crs
from sparkgeo.geometry.reader import MIXED_EDGES
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spatial_sql.crs_inference import Inference, calling, stored, storing
from sparkgeo.spatial_sql.crs_names import UNTOLD, Columns, find
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.syntax import Node
from sparkgeo.sql_text.parser import parse


def settle_crs(runner: Runner, statement: Node) -> Columns:
    """Write into the statement what its functions need to know. Return its result's types."""
    return _settled(Inference(runner), statement)


def needs_settling(runner: Runner, query: str) -> bool:
    """Return whether Spark would lose or mix CRSs in a query that has none of our functions."""
    try:
        statement = parse(query)
    except InputError:
        return False
    if not isinstance(statement, exp.Query | exp.Insert | exp.Create):
        return False
    columns = _settled(inference := Inference(runner), statement)
    unlabelled = any(typed.crs and not typed.labelled for _, typed in columns)
    return (inference.changed or unlabelled) and not isinstance(statement, exp.Create)


def _settled(inference: Inference, statement: Any) -> Columns:
    inference.settle(statement)
    query = statement if isinstance(statement, exp.Query) else statement.args.get("expression")
    if not isinstance(query, exp.Query):
        return []
    columns = inference.columns_of(query) if query is statement else inference.every_column(query)
    if UNTOLD in columns:
        return columns if query is statement else []
    single = {
        at: typed for at, (_, typed) in enumerate(columns) if typed.geo_type and not typed.depth
    }
    if isinstance(statement, exp.Insert):
        _fit_to_table(inference, statement, columns)
    elif query is not statement:
        # SQL cannot give a new table's column its metadata, so the values carry the CRS.
        lost = {at: t for at, t in single.items() if t.crs and not (t.labelled or t.has_srid)}
        stamps = {
            at: calling("ST_SetSRID", number_of(t.crs) + t.edges)
            for at, t in lost.items()
            if t.is_wkb
        }
        inference.convert(query, stamps)
    elif inference.runner.has_arrow:
        # Later functions see the result's metadata, so its values can be the WKB that tables hold.
        planar = {at: t for at, t in single.items() if not t.edges}
        plain = {at: storing(t, t.crs) for at, t in planar.items() if t.crs and t.has_srid}
        if plain and inference.convert_in_place(query, plain):
            columns = [
                (name, stored(t) if at in plain else t) for at, (name, t) in enumerate(columns)
            ]
    return columns if query is statement else []


def _fit_to_table(inference: Inference, insert: Any, columns: Columns) -> None:
    """Bring each inserted geometry into the CRS of the column that takes it."""
    if not isinstance(table := insert.this.find(exp.Table), exp.Table):
        return
    targets = inference.table(table)
    partition = insert.args.get("partition") or table.args.get("partition")
    fixed = {each.this.name.lower() for each in partition.find_all(exp.EQ)} if partition else ()
    names = [name for name, _ in targets if name.lower() not in fixed]
    if isinstance(insert.this, exp.Schema):
        names = [each.name for each in insert.this.expressions]
    if insert.args.get("by_name"):
        names = [name for name, _ in columns]
    wraps = {}
    for at, (name, (_, given)) in enumerate(zip(names, columns, strict=False)):
        if not ((target := find(targets, name)) and target.crs):
            continue
        if given.crs and given.edges != target.edges:
            raise InputError(f"INSERT into column {name!r} {MIXED_EDGES}")
        is_same = same_crs(given.crs, target.crs)
        if target.is_wkb and not (is_same and given.is_wkb and not (given.computed or given.edges)):
            wraps[at] = storing(given, target.crs, moves=True, edges=target.edges)
        elif given.crs and not is_same:
            raise InputError(
                f"INSERT would put {describe(given.crs)} into column {name!r}, which is in "
                f"{describe(target.crs)}. Make its values from the result of ST_Transform."
            )
    inference.convert(insert.expression, wraps, in_place=False)


def with_types(df: DataFrame, columns: Columns) -> DataFrame:
    """Return a statement's result with each geometry's type in its column's metadata."""
    fields, metadata = df.schema.fields, {}
    by_position = len(columns) == len(fields) and UNTOLD not in columns
    for at, field in enumerate(fields):
        is_alone = [name.lower() for name in df.columns].count(field.name.lower()) == 1
        typed = columns[at][1] if by_position else find(columns, field.name) if is_alone else None
        if not (typed and typed.geo_type) or typed.depth or typed.labelled:
            continue
        own = GeometryType.of(field)
        if (own is None or (typed.crs and not own.crs)) and typed.is_wkb == (
            field.dataType == T.BinaryType()
        ):
            geo_type = replace(typed.geo_type, active=False, computed=True, chips=None, points=None)
            metadata[at] = geo_type.on(field).metadata
    if not metadata:
        return df
    return df.toDF(*(f"c{at}" for at in range(len(fields)))).select(
        *(
            F.col(f"c{at}").alias(field.name, metadata=metadata.get(at, field.metadata))
            for at, field in enumerate(fields)
        )
    )
