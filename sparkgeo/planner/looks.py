"""What the planner learns by looking at a relation's rows, and how it pays for them only once."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError
from sparkgeo.expr.tree import Column, Opaque, first_opaque
from sparkgeo.geometry.buffers import one_array
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.partition.layout import Survey
from sparkgeo.partition.survey import SURVEY, SurveyRows
from sparkgeo.plan.nodes import Scan, origin, trace
from sparkgeo.plan.physical import BroadcastJoin
from sparkgeo.plan.pipeline import Pipeline, scan_pipeline
from sparkgeo.plan.relation import Relation
from sparkgeo.plan.side import Side
from sparkgeo.planner.relations import files_read
from sparkgeo.schema.types import quoted, spark_schema
from sparkgeo.spark.checkpoints import checkpointed
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.holding import held, is_cacheable
from sparkgeo.spark.lineage import cost_of
from sparkgeo.spark.lineage.labels import made_from
from sparkgeo.spark.lineage.model import Cost
from sparkgeo.stages.pipelines import frame, is_repeatable, pipeline, run

FIRST_ROWS = 256
# If a filter leaves nothing of this many row groups, Spark's tasks take over the search.
_FIRST_PARTS = 8
# Held beside those that are needed, for salts to tell identical points apart.
_SPARE_COLUMNS = 2


def computed_once(relation: Relation, names: Sequence[str], least: Cost) -> Relation:
    """Hold these columns on the executors, if Spark computes them at such a cost or more.

    For a mere look, a chain of joins is left whole, unless its feed is that costly.
    """
    planned = pipeline(relation, names)
    if relation.is_held or not isinstance(planned.feed, Relation):
        return relation
    judged = planned.feed if planned.joins and least == Cost.HIGH else relation
    if "cost" not in judged.seen and not judged.is_held:
        judged.seen["cost"] = cost_of(judged.df)
    if judged.is_held or judged.seen["cost"] < least:
        return relation
    telling = T.IntegralType | T.StringType | T.TimestampType
    spare = [name for name, field in relation.fields.items() if isinstance(field.dataType, telling)]
    kept = dict.fromkeys([*relation.inputs(names), *spare[:_SPARE_COLUMNS]])
    is_whole = relation.rows is None and kept.keys() >= set(relation.names)
    if is_whole and all(map(is_cacheable, relation.fields.values())):
        # A column that the user took from this DataFrame still resolves.
        return replace(relation, df=held(relation.df), is_held=True)
    return replace(relation, rows=held(relation.positional.select(*kept)), is_held=True)


def pinned(relation: Relation, names: Sequence[str]) -> Relation:
    """Make sure that every pass over these columns sees the same rows, even after a failure."""
    if is_repeatable(relation, names):
        return relation
    rows = made_from(checkpointed(relation.positional), files_read(relation))
    return replace(relation, rows=rows, is_held=True)


def first_values(relation: Relation, name: str) -> pa.Array:
    """Return a few of a column's values, none null. A stream has none to show."""
    if (found := values_seen(relation, name)) is None:
        planned, schema = pipeline(relation, [name]), relation.schema([name])
        found = None if planned.joins else _first_read(planned, schema.types[0])
        if found is None and not relation.df.isStreaming:
            if planned.source:
                rows = run(relation, [name], _first_of_task, spark_schema(relation.types([name])))
            else:
                rows = frame(relation, [name]).where(F.col(name).isNotNull()).limit(FIRST_ROWS)
            found = one_array(collect_arrow(rows, schema)[0])[:FIRST_ROWS]
        found = pa.array([], schema.types[0]) if found is None else found
        relation.seen[str(relation.column(name))] = found
    return found


def _first_of_task(batches: Batches) -> Batches:
    """Spark's own limit would stop a task by killing its worker, and a new one is slow to start."""
    return islice(filter(len, (batch.drop_null()[:FIRST_ROWS] for batch in batches)), 1)


def first_stored(relation: Relation, name: str) -> pa.Array | None:
    """Return a few of the stored values from which a join or a step of Spark's picks a column's."""
    node, expr = origin(relation, relation.column(name))
    if isinstance(node, BroadcastJoin) and isinstance(expr, Column):
        return node.first_rows[expr.name].drop_null() if expr.name in node.indexed_types else None
    planned = pipeline(relation, [name])
    is_stored = isinstance(node, Scan) and node.source.can_read(expr)
    if isinstance(node, Scan) and is_stored and (planned.joins or not planned.source):
        # A cache may outlive its files.
        with contextlib.suppress(InputError):
            return _first_read(scan_pipeline(node.source, expr), relation.schema([name]).types[0])
    return None


def values_seen(relation: Relation, name: str) -> pa.Array | None:
    """Return the first values that this call, or an earlier one in its chain, has looked at."""
    path = trace(relation, relation.column(name))
    seen = (node.seen.get(str(expr)) for node, expr in path if isinstance(node, Relation))
    return next((found for found in seen if found is not None), None)


def _first_read(planned: Pipeline, kind: pa.DataType) -> pa.Array | None:
    if planned.source is None:
        return None
    parts = planned.source.parts
    found = (batch[0].drop_null() for batch in planned.reader()(range(min(parts, _FIRST_PARTS))))
    first = next(filter(len, found), None if parts > _FIRST_PARTS else pa.array([], kind))
    return None if first is None else first[:FIRST_ROWS]


def first_geometries(side: Side) -> pa.Array:
    """Return a few of the side's geometries, or of those that a step of Spark's picks them from."""
    geometry = side.columns.geometry
    if (found := first_stored(side.relation, geometry)) is not None:
        return found
    planned = pipeline(side.relation, [geometry])
    if planned.joins and values_seen(side.relation, geometry) is None:
        # A look through the earlier joins would run them.
        for node, expr in trace(side.relation, side.relation.column(geometry)):
            if node is planned.feed and isinstance(node, Relation) and not first_opaque([expr]):
                return first_values(node.adding(earlier=node.lower(expr)), "earlier")
    return first_values(side.relation, geometry)


def first_shapes(side: Side) -> Layer:
    """The rows may not be the side's own, so one that cannot be read is no error here."""
    return Layer.of(replace(side.columns.reader, invalid="skip").decode(first_geometries(side)))


def tally(side: Side, count: Callable[[Layer], Integers]) -> Integers:
    """Run a job that adds up `count` over all of a side's geometries. A stream has none yet."""
    reader = side.columns.reader
    totals = count(Layer.of(reader.decode(pa.array([], pa.binary()))))
    if side.relation.df.isStreaming:
        return totals

    def by_task(batches: Batches) -> Batches:
        counts = sum((count(Layer.of(reader.vertices(batch[0]))) for batch in batches), zeros)
        yield pa.record_batch({"at": np.flatnonzero(counts), "count": counts[counts != 0]})

    zeros, output = totals.copy(), spark_schema(dict.fromkeys(("at", "count"), T.LongType()))
    for at, found in run(side.relation, [side.columns.geometry], by_task, output).collect():
        totals[at] += found
    return totals


def survey(
    relation: Relation,
    names: Sequence[str],
    geometry: str | None,
    reader: GeometryReader,
    folders: Mapping[str, str],
) -> Survey:
    """Run one job over these columns. Spark sends Python only those that place a row."""
    size = None
    if not is_repeatable(relation, names):
        relation, size = relation.adding(row_size=row_size(relation, names)), "row_size"
        names = list(dict.fromkeys([*([geometry] if geometry else []), *folders, size]))
    rows = SurveyRows(geometry, reader, folders, size)
    return Survey.of(collect_arrow(run(relation, names, rows, from_arrow_schema(SURVEY)), SURVEY))


def row_size(relation: Relation, names: Sequence[str]) -> Opaque:
    """Return about how many bytes a row holds in these columns."""
    sizes = (_size_sql(str(column), column.type) for column in map(relation.column, names))
    return relation.in_sql(" + ".join(["0L", *sizes]), T.LongType(), names)


def _size_sql(value: str, kind: T.DataType, depth: int = 0) -> str:
    if isinstance(kind, T.BinaryType | T.StringType | T.CharType | T.VarcharType):
        return f"coalesce(octet_length({value}), 0)"
    if isinstance(kind, T.StructType) and len(set(map(str.lower, kind.names))) == len(kind):
        fields = (_size_sql(f"{value}.{quoted(f.name)}", f.dataType, depth) for f in kind)
        return " + ".join(["0L", *fields])
    if isinstance(kind, T.MapType):
        keys = _size_sql(f"map_keys({value})", T.ArrayType(kind.keyType), depth)
        return f"{keys} + {_size_sql(f'map_values({value})', T.ArrayType(kind.valueType), depth)}"
    if isinstance(kind, T.ArrayType):
        item = _size_sql(f"item{depth}", kind.elementType, depth + 1)
        total = f"aggregate({value}, 0L, (sum{depth}, item{depth}) -> sum{depth} + {item})"
        return f"coalesce({total}, 0)"
    return "8"
