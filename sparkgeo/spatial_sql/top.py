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
    table = select.args["from_"].this.alias_or_name
    renamed = {item.alias.lower(): item.this for item in items if item.alias}
    renamed = {name: value for name, value in renamed.items() if _column(value, table) != name}
    # Spark names a cast after its column, and a field after its last part.
    unnamed = (item for item in items if not (item.alias or _column(item, table)))
    doubtful = {each.name.lower() for item in unnamed for each in item.find_all(exp.Identifier)}
    key = first.this
    if key.is_int and 1 <= key.to_py() <= len(items):
        key = items[key.to_py() - 1].unalias()
    elif isinstance(key, exp.Column) and not key.table:
        key = renamed.get(key.name.lower(), key)
    # Within an expression, such a name may be the table's column or the result's.
    if {c.parts[0].name.lower() for c in key.find_all(exp.Column)} & {*renamed, *doubtful}:
        return None
    is_descending, nulls_first = (bool(first.args.get(name)) for name in ("desc", "nulls_first"))
    return Top(key, KeepTop(is_descending, nulls_first, count.to_py()))


def _column(node: Any, table: str) -> str | None:
    """Return the name of a whole column of the table."""
    is_whole = isinstance(node, exp.Column) and not node.db
    return node.name.lower() if is_whole and node.table.lower() in ("", table.lower()) else None
