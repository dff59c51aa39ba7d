"""The exact test of candidate pairs: compiled where it can decide, GEOS for the rest."""

from functools import cached_property

import numpy as np
import shapely

from sparkgeo.arrays import Flags, Integers, Objects
from sparkgeo.geometry.longitudes import overlaps_seam, trimmed
from sparkgeo.kernels.relate import relate_pairs
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES, Shapes
from sparkgeo.matching.index import Index
from sparkgeo.matching.predicates import ASK_GEOS, PREDICATES, YES, verdicts

_PAIRS_PER_GEOS_CALL = 50_000
# Shapes this large are kept and prepared, since GEOS then indexes their edges once.
_VERTICES_TO_PREPARE = 200


class GeosShapes:
    """The GEOS geometries of an index, made on demand."""

    def __init__(self, index: Index) -> None:
        self.index = index
        # The rows whose first vertex is known to lie in no polygon that they are tested against.
        self.starts_outside = np.zeros(len(index.layer), bool)
        self._prepared: dict[int, shapely.Geometry] = {}

    @cached_property
    def any_overlap_seam(self) -> bool:
        return bool(overlaps_seam(self.index.layer.shapes.box).any())

    def vertices(self, rows: Integers) -> Integers:
        shapes = self.index.layer.shapes
        return (
            shapes.first_vertex[shapes.first_path[rows + 1]]
            - shapes.first_vertex[shapes.first_path[rows]]
        )

    def take(self, rows: Integers) -> Objects:
        distinct, positions = np.unique(rows, return_inverse=True)
        layer, geometries = self.index.layer, np.empty(len(distinct), object)
        # GEOS's prepared predicates and its plain ones disagree on some collections.
        large = self.vertices(distinct) >= _VERTICES_TO_PREPARE
        large &= layer.shapes.kind[distinct] != COLLECTION
        geometries[~large] = layer.to_shapely(distinct[~large])
        for at in np.flatnonzero(large):
            if (row := int(distinct[at])) not in self._prepared:
                self._prepared[row] = layer.to_shapely(distinct[at : at + 1])[0]
                shapely.prepare(self._prepared[row])
            geometries[at] = self._prepared[row]
        return geometries[positions]


def refine(
    predicate: str, a: GeosShapes, a_rows: Integers, b: GeosShapes, b_rows: Integers
) -> Flags:
    """Return `predicate(a, b)` for each pair."""
    a_shapes, b_shapes = a.index.layer.shapes, b.index.layer.shapes
    relations = np.empty(len(a_rows), np.uint8)
    hasty = predicate == "intersects"
    relate_pairs(
        a_shapes,
        a.index.edges,
        a_rows,
        b_shapes,
        b.index.edges,
        b_rows,
        hasty,
        a.starts_outside,
        relations,
    )
    verdict = verdicts(predicate)[relations]
    holds: Flags = verdict == YES
    unsure = np.flatnonzero(verdict == ASK_GEOS)
    unsure = unsure[_boxes_allow(predicate, a_shapes, a_rows[unsure], b_shapes, b_rows[unsure])]
    for start in range(0, len(unsure), _PAIRS_PER_GEOS_CALL):
        pairs = unsure[start : start + _PAIRS_PER_GEOS_CALL]
        first, second = a.take(a_rows[pairs]), b.take(b_rows[pairs])
        # Only the first argument's preparation is used, so the larger shape goes first.
        swap = b.vertices(b_rows[pairs]) > a.vertices(a_rows[pairs])
        holds[pairs[~swap]] = _ask_geos(predicate, first[~swap], second[~swap])
        holds[pairs[swap]] = _ask_geos(PREDICATES[predicate].converse, second[swap], first[swap])
    if predicate not in ("intersects", "touches") and (a.any_overlap_seam or b.any_overlap_seam):
        pairs = np.flatnonzero(_reach_seam(a_shapes, a_rows) & _reach_seam(b_shapes, b_rows))
        first, second = a.take(a_rows[pairs]), b.take(b_rows[pairs])
        # What holds another properly keeps its overlap, so that the cut is not taken for a border.
        first = first if predicate == "contains_properly" else trimmed(first)
        second = second if predicate == "within_properly" else trimmed(second)
        holds[pairs] = _ask_geos(predicate, first, second)
    return holds


def _reach_seam(shapes: Shapes, rows: Integers) -> Flags:
    has_edges = np.isin(shapes.kind[rows], (LINES, AREA, COLLECTION))
    return np.asarray(has_edges & (np.abs(shapes.box[rows, ::2]) >= 180).any(axis=1))


def _boxes_allow(predicate: str, a: Shapes, a_rows: Integers, b: Shapes, b_rows: Integers) -> Flags:
    margins = (a.box[a_rows] - b.box[b_rows]) * [1, 1, -1, -1]
    allowed = np.ones(len(a_rows), bool)
    if predicate in ("within", "covered_by", "within_properly", "equals"):
        allowed &= (margins >= 0).all(axis=1)
    if predicate in ("contains", "covers", "contains_properly", "equals"):
        allowed &= (margins <= 0).all(axis=1)
    return allowed


def _ask_geos(predicate: str, first: Objects, second: Objects) -> Flags:
    if predicate == "within_properly":
        predicate, first, second = "contains_properly", second, first
    holds: Flags = getattr(shapely, predicate)(first, second)
    return holds
