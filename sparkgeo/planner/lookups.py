"""Which of Spark's joins by key a task can make for itself: those to a small table."""

from pyspark.sql import types as T

from sparkgeo.expr.tree import Call, Column, Expr, conjuncts
from sparkgeo.plan.nodes import Filter, HashJoin, Node, Scan, descend
from sparkgeo.plan.physical import joins_in
from sparkgeo.spark.lineage.model import KeyJoin

# Every task reads the table, and hashes its keys once for each batch.
_MOST_ROWS = 100_000


def hash_join(join: KeyJoin, left: Node, right: Node) -> Node | None:
    """Return a node that streams one side past the other, if both are files and one is small."""
    streamed, small = (left, join.left_schema), (right, join.right_schema)
    if not (join.is_left_join or _is_small(right)):
        streamed, small = small, streamed
    if not (_is_small(small[0]) and isinstance(list(descend(streamed[0]))[-1], Scan)):
        return None
    keys, others = [], []
    for condition in conjuncts(join.condition):
        if pair := _equated(condition, streamed[1].names, small[1].names):
            keys.append(pair)
        else:
            others.append(condition)
    if not keys or (others and join.is_left_join):
        return None
    types = {field.name: field.dataType for field in small[1]}
    node = HashJoin(streamed[0], small[0], types, tuple(keys), join.is_left_join)
    return Filter(node, tuple(others)) if others else node


def _is_small(node: Node) -> bool:
    *steps, leaf = descend(node)
    if not isinstance(leaf, Scan) or joins_in(node) or any(isinstance(s, HashJoin) for s in steps):
        return False
    source = leaf.source
    return source.is_sized and source.rows <= _MOST_ROWS


def _equated(condition: Expr, ours: list[str], theirs: list[str]) -> tuple[Column, Column] | None:
    if isinstance(condition, Call) and condition.function == "=":
        for a, b in (condition.args, condition.args[::-1]):
            if isinstance(a, Column) and isinstance(b, Column):
                is_plain = isinstance(a.type, T.IntegralType | T.StringType | T.DateType)
                if is_plain and a.name in ours and b.name in theirs:
                    return a, b
    return None
