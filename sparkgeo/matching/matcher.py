"""The one matcher: a column of geometries and an index in, bounded chunks of pairs out."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Floats, Integers, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import same_crs
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import is_past_the_edge, may_jump
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import move_layer, move_points
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.kernels.bands import in_bands
from sparkgeo.kernels.box_grid import locate_in_small_areas
from sparkgeo.kernels.box_tree import OVERFLOW, RTree, hilbert_order, search_rtree
from sparkgeo.kernels.cell_build import build_cell_tree
from sparkgeo.kernels.cell_lookup import BLOCK, locate_points, mark_clear_boxes
from sparkgeo.kernels.point_tree import build_point_tree, find_points
from sparkgeo.kernels.relate import WITNESSES, mark_same_start, mark_witnessed
from sparkgeo.kernels.segments import INTERIOR
from sparkgeo.kernels.shapes import AREA, KIND_NAMES, NOTHING, POINT, Shapes, vertex_counts
from sparkgeo.kernels.slants import list_overlapping
from sparkgeo.matching.index import Index
from sparkgeo.matching.pairs import Pairs, expand
from sparkgeo.matching.predicates import PREDICATES, accepted_locations
from sparkgeo.matching.refine import GeosShapes, refine

PAIRS_PER_CHUNK = 1 << 20
# In an R-tree of 2 million boxes, a search takes 255 ns after a neighbour's and 420 ns otherwise.
_CACHED_LEAVES = 500_000
# Fewer points do not repay being sorted into bands.
_POINTS_TO_SORT = 4096
# Slants cost 4 ns a vertex, and save about 100 ns of each test.
_SLANTED_VERTICES_PER_TEST = 20
# Asking whether a box is clear of edges costs about a quarter of the tests that it can save.
_WORTHWHILE_CORE_SHARE, _ROWS_TO_JUDGE_CORES = 0.25, 10_000

# With so many vertices a shape costs more to validate than to look up. Dropping some costs a copy.
_DETAILED, _WORTHWHILE_SPARED_SHARE = 32, 0.2


@dataclass(frozen=True)
class MatchRule:
    """`predicate(probe, indexed)`, how to read the probe side, and the mode to test in."""

    predicate: str
    reader: GeometryReader
    crs: str | None
    mode: str = "auto"
    grid: Grid | None = None


@dataclass
class Counts:
    core_hits: int = 0
    exact_tests: int = 0
    invalid_rows: int = 0


class Chunk(NamedTuple):
    """Every pair of the probe rows from `start` to `stop`, which are numbered from `start`."""

    start: int
    stop: int
    pairs: Pairs


class _TooManyPairsError(Exception):
    pass


def require_kind(layer: Layer, kind: int, label: str) -> None:
    """Refuse what approximate mode has no rule for."""
    if not layer.holds_only(kind):
        found = next(k for k in np.unique(layer.shapes.kind) if k not in (NOTHING, kind))
        raise InputError(
            f'mode="approximate" matches points with polygons, but {label} holds a '
            f'{KIND_NAMES[found]}. Use mode="auto", which is exact and takes any geometry.'
        )


class Matcher:
    """Serves one task. Pairs are only valid until the next chunk is drawn."""

    def __init__(self, index: Index, rule: MatchRule) -> None:
        self.index, self.rule, self.counts = index, rule, Counts()
        self._accepted = accepted_locations(rule.predicate)
        # One row always fits, even if it matches everything.
        self._found = Pairs.empty(max(PAIRS_PER_CHUNK, len(index.layer)) + BLOCK)
        self._work = np.empty((2, len(self._found.probe)), np.int64)
        self._cores_repay = True
        self._rows_per_chunk = PAIRS_PER_CHUNK
        self._geos: dict[int, GeosShapes] = {}

    def prepare(self, probe_kind: int | None, threads: int = 1) -> None:
        """Build now what probes of this kind, or of any, will need, so that no task has to."""
        for_points = probe_kind == POINT
        index = self.index if for_points else self.index.facing(self.rule.crs)
        if probe_kind == AREA and self._searches_points(index):
            index.points = build_point_tree(*index.layer.points(), threads)
            return
        use_cells = self.rule.mode != "exact" and (for_points or index.has_wide_cores)
        if use_cells and not (for_points and not self.rule.grid and index.small_areas):
            index.cells = build_cell_tree(index.layer.shapes, threads)
        if for_points and use_cells and index.only_areas:
            vars(index.layer).pop("edges", None)  # left by validation, and not worth sending
        else:
            with ThreadPoolExecutor(1) as pool:
                edges = pool.submit(lambda: index.edges)
                _ = index.boxes, index.has_wide_cores and index.slants, edges.result()

    def match(self, column: pa.Array) -> Iterator[Chunk]:
        return self.match_decoded(self.read(column))

    def read(self, column: pa.Array) -> Points | Layer:
        return self.rule.reader.for_matching(self._in_reach(self.rule.reader.decode(column)))

    def _in_reach(self, probes: Points | Layer) -> Points | Layer:
        """Drop detailed shapes whose box meets no other, before they are validated and indexed."""
        rule = self.rule
        if isinstance(probes, Points) or len(probes.shapes.xy) < _DETAILED * len(probes):
            return probes
        checks_all = rule.reader.invalid == "error" or rule.mode == "approximate"
        if checks_all or not same_crs(rule.crs, self.index.crs):
            return probes
        boxes, turn = probes.shapes.box, rule.reader.turn
        reached = self.index.reached_by(boxes)
        if turn:
            reached |= may_jump(boxes, turn) | is_past_the_edge(boxes, turn)
        spared = vertex_counts(probes.shapes)[~reached].sum() / max(len(probes.shapes.xy), 1)
        return probes.only(reached) if spared > _WORTHWHILE_SPARED_SHARE else probes

    def match_decoded(self, probes: Points | Layer) -> Iterator[Chunk]:
        rows = len(probes.x if isinstance(probes, Points) else probes)
        find, start = self._finder(probes), 0
        while start < rows:
            stop = min(start + self._rows_per_chunk, rows)
            counts_before = Counts(**vars(self.counts))
            try:
                pairs = find(slice(start, stop))
            except _TooManyPairsError:
                self._rows_per_chunk, self.counts = max((stop - start) // 4, 1), counts_before
                continue
            if len(pairs.probe) < PAIRS_PER_CHUNK // 4:
                self._rows_per_chunk = min(2 * self._rows_per_chunk, PAIRS_PER_CHUNK)
            yield Chunk(start, stop, pairs)
            start = stop

    def all_pairs(self, probes: Points | Layer) -> Pairs:
        """Return the pairs at once, for probes that are known to have few."""
        chunks = self.match_decoded(probes)
        return Pairs.concatenate(
            [Pairs(c.pairs.probe + c.start, c.pairs.indexed.copy()) for c in chunks]
        )

    def _finder(self, probes: Points | Layer) -> Callable[[slice], Pairs]:
        """Do the work that a batch needs once, and return the function that matches its slices."""
        rule = self.rule
        if rule.mode == "approximate" and self.index.only_areas != self.index.only_points:
            if self.index.only_areas:
                if isinstance(probes, Layer):
                    require_kind(probes, POINT, rule.reader.label)
            else:
                require_kind(Layer.of(probes), AREA, rule.reader.label)
        if isinstance(probes, Points):
            return self._point_finder(probes)

        self.counts.invalid_rows += probes.invalid_rows
        kinds, index = probes.shapes.kind, self.index.facing(rule.crs)
        shapes = GeosShapes(Index(move_layer(probes, rule.crs, index.crs), index.crs))
        find_points = self._point_finder(probes.points()) if (kinds == POINT).any() else None

        def find(rows: slice) -> Pairs:
            chosen = rows.start + np.flatnonzero(kinds[rows] > POINT)
            found = self._match_shapes(shapes, chosen, index)
            found = Pairs(found.probe - rows.start, found.indexed)
            return Pairs.concatenate([found, find_points(rows)]) if find_points else found

        return find

    def _point_finder(self, points: Points) -> Callable[[slice], Pairs]:
        rule, cells = self.rule, None
        if rule.grid and rule.mode == "approximate":
            points = rule.grid.snap(points)
        elif rule.grid:
            cells = rule.grid.cells(points)
        points = move_points(points, rule.crs, self.index.crs)
        return lambda rows: self._match_points(
            points.take(rows), None if cells is None else cells[rows]
        )

    def _match_points(self, points: Points, cells: Integers | None) -> Pairs:
        index = self.index
        if self.rule.mode != "exact" and index.only_areas:
            return self._locate(points) if cells is None else self._locate_by_cell(points, cells)
        probes, rows = GeosShapes(Index(Layer.of(points), index.crs)), np.arange(len(points.x))
        if self.rule.mode == "exact":
            return self._test_candidates(probes, rows, index, index.boxes)
        others = self._test_candidates(probes, rows, index, index.boxes_of_non_areas)
        return Pairs.concatenate([others, self._locate(points)])

    def _match_shapes(self, probes: GeosShapes, rows: Integers, index: Index) -> Pairs:
        shapes, inside, witnesses = probes.index.layer.shapes, Pairs.empty(), None
        if self._searches_points(index):
            is_area = shapes.kind[rows] == AREA
            inside, rows = self._points_in(probes.index, rows[is_area], index), rows[~is_area]
            if not len(rows):
                return inside
        if self.rule.mode != "exact" and index.has_wide_cores:
            if self._cores_repay:
                inside, rows = self._settle_in_cores(shapes, rows, index)
            if self.rule.predicate == "intersects":
                witnesses = self._polygons_at_vertices(probes, rows, index)
        return Pairs.concatenate(
            [inside, self._test_candidates(probes, rows, index, index.boxes, witnesses)]
        )

    def _searches_points(self, index: Index) -> bool:
        return self.rule.mode != "exact" and index.only_points and not index.only_areas

    def _points_in(self, areas: Index, rows: Integers, index: Index) -> Pairs:
        if not len(rows):
            return Pairs.empty()
        accepted = accepted_locations(PREDICATES[self.rule.predicate].converse)
        count, tests, passed = find_points(
            index.points, areas.layer.shapes, areas.edges, rows, accepted, *self._found
        )
        self.counts.exact_tests += tests
        self.counts.core_hits += count - passed
        return Pairs(*map(np.copy, self._first_found(count)))

    def _settle_in_cores(
        self, shapes: Shapes, rows: Integers, index: Index
    ) -> tuple[Pairs, Integers]:
        """Return the pairs of the shapes whose box no edge touches, and the rows of the others."""
        tried = hilbert_order(shapes.box, rows) if index.outgrows_cache else rows
        boxes = shapes.box.take(tried, axis=0)
        clear = self._clear_of_edges(boxes, index)
        inside = self._locate_cores(boxes.compress(clear, axis=0), index).of_rows(tried[clear])
        self.counts.core_hits += len(inside.probe)
        self._cores_repay = len(rows) < _ROWS_TO_JUDGE_CORES or bool(
            clear.mean() > _WORTHWHILE_CORE_SHARE
        )
        return inside, np.sort(tried[~clear])

    def _polygons_at_vertices(self, probes: GeosShapes, rows: Integers, index: Index) -> Integers:
        """Return, for three vertices of each shape, a polygon that holds the vertex, or -1."""
        shapes = probes.index.layer.shapes
        first, stop = (shapes.first_vertex.take(shapes.first_path.take(rows + n)) for n in (0, 1))
        witnesses = np.full((len(shapes.kind), WITNESSES), -1, np.int32)
        for column, vertices in enumerate((first, (first + stop) // 2, stop - 1)):
            found = self._locate_in(index, shapes.xy.take(vertices, axis=0), self._accepted)
            witnesses[:, column][rows.take(found.probe)] = found.indexed
            if vertices is first:
                probes.starts_outside[rows] = np.bincount(found.probe, minlength=len(rows)) < 2
        return witnesses

    def _test_candidates(
        self,
        probes: GeosShapes,
        rows: Integers,
        index: Index,
        tree: RTree,
        witnesses: Integers | None = None,
    ) -> Pairs:
        """Test the pairs whose boxes meet, but for those that `witnesses` already name."""
        shapes = probes.index.layer.shapes
        in_curve_order = len(tree.item) > _CACHED_LEAVES
        rows = hilbert_order(shapes.box, rows) if in_curve_order else rows
        found = self._first_found(search_rtree(tree, shapes.box, rows, self._work, *self._found))
        found = found.sorted(len(shapes.box)) if in_curve_order else found
        holds = np.zeros(len(found.probe), bool)
        if witnesses is not None:
            mark_witnessed(witnesses, *found, holds)
        self.counts.core_hits += (untested := int(np.count_nonzero(holds)))
        self.counts.exact_tests += len(holds) - untested
        if self.rule.predicate == "intersects" and witnesses is None:
            mark_same_start(shapes, found.probe, index.layer.shapes, found.indexed, holds)
        holds[self._passing(probes, index, found, np.flatnonzero(~holds))] = True
        return found.keep(holds)

    def _passing(self, probes: GeosShapes, index: Index, pairs: Pairs, asked: Integers) -> Integers:
        """Return those of the pairs at `asked` for which the predicate holds."""
        vertices = len(probes.index.layer.shapes.xy)
        if index.has_wide_cores and len(asked) * _SLANTED_VERTICES_PER_TEST > vertices:
            sides = probes.index.slants, pairs.probe, index.slants, pairs.indexed
            asked = asked[: list_overlapping(*sides, asked)]
        shapes = self._geos.setdefault(id(index), GeosShapes(index))
        holds = refine(
            self.rule.predicate, probes, pairs.probe[asked], shapes, pairs.indexed[asked]
        )
        return asked.compress(holds)

    def _locate(self, points: Points) -> Pairs:
        if self.index.outgrows_cache and len(points.x) >= _POINTS_TO_SORT:
            order, x, y = in_bands(*points)
            return self._locate_in_turn(Points(x, y)).of_rows(order)
        return self._locate_in_turn(points)

    def _locate_in_turn(self, points: Points) -> Pairs:
        index, rest = self.index, (*points, self._accepted, *self._found)
        if "cells" not in vars(index) and index.small_areas:
            count, tests, passed = locate_in_small_areas(
                index.small_areas, index.layer.shapes, *rest
            )
        else:
            count, tests, passed = locate_points(index.cells, index.layer.shapes.xy, *rest)
        self.counts.exact_tests += tests
        self.counts.core_hits += count - passed
        return self._first_found(count)

    def _locate_by_cell(self, points: Points, cells: Integers) -> Pairs:
        """Match the points of core cells untested, and test those of border cells.

        A cell is core if no edge touches the box of its points, whatever its true outline is.
        """
        encoded = pa.array(np.where(np.isfinite(points.x), cells, NO_CELL)).dictionary_encode()
        cell_of = encoded.indices.to_numpy().astype(np.int64)
        bounds = np.full((4, len(encoded.dictionary)), np.inf)
        with np.errstate(invalid="ignore"):
            for bound, values in zip(bounds, (*points, -points.x, -points.y), strict=True):
                np.minimum.at(bound, cell_of, values)
        boxes = np.ascontiguousarray(bounds.T * [1, 1, -1, -1])
        boxes[encoded.dictionary.to_numpy() == NO_CELL] = np.nan
        is_core = self._clear_of_edges(boxes, self.index)
        cores = self._locate_cores(boxes[is_core], self.index).of_rows(np.flatnonzero(is_core))
        offsets, polygons = cores.by_probe(len(boxes))
        if np.diff(offsets)[cell_of].sum() > len(self._found.probe):
            raise _TooManyPairsError
        untested = expand(offsets, polygons, cell_of)
        self.counts.core_hits += len(untested.probe)
        border = np.flatnonzero(~is_core[cell_of])
        return Pairs.concatenate([untested, self._locate(points.take(border)).of_rows(border)])

    @staticmethod
    def _clear_of_edges(boxes: Floats, index: Index) -> Flags:
        clear = np.empty(len(boxes), bool)
        mark_clear_boxes(index.cells, index.layer.shapes.xy, boxes, clear)
        return clear

    def _locate_cores(self, boxes: Floats, index: Index) -> Pairs:
        """Return the polygons that hold each box, given that no edge touches it."""
        return self._locate_in(index, boxes, self._accepted & INTERIOR)

    def _locate_in(self, index: Index, xy: Floats, accepted: int) -> Pairs:
        points, vertices = Points(frozen(xy[:, 0]), frozen(xy[:, 1])), index.layer.shapes.xy
        return self._first_found(
            locate_points(index.cells, vertices, *points, accepted, *self._found)[0]
        )

    def _first_found(self, count: int) -> Pairs:
        if count == OVERFLOW:
            raise _TooManyPairsError
        return self._found.keep(slice(count))
