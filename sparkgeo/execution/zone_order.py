"""The order in which `tag` prefers zones, and `nearest` equally near rows."""

from collections.abc import Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import Column, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError, first_line
from sparkgeo.plan.side import Side
from sparkgeo.schema.types import quoted

OrderBy = str | Column | Sequence[str | Column] | None


def use_order(zones: Side, order_by: OrderBy) -> None:
    """Order by `order_by`, then by every column, so that partitioning never decides."""
    terms = (
        list(order_by)
        if isinstance(order_by, list | tuple)
        else []
        if order_by is None
        else [order_by]
    )
    if not all(isinstance(term, str) or hasattr(term, "alias") for term in terms):
        raise InputError(f"order_by takes column names or Spark columns, not {order_by!r}.")
    first = [
        name for term in terms if isinstance(term, str) for name in zones.find("order_by", term)
    ]
    kinds = [zones.table.fields[name].dataType for name in first]
    if sum(isinstance(kind, T.NumericType) or kind == T.StringType() for kind in kinds) < len(
        terms
    ):
        # Only Spark knows how expressions, collations and nested values sort.
        sorts = [
            F.asc_nulls_last(quoted(term)) if isinstance(term, str) else term for term in terms
        ]
        try:
            first = [
                zones.table.append(F.dense_rank().over(Window.orderBy(*sorts)), T.IntegerType())
            ]
        except AnalysisException as error:
            raise InputError(
                f"the zones cannot be sorted by order_by: {first_line(error)}"
            ) from None
    geometry = zones.columns.geometry
    zones.use(order=[*first, *(name for name in zones.table.names if name != geometry), geometry])
