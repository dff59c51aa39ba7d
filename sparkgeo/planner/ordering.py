"""The order in which `tag` prefers zones, and `nearest` equally near rows."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError, first_line
from sparkgeo.expr import tree
from sparkgeo.plan.nodes import Project
from sparkgeo.plan.relation import Relation
from sparkgeo.plan.side import Side
from sparkgeo.schema.types import quoted

OrderBy = str | Column | Sequence[str | Column] | None


def in_order(zones: Side, order_by: OrderBy) -> Side:
    """Order by `order_by`, then by every column, so that partitioning never decides."""
    terms = order_by if isinstance(order_by, list | tuple) else [order_by][: order_by is not None]
    if not all(isinstance(term, str) or hasattr(term, "alias") for term in terms):
        raise InputError(f"order_by takes column names or Spark columns, not {order_by!r}.")
    first = zones.find("order_by", [term for term in terms if isinstance(term, str)])
    kinds = [zones.relation.fields[name].dataType for name in first]
    if sum(isinstance(k, T.NumericType) or k == T.StringType() for k in kinds) < len(terms):
        # Only Spark knows how expressions, collations and nested values sort.
        sorts = [F.asc_nulls_last(quoted(t)) if isinstance(t, str) else t for t in terms]
        rank, first = F.dense_rank().over(Window.orderBy(*sorts)), ["rank_of_zone"]  # type: ignore[arg-type]
        try:
            zones = zones.over(with_spark_column(zones.relation, first[0], rank, T.IntegerType()))
        except AnalysisException as error:
            raise InputError(
                f"the zones cannot be sorted by order_by: {first_line(error)}"
            ) from None
    geometry = zones.columns.geometry
    return zones.using(
        order=[*first, *(n for n in zones.relation.names if n != geometry), geometry]
    )


def with_spark_column(relation: Relation, name: str, column: Column, kind: T.DataType) -> Relation:
    """Add a column that only Spark can compute. Only the first may use the user's own names."""
    own = relation.rows is None
    rows = (relation.df if own else relation.positional).select("*", column)
    rows = rows.toDF(*(relation.names if own else relation.positional.columns), name)
    _ = rows.schema  # Spark Connect analyses only on demand
    child = Project(relation.child, {name: tree.Opaque(kind, "an order that only Spark knows")})
    extended = replace(relation, child=child, rows=rows)
    return extended.adding(**{name: tree.Column(kind, name)})
