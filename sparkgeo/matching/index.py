"""A layer with the search structures over it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sparkgeo.arrays import Flags, Floats, frozen
from sparkgeo.geometry.crs import same_crs
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.reprojection import meeting_crs, move_layer
from sparkgeo.kernels.box_grid import BoxGrid, build_box_grid, count_cells
from sparkgeo.kernels.box_tree import RTree, build_rtree, mark_meeting, search_runs
from sparkgeo.kernels.cell_build import build_cell_tree
from sparkgeo.kernels.cell_tree import CellTree
from sparkgeo.kernels.edge_tree import EdgeTree
from sparkgeo.kernels.point_tree import PointTree, build_point_tree, mark_holding
from sparkgeo.kernels.shapes import AREA, EMPTY_BOX, POINT, vertex_counts
from sparkgeo.kernels.slants import slants_of

# Below this many vertices a polygon has hardly a core cell that could hold another shape.
_VERTICES_FOR_CORES = 64
_MANY_AREAS, _FEW_VERTICES, _MOST_VERTICES = 10_000, 24, 2000
_MOST_OVERLAPS = 8
_CACHED_BYTES = 8 << 20


@dataclass
class Index:
    """Each structure is built on first use. Those built before shipping travel with the index."""

    layer: Layer
    crs: str | None
    _moved: dict[str | None, "Index"] = field(default_factory=dict)

    @cached_property
    def cells(self) -> CellTree:
        return build_cell_tree(self.layer.shapes)

    @cached_property
    def small_areas(self) -> BoxGrid | None:
        """Many small polygons, such as buildings, need no cell tree to locate points in."""
        shapes, rows = self.layer.shapes, np.flatnonzero(self.layer.shapes.kind == AREA)
        if (
            not self.only_areas
            or len(rows) < _MANY_AREAS
            or len(shapes.xy) > _FEW_VERTICES * len(rows)
        ):
            return None
        boxes = shapes.box if len(rows) == len(self.layer) else shapes.box[rows]
        if grid := build_box_grid(boxes, rows, 0.8, 8 * len(rows)):
            # A detailed polygon among them would cost each point in its box all of its edges.
            count_cells(frozen(boxes), grid.scale, cells := np.empty(len(rows)))
            sizes = vertex_counts(shapes)[rows]
            if sizes.max() <= _MOST_VERTICES and cells @ sizes <= _FEW_VERTICES * cells.sum():
                return grid
        return None

    @cached_property
    def boxes(self) -> RTree:
        return build_rtree(self.layer.shapes.box)

    @cached_property
    def slants(self) -> Floats:
        return slants_of(self.layer.shapes)

    @cached_property
    def points(self) -> PointTree:
        return build_point_tree(*self.layer.points())

    @property
    def edges(self) -> EdgeTree:
        return self.layer.edges

    @cached_property
    def boxes_of_non_areas(self) -> RTree:
        shapes = self.layer.shapes
        return build_rtree(np.where((shapes.kind == AREA)[:, None], EMPTY_BOX, shapes.box))

    @cached_property
    def only_areas(self) -> bool:
        return self.layer.holds_only(AREA)

    @cached_property
    def only_points(self) -> bool:
        return self.layer.holds_only(POINT)

    @cached_property
    def has_wide_cores(self) -> bool:
        return self.only_areas and len(self.layer.shapes.xy) > _VERTICES_FOR_CORES * len(self.layer)

    @property
    def outgrows_cache(self) -> bool:
        """Then probes repay being sorted, so that neighbours find the index where they left it."""
        return self.layer.shapes.xy.nbytes > _CACHED_BYTES

    @cached_property
    def is_like_a_map(self) -> bool:
        """Whether these are areas of which a point is in only a few."""
        if not self.only_areas:
            return False
        boxes = self.layer.shapes.box[self.layer.shapes.kind == AREA]
        some = boxes[:: len(boxes) // 200 + 1]
        middles = np.tile(some[:, :2] / 2 + some[:, 2:] / 2, 2)
        every = np.zeros(len(some), np.int64), np.full(len(some), len(self.boxes.item))
        met = search_runs(self.boxes.tree, middles, *every, 1, *np.empty((2, 0), np.int64))
        return met <= _MOST_OVERLAPS * len(some)

    def reached_by(self, boxes: Floats) -> Flags:
        """Flag the boxes that meet any row's."""
        reached = np.empty(len(boxes), bool)
        if self.only_points:
            mark_holding(self.points, boxes, reached)
        else:
            mark_meeting(self.boxes, boxes, reached)
        return reached

    def facing(self, shapes_crs: str | None) -> "Index":
        """Return this index in the plane where it meets lines and polygons of another CRS."""
        crs = meeting_crs(shapes_crs, self.crs, self.only_points)
        if same_crs(crs, self.crs):
            return self
        if crs not in self._moved:
            self._moved[crs] = Index(move_layer(self.layer, self.crs, crs), crs)
        return self._moved[crs]
