"""Making a join's `condition` part of its match: as keys, as a range, and as a test of pairs."""

import math
from collections.abc import Callable
from dataclasses import replace

from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.expr.binding import UnsupportedError
from sparkgeo.expr.ranges import Inequality, inequalities
from sparkgeo.expr.tree import Column, Expr, Literal, conjuncts, references
from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.conditions import Limit, PairTest, RowSpan
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.nodes import SparkRows
from sparkgeo.plan.physical import PhysicalJoin
from sparkgeo.plan.side import Side
from sparkgeo.planner.condition_text import ConditionText, columns_in
from sparkgeo.planner.looks import pinned
from sparkgeo.planner.ordering import with_spark_column
from sparkgeo.schema.types import PLAIN_TYPES
from sparkgeo.sql_text.splicing import text_of
from sparkgeo.stages.rows import joined_rows

_IDS, _ALLOWED = {"l": "l_id", "r": "r_id"}, "l_allowed"


class Pruning(str):
    """A condition that its caller tests again, so that only what prunes is of any use."""


def with_condition(join: SpatialJoin, plan: Callable[[SpatialJoin], PhysicalJoin]) -> SpatialJoin:
    """Return a join that has its options' condition in its sides and its JoinCondition."""
    if (given := join.options.condition) is None:
        return join
    text = ConditionText(given, join.left, join.right, join.options.args or {})
    parts, others = list[Expr](), []
    for node in text.parts:
        try:
            parts += conjuncts(text.expression(node))
        except UnsupportedError:
            others.append(node)
    sides, tests = dict(text.sides), list[Expr]()
    for part in parts:
        if pair := _equated(part):
            sides = {name: _with_key(side, pair[name]) for name, side in sides.items()}
        else:
            tests.append(part)
    low, high = _best_range([each for test in tests for each in inequalities(test, _sides_of)])
    if isinstance(given, Pruning):
        tests, others = [test for test in tests if any(inequalities(test, _sides_of))], []
    # The search for the nearest is a keyed one under any condition.
    needs_span = bool(join.condition.near and join.condition.near.k and (tests or others))
    for name, side in sides.items():
        required = tuple(test for test in tests if _sides_of(test) == {name})
        has_span = needs_span or low or high or any(len(_sides_of(test)) == 1 for test in tests)
        span = _span(name, low, high, required) if has_span else None
        tested = tuple(each for each in references(tests) if each[0] == name)
        sides[name] = replace(side, columns=replace(side.columns, tested=tested, span=span))
    condition = join.condition._replace(residual=PairTest(tuple(tests)) if tests else None)
    join = replace(
        join,
        left=sides["l"],
        right=sides["r"],
        condition=condition,
        options=replace(join.options, condition=None),
    )
    if others:
        names = list(dict.fromkeys(name for node in others for name in columns_in(node)))
        join = _with_allowed_pairs(
            join, " AND ".join(f"({text_of(node)})" for node in others), names, plan
        )
        join = replace(
            join,
            condition=condition._replace(residual=PairTest(tuple(tests), (_ALLOWED, _IDS["r"]))),
        )
    return join


def _sides_of(expr: Expr) -> set[str]:
    return {name[0] for name in references([expr])}


def _equated(part: Expr) -> dict[str, Expr] | None:
    if getattr(part, "function", "") != "=" or not isinstance(
        part.args[0].type, (*PLAIN_TYPES, T.StringType)
    ):
        return None
    pair = {"".join(sorted(_sides_of(arg))): arg for arg in part.args}
    return pair if pair.keys() == {"l", "r"} else None


def _with_key(side: Side, value: Expr) -> Side:
    name = (
        value.name if isinstance(value, Column) else f"{side.name[0]}_key{len(side.columns.keys)}"
    )
    if not isinstance(value, Column):
        side = side.over(side.relation.adding(**{name: side.relation.lower(value)}))
    return side.using(keys=[*side.columns.keys, name])


def _best_range(found: list[Inequality]) -> tuple[Inequality | None, Inequality | None]:
    """Return one that bounds the left from above and one from below, of one column if possible."""
    above, below = (
        [
            each
            for each in found
            if next(s for s, term in each.terms if _sides_of(term) == {"l"}) == sign
        ]
        for sign in (1, -1)
    )
    columns = {id(each): set(references(term for _, term in each.terms)) for each in found}
    pairs = [(a, b) for a in above for b in below]
    if pairs:
        return max(pairs, key=lambda pair: len(columns[id(pair[0])] & columns[id(pair[1])]))
    return next(iter(above), None), next(iter(below), None)


def _span(
    name: str, above: Inequality | None, below: Inequality | None, required: tuple[Expr, ...]
) -> RowSpan:
    """Constants go with the right side."""

    def limit(found: Inequality | None, way: int) -> Limit | None:
        if found is None:
            return None
        terms = tuple(
            (way * sign, term) for sign, term in found.terms if (_sides_of(term) or {"r"}) == {name}
        )
        escapes = tuple(each for each in found.escapes if (_sides_of(each) or {"r"}) == {name})
        return Limit(terms, escapes, needs_values=len(escapes) == len(found.escapes))

    constants = (
        term.value
        for each in (above, below)
        if each
        for _, term in each.terms
        if isinstance(term, Literal)
    )
    width = sum(abs(float(value or 0)) for value in constants) * (name == "l")
    low, high = (above, below) if name == "l" else (below, above)
    return RowSpan(limit(low, 1), limit(high, -1), required, width if math.isfinite(width) else 0)


def _with_allowed_pairs(
    join: SpatialJoin, text: str, names: list[str], plan: Callable[[SpatialJoin], PhysicalJoin]
) -> SpatialJoin:
    """Have Spark test the candidate pairs first, and give each left row the list that passed."""
    near = join.condition.near
    if join.left.relation.df.isStreaming or (near and near.radius == math.inf):
        remedy = (
            "Give max_distance=" if near and near.k else "Filter the stream after an inner join"
        )
        raise InputError(
            "a part of the condition uses both sides in a way that only Spark can compute. "
            f"{remedy}, or compare a value of one side with a value of the other."
        )
    sides = {}
    for name, side in (("l", join.left), ("r", join.right)):
        numbered = with_spark_column(
            side.relation, _IDS[name], F.monotonically_increasing_id(), T.LongType()
        )
        sides[name] = side.over(pinned(numbered, [_IDS[name]]))
    every = JoinCondition(join.condition.predicate, near, residual=join.condition.residual)
    options = join.options
    if near and near.k:
        every = every._replace(predicate="dwithin", near=Proximity(near.metric, near.distance))
        options = replace(
            options, predicate="dwithin", distance=near.distance, unit=near.metric.unit
        )
    left, right = (
        side.using(values=[_IDS[n], *(c for c in names if c[0] == n)], order=())
        for n, side in sides.items()
    )
    pairs = joined_rows(plan(SpatialJoin(left, right, every, "inner", options))).where(text)
    lists = pairs.groupBy(_IDS["l"]).agg(F.collect_list(_IDS["r"]).alias(_ALLOWED))
    relation = sides["l"].relation
    relation = replace(
        relation,
        child=SparkRows("a condition"),
        rows=relation.positional.join(lists, _IDS["l"], "left"),
    )
    listed = sides["l"].over(
        relation.adding(**{_ALLOWED: Column(T.ArrayType(T.LongType()), _ALLOWED)})
    )
    left, right = (
        side.using(tested=[*side.columns.tested, n])
        for side, n in ((listed, _ALLOWED), (sides["r"], _IDS["r"]))
    )
    return replace(join, left=left, right=right)
