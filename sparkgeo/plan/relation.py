"""A DataFrame as a node of the plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.expr import binding
from sparkgeo.expr.tree import Column, Expr, Opaque, references, stored_path, without_stamp
from sparkgeo.geometry.crs import same_crs
from sparkgeo.grids.base import Grid
from sparkgeo.plan.nodes import Unary, Vouch, trace
from sparkgeo.schema.names import position_of
from sparkgeo.schema.types import Fields, arrow_schema, portable_type, spark_schema
from sparkgeo.sources.base import Covering, Trusted


@dataclass(frozen=True, eq=False)
class Relation(Unary):
    """The same rows in two forms: `df` for Spark to compute, and `child` for tasks to.

    The columns are `<prefix><position>`, so that no user's name can clash or need quoting.
    """

    df: DataFrame
    prefix: str
    fields: Fields
    # Columns of our own, made from the user's.
    added: Mapping[str, Expr] = field(default_factory=dict)
    # `df` under positional names, if it has been narrowed, held or given further columns.
    rows: DataFrame | None = None
    is_held: bool = False
    # Rows that fail this are of no use, which is worth Spark's while to find out first.
    prefilter: Expr | None = None
    # What has been learnt by looking at the rows, shared by every version of this relation.
    seen: dict[Any, Any] = field(default_factory=dict)

    @property
    def spark(self) -> SparkSession:
        return self.df.sparkSession

    @property
    def names(self) -> list[str]:
        return list(self.fields)

    @property
    def user_names(self) -> list[str]:
        return [each.name for each in self.fields.values()]

    @cached_property
    def positional(self) -> DataFrame:
        return self.df.toDF(*self.fields) if self.rows is None else self.rows

    def lower(self, expr: Expr) -> Expr:
        return expr.substitute(self.added)

    def find(self, name: str, owner: str) -> str:
        """Return the positional name of one of the user's columns."""
        return self.names[position_of(name, self.user_names, owner)]

    def column(self, name: str, *path: str) -> Expr:
        """Return a column, or a field within one, in terms of the user's columns."""
        found = self.added.get(name) or Column(self.fields[name].dataType, name)
        for inner in path:
            found = binding.field(found, inner)
        return found

    def adding(self, **columns: Expr) -> "Relation":
        return replace(self, added={**self.added, **columns})

    def in_sql(self, text: str, kind: T.DataType, names: Sequence[str]) -> Opaque:
        """Return a column that Spark computes from `names`."""
        return Opaque(kind, text, args=tuple(map(self.column, names)))

    def inputs(self, names: Sequence[str]) -> list[str]:
        """Return the columns of `positional` from which these are made."""
        return references(map(self.column, names))

    def types(self, names: Sequence[str]) -> dict[str, T.DataType]:
        """Return the types in which these columns travel."""
        return {name: portable_type(self.column(name).type) for name in names}

    def schema(self, names: Sequence[str]) -> pa.Schema:
        return arrow_schema(spark_schema(self.types(names)))

    def trusted(self, geometry: str, crs: str | None) -> Trusted:
        """Return the boxes and cells that come, with this geometry, unchanged from a Vouch."""
        for vouch, stored in trace(self, self.column(geometry)):
            if isinstance(vouch, Vouch) and isinstance(stored := without_stamp(stored), Column):
                if found := vouch.trusted.get(stored.name):
                    return self._in_own_names(vouch, found, crs)
        return Trusted()

    def _in_own_names(self, vouch: Vouch, trusted: Trusted, crs: str | None) -> Trusted:
        ours = {
            stored_path(expr): name
            for name in self.fields
            for node, expr in trace(self, self.column(name))
            if node is vouch
        }
        cells: dict[str, Grid] = {
            ours[(name,)]: grid
            for name, grid in trusted.cells.items()
            if (name,) in ours and same_crs(grid.crs, crs)
        }
        box = trusted.covering
        if box is None or not all(path[:1] in ours for path in box.paths):
            return Trusted(None, cells)
        paths = tuple((ours[path[:1]], *path[1:]) for path in box.paths)
        return Trusted(Covering(paths, box.exact), cells, trusted.edges)
