"""One input of a join: its rows, its geometry, and the roles of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyspark.sql import types as T

from sparkgeo.expr.tree import Expr, without_stamp
from sparkgeo.grids.base import Grid
from sparkgeo.matching.columns import Columns
from sparkgeo.plan.nodes import Scan, origin
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.geometry_type import GeometryType, list_depth
from sparkgeo.schema.names import Names, as_names
from sparkgeo.sources.base import Source, Trusted


def owner_of(name: str) -> str:
    return f"the {name} side" if name in ("left", "right") else f"the {name}"


@dataclass(frozen=True, eq=False)
class Side:
    """`geometry_column` is the user's own, unless the geometry is made of two or is a field."""

    name: str
    relation: Relation
    geo_type: GeometryType
    geometry_column: str | None
    columns: Columns
    tessellated_on: Grid | None = None

    @property
    def crs(self) -> str | None:
        return self.geo_type.crs

    @cached_property
    def trusted(self) -> Trusted:
        """The stored boxes and cells that are sure to be those of this geometry."""
        found = self.relation.trusted(self.geometry_column or self.columns.geometry, self.crs)
        return found if found.edges == self.geo_type.edges or self.surely_points else Trusted()

    @property
    def needed(self) -> list[str]:
        """The columns that the join reads, and those that could spare it work."""
        return list(dict.fromkeys([*self.columns.names, *self.trusted.columns]))

    @property
    def point_cells(self) -> dict[str, Grid]:
        """The trusted columns of one cell a row."""
        fields = self.relation.fields
        return {n: g for n, g in self.trusted.cells.items() if fields[n].dataType == T.LongType()}

    @cached_property
    def stored_geometry(self) -> tuple[Source, Expr] | None:
        """The source that holds these geometries, and perhaps others, and how it holds them."""
        node, expr = origin(self.relation, self.relation.column(self.columns.geometry))
        expr = bare if (bare := without_stamp(expr)).type == expr.type else expr
        return (
            (node.source, expr) if isinstance(node, Scan) and node.source.can_read(expr) else None
        )

    @property
    def surely_points(self) -> bool:
        by_type = list_depth(self.relation.column(self.columns.geometry).type) == 0
        return by_type or bool(self.geo_type.points and self.stored_geometry)

    def find(self, argument: str, names: Names | None) -> list[str]:
        """Return the positional names of the user's columns."""
        return [self.relation.find(name, owner_of(self.name)) for name in as_names(argument, names)]

    def using(self, **roles: Sequence[str]) -> "Side":
        named: dict[str, Any] = {role: tuple(names) for role, names in roles.items()}
        return replace(self, columns=replace(self.columns, **named))

    def over(self, relation: Relation) -> "Side":
        return replace(self, relation=relation)

    def in_crs(self, crs: str | None) -> "Side":
        geo_type, columns = replace(self.geo_type, crs=crs), replace(self.columns, crs=crs)
        return replace(self, geo_type=geo_type, columns=columns)
