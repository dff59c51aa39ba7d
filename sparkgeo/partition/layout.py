"""From a survey of a table to its layout: files, row groups, the curve and cell sizes."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.geometry.crs import full_turn
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.longitudes import wrap_points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.geometry.wkb_types import base_names
from sparkgeo.partition.clustering import FILE_BYTES
from sparkgeo.partition.curve import STEPS_PER_TASK, Curve, Steps

# A small window then reads about 1% of any table of a million rows or more.
_ROW_GROUPS = 256
_FEWEST_GROUP_ROWS, _MOST_GROUP_ROWS = 4096, 1 << 17
_SMALL_TABLE_BYTES = 32 << 20
# The curve reaches this many times as far as the middle 90% of the rows do, at most.
_FARTHEST_OUTLIER = 4096
# "auto" makes a cell about this many times narrower than the typical shape, or than the square
# which holds the nearest hundredth of the points.
_CELLS_ACROSS_SHAPE, _CELLS_ACROSS_CROWD = 4, 8


@dataclass(frozen=True)
class Survey:
    rows: int
    types: frozenset[int]
    x: Floats
    y: Floats
    widths: Floats
    bytes: Floats
    folders: Integers

    @classmethod
    def of(cls, found: pa.Table) -> "Survey":
        tasks, sample = (found.filter(found[name].is_valid()) for name in ("rows", "bytes"))
        types = frozenset(kind for kinds in tasks["types"].to_pylist() for kind in kinds)
        columns = (sample[name].to_numpy() for name in ("x", "y", "width", "bytes", "folder"))
        return cls(sum(tasks["rows"].to_pylist()), types, *columns)

    @property
    def only_points(self) -> bool:
        return base_names(self.types) <= {"Point"}

    @property
    def rows_per_group(self) -> int:
        return min(max(self.rows // _ROW_GROUPS, _FEWEST_GROUP_ROWS), _MOST_GROUP_ROWS)

    @property
    def curve(self) -> Curve:
        xy = np.column_stack([self.x, self.y])[np.isfinite(self.x)]
        if not len(xy):
            return Curve((0.0, 0.0, 1.0), np.unique(self.folders))
        low, high = np.quantile(xy, [0.05, 0.95], axis=0, method="nearest")
        reach = _FARTHEST_OUTLIER * float((high - low).max()) or np.inf
        low, high = (
            np.maximum(xy.min(axis=0), low - reach),
            np.minimum(xy.max(axis=0), high + reach),
        )
        square = float(low[0]), float(low[1]), float((high - low).max())
        return Curve(square, np.unique(self.folders))

    def file_count(self, cores: int) -> int:
        """Return enough files for whole waves of tasks, unless the table is small."""
        total = max(self.bytes.sum(), 1)
        wave = min(cores, math.ceil(total / _SMALL_TABLE_BYTES))
        return wave * math.ceil(total / FILE_BYTES / wave)

    def steps(self, tasks: int) -> Steps:
        curve = self.curve
        if not len(self.bytes):
            return Steps(curve, np.arange(tasks * STEPS_PER_TASK - 1))
        ranks = curve.ranks(curve.keys(self.x, self.y), self.folders)
        order = np.argsort(ranks)
        geo_types = np.linspace(0, self.bytes.sum(), tasks * STEPS_PER_TASK, endpoint=False)[1:]
        return Steps(curve, ranks[order[np.searchsorted(np.cumsum(self.bytes[order]), geo_types)]])

    def moved(self, source: str | None, target: str | None) -> "Survey":
        x, y = move_points(wrap_points(Points(self.x, self.y), full_turn(source)), source, target)
        return replace(self, x=x, y=y)

    def __add__(self, other: "Survey") -> "Survey":
        names = ("x", "y", "widths", "bytes", "folders")
        joined = (np.append(getattr(self, name), getattr(other, name)) for name in names)
        return Survey(self.rows + other.rows, self.types | other.types, *joined)

    @property
    def cell_width(self) -> float:
        """Return a width of cell that suits the table, in its own units."""
        widths = self.widths[self.widths > 0]
        if len(widths):
            # The widest shape must stay under the limit on cells, whatever the typical one is.
            return max(float(np.median(widths)) / _CELLS_ACROSS_SHAPE, float(widths.max()) / 1000)
        xy = np.unique(np.column_stack([self.x, self.y])[np.isfinite(self.x)], axis=0)
        if len(xy) < 2:
            return 1.0
        xy = np.random.default_rng(0).permutation(xy)[:1000]
        gaps = np.sort(np.abs(xy[:, None] - xy).max(axis=2), axis=1)
        return 2 * float(np.median(gaps[:, max(len(xy) // 100, 1)])) / _CELLS_ACROSS_CROWD
