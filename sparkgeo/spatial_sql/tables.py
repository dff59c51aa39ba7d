"""A query's tables, subqueries and CTEs as DataFrames."""

from collections.abc import Iterator, Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sqlglot import exp

from sparkgeo.schema.types import quoted
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.syntax import Node, without_parsing

# As in parquet.`/path`, which is no name in a catalog.
_FILE_FORMATS = ("parquet", "delta", "csv", "json", "orc", "avro", "text", "binaryfile")


def _visible_ctes(node: Any) -> Iterator[list[exp.CTE]]:
    """Yield each WITH that a node can see, from the inside out."""
    while node is not None:
        if isinstance(node.parent, exp.With):
            yield node.parent.expressions[: node.index]
            node = getattr(node.parent.parent, "parent", None)
        else:
            yield node.args["with_"].expressions if node.args.get("with_") else []
            node = node.parent


def with_ctes(query: Any, place: Node) -> Any:
    for ctes in filter(None, _visible_ctes(place)):
        query = exp.select("*").from_(query.subquery("inner_query"))
        recursive = ctes[0].parent and ctes[0].parent.args.get("recursive")
        query.set("with_", exp.With(expressions=[cte.copy() for cte in ctes], recursive=recursive))
    return query


def reshaped(df: DataFrame, columns: Mapping[str, str]) -> DataFrame:
    """Return the old columns that are the values, under the new names that are the keys."""
    if list(columns) == list(columns.values()) == df.columns:
        return df
    picked = ((F.col(quoted(old)), new, old) for new, old in columns.items())
    return df.select(*(column if new == old else column.alias(new) for column, new, old in picked))


def _is_a_name(source: Any) -> bool:
    return isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)


def frame_of(runner: Runner, source: Any) -> DataFrame:
    """Return a table or subquery. One that only picks columns from files stays known as those."""
    plain = not any(
        v for key, v in source.args.items() if key not in ("this", "db", "catalog", "alias")
    )
    query = source.this if isinstance(source, exp.Subquery) else None
    if plain and _is_a_name(source) and not source.alias_column_names:
        found = (
            c
            for ctes in _visible_ctes(source)
            for c in ctes
            if c.alias.lower() == source.name.lower()
        )
        if (cte := None if source.db else next(found, None)) is None:
            if source.name in runner.views:
                return runner.views[source.name]
            if source.db.lower() in _FILE_FORMATS:
                return runner.run(exp.select("*").from_(source.copy()))
            return runner.spark.table(".".join(quoted(part.name) for part in source.parts))
        query = None if cte.alias_column_names else cte.this
    if (
        plain
        and not source.alias_column_names
        and (picked := _picked_columns(runner, query)) is not None
    ):
        return picked
    return runner.run(with_ctes(exp.select("*").from_(source.copy()), source))


def _picked_columns(runner: Runner, query: Any) -> DataFrame | None:
    if not isinstance(query, exp.Select) or {k for k, v in query.args.items() if v} != {
        "expressions",
        "from_",
    }:
        return None
    source = query.args["from_"].this
    columns = [without_parsing(each.unalias()) for each in query.expressions]
    if len(columns) == 1 and isinstance(columns[0], exp.Star) and not any(columns[0].args.values()):
        return frame_of(runner, source)
    own = ("", source.alias_or_name.lower())
    if not all(
        isinstance(c, exp.Column) and not c.is_star and not c.db and c.table.lower() in own
        for c in columns
    ):
        return None
    frame = frame_of(runner, source)
    known = {name.lower(): name for name in frame.columns}
    names = [each.alias_or_name for each in query.expressions]
    if (
        len(known) < len(frame.columns)
        or len(set(names)) < len(names)
        or not all(c.name.lower() in known for c in columns)
    ):
        return None
    return reshaped(
        frame, {name: known[c.name.lower()] for name, c in zip(names, columns, strict=True)}
    )
