"""Exact DBSCAN of some points, and the merging of what several tasks found.

A task that sees only some neighbours finds only true cores and true links. It knows a cluster by
its least core point, and a cell that two tasks both have joins their clusters.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers, frozen
from sparkgeo.geometry.buffers import present
from sparkgeo.geometry.metric import Metric
from sparkgeo.kernels.box_tree import curve_order, tree_over
from sparkgeo.kernels.density import Cloud, link_cells, link_pairs, mark_cores, place_in_space
from sparkgeo.matching.groups import numbered
from sparkgeo.matching.pairs import Pairs

X, Y = "x", "y"
LEAST, CELL = ("least_x", "least_y"), ("cell_x", "cell_y", "cell_z")
CORES = pa.schema(dict.fromkeys((X, Y, *LEAST, *CELL), pa.float64()))
_MOST_CELLS_ACROSS = 2.0**38


@dataclass(frozen=True)
class Density:
    """`radius` is in metres on the ground, or else in the plane's own units."""

    metric: Metric
    radius: float
    least: int

    def thinned(self, xy: Floats) -> Integers:
        """Return the rows that matter: no more than `least` of each pile of equal points."""
        groups, members = numbered([pa.array(axis) for axis in xy.T], len(xy))
        offsets, rows = Pairs(groups, np.arange(len(xy))).by_probe(len(members))
        return np.sort(rows[np.arange(len(rows)) - offsets[groups[rows]] < self.least])

    def cores(self, xy: Floats) -> dict[str, np.ndarray]:
        """Return the columns CORES, and `row`: where in `xy` each core point is."""
        xyz = np.column_stack([xy, np.zeros(len(xy))])
        if self.metric.on_ground:
            place_in_space(frozen(xy), xyz)
        rows = curve_order(*xy.T)
        cells = self._cells(xyz[rows])
        codes, members = numbered([pa.array(axis) for axis in cells.T], len(rows), True)
        order = Pairs(codes, np.arange(len(rows))).by_probe(len(members))[1]
        rows, codes, is_core = rows[order], codes[order], np.empty(len(rows), bool)
        mark_cores(
            self.metric.earth, _cloud(xy[rows], xyz[rows], codes), self.radius, self.least, is_core
        )
        rows, cells = rows[is_core], cells[order[is_core]]
        if not len(rows):
            return {name: np.empty(0) for name in CORES.names} | {"row": rows}
        (x, y), xyz = xy[rows].T, xyz[rows]
        cloud = _cloud(xy[rows], xyz, codes[is_core])
        boxes = np.hstack(
            [each.reduceat(xyz, cloud.first[:-1]) for each in (np.minimum, np.maximum)]
        )
        roots = np.arange(len(boxes))
        link_cells(self.metric.earth, cloud, tree_over(boxes, roots), boxes, self.radius, roots)
        clusters, (least_x, least_y) = (
            np.repeat(roots, np.diff(cloud.first)),
            np.full((2, len(roots)), np.inf),
        )
        np.minimum.at(least_x, clusters, x)
        np.minimum.at(least_y, clusters, np.where(x == least_x[clusters], y, np.inf))
        columns = x, y, least_x[clusters], least_y[clusters], *cells.T, rows
        return dict(zip([*CORES.names, "row"], columns, strict=True))

    def _cells(self, xyz: Floats) -> Floats:
        """Any two points of a cell are near. Where cells cannot be told, each place is one."""
        sure = self.radius
        if self.metric.on_ground:
            sure = min(self.radius, 1e7) * (1 - (min(self.radius, 1e7) / 3e7) ** 2) - 1e-3
        side = sure / (3 if self.metric.on_ground else 2) ** 0.5 * (1 - 1e-4)
        if side <= 0:
            return xyz + 0.0
        with np.errstate(over="ignore"):
            is_near = (np.abs(xyz) < side * _MOST_CELLS_ACROSS).all(axis=1, keepdims=True)
            return np.where(is_near, np.floor(xyz / side) * side, xyz) + 0.0


def _cloud(xy: Floats, xyz: Floats, codes: Integers) -> Cloud:
    first = np.append(np.flatnonzero(np.diff(codes, prepend=-1)), len(codes))
    return Cloud(tree_over(np.hstack([xyz, xyz]), np.arange(len(xyz))), xy, first)


@dataclass(frozen=True)
class Labels:
    """Clusters are numbered from 0 in the order of their least core points, by x and then y."""

    places: np.ndarray
    numbers: Integers

    @classmethod
    def of(cls, parts: pa.RecordBatch) -> "Labels":
        """`parts` has LEAST for each task's clusters, with CELL where a cell may be shared."""
        places, owners = np.unique(_places(parts), return_inverse=True)
        shared = np.flatnonzero(present(parts[CELL[0]]))
        cells, members = numbered([parts[name].take(shared) for name in CELL], len(shared), True)
        roots = np.arange(len(places))
        link_pairs(owners[shared], owners[shared[members[cells]]], roots)
        return cls(places, (np.cumsum(roots == np.arange(len(roots))) - 1)[roots])

    def __call__(self, cores: pa.RecordBatch) -> pa.Array:
        return pa.array(self.numbers[np.searchsorted(self.places, _places(cores))])


def _places(rows: pa.RecordBatch) -> np.ndarray:
    return np.asarray(rows[LEAST[0]].to_numpy() + 1j * rows[LEAST[1]].to_numpy())
