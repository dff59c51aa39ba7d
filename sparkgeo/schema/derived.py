"""The box and cell columns that are derived from a geometry, and telling them from a user's own."""

from collections.abc import Sequence

from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import grid_of_column
from sparkgeo.schema.labels import label_in
from sparkgeo.schema.names import free_name
from sparkgeo.schema.types import Fields

BOX_SIDES = ("xmin", "ymin", "xmax", "ymax")
_DERIVED_KEY, _BOX_KEY = "sparkgeo_derived", "sparkgeo_box"


def as_derived(field: T.StructField) -> T.StructField:
    """Label a box or cell column as sparkgeo's own, for as long as it keeps its name."""
    return T.StructField(
        field.name, field.dataType, True, field.metadata | {_DERIVED_KEY: field.name}
    )


def is_derived(field: T.StructField) -> bool:
    """This says nothing of whether the column still fits the geometry."""
    return field.metadata.get(_DERIVED_KEY) == field.name


def holds_cells(kind: T.DataType) -> bool:
    return kind.simpleString() in ("bigint", "array<bigint>")


def as_box(field: T.StructField, cells: Sequence[str]) -> T.StructField:
    """Label a column as the box of the geometry, and name the cell columns that came with it."""
    label = {_BOX_KEY: {"name": field.name, "cells": list(cells)}}
    return T.StructField(field.name, field.dataType, True, field.metadata | label)


def as_plain(field: T.StructField) -> T.StructField:
    """Make a box or cell column the user's own, which no write will replace."""
    metadata = {key: v for key, v in field.metadata.items() if key not in (_DERIVED_KEY, _BOX_KEY)}
    return T.StructField(field.name, field.dataType, field.nullable, metadata)


def carried(fields: Fields) -> Fields:
    """Return the boxes and cells that are there only to describe the geometry.

    A cell column that has parted from its box, as the key of a groupBy does, is the user's data.
    """
    labels = {name: label_in(field.metadata, _BOX_KEY) for name, field in fields.items()}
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
    grids = (grid_of_column(field.name, crs) for field in carried(fields).values())
    return tuple(grid for grid in grids if grid)


def without_derived(fields: Fields) -> Fields:
    """Return the user's own columns."""
    return make_room(fields, ())[0]


def make_room(
    fields: Fields, grids: Sequence[Grid], box: str | None = None
) -> tuple[Fields, dict[str, str]]:
    """Return the columns that stay when a box and these cells are derived afresh.

    Also return those of the user's whose names are needed, each with the derived column that
    takes its place. `require_unchanged` must see them.
    """
    described, cells = carried(fields), {grid.column for grid in grids}
    kept, claimed = {}, {}
    for column, field in fields.items():
        name = field.name.lower()
        if column in described:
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


def is_box(field: T.StructField) -> bool:
    kind = field.dataType
    sides = set(kind.names) - {"zmin", "zmax"} if isinstance(kind, T.StructType) else None
    return field.name.lower() == "bbox" and sides == set(BOX_SIDES)


def box_name(kept: Fields) -> str:
    return free_name("bbox", [field.name for field in kept.values()], "_covering")
