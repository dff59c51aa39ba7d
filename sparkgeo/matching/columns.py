"""The roles of the columns in one side's batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Floats
from sparkgeo.batches import BATCH_BYTES, arc_runs, bounded_slices
from sparkgeo.geometry.crs import full_turn, metres_per_unit
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.pairs import Pairs

# No line's WKB is this short, with its offset.
_POINT_BYTES = 40
# In lon/lat, a projected edge needs at most about one vertex in 250 m.
_ADDED_BYTES_PER_M = 16 / 250


class Span(Protocol):
    """Two rows can match only if each one's low end is at most the other's high end."""

    @property
    def width(self) -> float:
        """About how far apart matching rows' own values may be."""

    def __call__(self, rows: pa.RecordBatch) -> tuple[Floats, Floats]:
        """Return the low and high ends. The low one is NaN in a row that can match nothing."""


# Says which pairs of (probe rows, indexed rows) meet the rest of a condition.
Residual = Callable[[pa.RecordBatch, pa.RecordBatch, Pairs], Flags]


@dataclass(frozen=True)
class Columns:
    """What one side's batches hold, by name, and how to read their geometry."""

    geometry: str
    reader: GeometryReader
    crs: str | None
    keys: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    # Rows are indexed in this order, which decides between several matches.
    order: tuple[str, ...] = ()
    distance: str | None = None
    # The columns that a condition reads, and the range that it gives each row.
    tested: tuple[str, ...] = ()
    span: Span | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reader", replace(self.reader, turn=full_turn(self.crs)))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.values, *self.order, *self.deciding]))

    @property
    def deciding(self) -> list[str]:
        """The columns on which a match depends."""
        return list(
            dict.fromkeys([self.geometry, *self.keys, self.distance or self.geometry, *self.tested])
        )

    def runs(self, batch: pa.RecordBatch, is_moved: bool) -> list[slice]:
        """Cut a batch into runs that stay small when long projected edges gain their vertices."""
        column = batch[self.geometry]
        is_projected = is_moved and not self.reader.turn
        if self.crs and is_projected and column.nbytes > _POINT_BYTES * len(column) > 0:
            if isinstance(layer := self.reader.decode(column), Layer):
                sizes = (layer.shapes.box[:, 2:] - layer.shapes.box[:, :2]).clip(0).sum(axis=1)
                added = sizes * metres_per_unit(self.crs) * _ADDED_BYTES_PER_M
                return list(bounded_slices(added.clip(max=BATCH_BYTES).astype(np.int64)))
        return arc_runs(self.reader, column)
