"""Finding an ORDER BY with a LIMIT, for which tasks need send only their own first rows."""

from typing import Any, NamedTuple

from sqlglot import exp

from sparkgeo.operators.expressions import KeepTop
from sparkgeo.spatial_sql.syntax import clauses_of, generates_rows

_MOST_ROWS = 20_000


class Top(NamedTuple):
    """`key` is the first that the SELECT sorts by, in terms of its table's columns."""

    key: Any
    keep: KeepTop


def top_of(select: exp.Select) -> Top | None:
    clauses, items = clauses_of(select), select.expressions
    if not clauses >= {"order", "limit"} or clauses & {"group", "having", "distinct"}:
        return None
    count, first = select.args["limit"].expression, select.args["order"].expressions[0]
    if not (count and count.is_int and 0 < count.to_py() <= _MOST_ROWS):
        return None
    nodes = (node for part in (*items, select.args["order"]) for node in part.walk())
    if any(isinstance(node, exp.Window) or generates_rows(node) for node in nodes):
        return None
    renamed = {
        item.alias.lower(): item.this
        for item in items
        if item.alias and not _is_column(item.this, item.alias)
    }
    key = first.this
    if key.is_int and 1 <= key.to_py() <= len(items):
        key = items[key.to_py() - 1].unalias()
    elif isinstance(key, exp.Column) and not key.table:
        key = renamed.get(key.name.lower(), key)
    # Within an expression, such a name may be the table's column or the result's.
    if any(column.parts[0].name.lower() in renamed for column in key.find_all(exp.Column)):
        return None
    is_descending, nulls_first = (bool(first.args.get(name)) for name in ("desc", "nulls_first"))
    return Top(key, KeepTop(is_descending, nulls_first, count.to_py()))


def _is_column(node: Any, name: str) -> bool:
    return isinstance(node, exp.Column) and node.name.lower() == name.lower() and not node.table
