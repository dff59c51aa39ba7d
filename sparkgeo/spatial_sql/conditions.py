"""What a condition means to the planner."""

import re
from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from sparkgeo.matching.predicates import PREDICATES
from sparkgeo.spatial_sql.scope import owners
from sparkgeo.spatial_sql.syntax import Node, function_of, is_call
from sparkgeo.sql_text.splicing import text_of

_UNSTABLE = {"rand", "randn", "random", "uuid", "monotonically_increasing_id", "uniform", "randstr"}
# No distance on WGS84 exceeds that on the sphere by so much.
_SPHERE_SLACK = 1.005
_LINKS = ("arrays_overlap", "array_contains")
_NAMES_A_CELL = re.compile(r"(cell(s|id)?|qr)(?![a-z])|(?<![a-z])h3")


@dataclass(frozen=True)
class Spatial:
    """`predicate(a, b)`. `amount` is a distance or k. Unless `whole`, the condition says more."""

    condition: Node
    predicate: str
    a: Node
    b: Node
    amount: Node | None = None
    in_metres: Node | None = None
    whole: bool = True
    is_inequality: bool = False

    @classmethod
    def of(cls, condition: Any) -> "Spatial | None":
        if isinstance(condition, exp.EQ) and condition.expression == exp.true():
            found = cls.of(condition.this)
            return found and replace(found, condition=condition)
        if (function := function_of(condition)) and function.predicate:
            function.require_count(len(condition.expressions))
            return cls(condition, function.predicate, *condition.expressions)
        if isinstance(condition, exp.LT | exp.LTE | exp.GT | exp.GTE):
            sides = condition.this, condition.expression
            call, limit = sides if isinstance(condition, exp.LT | exp.LTE) else sides[::-1]
            if is_call(call, "ST_DistanceSphere") and len(call.expressions) == 2:
                reach = exp.Mul(this=exp.paren(limit), expression=exp.convert(_SPHERE_SLACK))
                a, b = call.expressions
                return cls(condition, "dwithin", a, b, reach, exp.true(), False, True)
            if is_call(call, "ST_Distance", "ST_DistanceSpheroid") and len(call.expressions) == 2:
                a, b = call.expressions
                in_metres = exp.Boolean(this=is_call(call, "ST_DistanceSpheroid"))
                return cls(
                    condition,
                    "dwithin",
                    a,
                    b,
                    limit,
                    in_metres,
                    isinstance(condition, exp.LTE | exp.GTE),
                    is_inequality=True,
                )
        return None

    def turned(self) -> "Spatial | None":
        """Return the same condition with its arguments the other way round, if it has a name."""
        if self.predicate in ("nearest", "contains_properly"):
            return None
        return replace(self, predicate=PREDICATES[self.predicate].converse, a=self.b, b=self.a)

    def links(self, ours: set[int], theirs: set[int]) -> bool:
        """Return whether one geometry is of each side, and all else is of one side or constant."""
        a, b, amount = (owners(each) if each else set() for each in (self.a, self.b, self.amount))
        apart = a and b and ((a <= ours and b <= theirs) or (a <= theirs and b <= ours))
        settled = not amount or (
            self.predicate == "dwithin" and (amount <= ours or amount <= theirs)
        )
        return bool(apart and settled and not (self.in_metres and owners(self.in_metres)))


def is_movable(condition: Node) -> bool:
    """Return whether a condition gives the same answer wherever its columns are at hand."""
    sources = owners(condition)
    return bool(sources) and None not in sources and is_stable(condition)


def is_stable(node: Node) -> bool:
    return not {call.name.lower() for call in node.find_all(exp.Anonymous)} & _UNSTABLE


def equated(condition: Any, ours: set[int], theirs: set[int]) -> tuple[Node, Node] | None:
    """Return our side and theirs of an equality between the two."""
    if isinstance(condition, exp.EQ):
        for a, b in (
            (condition.this, condition.expression),
            (condition.expression, condition.this),
        ):
            if owners(a) and owners(b) and owners(a) <= ours and owners(b) <= theirs:
                return a, b
    return None


def is_lookup(condition: Any, ours: set[int], theirs: set[int], of_cells: bool) -> bool:
    """Return whether a condition is a hand-written join by key, or with `of_cells`, by cell."""
    sources = owners(condition)
    if isinstance(condition, exp.Anonymous) and condition.name.lower() in _LINKS:
        return bool(sources & ours and sources & theirs) and not of_cells
    if isinstance(condition, exp.NullSafeEQ):
        condition = exp.EQ(this=condition.this.copy(), expression=condition.expression.copy())
    named_so = bool(_NAMES_A_CELL.search(text_of(condition).lower()))
    return bool(equated(condition, ours, theirs)) and (named_so or not of_cells)
