"""Counts of the rows whose stored boxes or cells do not fit their geometry."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.arrays import Flags
from sparkgeo.batches import Batches, arc_runs
from sparkgeo.geometry.buffers import floats, present
from sparkgeo.geometry.crs import full_turn
from sparkgeo.geometry.layer import Layer, Points, box_sides
from sparkgeo.geometry.longitudes import trim_layer
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.kernels.shapes import POINT
from sparkgeo.operators.derive import cover_lists

AUDIT_COUNTS = pa.schema(
    dict.fromkeys(
        ("rows", "empty", "unreadable", "invalid", "missing_boxes", "stale_boxes", "wrong_cells"),
        pa.int64(),
    )
)


@dataclass(frozen=True)
class AuditRows:
    """`sides` names the four columns of the box, if there is one."""

    geometry: str
    layout: str | None
    sides: tuple[str, ...]
    cells: Mapping[str, Grid]
    crs: str | None = None
    edges: int = 0

    def __call__(self, batches: Batches) -> Batches:
        reader = GeometryReader("", self.layout, "skip", edges=self.edges)
        for batch in batches:
            counts = [
                self._count(batch[run], reader) for run in arc_runs(reader, batch[self.geometry])
            ]
            yield pa.RecordBatch.from_pylist(counts, AUDIT_COUNTS)

    def _count(self, batch: pa.RecordBatch, reader: GeometryReader) -> dict[str, int]:
        column = batch[self.geometry]
        decoded = reader.decode(column)
        true_sides = np.array(
            box_sides(trim_layer(decoded) if self.edges and isinstance(decoded, Layer) else decoded)
        )
        placed = ~np.isnan(true_sides[0])
        missing, stale = placed, np.zeros(len(batch), bool)
        if self.sides:
            stored = np.array([floats(batch[name]) for name in self.sides])
            missing = placed & np.isnan(stored).any(axis=0)
            if batch[self.sides[0]].type == pa.float32():
                # Readers allow for sides that were rounded to the nearest float.
                true_sides = true_sides.astype(np.float32)
            stale[:] = ((stored[:2] > true_sides[:2]) | (stored[2:] < true_sides[2:])).any(axis=0)
        unreadable = invalid = 0
        if isinstance(decoded, Layer):
            unreadable = decoded.invalid_rows
            decoded = Layer.of(GeometryReader("", turn=full_turn(self.crs)).for_matching(decoded))
            invalid = decoded.invalid_rows - unreadable
        wrong = np.zeros(len(batch), bool)
        for name, grid in self.cells.items():
            wrong |= _wrong_cells(batch[name], decoded, grid, present(column))
        return {
            "rows": len(batch),
            "empty": int((~placed).sum()) - unreadable,
            "unreadable": unreadable,
            "invalid": invalid,
            "missing_boxes": int(missing.sum()),
            "stale_boxes": int(stale.sum()),
            "wrong_cells": int(wrong.sum()),
        }


def _wrong_cells(stored: pa.Array, decoded: Points | Layer, grid: Grid, has_value: Flags) -> Flags:
    if not pa.types.is_list(stored.type):
        points = decoded if isinstance(decoded, Points) else decoded.points()
        wrong: Flags = stored.fill_null(NO_CELL).to_numpy() != grid.cells(points)
        return wrong if isinstance(decoded, Points) else wrong | (decoded.shapes.kind > POINT)
    covers = stored, cover_lists(Layer.of(decoded), grid, has_value)
    ours, theirs = (pc.list_value_length(c).fill_null(0).to_numpy() for c in covers)
    wrong = ours != theirs
    found, expected = (c.filter(~wrong).flatten().fill_null(NO_CELL).to_numpy() for c in covers)
    rows = np.repeat(np.flatnonzero(~wrong), ours[~wrong])
    wrong[rows[found[np.lexsort([found, rows])] != expected]] = True
    return wrong
