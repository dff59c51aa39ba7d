"""One row for each cell of each geometry."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.batches import Batches, arc_runs, assemble, bounded_slices, total_row_sizes
from sparkgeo.geometry.layer import Layer, shapely_to_wkb
from sparkgeo.geometry.longitudes import trim_layer
from sparkgeo.geometry.reprojection import move_layer
from sparkgeo.grids.base import Grid
from sparkgeo.grids.chips import cut_chips
from sparkgeo.grids.cover import Cover, covers
from sparkgeo.matching.columns import Columns

CELL, IS_CORE, CHIP, ORIGINAL = "cell", "is_core", "chip", "original"
# A geometry's first row holds it whole, with the number of its rows.
ORIGINAL_TYPE = pa.struct({"geometry": pa.binary(), "cells": pa.int64()})
TESSELLATION = pa.schema(
    {CELL: pa.int64(), IS_CORE: pa.bool_(), CHIP: pa.binary(), ORIGINAL: ORIGINAL_TYPE}
)

_CHIP_BYTES = 512


@dataclass(frozen=True)
class Tessellate:
    """A geometry with no cell, such as a null, gives one row with none."""

    columns: Columns
    grid: Grid
    schema: pa.Schema

    def __call__(self, batches: Batches) -> Batches:
        reader, grid = self.columns.reader, self.grid
        geometry = self.columns.geometry
        for batch in (whole[run] for whole in batches for run in arc_runs(reader, whole[geometry])):
            layer = trim_layer(Layer.of(reader.read(batch[geometry])))
            for rows, cover in covers(move_layer(layer, grid.crs, grid.plane), grid):
                yield from self._rows(batch[rows], layer, rows.start, cover)
            reader.report(layer.invalid_rows)

    def _rows(self, batch: pa.RecordBatch, layer: Layer, start: int, cover: Cover) -> Batches:
        shapes = layer.to_shapely(start + np.arange(len(batch)))
        counts = np.bincount(cover.rows, minlength=len(batch))
        reader = self.columns.reader
        # Chips are planar, and so must be what they stand for.
        whole = (
            shapely_to_wkb(shapes)
            if reader.edges
            else reader.to_iso_wkb(batch[self.columns.geometry])
        )
        originals = pa.StructArray.from_arrays(
            [whole, np.maximum(counts, 1)],
            fields=list(ORIGINAL_TYPE),
        )
        values = {name: batch[name] for name in self.columns.values}
        sizes = total_row_sizes(list(values.values()), len(batch)) + _CHIP_BYTES
        later = np.diff(cover.rows, prepend=-1) == 0
        for part in bounded_slices(sizes[cover.rows]):
            some = Cover(cover.rows[part], cover.cells[part], cover.is_core[part])
            columns = {name: column.take(some.rows) for name, column in values.items()}
            columns |= {
                CELL: pa.array(some.cells),
                IS_CORE: pa.array(some.is_core),
                CHIP: shapely_to_wkb(cut_chips(shapes, some, self.grid)),
                ORIGINAL: originals.take(pa.array(some.rows, mask=later[part])),
            }
            yield assemble(self.schema, len(some.rows), columns)
        if len(bare := np.flatnonzero(counts == 0)):
            columns = {name: c.take(bare) for name, c in (values | {ORIGINAL: originals}).items()}
            yield assemble(self.schema, len(bare), columns)
