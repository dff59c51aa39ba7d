"""The `sparkgeo` key of a footer: how a table was laid out. See docs/tables.md."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from sparkgeo.errors import InputError
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import grid_of_column
from sparkgeo.grids.h3 import H3Grid
from sparkgeo.grids.qr import QRGrid

FORMAT_VERSION = 2


@dataclass(frozen=True)
class TableFormat:
    """`columns` has the users' columns and their SQL types, with "geometry" for any geometry."""

    columns: dict[str, str]
    partition_by: tuple[str, ...] = ()
    box: str | None = None
    cells: tuple[str, ...] = ()
    cell_lists: bool = False
    chips: str | None = None

    @classmethod
    def of(cls, footer: pq.FileMetaData, path: str) -> "TableFormat | None":
        """Return None for another writer's file, and for format 1, which has no layout."""
        stored = _stored(footer)
        if stored.get("format", 0) > FORMAT_VERSION:
            raise InputError(
                f"{path} is in table format {stored['format']}, from a later sparkgeo. Upgrade."
            )
        if "columns" not in stored:
            return None
        cells = tuple(cell["column"] for cell in stored["cells"])
        return cls(
            stored["columns"],
            tuple(stored["partition_by"]),
            stored["box"],
            cells,
            stored["cell_lists"],
            stored["chips"],
        )

    def grids(self, crs: str | None) -> dict[str, Grid]:
        return {name: grid for name in self.cells if (grid := grid_of_column(name, crs))}

    def to_json(self, crs: str | None, data_bytes: int) -> str:
        cells = [{"column": name, **_described(grid)} for name, grid in self.grids(crs).items()]
        stored = {"format": FORMAT_VERSION, **vars(self), "cells": cells, "data_bytes": data_bytes}
        return json.dumps(stored)


def _described(grid: Grid) -> dict[str, Any]:
    if isinstance(grid, H3Grid):
        return {"grid": "h3", "resolution": grid.resolution}
    assert isinstance(grid, QRGrid)
    return {"grid": "qr", "cell_size": grid.cell_size}


def _stored(footer: pq.FileMetaData) -> dict[str, Any]:
    return dict(json.loads((footer.metadata or {}).get(b"sparkgeo", "{}")))


def was_rewritten(footer: pq.FileMetaData) -> bool:
    """Return whether another program wrote this file anew, carrying our footer keys along."""
    if "data_bytes" not in (stored := _stored(footer)) or not footer.num_row_groups:
        return False
    last = footer.row_group(footer.num_row_groups - 1).column(footer.num_columns - 1)
    start = last.dictionary_page_offset if last.has_dictionary_page else last.data_page_offset
    return bool(start + last.total_compressed_size != stored["data_bytes"])
