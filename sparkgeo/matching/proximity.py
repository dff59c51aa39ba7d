"""The rule of a match by distance: what lies within it, or the nearest."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import floats, present
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.metric import Metric
from sparkgeo.matching.columns import Columns

log = logging.getLogger("sparkgeo")


@dataclass(frozen=True)
class Proximity:
    """`distance` is in the user's unit, and is 0 where a column gives it. A `k` of 0 means all.

    `same_row` pairs the two sides' columns in a table's join with itself.
    """

    metric: Metric
    distance: float = math.inf
    k: int = 0
    all_ties: bool = False
    same_row: tuple[tuple[str, str], ...] = ()
    closest_points: bool = False

    @property
    def radius(self) -> float:
        return self.distance * self.metric.scale

    @property
    def sought(self) -> int:
        """A row of a self-join finds itself too."""
        return self.k + bool(self.same_row)

    def beyond_the_edge(self, rows: pa.RecordBatch, columns: Columns) -> Points | Layer | None:
        """In a lon/lat plane, a row at 180.1 is measured there as well as at -179.9."""
        if self.metric.on_ground or not columns.reader.turn:
            return None
        return columns.reader.beyond_the_edge(columns.reader.decode(rows[columns.geometry]))

    def radii(self, rows: pa.RecordBatch, columns: Columns, otherwise: float) -> Floats:
        """Return each row's own distance, NaN if null, or the same for all."""
        if columns.distance is None:
            return np.full(len(rows), otherwise)
        values = floats(rows[columns.distance])
        if (bad := present(rows[columns.distance]) & ~((values >= 0) & (values < np.inf))).any():
            raise InputError(
                f"the distance column holds {values[bad][0]}, and a distance cannot be negative, "
                "NaN or infinite. Set such values to null, which matches nothing."
            )
        return values * self.metric.scale


@dataclass
class Oddities:
    """Rows that often stand for a missing position, counted where distance is on the ground."""

    off_globe: int = 0
    at_origin: int = 0

    def place(self, metric: Metric, geometries: Points | Layer, crs: str | None) -> Points | Layer:
        placed, off = metric.place(geometries, crs)
        if metric.on_ground:
            x, y = geometries if isinstance(geometries, Points) else geometries.points()
            self.off_globe += off
            self.at_origin += int(np.count_nonzero((x == 0) & (y == 0)))
        return placed

    def report(self, label: str) -> None:
        if self.off_globe:
            log.warning(
                "Skipped %d geometries out of range of lon/lat in %s.", self.off_globe, label
            )
        if self.at_origin:
            log.warning("Measured %d points at exactly (0, 0) in %s.", self.at_origin, label)
