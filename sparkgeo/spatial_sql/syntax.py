"""Finding our calls, and the conditions around them, in a parsed query."""

import re
from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from sparkgeo.functions.table import FUNCTIONS, Function
from sparkgeo.sql_text.splicing import text_of

Node = exp.Expression

MENTIONS_OURS = re.compile(r"\b(st[_.]\w+|h3_\w+|geometrytype)`?\s*\(", re.IGNORECASE)


def function_of(node: Any) -> Function | None:
    if not isinstance(node, exp.Anonymous) or (
        isinstance(node.parent, exp.Dot) and node.arg_key != "this"
    ):
        return None
    return FUNCTIONS.get(node.name.lower())


def is_call(node: Any, *names: str) -> bool:
    function = function_of(node)
    return bool(function and (function.alias_of or function.name) in names)


def is_plain_literal(node: Any) -> bool:
    """Escapes and ${variables} are Spark's to read."""
    if isinstance(node, exp.Literal) and node.is_string:
        return not re.search(r"\\|\$\{", text_of(node))
    return isinstance(node, exp.Boolean) or bool(node.is_number)


def defines_view(statement: Any) -> bool:
    """Return whether Spark keeps the statement's query as text, to run it at each later use."""
    kind = statement.args.get("kind")
    return isinstance(statement, exp.Create | exp.Alter) and kind in ("VIEW", "FUNCTION")


def generates_rows(node: Any) -> bool:
    generators = ("explode", "inline", "posexplode", "stack", "json_tuple")
    return isinstance(node, exp.Anonymous) and node.name.lower().startswith(generators)


def clauses_of(query: Any) -> set[str]:
    return {key for key, value in query.args.items() if value}


def gathers(node: Any) -> bool:
    """Return whether this is an aggregate that keeps all of its group's values."""
    is_list = isinstance(node, exp.Anonymous) and node.name.lower() in ("array_agg", "collect_list")
    return is_list or is_call(node, "ST_Union_Agg", "ST_Collect_Agg")


def is_plain_grouping(group: Any) -> bool:
    """Return whether GROUP BY lists its keys, and makes one grouping of them."""
    has_sets = group.find(exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
    return not (has_sets or any(v for name, v in group.args.items() if name != "expressions"))


def names_its_parts(node: Any) -> bool:
    """Return whether a value has fields that Spark names after its arguments."""
    is_named = isinstance(node, exp.Anonymous) and node.name.lower() in ("struct", "arrays_zip")
    return is_named or isinstance(node, exp.Struct | exp.Tuple)


def in_scope(root: Node) -> Iterator[Any]:
    """Yield a node and all below it, but not the insides of its subqueries."""
    return root.walk(prune=lambda node: node is not root and isinstance(node, exp.Query))


def comparisons_in(root: Node) -> list[Node]:
    """Return the calls that take two geometries."""
    functions = ((node, function_of(node)) for node in in_scope(root))
    return [
        node
        for node, function in functions
        if function and sum(p.is_geometry for p in function.parameters[: len(node.expressions)]) > 1
    ]


def conjuncts(condition: Any) -> list[Node]:
    while isinstance(condition, exp.Paren | exp.Where):
        condition = condition.this
    if isinstance(condition, exp.And):
        return conjuncts(condition.this) + conjuncts(condition.expression)
    return [] if condition is None else [condition]


def all_of(conditions: list[Node]) -> Any:
    return exp.and_(*conditions) if conditions else None


def without_parsing(node: Any) -> Any:
    """Every function and join reads WKB as it is, so ST_GeomFromWKB around it adds nothing."""
    while isinstance(node, exp.Paren) or (
        is_call(node, "ST_GeomFromWKB") and len(node.expressions) == 1
    ):
        node = node.this if isinstance(node, exp.Paren) else node.expressions[0]
    return node


def named(name: str, table: str | None = None) -> exp.Column:
    return exp.column(name, table, quoted=True)
