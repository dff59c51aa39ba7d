"""One input of a join, resolved: its geometry, CRS, size and a first look at its rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.api.geometry_columns import require_frame
from sparkgeo.execution.trust import Trusted, trusted_columns
from sparkgeo.geometry.crs import crs_text
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.grids.base import Grid
from sparkgeo.matching.columns import Columns
from sparkgeo.plan.options import Names, as_names
from sparkgeo.plan.relation import Table
from sparkgeo.planner.chips import originals
from sparkgeo.planner.sizes import Candidate, Size
from sparkgeo.schema.geometry_type import find_geometry, list_depth, require_straight_edges
from sparkgeo.spark.session import driver_memory

# An index is two to three times its rows, which keeps a worker under 1 GB.
BROADCAST_LIMIT = 384 << 20
# Rows that pass through the JVM driver may take this share of its heap.
_DRIVER_HEAP_SHARE = 8
# No polygon's WKB is this short, and no point's is longer.
_POINT_BYTES = 48
_SIDES = ("left", "right")


class Side:
    """`columns` says which of the table's columns the join reads; callers fill in the rest."""

    def __init__(
        self,
        df: DataFrame,
        name: str,
        on: Names | None,
        crs: Any,
        invalid: str,
        as_chips: bool = False,
    ) -> None:
        self.name = name
        require_frame(df, self.owner)
        df, self.tessellated_on = (df, None) if on or as_chips else originals(df)
        self.table = Table(df, name[0])
        remedy = f"{name}_on= or sg.with_geometry" if name in _SIDES else "sg.with_geometry"
        positions, self.geo_type = find_geometry(df.schema, on, self.owner, remedy)
        require_straight_edges(self.geo_type, df.schema.names[positions[0]])
        if crs is not None:
            self.geo_type = replace(self.geo_type, crs=crs_text(crs, f"{name}_crs"))
        # The user's own geometry column, unless points are made of two.
        self.geometry_column = self.table.names[positions[0]] if len(positions) == 1 else None
        shown = "/".join(df.schema.names[position] for position in positions)
        reader = GeometryReader(f"the {name} column {shown!r}", self.geo_type.layout, invalid)
        geometry = self.table.geometry(positions)
        self.geo_type, reader = self.table.with_carried_crs(geometry, self.geo_type, reader)
        self.columns = Columns(geometry, reader, self.geo_type.crs)

    @property
    def owner(self) -> str:
        return f"the {self.name} side" if self.name in _SIDES else f"the {self.name}"

    @property
    def user_names(self) -> list[str]:
        return [field.name for field in self.table.fields.values()]

    @cached_property
    def trusted(self) -> Trusted:
        """The stored boxes and cells that are sure to be those of this geometry."""
        name = self.geometry_column and self.table.fields[self.geometry_column].name
        return trusted_columns(self.table.df, name, self.geo_type.crs) if name else Trusted()

    @property
    def point_cells(self) -> dict[str, Grid]:
        """The trusted columns of one cell a row, by positional name."""
        found = {self.table.find(name, self.owner): g for name, g in self.trusted.cells.items()}
        return {
            n: grid for n, grid in found.items() if self.table.fields[n].dataType == T.LongType()
        }

    def find(self, argument: str, names: Names | None) -> list[str]:
        """Return the positional names of the user's columns."""
        return [self.table.find(name, self.owner) for name in as_names(argument, names)]

    def use(self, **columns: Sequence[str]) -> None:
        roles: dict[str, Any] = {role: tuple(names) for role, names in columns.items()}
        self.columns = replace(self.columns, **roles)

    @property
    def jvm_limit(self) -> int:
        return min(BROADCAST_LIMIT, driver_memory(self.table.spark) // _DRIVER_HEAP_SHARE)

    def candidate(self) -> Candidate:
        limit = BROADCAST_LIMIT if self.table.stored(self.columns.names) else self.jvm_limit
        return Candidate(self.measure, limit, self.holds_points())

    def holds_points(self) -> bool | None:
        """Return the best guess that needs no job. It affects only speed."""
        if self.geo_type.points is None and (stored := self.table.stored([self.columns.geometry])):
            return stored[0].size(stored[1]) < _POINT_BYTES * stored[0].rows
        return self.geo_type.points

    def surely_points(self) -> bool:
        geometry = self.columns.geometry
        by_type = list_depth(self.table.types([geometry])[geometry]) == 0
        return by_type or bool(self.geo_type.points and self.table.in_files([geometry]))

    def measure(self, most_rows: int | None) -> Size:
        """Take the size from the files, or run a job over at most so many rows."""
        names, geometry = self.columns.names, [self.columns.geometry]
        if (whole := self.table.stored(names)) and (shapes := self.table.stored(geometry)):
            storage = whole[0]
            return Size(
                storage.rows,
                storage.size(whole[1]),
                storage.size(shapes[1]),
                bool(self.holds_points()),
            )
        sizes = self.table.frame(names).select(
            self.table.row_size(names).alias("whole"), self.table.row_size(geometry).alias("shape")
        )
        sizes = sizes if most_rows is None else sizes.limit(most_rows)
        totals = sizes.selectExpr("count(*)", "sum(whole)", "sum(shape)").collect()[0]
        rows, size, geometry_size = (value or 0 for value in totals)
        return Size(
            rows, size, geometry_size, geometry_size < _POINT_BYTES * rows, rows != most_rows
        )

    def first_geometries(self) -> pa.Array:
        return self.table.first_values(self.columns.geometry)

    def take_to_be_in(self, crs: str | None) -> None:
        self.geo_type, self.columns = (
            replace(self.geo_type, crs=crs),
            replace(self.columns, crs=crs),
        )
