"""A query's tables, subqueries and CTEs as DataFrames."""

from collections.abc import Iterator, Mapping
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sqlglot import exp

from sparkgeo.schema.types import quoted
from sparkgeo.spark.checkpoints import checkpointed
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.syntax import (
    Node,
    clauses_of,
    comparisons_in,
    conjuncts,
    defines_view,
    gathers,
    without_parsing,
)
from sparkgeo.sql_text.splicing import text_of


def _visible_ctes(node: Any) -> Iterator[list[exp.CTE]]:
    """Yield each WITH that a node can see, from the inside out."""
    while node is not None:
        if isinstance(node.parent, exp.With):
            yield node.parent.expressions[: node.index]
            node = getattr(node.parent.parent, "parent", None)
        else:
            yield node.args["with_"].expressions if node.args.get("with_") else []
            node = node.parent


def with_ctes(query: Any, place: Any) -> Any:
    for ctes in _visible_ctes(place):
        if not any(_uses(query, cte) for cte in ctes):
            continue
        query = exp.select("*").from_(query.subquery("inner_query"))
        recursive = ctes[0].parent and ctes[0].parent.args.get("recursive")
        query.set("with_", exp.With(expressions=[cte.copy() for cte in ctes], recursive=recursive))
    return query


def _uses(root: Any, cte: Node) -> int:
    names = (table.name.lower() for table in root.find_all(exp.Table) if not table.db)
    return sum(name == cte.alias.lower() for name in names)


def is_recursive(query: Node) -> bool:
    """Return whether a query reads a CTE that it is part of."""
    cte: Any = query
    while cte := cte.find_ancestor(exp.CTE):
        if cte.parent.args.get("recursive") and _uses(query, cte):
            return True
    return False


def held(runner: Runner, query: Node, place: Node) -> exp.Select:
    """Run a query now, and return one that reads its rows from the executors."""
    rows = checkpointed(runner.run(with_ctes(query.copy(), place)))
    return exp.select("*").from_(runner.view(rows, "held"))


def hold_if_unstable(runner: Runner, cte: Any) -> None:
    """Compute a CTE now if its rows could differ among the queries that planning splits off."""
    owner = cte.parent.parent
    is_split = any(map(comparisons_in, owner.find_all(exp.Where, exp.Join)))
    is_split |= any(map(gathers, owner.find_all(exp.Anonymous)))
    if not is_split or _uses(owner, cte) < 2 or is_recursive(cte.this) or defines_view(cte.root()):
        return
    # Spark refuses a join on anything that is not deterministic.
    test = exp.select("1").from_("range(1)").join("range(1)", on=exp.Exists(this=cte.this.copy()))
    try:
        runner.run(with_ctes(test, cte)).schema  # noqa: B018
    except AnalysisException as error:
        if "INVALID_NON_DETERMINISTIC_EXPRESSIONS" in str(error):
            cte.replace(exp.CTE(this=held(runner, cte.this, cte), alias=cte.args["alias"].copy()))


def reshaped(df: DataFrame, columns: Mapping[str, str]) -> DataFrame:
    """Return the old columns that are the values, under the new names that are the keys."""
    if list(columns) == list(columns.values()) == df.columns:
        return df
    picked = ((F.col(quoted(old)), new, old) for new, old in columns.items())
    return df.select(*(column if new == old else column.alias(new) for column, new, old in picked))


def _is_a_name(source: Any) -> bool:
    return isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)


def cte_of(source: Any) -> exp.CTE | None:
    """Return the CTE that a table in FROM names."""
    found = (cte for ctes in _visible_ctes(source) for cte in reversed(ctes))
    is_bare = _is_a_name(source) and not source.db
    return next((c for c in found if is_bare and c.alias.lower() == source.name.lower()), None)


def frame_of(runner: Runner, source: Any) -> DataFrame:
    """Return the rows of a table, CTE or subquery in FROM."""
    plain = not any(
        v for key, v in source.args.items() if key not in ("this", "db", "catalog", "alias")
    )
    query = source.this if isinstance(source, exp.Subquery) else None
    if plain and _is_a_name(source) and not source.alias_column_names:
        if (cte := cte_of(source)) is None:
            return (
                runner.views[source.name] if source.name in runner.views else runner.table(source)
            )
        query = None if cte.alias_column_names else cte.this
    if (
        plain
        and not source.alias_column_names
        and (picked := without_sql(runner, query)) is not None
    ):
        return picked
    return runner.run(with_ctes(exp.select("*").from_(source.copy()), source))


def without_sql(runner: Runner, query: Any) -> DataFrame | None:
    """Return a simple SELECT as DataFrame calls, which the planner can read even over Connect."""
    clauses = clauses_of(query) if query else set()
    if not isinstance(query, exp.Select) or clauses - {"where"} != {"expressions", "from_"}:
        return None
    items = [each.copy() for each in query.expressions]
    for item in items:
        if isinstance(item, exp.Alias) and type(stored := without_parsing(item.this)) is exp.Column:
            item.this.replace(stored)
    conditions = [each.copy() for each in conjuncts(query.args.get("where"))]
    nodes = [node for each in (*items, *conditions) for node in each.walk()]
    if any(isinstance(node, exp.Query | exp.Placeholder | exp.Lambda) for node in nodes):
        return None
    if not all(isinstance(item, exp.Alias | exp.Column | exp.Star) for item in items):
        return None
    source = query.args["from_"].this
    frame, own = frame_of(runner, source), source.alias_or_name.lower()
    known = {name.lower() for name in frame.columns}
    for column in (node for node in nodes if isinstance(node, exp.Column)):
        if own not in known and not column.db and column.table.lower() == own:
            column.set("table", None)
        if not isinstance(first := column.parts[0], exp.Star) and first.name.lower() not in known:
            return None
    for condition in conditions:
        frame = frame.where(text_of(runner.spelled(condition)))
    texts = [text_of(runner.spelled(item)) for item in items]
    return frame if texts == ["*"] else frame.selectExpr(*texts)
