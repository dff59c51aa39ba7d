"""`sg.sql`: one statement, planned from its innermost SELECT outward."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from sqlglot import exp

from sparkgeo.api.geographies import stamped
from sparkgeo.errors import InputError, first_line
from sparkgeo.functions.calls import as_constant
from sparkgeo.functions.table import no_such_function
from sparkgeo.spark.lineage import remembering_lineage
from sparkgeo.spark.query_log import without_query_log
from sparkgeo.spark.session import is_connect
from sparkgeo.spatial_sql.crs import needs_settling, settle_crs, with_types
from sparkgeo.spatial_sql.fusing import fuse_calls
from sparkgeo.spatial_sql.grouping import plan_grouping
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.scope import refusal
from sparkgeo.spatial_sql.select import plan_select
from sparkgeo.spatial_sql.syntax import (
    MENTIONS_OURS,
    Node,
    all_of,
    clauses_of,
    comparisons_in,
    conjuncts,
    function_of,
    generates_rows,
)
from sparkgeo.spatial_sql.tables import hold_if_unstable
from sparkgeo.sql_text.parser import parse
from sparkgeo.sql_text.splicing import text_of

_UNKNOWN_OF_OURS = re.compile(r"(?i)\[UNRESOLVED_ROUTINE\][^`]*`((?:st|h3)_\w+)`")


def sql(
    spark: SparkSession, query: str, args: Mapping[str, Any] | Sequence[Any] | None = None
) -> DataFrame:
    """Run Spark SQL with the `ST_` and `h3_` functions, planning spatial joins and filters.

    >>> sg.sql(spark, "SELECT ST_AsText(ST_Buffer(ST_Point(0, 0), :r))", {"r": 2})

    `args` are bound to `:name` or `?`, and may be Shapely geometries.
    """
    values: Any = (
        [as_constant(v) for v in args]
        if isinstance(args, Sequence)
        else {name: as_constant(value) for name, value in (args or {}).items()}
    )
    by_name = values if isinstance(values, dict) else {f"_{n}": v for n, v in enumerate(values)}
    runner = Runner(spark, by_name)
    with without_query_log(), remembering_lineage():
        if MENTIONS_OURS.search(query) or needs_settling(runner, query):
            return _run(runner, query)
    return stamped(spark.sql(query, values or None))


def _run(runner: Runner, query: str) -> DataFrame:
    spark = runner.spark
    _name_results(statement := parse(query))
    try:
        types = settle_crs(runner, statement)
        return stamped(with_types(runner.run(_plan(runner, statement)), types))
    except (AnalysisException, ParseException) as error:
        if unknown := _UNKNOWN_OF_OURS.match(first_line(error)):
            raise InputError(no_such_function(unknown[1])) from None
        raise InputError(f"Spark refused the query: {first_line(error)}") from None
    finally:
        # CACHE TABLE, or any plan over Spark Connect, looks its tables up again later.
        if not is_connect(spark) and not isinstance(statement, exp.Cache):
            for name in runner.created:
                if not ((level := runner.views[name].storageLevel).useMemory or level.useDisk):
                    spark.catalog.dropTempView(name)


def _name_results(statement: Node) -> None:
    """Name each bare call after its own text."""
    for select in statement.find_all(exp.Select):
        for item in list(select.expressions):
            if not isinstance(item, exp.Alias | exp.Aliases) and any(map(function_of, item.walk())):
                if not generates_rows(item) and not item.is_star:
                    item.replace(exp.alias_(item, text_of(item), quoted=True))


def _plan(runner: Runner, node: Any) -> Any:
    """Return the node, or the one that has taken its place."""
    if isinstance(node, exp.Select):
        _exists_as_joins(node)
    condition = node.args.get("on") if isinstance(node, exp.Join | exp.Merge) else None
    if condition and comparisons_in(condition) and not isinstance(node.parent, exp.Select):
        raise refusal("it is in parentheses or a MERGE. Put it in a subquery with its own SELECT.")
    for child in sorted(node.iter_expressions(), key=lambda each: not isinstance(each, exp.With)):
        _plan(runner, child)
    if isinstance(node, exp.Select):
        is_planned = plan_select(runner, node)
        if grouped := plan_grouping(runner, node):
            node, is_planned = node.replace(grouped), True
        fuse_calls(runner, node, is_planned)
    elif isinstance(node, exp.CTE):
        hold_if_unstable(runner, node)
    return node


def _exists_as_joins(select: exp.Select) -> None:
    """Turn a spatial `[NOT] EXISTS` over one table into a semi or anti join."""
    kept, conditions = [], conjuncts(select.args.get("where"))
    for condition in conditions:
        test = condition.this.unnest() if isinstance(condition, exp.Not) else condition
        inner = test.this.unnest() if isinstance(test, exp.Exists) else None
        simple = inner and clauses_of(inner) == {
            "expressions",
            "from_",
            "where",
        }
        calls = comparisons_in(inner.args["where"]) if inner and simple else []
        spans = any(all(each.find(exp.Column) for each in call.expressions[:2]) for call in calls)
        if (
            inner
            and spans
            and not select.args.get("laterals")
            and not any(e.find(exp.Func) for e in inner.expressions)
        ):
            kind = "SEMI" if test is condition else "ANTI"
            join = exp.Join(
                this=inner.args["from_"].this, side="LEFT", kind=kind, on=inner.args["where"].this
            )
            select.append("joins", join)
        else:
            kept.append(condition)
    if len(kept) < len(conditions):
        select.set("where", exp.Where(this=all_of(kept)) if kept else None)
