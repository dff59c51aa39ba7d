"""Having the tasks that read or join a SELECT's rows call its functions too.

Otherwise Spark reads each geometry, and sends it to Python and back.
"""

from collections.abc import Iterator
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from sqlglot import exp

from sparkgeo.api.results import narrowed, top_rows
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.scope import names_of
from sparkgeo.spatial_sql.syntax import (
    clauses_of,
    defines_view,
    function_of,
    in_scope,
    is_plain_grouping,
    named,
    names_its_parts,
    without_parsing,
)
from sparkgeo.spatial_sql.tables import cte_of, frame_of, is_recursive, without_sql
from sparkgeo.spatial_sql.top import Top, top_of
from sparkgeo.sql_text.splicing import text_of

_CLAUSES = {"expressions", "with_", "from_", "where", "group", "having", "order", "limit"}
_ROW_BY_ROW = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Paren, exp.Neg),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Cast, exp.DataType),
)
_AGGREGATES = {"count", "sum", "avg", "mean", "min", "max", "stddev", "min_by", "max_by"}
# These ask Spark's own reader where a row came from.
_ABOUT_FILES = ("_metadata", "input_file_")


def fuse_calls(runner: Runner, select: exp.Select, is_planned: bool) -> None:
    """If it `is_planned`, the SELECT reads one view, of rows that have been joined or filtered."""
    if runner.has_arrow and _reads_every_row(select):
        if ((top := top_of(select)) and _fused(runner, select, top)) or _fused(runner, select):
            return
    if is_planned:
        source = select.args["from_"].this
        if (rows := narrowed(whole := runner.views[source.name])) is not whole:
            source.replace(runner.view(_before_sort(rows, select), source.alias))


def _before_sort(rows: DataFrame, select: exp.Select) -> DataFrame:
    """Spark computes the rows below a sort twice, down to the last shuffle."""
    is_sorted = select.args.get("order") and not (
        select.args.get("group") or select.args.get("limit")
    )
    return rows.hint("rebalance") if is_sorted else rows


def _fused(runner: Runner, select: exp.Select, top: Top | None = None) -> bool:
    source, where = select.args["from_"].this, select.args.get("where")
    inner = (cte_of(source) or source).this
    calls, nodes = _row_calls(select), list(_outside_from(select))
    has_calls = isinstance(inner, exp.Select) and any(map(_computes, inner.walk()))
    if not (top or calls or has_calls or (where and any(map(_computes, where.walk())))):
        return False
    if not all(map(_needs_only_columns, nodes)) or not runner.resolves_as_usual:
        return False
    distinct = {text_of(call): call for call in calls}
    names = {text: f"sparkgeo_call{at}" for at, text in enumerate(distinct)}
    inside = {id(node) for each in [*calls, *filter(None, [where])] for node in each.walk()}
    needed = {name for node in nodes if id(node) not in inside for name in names_of(node)}
    try:
        columns = frame_of(runner, source).columns
        items: list[Any] = [named(name) for name in columns if name.lower() in needed]
        items += [exp.alias_(distinct[text].copy(), name) for text, name in names.items()]
        items += [exp.alias_(exp.paren(top.key), "sparkgeo_order")] if top else []
        if not items or len(set(map(str.lower, columns))) < len(columns):
            return False
        query = exp.Select(expressions=items, from_=select.args["from_"].copy())
        query.set("where", where and where.copy())
        query.parent = select  # to see its CTEs
        if (frame := without_sql(runner, query)) is None:
            return False
        fused = top_rows(frame, top.keep) if top else narrowed(frame)
        if fused is None or fused is frame:
            return False
    except AnalysisException:
        return False  # it is correlated, or else the whole query will fail
    for call in calls:
        call.replace(named(names[text_of(call)]))
    alias = source.alias_or_name or "sparkgeo_rows"
    source.replace(runner.view(_before_sort(fused, select), exp.to_identifier(alias, quoted=True)))
    if where:
        where.this.replace(exp.true())
    return True


def _reads_every_row(select: exp.Select) -> bool:
    """Spark would push an outer query's filters, or a bare LIMIT, below any other's functions."""
    clauses = clauses_of(select)
    clauses -= set() if "order" in clauses else {"distinct"}
    if not {"from_"} <= clauses <= _CLAUSES or defines_view(select.root()) or is_recursive(select):
        return False
    is_outermost = select.parent is None or isinstance(select.parent, exp.Insert | exp.Create)
    return ("order" in clauses or "group" in clauses) if "limit" in clauses else is_outermost


def _outside_from(select: exp.Select) -> Iterator[Any]:
    for clause in select.iter_expressions():
        if clause.arg_key not in ("from_", "with_"):
            yield from clause.walk()


def _needs_only_columns(node: Any) -> bool:
    if isinstance(node, exp.Star):
        return isinstance(node.parent, exp.Anonymous) and node.parent.name.lower() == "count"
    is_named = isinstance(node, exp.Identifier | exp.Anonymous)
    is_odd = isinstance(node, exp.Query | exp.Lambda) or (isinstance(node, exp.Column) and node.db)
    return not (
        is_odd or names_its_parts(node) or (is_named and node.name.lower().startswith(_ABOUT_FILES))
    )


def _computes(node: Any) -> bool:
    function = function_of(node)
    return bool(function and not function.in_jvm and without_parsing(node) is node)


def _is_row_call(node: Any) -> bool:
    parts = list(node.walk()) if _computes(node) else []
    return any(isinstance(part, exp.Column) for part in parts) and all(
        isinstance(part, _ROW_BY_ROW) or _computes(part) or without_parsing(part) is not part
        for part in parts
    )


def _row_calls(select: exp.Select) -> list[Any]:
    """Return the outermost calls that are made once for each row that passes WHERE."""
    group, found = select.args.get("group"), list[Any]()
    for clause in [*select.expressions, *filter(None, [group, select.args.get("having")])]:
        found += filter(_is_row_call, clause.walk(prune=_is_row_call))
    aliases = {item.alias.lower() for item in select.expressions}
    # A name may be that of an earlier result, and sorting finds a result by its expression.
    sorts = {text_of(n) for n in in_scope(select.args.get("order") or exp.Null()) if _computes(n)}
    barred = sorts | {
        text_of(call)
        for call in found
        if any(not c.table and c.name.lower() in aliases for c in call.find_all(exp.Column))
    }
    found = [call for call in found if text_of(call) not in barred]
    if not group:
        return found
    keys = [_key(select, each) for each in group.expressions] if is_plain_grouping(group) else []
    whole = {text_of(key) for key in keys if _is_row_call(key)}
    # Spark must find each of a result's calls among the keys, however the two are spelled.
    rest = [*select.expressions, *filter(None, map(select.args.get, ("having", "order")))]
    others = (node for part in rest for node in part.walk(prune=_computes) if _computes(node))
    if not all(text_of(call) in whole or _is_aggregated(call, select) for call in others):
        whole = set()
    return [call for call in found if text_of(call) in whole or _is_aggregated(call, select)]


def _key(select: exp.Select, key: Any) -> Any:
    """Return the expression that a key of GROUP BY stands for."""
    items = select.expressions
    if key.is_int and 1 <= key.to_py() <= len(items):
        return items[key.to_py() - 1].unalias()
    is_bare = isinstance(key, exp.Column) and not key.table
    return next((i.this for i in items if is_bare and i.alias.lower() == key.name.lower()), key)


def _is_aggregated(node: Any, select: exp.Select) -> bool:
    while (node := node.parent) is not select:
        if isinstance(node, exp.Anonymous) and node.name.lower() in _AGGREGATES:
            return node.find_ancestor(exp.Window, exp.Select) is select
    return False
