"""DBSCAN's two steps, on points that are sorted into cells too small to hold two clusters."""

from typing import NamedTuple

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.box_tree import BoxTree
from sparkgeo.kernels.distance import places_apart, reach
from sparkgeo.kernels.ellipsoid import Earth, in_space
from sparkgeo.kernels.intrinsics import stack_floats, stack_integers
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.solids import box3_at, leaf_box3
from sparkgeo.kernels.walk import DONE, WALK_FLOATS, WALK_INTEGERS, next_near, start_walk


class Cloud(NamedTuple):
    """Leaf i of `tree` is the point `xy[i]` in space. Cell c has the points from `first[c]`."""

    tree: BoxTree
    xy: Floats
    first: Integers


@kernel
def place_in_space(xy: Floats, xyz: Floats) -> None:
    for row in range(len(xy)):
        xyz[row, 0], xyz[row, 1], xyz[row, 2] = in_space(xy[row, 0], xy[row, 1])


@kernel
def _has_near(
    earth: Earth, cloud: Cloud, point: int, first: int, stop: int, radius: float, wanted: int
) -> bool:
    """Return whether so many of the points from `first` up to `stop` are near this one."""
    state, gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    box, xy, count = leaf_box3(cloud.tree, point), cloud.xy, 0
    limit = reach(earth, radius, box)
    start_walk(cloud.tree, first, stop, box, limit, state, gaps)
    while count < wanted:
        leaf = next_near(cloud.tree, box, limit, state, gaps)
        if leaf == DONE:
            return False
        ends, other = (
            (xy[point, 0], xy[point, 1], xy[leaf, 0], xy[leaf, 1]),
            leaf_box3(cloud.tree, leaf),
        )
        count += places_apart(earth, ends, box[:3], other[:3], radius) <= radius
    return True


@kernel
def mark_cores(earth: Earth, cloud: Cloud, radius: float, least: int, is_core: Flags) -> None:
    for cell in range(len(cloud.first) - 1):
        first, stop = cloud.first[cell] + 0, cloud.first[cell + 1] + 0
        for point in range(first, stop):
            is_core[point] = stop - first >= least or _has_near(
                earth, cloud, point, cloud.first[0] + 0, len(cloud.xy), radius, least
            )


@kernel
def link_cells(
    earth: Earth, cores: Cloud, cells: BoxTree, boxes: Floats, radius: float, roots: Integers
) -> None:
    """Unite the cells that have two points near each other. Leaf c of `cells` is `boxes[c]`."""
    state, gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    for cell in range(len(roots) - 1):
        box = box3_at(boxes, cell)
        limit = reach(earth, radius, box)
        start_walk(cells, cell + 1, len(roots), box, limit, state, gaps)
        other = next_near(cells, box, limit, state, gaps)
        while other != DONE:
            if _root(roots, cell) != _root(roots, other):
                first, stop = cores.first[other] + 0, cores.first[other + 1] + 0
                for point in range(cores.first[cell] + 0, cores.first[cell + 1] + 0):
                    if _has_near(earth, cores, point, first, stop, radius, 1):
                        _unite(roots, cell, other)
                        break
            other = next_near(cells, box, limit, state, gaps)
    _flatten(roots)


@kernel
def link_pairs(a: Integers, b: Integers, roots: Integers) -> None:
    """Leave in `roots`, which starts as 0, 1, 2 and so on, the lowest member of each one's set."""
    for pair in range(len(a)):
        _unite(roots, a[pair], b[pair])
    _flatten(roots)


@helper
def _root(roots: Integers, member: int) -> int:
    while roots[member] != member:
        roots[member] = roots[roots[member]]
        member = roots[member]
    return member


@helper
def _unite(roots: Integers, a: int, b: int) -> None:
    a, b = _root(roots, a), _root(roots, b)
    roots[max(a, b)] = min(a, b)


@helper
def _flatten(roots: Integers) -> None:
    for member in range(len(roots)):
        roots[member] = roots[roots[member]]
