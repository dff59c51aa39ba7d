"""For each probe, the indexed shapes within a distance, or the k nearest."""

import math
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.box_tree import BoxTree, RTree
from sparkgeo.kernels.distance import reach, shape_distance
from sparkgeo.kernels.ellipsoid import Earth, longest_rival
from sparkgeo.kernels.intrinsics import stack_floats, stack_integers
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.shapes import NOTHING
from sparkgeo.kernels.solids import Solids, box3_at, leaf_box3
from sparkgeo.kernels.space import dot
from sparkgeo.kernels.walk import (
    DONE,
    WALK_FLOATS,
    WALK_INTEGERS,
    Box3,
    next_lowest,
    next_near,
    start_walk,
)

_PENDING = 32
# So many neighbours are kept in order as they come. More are sorted each time that they double.
_FEW = 32
_SHORTLIST, _MOST_SHORTLISTED_K = 128, 16
NO_ITEM = 2**31 - 1


class Need(IntEnum):
    """The pairs that a caller cannot do without. It may be given more."""

    ALL = 0
    FIRST = 1  # for each probe row, the pair with the lowest indexed row
    EACH_PROBE = 2  # any one pair of each probe row
    EACH_INDEXED = 3  # any one pair of each indexed row, over all the probe rows


class Neighbours(NamedTuple):
    """Pairs, with their distance and the nearest place on the indexed shape."""

    probe: Integers
    indexed: Integers
    distance: Floats
    x: Floats
    y: Floats


class Probes(NamedTuple):
    """Row i looks `radii[i]` far (NaN for nowhere), among leaves `firsts[i]` up to `stops[i]`."""

    solids: Solids
    radii: Floats
    firsts: Integers
    stops: Integers


@kernel
def find_neighbours(
    earth: Earth,
    probes: Probes,
    start: int,
    indexed: Solids,
    tree: RTree,
    indexed_radii: Floats,
    k: int,
    all_ties: bool,
    wanted: int,
    found: Neighbours,
) -> tuple[int, int, int]:
    """Search from row `start` until `wanted` pairs are found. Return the next row and the counts
    of pairs and of exact tests.

    A pair is within its two radii added up, and the tree's boxes include the indexed side's.
    With k, a row's pairs are its nearest by distance and then by indexed row; with 0, they are
    all of them, and their distances are not the least. `found` has room for a whole row more.
    """
    state, gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    pending, pending_gaps = stack_integers(_PENDING), stack_floats(_PENDING)
    farthest, shortlist = stack_floats(_PENDING), stack_integers(_SHORTLIST)
    a, row, count, tested = probes.solids, start, 0, 0
    run, run_stop, listed = 1, start, 0
    while row < len(probes.radii) and count < wanted:
        radius, first, box = probes.radii[row], count, box3_at(a.box, row)
        if not _looks(probes, row):
            row += 1
            continue
        if 0 < k <= _MOST_SHORTLISTED_K and row >= run_stop:
            # Rows that follow a curve have much the same neighbours, which one walk can list.
            run_stop = _end_of_run(probes, row, run)
            listed = _shortlist(earth, probes, row, run_stop, tree.tree, k, shortlist)
            is_short = 0 <= listed <= 2 * k + 4
            run = min(run + run // 4 + 1, 64) if is_short else max(run - run // 4 - 1, 1)
        cutoff, limit, leaf, due, place = radius, reach(earth, radius, box), 0, k, 0
        is_listed = row < run_stop and listed >= 0
        if not is_listed:
            start_walk(tree.tree, probes.firsts[row], probes.stops[row], box, limit, state, gaps)
        while leaf != DONE:
            # Boxes alone rule out most of those that a walk meets early, so they go first.
            waiting = 0
            while waiting < _PENDING:
                if is_listed:
                    leaf, place = shortlist[place] if place < listed else DONE, place + 1
                else:
                    leaf = next_near(tree.tree, box, limit, state, gaps)
                if leaf == DONE:
                    break
                other = leaf_box3(tree.tree, leaf)
                pending[waiting], pending_gaps[waiting] = tree.item[leaf], _gap(box, other)
                if pending_gaps[waiting] > limit * limit:
                    continue
                if 0 < k <= _PENDING:
                    limit = _tightened(earth, limit, box, other, farthest, waiting, k)
                waiting += 1
            for at in range(waiting):
                if pending_gaps[at] > limit * limit:
                    continue
                item, tested = pending[at], tested + 1
                most = radius + indexed_radii[item]
                cutoff, enough = (cutoff, 0.0) if k else (most, most)
                near = shape_distance(earth, a, row, indexed, item, cutoff, enough, most)
                if near[0] <= cutoff:
                    _insert(
                        found, first if k and count - first < _FEW else count, count, item, near
                    )
                    found.probe[count], count = row - start, count + 1
                    if k and count - first >= due:
                        count = _keep_nearest(found, first, count, k, all_ties)
                        cutoff = found.distance[first + k - 1]
                        limit = min(limit, reach(earth, cutoff, box))
                        due = count - first + (1 if count - first < _FEW else count - first)
        if k and count - first > _FEW:
            count = _keep_nearest(found, first, count, k, all_ties)
        row += 1
    return row, count, tested


@helper
def _end_of_run(probes: Probes, first: int, most: int) -> int:
    """Return the end of the rows from `first` on that look as far, among the same leaves."""
    row, stop = first + 1, min(first + most, len(probes.radii))
    while row < stop and _looks(probes, row) and probes.radii[row] == probes.radii[first]:
        if probes.firsts[row] != probes.firsts[first]:
            break
        row += 1
    return row


@kernel
def _shortlist(
    earth: Earth, probes: Probes, first: int, stop: int, tree: BoxTree, k: int, leaves: Any
) -> int:
    """List the leaves that may be among these rows' k nearest. Return how many, or -1."""
    state, gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    farthest, box, met = stack_floats(_PENDING), box3_at(probes.solids.box, first), 0
    for row in range(first + 1, stop):
        box = _around(box, box3_at(probes.solids.box, row))
    limit = reach(earth, probes.radii[first], box)
    start_walk(tree, probes.firsts[first], probes.stops[first], box, limit, state, gaps)
    while True:
        leaf = next_near(tree, box, limit, state, gaps)
        if leaf == DONE:
            break
        if met == _SHORTLIST:
            return -1
        limit = _tightened(earth, limit, box, leaf_box3(tree, leaf), farthest, met, k)
        leaves[met], met = leaf, met + 1
    listed = 0
    for at in range(met):
        leaves[listed] = leaves[at]
        listed += _gap(box, leaf_box3(tree, leaves[at])) <= limit * limit
    return listed


@helper
def _tightened(
    earth: Earth, limit: float, box: Box3, other: Box3, farthest: Any, met: int, k: int
) -> float:
    """Note one more box. Nothing beyond the farthest corners of k of them can be a neighbour."""
    value = _farthest(box, other)
    for at in range(min(met, k)):
        farthest[at], value = min(farthest[at], value), max(farthest[at], value)
    if met < k:
        farthest[met] = value
    if met + 1 < k:
        return limit
    most = math.sqrt(farthest[k - 1])
    return min(limit, longest_rival(most) if earth[0] else reach(earth, most, box))


@kernel
def find_some(
    earth: Earth,
    probes: Probes,
    start: int,
    indexed: Solids,
    tree: RTree,
    indexed_radii: Floats,
    need: int,
    lowest: Integers,
    wanted: int,
    found: Neighbours,
) -> tuple[int, int, int]:
    """As `find_neighbours` with no k, but list only the pairs that a `Need` asks for.

    `lowest` comes from `lowest_items`. For EACH_INDEXED, the items found are struck off it.
    """
    state, gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    a, row, count, tested = probes.solids, start, 0, 0
    while row < len(probes.radii) and count < wanted:
        if _looks(probes, row):
            radius, first, box = probes.radii[row], count, box3_at(a.box, row)
            limit, below = reach(earth, radius, box), NO_ITEM
            start_walk(tree.tree, probes.firsts[row], probes.stops[row], box, limit, state, gaps)
            while below:
                leaf = next_lowest(tree.tree, lowest, below, box, limit, state, gaps)
                if leaf == DONE:
                    break
                item, tested = tree.item[leaf], tested + 1
                most = radius + indexed_radii[item]
                if shape_distance(earth, a, row, indexed, item, most, most, most)[0] <= most:
                    if need == Need.EACH_INDEXED:
                        _strike_off(tree.tree, lowest, leaf)
                    else:
                        count, below = first, item if need == Need.FIRST else 0
                    found.probe[count], found.indexed[count], count = row - start, item, count + 1
        row += 1
    return row, count, tested


def lowest_items(index: RTree) -> Integers:
    """Return the lowest item under each of the tree's boxes, in the tree's groups of eight."""
    lowest, items = np.full(index.tree.groups[:, 0].shape, NO_ITEM, np.int32), index.item
    for first, stop in pairwise(index.tree.first_group):
        lowest[first:stop].reshape(-1)[: len(items)] = items
        items = lowest[first:stop].min(axis=1)
    return lowest


@helper
def _strike_off(tree: BoxTree, lowest: Integers, node: int) -> None:
    least = NO_ITEM
    for level in range(len(tree.first_group) - 1):
        group = tree.first_group[level] + (node >> 3)
        lowest[group, node & 7], node = least, node >> 3
        for lane in range(8):
            least = min(least, lowest[group, lane])


@helper
def _looks(probes: Probes, row: int) -> bool:
    somewhere: bool = probes.radii[row] >= 0 and probes.firsts[row] < probes.stops[row]
    return somewhere and probes.solids.shapes.kind[row] != NOTHING


@helper
def _keep_nearest(found: Neighbours, first: int, stop: int, k: int, all_ties: bool) -> int:
    """Put a row's pairs in order, and return the end of those to keep."""
    if stop - first > _FEW:
        _heap_sort(found, first, stop - first)
    end = min(first + k, stop)
    while all_ties and end < stop and found.distance[end] == found.distance[end - 1]:
        end += 1
    return end


@kernel
def _heap_sort(found: Neighbours, first: int, size: int) -> None:
    for root in range(size // 2 - 1, -1, -1):
        _sift_down(found, first, root, size)
    for last in range(size - 1, 0, -1):
        _swap(found, first, first + last)
        _sift_down(found, first, 0, last)


@helper
def _sift_down(found: Neighbours, first: int, node: int, size: int) -> None:
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and _precedes(found, first + child, first + child + 1):
            child += 1
        if not _precedes(found, first + node, first + child):
            return
        _swap(found, first + node, first + child)
        node = child


@helper
def _precedes(found: Neighbours, i: int, j: int) -> bool:
    return (found.distance[i], found.indexed[i]) < (found.distance[j], found.indexed[j])


@helper
def _swap(found: Neighbours, i: int, j: int) -> None:
    found.indexed[i], found.indexed[j] = found.indexed[j], found.indexed[i]
    for values in (found.distance, found.x, found.y):
        values[i], values[j] = values[j], values[i]


@helper
def _farthest(a: Box3, b: Box3) -> float:
    """Return the squared distance between the farthest corners of two boxes."""
    spans = (
        max(a[3] - b[0], b[3] - a[0]),
        max(a[4] - b[1], b[4] - a[1]),
        max(a[5] - b[2], b[5] - a[2]),
    )
    return dot(spans, spans)


@helper
def _gap(a: Box3, b: Box3) -> float:
    """Return the squared distance between two boxes."""
    gaps = (
        max(a[0] - b[3], b[0] - a[3], 0.0),
        max(a[1] - b[4], b[1] - a[4], 0.0),
        max(a[2] - b[5], b[2] - a[5], 0.0),
    )
    return dot(gaps, gaps)


@helper
def _around(a: Box3, b: Box3) -> Box3:
    low = min(a[0], b[0]), min(a[1], b[1]), min(a[2], b[2])
    return low[0], low[1], low[2], max(a[3], b[3]), max(a[4], b[4]), max(a[5], b[5])


@helper
def _insert(
    found: Neighbours, first: int, at: int, item: int, near: tuple[float, float, float]
) -> None:
    while at > first and (found.distance[at - 1], found.indexed[at - 1]) > (near[0], item):
        found.indexed[at], found.distance[at] = found.indexed[at - 1], found.distance[at - 1]
        found.x[at], found.y[at] = found.x[at - 1], found.y[at - 1]
        at -= 1
    found.indexed[at], found.distance[at], found.x[at], found.y[at] = (
        item,
        near[0],
        near[1],
        near[2],
    )
