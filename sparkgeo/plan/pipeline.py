"""From nodes to the steps that one task runs in one pass.

Only the columns that are asked for are made, and each filter moves down as far as it can go.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.batches import Stage, chained
from sparkgeo.expr.statistics import may_fail
from sparkgeo.expr.tree import (
    Call,
    Column,
    Expr,
    FunctionCall,
    Literal,
    calls_in,
    conjuncts,
    first_opaque,
    references,
)
from sparkgeo.operators.expressions import FilterRows, ProjectRows
from sparkgeo.operators.join import JoinRows
from sparkgeo.operators.lookup import LookUp
from sparkgeo.operators.nearest import NearestRows
from sparkgeo.operators.probe import Probe
from sparkgeo.plan.nodes import Exchange, Filter, HashJoin, Node, Project, Scan, SparkRows, Unary
from sparkgeo.plan.physical import BroadcastJoin
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import arrow_schema, portable_type, spark_schema
from sparkgeo.sources.base import Reader, Source

Types = dict[str, T.DataType]
_MOST_LOOKUP_BYTES = 16 << 20


@dataclass(frozen=True)
class Pipeline:
    """`feed` gives the columns `types` of the rows that meet `conditions`; `steps` do the rest.

    A Source is read by the tasks themselves. A Relation is computed by Spark, because of `cause`.
    """

    feed: Source | Relation | Exchange
    types: Types
    conditions: tuple[Expr, ...] = ()
    steps: tuple[Stage, ...] = ()
    joins: tuple[BroadcastJoin, ...] = ()
    cause: str | None = None
    calls_functions: bool = False
    # Whether it looks up keys in a catalog table, whose files it has pinned.
    looks_up_a_table: bool = False
    # The DataFrame whose files the tasks read in Spark's place.
    stands_for: DataFrame | None = None

    @property
    def source(self) -> Source | None:
        """A source gives the same rows in the same order each time, which Spark may not."""
        return self.feed if isinstance(self.feed, Source) else None

    @property
    def freezes_a_table(self) -> bool:
        """Spark lists a catalog table's files at each use. Only a spatial join may pin them."""
        is_table = self.looks_up_a_table or (self.source and self.source.is_table)
        return bool(is_table and not self.joins)

    def then(self, step: Stage) -> "Pipeline":
        return replace(self, steps=(*self.steps, step))

    def reader(self, spark: SparkSession | None = None) -> Reader:
        """Return what runs parts of the source through the steps. `spark` keeps it small."""
        assert self.source is not None
        schema, steps = arrow_schema(spark_schema(self.types)), self.steps
        read = self.source.task_reader(spark, schema) if spark else self.source.reader(schema)
        return lambda parts: chained(steps, read(parts))

    def __str__(self) -> str:
        if isinstance(self.feed, Source):
            parts = [f"tasks read {', '.join(self.types)} from {self.feed}"]
        else:
            parts = [f"Spark computes the rows, because of {self.cause}"]
        if self.conditions:
            parts.append(f"pushed down: {' and '.join(map(str, self.conditions))}")
        if self.joins:
            parts.append(f"then {len(self.joins)} earlier join{'s' * (len(self.joins) > 1)}")
            parts[-1] += " in the same pass"
        return re.sub(r"`(\w+)`", r"\1", "; ".join(parts))


class _OnlySparkError(Exception):
    """Its argument is the step that tasks cannot take."""


def pipeline_of(node: Relation | BroadcastJoin, types: Types) -> Pipeline:
    """Return how to make batches of exactly these columns."""
    return _compile(node, _columns(types), ())


def scan_pipeline(source: Source, expr: Expr) -> Pipeline:
    return _scan(source, {"value": expr}, ())


def _columns(types: Types) -> dict[str, Expr]:
    return {name: Column(kind, name) for name, kind in types.items()}


def _types(exprs: Sequence[Expr]) -> Types:
    found = (part for expr in exprs for part in expr.walk())
    return {part.name: portable_type(part.type) for part in found if isinstance(part, Column)}


def _compile(node: Node, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    """Projections are folded into `wanted` and filters into `conditions` on the way down."""
    if opaque := first_opaque([*wanted.values(), *conditions]):
        raise _OnlySparkError(opaque.text)
    if isinstance(node, Relation):
        return _relation(node, wanted, conditions)
    if isinstance(node, BroadcastJoin):
        return _join(node, wanted, conditions)
    if isinstance(node, Scan):
        return _scan(node.source, wanted, conditions)
    if isinstance(node, HashJoin):
        return _looked_up(node, wanted, conditions)
    if isinstance(node, Exchange) and node.is_open:
        _require_safe([*wanted.values(), *conditions])
        return _finished(Pipeline(node, dict(node.types), steps=(node.stage,)), wanted, conditions)
    if isinstance(node, SparkRows):
        raise _OnlySparkError(node.step)
    assert isinstance(node, Unary)
    if isinstance(node, Filter):
        conditions = (*(part for each in node.conditions for part in conjuncts(each)), *conditions)
    return _below(node, wanted, conditions)


def _below(node: Unary, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    if isinstance(node, Project | Relation):
        wanted = {name: _typed(node.lower(expr), expr) for name, expr in wanted.items()}
        conditions = tuple(map(node.lower, conditions))
    return _compile(node.child, wanted, conditions)


def _typed(lowered: Expr, expr: Expr) -> Expr:
    """Keep the type that was asked for, which may differ in what can be null."""
    return lowered if lowered.type == expr.type else replace(lowered, type=expr.type)


def _relation(node: Relation, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    try:
        below = _below(node, wanted, conditions)
        if (below.joins or not isinstance(below.feed, Relation)) and not node.is_held:
            is_first = below.stands_for is None and below.source and below.source.spark_reads
            return replace(below, stands_for=node.df) if is_first else below
        cause = below.cause or "a checkpoint"
    except _OnlySparkError as blocked:
        cause = blocked.args[0]
    if calls_in(conditions):
        raise _OnlySparkError(cause)
    types = _types(list(wanted.values())) or node.types(node.names[:1])
    return _projected(Pipeline(node, types, conditions, cause=cause), wanted)


def _scan(source: Source, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    exprs = [*wanted.values(), *conditions]
    if not (types := _types(exprs)):
        raise _OnlySparkError("columns that are all constants")
    if cause := next(filter(None, map(source.obstacle, exprs)), None):
        raise _OnlySparkError(cause)
    plain = [each for each in conditions if not calls_in([each])]
    return _finished(Pipeline(source.where(plain), types, conditions), wanted, conditions)


def _join(join: BroadcastJoin, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    query, own = join.query, join.own_types
    pushed, after = _around(join, wanted, conditions)
    names = references([*wanted.values(), *after])
    made = {name: own[name] for name in names if name in own}
    if query.first_only and join.kept.probe == "unmatched" and not (made or after):
        return _compile(join.child, wanted, pushed)  # a tag whose columns go unused
    carried = _types([*wanted.values(), *after])
    carried = {name: kind for name, kind in carried.items() if name not in made}
    compared = [name for name, _ in query.near.same_row] if query.near else []
    inputs = join.child.types([*query.probe.deciding, *compared]) | carried
    below = _compile(join.child, _columns(inputs), pushed)
    schema = arrow_schema(spark_schema(carried | made or {join.position: own[join.position]}))
    rows = (NearestRows if query.is_nearest else JoinRows)(join.kept, schema, join.position)
    query = replace(query, probe=replace(query.probe, values=tuple(carried)))
    probing = replace(below, joins=(*below.joins, join)).then(Probe(query, join.index.open, rows))
    return _finished(probing, wanted, after)


def _around(
    join: Unary, wanted: dict[str, Expr], conditions: tuple[Expr, ...]
) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Return the conditions to test before a join, and those to test after it."""
    early = [each for each in conditions if join.lower(each) is not None and not calls_in([each])]
    after = tuple(each for each in conditions if each not in early)
    _require_safe([*wanted.values(), *after])
    return tuple(map(_row_by_row, early)), after


def _require_safe(exprs: Sequence[Expr]) -> None:
    if unsafe := next(filter(may_fail, exprs), None):
        raise _OnlySparkError(f"{unsafe}, which may overflow or divide by zero")


def _looked_up(join: HashJoin, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    pushed, after = _around(join, wanted, conditions)
    used, (ours, theirs) = _types([*wanted.values(), *after]), zip(*join.keys, strict=True)
    brought = {name: kind for name, kind in used.items() if name in join.own_types} | _types(theirs)
    carried = {name: kind for name, kind in used.items() if name not in brought} | _types(ours)
    table = _compile(join.table, _columns(brought), ())
    below = _compile(join.child, _columns(carried), pushed)
    # Spark would call a side's functions only on the rows that it has not already dropped.
    if not (below.source and table.source) or below.calls_functions or table.calls_functions:
        raise _OnlySparkError("the step Join")
    if table.source.size(list(table.types)) > _MOST_LOOKUP_BYTES:
        raise _OnlySparkError("the step Join")
    step = LookUp(
        partial(table.reader(), range(table.source.parts)),
        arrow_schema(spark_schema(brought)),
        tuple((a.name, b.name) for a, b in join.keys),
        join.keeps_unmatched,
        arrow_schema(spark_schema(used or _types(ours))),
    )
    below = replace(below, looks_up_a_table=below.looks_up_a_table or table.source.is_table)
    return _finished(below.then(step), wanted, after)


def _row_by_row(condition: Expr) -> Expr:
    """Statistics leave out NaN, which Spark finds in a join's rows, so none may skip by floats."""
    if any(isinstance(part.type, T.FloatType | T.DoubleType) for part in condition.walk()):
        return Call(condition.type, "coalesce", args=(condition, Literal(condition.type, False)))
    return condition


def _finished(made: Pipeline, wanted: dict[str, Expr], conditions: tuple[Expr, ...]) -> Pipeline:
    calling = [(each,) for each in conditions if calls_in([each])]
    turns = [tuple(each for each in conditions if not calls_in([each])), *calling]
    for at, turn in enumerate(turns):
        later = [*wanted.values(), *chain(*turns[at + 1 :])]
        if turn:
            made = made.then(FilterRows(turn, tuple(references(later) or references(turn))))
    return _projected(replace(made, calls_functions=made.calls_functions or bool(calling)), wanted)


def _projected(made: Pipeline, wanted: dict[str, Expr]) -> Pipeline:
    if calls := calls_in(wanted.values()):
        made = replace(made, calls_functions=True)
    if len({call.key for call in calls}) < len(calls):
        # A column that is used twice has been copied into each use, and is computed once.
        first = {name: Column(kind, name) for name, kind in _types(list(wanted.values())).items()}
        once: dict[str, Expr] = {}
        wanted = {name: _by_name(expr, once) for name, expr in wanted.items()}
        made = _with_columns(made, first | once)
    return _with_columns(made, wanted)


def _by_name(expr: Expr, calls: dict[str, Expr]) -> Expr:
    """Move the outermost function calls into `calls`."""
    if not isinstance(expr, FunctionCall):
        return replace(expr, args=tuple(_by_name(arg, calls) for arg in expr.args))
    calls[expr.key] = expr
    return Column(expr.type, expr.key)


def _with_columns(made: Pipeline, wanted: dict[str, Expr]) -> Pipeline:
    types = {name: portable_type(expr.type) for name, expr in wanted.items()}
    return made.then(ProjectRows(wanted, arrow_schema(spark_schema(types))))
