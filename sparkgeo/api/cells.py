"""`sg.index` and `sg.tessellate`, and the choice of derived columns that `sg.write` shares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.api.geometry_columns import holds_cells
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import (
    grid_of_column,
    grid_of_width,
    h3_grid,
    require_cell_size,
    require_resolution,
)
from sparkgeo.grids.qr import QRGrid
from sparkgeo.operators.derive import BOX_SIDES, Derive
from sparkgeo.operators.tessellate import CHIP, TESSELLATION, Tessellate
from sparkgeo.partition.layout import Survey
from sparkgeo.partition.survey import SURVEY, SurveyRows
from sparkgeo.plan.relation import Table
from sparkgeo.plan.result_columns import Fields, left_fields, restore
from sparkgeo.plan.side import Side
from sparkgeo.schema.geometry_type import GeometryType, as_derived, demoted, is_derived
from sparkgeo.schema.names import free_name
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.feeds import collect_arrow, computed

# Delta keeps statistics for a table's first 32 leaf columns, and Iceberg for its first 100.
_STATISTICS_WINDOW = 32
_BOX_KEY = "sparkgeo_box"


@dataclass(frozen=True)
class CellRequest:
    """The grids that were named, and the kinds ("h3", "qr") whose size is left to the data."""

    grids: tuple[Grid, ...]
    automatic: tuple[str, ...]

    @classmethod
    def of(cls, h3: Any, cell_size: Any, crs: str | None) -> "CellRequest":
        grids: list[Grid] = []
        automatic = []
        for kind, given in (("h3", h3), ("qr", cell_size)):
            listed = isinstance(given, list | tuple | range)
            for value in given if listed else [] if given is None else [given]:
                if isinstance(value, str) and value == "auto":
                    grid_of_width(kind, 1, crs, crs)
                    automatic.append(kind)
                elif kind == "h3":
                    require_resolution("h3", value)
                    grids.append(h3_grid(value, crs))
                else:
                    require_cell_size(value)
                    grids.append(QRGrid(float(value), crs))
        return cls(tuple(dict.fromkeys(grids)), tuple(automatic))

    def __bool__(self) -> bool:
        return bool(self.grids or self.automatic)

    def settled(self, survey: Survey | None, crs: str | None) -> tuple[Grid, ...]:
        width = survey.cell_width if survey and self.automatic else 1.0
        chosen = (grid_of_width(kind, width, crs, crs) for kind in self.automatic)
        return tuple(dict.fromkeys([*self.grids, *chosen]))


def as_box(field: T.StructField, cells: Sequence[str]) -> T.StructField:
    """Label a column as the box of the geometry, and name the cell columns that came with it."""
    label = {_BOX_KEY: {"name": field.name, "cells": list(cells)}}
    return T.StructField(field.name, field.dataType, True, field.metadata | label)


def _carried(fields: Fields) -> Fields:
    """Return the boxes and cells that are there only to describe the geometry.

    A cell column that has parted from its box, as the key of a groupBy does, is the user's data.
    """
    labels = {name: field.metadata.get(_BOX_KEY, {}) for name, field in fields.items()}
    boxes = {
        name: field
        for name, field in fields.items()
        if labels[name].get("name") == field.name
        or (is_derived(field) and isinstance(field.dataType, T.StructType))
    }
    cells = {cell for name in boxes for cell in labels[name].get("cells", ())}
    return boxes | {name: f for name, f in fields.items() if is_derived(f) and f.name in cells}


def carried_grids(fields: Fields, crs: str | None) -> tuple[Grid, ...]:
    """Return the grids of the cell columns that came with a table, to be derived afresh."""
    grids = (grid_of_column(field.name, crs) for field in _carried(fields).values())
    return tuple(grid for grid in grids if grid)


def without_derived(fields: Fields, grids: Sequence[Grid]) -> Fields:
    """Return the user's own columns."""
    return make_room(fields, grids)[0]


def make_room(
    fields: Fields, grids: Sequence[Grid], box: str | None = None
) -> tuple[Fields, dict[str, str]]:
    """Return the columns that stay when a box and these cells are derived afresh.

    Also return those of the user's whose names are needed, each with the derived column that
    takes its place. `require_unchanged` must see them.
    """
    carried, cells = _carried(fields), {grid.column for grid in grids}
    kept, claimed = {}, {}
    for column, field in fields.items():
        name = field.name.lower()
        if column in carried:
            continue
        if name in cells and not holds_cells(field.dataType):
            raise InputError(
                f"column {field.name!r} holds {field.dataType.simpleString()}, and its name is "
                "needed for the cells. Rename it."
            )
        if name in cells or (name == box and is_box(field)):
            claimed[column] = name
        else:
            kept[column] = field
    return kept, claimed


def require_unchanged(
    batch: pa.RecordBatch, claimed: Mapping[str, str], derive: Derive, derived: list[pa.Array]
) -> None:
    """A derived column may take the place of a user's only if it has the same values."""
    for column, name in claimed.items():
        ours, theirs = derived[derive.schema.names.index(name)], batch[column]
        if name == derive.box_name:
            a, b = (
                np.array([side.to_numpy(zero_copy_only=False) for side in each.flatten()], float)
                for each in (ours, theirs)
            )
            same = theirs.type.names == ours.type.names and np.array_equal(a, b, equal_nan=True)
        else:
            same = pa.types.is_nested(ours.type) == pa.types.is_nested(theirs.type)
            same = same and ours.equals(theirs.cast(ours.type))
        if not same:
            raise InputError(
                f"column {name!r} would be replaced by the one that is derived from the geometry, "
                "and their values differ. Rename it to keep it, or drop it."
            )


def is_box(field: T.StructField) -> bool:
    kind = field.dataType
    sides = set(kind.names) - {"zmin", "zmax"} if isinstance(kind, T.StructType) else None
    return field.name.lower() == "bbox" and sides == set(BOX_SIDES)


def box_name(kept: Fields) -> str:
    return free_name("bbox", [field.name for field in kept.values()], "_covering")


def survey_table(
    table: Table,
    names: Sequence[str],
    geometry: str | None,
    reader: GeometryReader,
    folders: Mapping[str, str],
) -> Survey:
    """Run one job over these columns. Spark sends Python only those that place a row."""
    size = None
    if not table.in_tasks(names):
        weighed = [name for name in names if name in table.fields]
        size = table.derive(lambda: table.row_size(weighed), T.LongType())
        names = list(dict.fromkeys([*([geometry] if geometry else []), *folders, size]))
    found = table.map(names, SurveyRows(geometry, reader, folders, size), from_arrow_schema(SURVEY))
    return Survey.of(collect_arrow(found, SURVEY))


def _fixed_grids(h3: Any, cell_size: Any, crs: str | None) -> tuple[Grid, ...]:
    request = CellRequest.of(h3, cell_size, crs)
    if request.automatic:
        raise InputError(
            '"auto" is only for sg.write, since its choice could differ from one run to the next. '
            "Give a number."
        )
    return request.grids


def index(df: DataFrame, *, h3: Any = None, cell_size: Any = None) -> DataFrame:
    """Return `df` with the `bbox` and cell columns of `sg.write`, for Delta or Iceberg tables.

    Where a table is too wide for Delta to keep statistics on them, they come first. Runs one job
    if cells are wanted and it is not known whether the geometries are all points.
    """
    side = Side(df, "table", None, None, "repair", as_chips=True)
    table, geometry, fields = side.table, side.columns.geometry, left_fields(side)
    grids = _fixed_grids(h3, cell_size, side.geo_type.crs) or carried_grids(
        fields, side.geo_type.crs
    )
    (kept, claimed), points = make_room(fields, grids), side.geo_type.points
    if grids and points is None:
        points = survey_table(table, [geometry], geometry, side.columns.reader, {}).only_points
    derive = Derive(side.columns.reader, box_name(kept), grids, bool(points))
    added = {field.name: as_derived(field) for field in from_arrow_schema(derive.schema)}
    added[derive.box_name] = as_box(added[derive.box_name], [grid.column for grid in grids])

    def compute(batches: Batches) -> Iterator[pa.Array]:
        for batch in batches:
            derived = derive(batch[0])
            require_unchanged(batch, claimed, derive, derived)
            yield pa.StructArray.from_arrays(derived, fields=list(derive.schema))

    frame = table.frame(list(dict.fromkeys([*kept, *claimed, geometry])))
    frame, column = computed(frame, [geometry, *claimed], compute, from_arrow_schema(derive.schema))
    frame = frame.select(*kept, column.alias("derived")).select(*kept, "derived.*")
    leaves = sum(_leaves(field.dataType) for field in (kept | added).values())
    return restore(frame, kept | added if leaves <= _STATISTICS_WINDOW else added | kept)


def _leaves(kind: T.DataType) -> int:
    return sum(_leaves(f.dataType) for f in kind) if isinstance(kind, T.StructType) else 1


def tessellate(df: DataFrame, *, h3: Any = None, cell_size: Any = None) -> DataFrame:
    """Return one row for each cell of each geometry: `cell`, `is_core`, `chip` and `original`.

    The chip is the geometry's part in the cell, for drawing and hand-written SQL. A geometry's
    first row has it whole in `original`, from which joins answer.
    """
    side = Side(df, "table", None, None, "repair")
    grids = _fixed_grids(h3, cell_size, side.geo_type.crs)
    if len(grids) != 1:
        raise InputError("a tessellation has one grid. Give either h3= or cell_size=, as a number.")
    fields = without_derived(side.table.fields, [])
    kept = {name: demoted(f) for name, f in fields.items() if name != side.geometry_column}
    for field in kept.values():
        if field.name.lower() in TESSELLATION.names:
            raise InputError(f"a tessellation adds a column {field.name!r}. Rename yours first.")
    side.use(values=list(kept))
    added = {field.name: field for field in from_arrow_schema(TESSELLATION)}
    added[CHIP] = GeometryType(side.geo_type.crs, chips=grids[0].column).on(added[CHIP])
    output = spark_schema(side.table.types(list(kept)) | {n: f.dataType for n, f in added.items()})
    stage = Tessellate(side.columns, grids[0], arrow_schema(output))
    return restore(side.table.map(side.columns.names, stage, output), kept | added)
