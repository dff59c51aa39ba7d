"""A packed hierarchy over a sequence of boxes, and the R-tree made of it."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers, frozen
from sparkgeo.kernels.intrinsics import boxes_meeting, greater, lesser, prefetch, trailing_zeros
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.threads import in_parts

_FANOUT_BITS = 3
_FANOUT = 1 << _FANOUT_BITS

_BLOCK, _CACHED_ROWS, _DIGIT_BITS = 256, 1 << 15, 11
_CACHED_GROUPS, _LOW = 2048, (1 << 32) - 1

OVERFLOW = -1
MOST_CURVE_BITS = 28

Box = tuple[float, float, float, float]


class BoxTree(NamedTuple):
    """Boxes in groups of eight. Level 0 is the leaves, and each box above is the union of a group.

    `groups[g]` has a row for each of xmin, ymin, xmax and ymax. Level k starts at `first_group[k]`.
    """

    groups: Floats
    first_group: Integers


class RTree(NamedTuple):
    """Leaf i of `tree` is the box of `item[i]`. Leaves follow a Hilbert curve."""

    tree: BoxTree
    item: Integers


def empty_tree(leaves: int, axes: int = 2) -> BoxTree:
    """Return a tree whose leaves the caller sets before calling `fill_levels`."""
    sizes = [max(-(-leaves // _FANOUT), 1)]
    while sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // _FANOUT))
    tree = BoxTree(np.empty((sum(sizes), 2 * axes, _FANOUT)), np.cumsum([0, *sizes]))
    tree.groups[tree.first_group[1:] - 1] = np.repeat([np.inf, -np.inf], axes)[:, None]
    return tree


@kernel
def fill_levels(tree: BoxTree) -> None:
    groups, first_group = tree
    axes = groups.shape[1] // 2
    for level in range(len(first_group) - 2):
        for node in range(first_group[level + 1] - first_group[level]):
            below = first_group[level] + node
            above, lane = first_group[level + 1] + (node >> _FANOUT_BITS), node & (_FANOUT - 1)
            for axis in range(axes):
                low, high = np.inf, -np.inf
                for child in range(_FANOUT):
                    low, high = (
                        lesser(low, groups[below, axis, child]),
                        greater(high, groups[below, axis + axes, child]),
                    )
                groups[above, axis, lane], groups[above, axis + axes, lane] = low, high


@helper
def set_leaf(tree: BoxTree, leaf: int, box: Box) -> None:
    for side in range(4):
        tree.groups[leaf >> _FANOUT_BITS, side, leaf & (_FANOUT - 1)] = box[side]


@helper
def leaf_box(tree: BoxTree, leaf: int) -> Box:
    groups, g, lane = tree.groups, leaf >> _FANOUT_BITS, leaf & (_FANOUT - 1)
    return groups[g, 0, lane], groups[g, 1, lane], groups[g, 2, lane], groups[g, 3, lane]


@helper
def box_at(boxes: Floats, row: int) -> Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@helper
def edge_box(xy: Floats, vertex: int) -> Box:
    x0, y0, x1, y1 = xy[vertex, 0], xy[vertex, 1], xy[vertex + 1, 0], xy[vertex + 1, 1]
    return lesser(x0, x1), lesser(y0, y1), greater(x0, x1), greater(y0, y1)


@helper
def meet(a: Box, b: Box) -> bool:
    return (a[0] <= b[2]) & (a[1] <= b[3]) & (a[2] >= b[0]) & (a[3] >= b[1])


@helper
def next_leaf(tree: BoxTree, leaf: int, stop: int, query: Box) -> int:
    """Return the first leaf from `leaf` on whose box meets `query`, or `stop` if none does."""
    level, node = 0, leaf
    while node << (level * _FANOUT_BITS) < stop:
        lane = node & (_FANOUT - 1)
        met = (
            boxes_meeting(tree.groups, tree.first_group[level] + (node >> _FANOUT_BITS), query)
            >> lane
        )
        if met == 0:
            level, node = level + 1, (node >> _FANOUT_BITS) + 1
        elif level == 0:
            return min(node + trailing_zeros(met), stop)
        else:
            level, node = level - 1, (node + trailing_zeros(met)) << _FANOUT_BITS
    return stop


def tree_over(boxes: Floats, items: Integers) -> BoxTree:
    """Return a tree whose leaves are the items' boxes in order, in two dimensions or three."""
    tree = empty_tree(len(items), boxes.shape[1] // 2)
    _fill_leaves(frozen(boxes), items.astype(np.int64, copy=False), tree)
    fill_levels(tree)
    return tree


@kernel
def search_runs(
    tree: BoxTree,
    boxes: Floats,
    firsts: Integers,
    stops: Integers,
    run: int,
    found_box: Integers,
    found_run: Integers,
) -> int:
    """List each box with each run of so many leaves in which it meets one from its own range.

    Return how many there are, even if the outputs hold fewer.
    """
    found = 0
    for at in range(len(boxes)):
        leaf = next_leaf(tree, firsts[at], stops[at], box_at(boxes, at))
        while leaf < stops[at]:
            if found < len(found_box):
                found_box[found], found_run[found] = at, leaf // run
            found += 1
            leaf = next_leaf(tree, (leaf // run + 1) * run, stops[at], box_at(boxes, at))
    return found


@kernel
def mark_meeting(index: RTree, boxes: Floats, meets: Flags) -> None:
    """Mark the boxes that meet any item's."""
    for row in range(len(boxes)):
        meets[row] = next_leaf(index.tree, 0, len(index.item), box_at(boxes, row)) < len(index.item)


def build_rtree(boxes: Floats) -> RTree:
    items = hilbert_order(boxes, np.flatnonzero(boxes[:, 0] <= boxes[:, 2]))
    return RTree(tree_over(boxes, items), items.astype(np.int32))


@kernel
def _fill_leaves(boxes: Floats, items: Integers, tree: BoxTree) -> None:
    for leaf in range(len(items)):
        prefetch(boxes, items[min(leaf + 16, len(items) - 1)])
        for side in range(boxes.shape[1]):
            tree.groups[leaf >> _FANOUT_BITS, side, leaf & (_FANOUT - 1)] = boxes[items[leaf], side]


def hilbert_order(boxes: Floats, items: Integers, threads: int = 1) -> Integers:
    """Return `items` in the order in which a Hilbert curve passes their boxes."""
    x, y = np.empty(len(items)), np.empty(len(items))
    _centres(frozen(boxes), items.astype(np.int64, copy=False), x, y)
    return items.take(curve_order(x, y, threads))


def curve_order(x: Floats, y: Floats, threads: int = 1) -> Integers:
    """Return the order in which a Hilbert curve passes these points."""
    if not len(x):
        return np.empty(0, np.int64)
    # A few far outliers must not squeeze everything else into one step of the curve.
    sample = np.sort([axis[:: len(x) // 2000 + 1] for axis in (x, y)]).T
    low, high = sample[len(sample) // 500], sample[-1 - len(sample) // 500]
    position_bits = len(x).bit_length()
    bits = min((62 - position_bits) // 2, position_bits // 2 + 5, MOST_CURVE_BITS)
    square, keys = (low[0], low[1], float(np.max(high - low))), np.empty(len(x), np.int64)

    def number(part: slice) -> None:
        for start in range(part.start, part.stop, _CACHED_ROWS):
            rows = slice(start, min(start + _CACHED_ROWS, part.stop))
            places = hilbert_keys(x[rows], y[rows], square, bits) << position_bits
            np.bitwise_or(places, np.arange(rows.start, rows.stop), out=keys[rows])

    in_parts(number, len(x), threads)
    passes = -(-2 * bits // _DIGIT_BITS)
    width, spare = -(-2 * bits // passes), np.empty_like(keys)
    for shift in range(position_bits, position_bits + 2 * bits, width):
        _sort_by_digit(keys, shift, np.zeros(1 << width, np.int64), spare)
        keys, spare = spare, keys
    keys &= (1 << position_bits) - 1
    return keys


@kernel
def _sort_by_digit(keys: Integers, shift: int, places: Integers, ordered: Integers) -> None:
    """One pass of a radix sort. `places` has a zero for each value of the digit."""
    mask, before = len(places) - 1, 0
    for key in keys:
        places[key >> shift & mask] += 1
    for digit in range(len(places)):
        places[digit], before = before, before + places[digit]
    for key in keys:
        ordered[places[key >> shift & mask]] = key
        places[key >> shift & mask] += 1


@kernel
def _centres(boxes: Floats, items: Integers, x: Floats, y: Floats) -> None:
    for at in range(len(items)):
        x[at] = boxes[items[at], 0] / 2 + boxes[items[at], 2] / 2
        y[at] = boxes[items[at], 1] / 2 + boxes[items[at], 3] / 2


def hilbert_keys(x: Floats, y: Floats, square: tuple[float, float, float], bits: int) -> Integers:
    """Return each point's distance along a curve over the square (west, south, side).

    Keys have 2 * `bits` bits. A point beyond the square counts as on its edge.
    """
    keys = np.empty(len(x), np.int64)
    _hilbert_keys(frozen(x), frozen(y), *square, bits, _CURVE_STEPS, keys)
    return keys


def _curve_steps() -> Integers:
    """Tabulate four levels of the curve: (turn, 4 bits of x, 4 of y) to (8 bits of key, turn).

    A turn's low bit swaps the axes, and its high bit reverses both.
    """
    turn, x, y = np.unravel_index(np.arange(1024), (4, 16, 16))
    key = np.zeros(1024, np.int64)
    for bit in (3, 2, 1, 0):
        u, v = ((axis >> bit & 1) ^ (turn >> 1) for axis in (x, y))
        east, north = np.where(turn & 1, v, u), np.where(turn & 1, u, v)
        key = key << 2 | (3 * east) ^ north
        # The southern quadrants hold the curve transposed, the south-east also reversed.
        turn = turn ^ np.where(north, 0, 1 + 2 * east)
    return (key << 2 | turn).astype(np.int16)


_CURVE_STEPS = _curve_steps()


@kernel
def _hilbert_keys(
    xs: Floats,
    ys: Floats,
    x0: float,
    y0: float,
    span: float,
    bits: int,
    steps: Integers,
    keys: Integers,
) -> None:
    rounds = (bits + 3) // 4
    last = (1 << 4 * rounds) - 1
    scale = last / max(span, 1e-290)
    for row in range(len(keys)):
        x = int(max(0.0, min(last, (xs[row] - x0) * scale)))
        y = int(max(0.0, min(last, (ys[row] - y0) * scale)))
        key = step = 0
        for shift in range(4 * rounds - 4, -1, -4):
            step = steps[(step & 3) << 8 | (x >> shift & 15) << 4 | (y >> shift & 15)] + 0
            key = key << 8 | step >> 2
        keys[row] = key >> 2 * (4 * rounds - bits)


@kernel
def search_rtree(
    index: RTree,
    boxes: Floats,
    rows: Integers,
    work: Integers,
    found_row: Integers,
    found_item: Integers,
) -> int:
    """List each (row, item) whose boxes meet, in the order of `rows`. Return how many, or OVERFLOW.

    Boxes are finite or empty. `work` is scratch of shape (2, len(found_row)).
    """
    groups, first_group = index.tree
    found, is_cached = 0, len(groups) < _CACHED_GROUPS
    # Each visit is a row in its high half, and a group of the level in its low one.
    visits, below = work[0], work[1]
    # Rows go down a level at a time, so that their cache misses overlap.
    for block in range(0, len(rows), _BLOCK):
        waiting = min(_BLOCK, len(rows) - block)
        for i in range(waiting):
            visits[i] = rows[block + i] << 32
        for level in range(len(first_group) - 2, -1, -1):
            passed, first, room = 0, first_group[level], len(found_row) - found - _FANOUT - 3
            for i in range(waiting):
                if not is_cached:
                    for side in range(4):
                        prefetch(groups[:, side], first + (visits[min(i + 8, waiting - 1)] & _LOW))
                row, group = visits[i] >> 32, visits[i] & _LOW
                met = boxes_meeting(groups, first + group, box_at(boxes, row))
                if passed > room:
                    return OVERFLOW
                first_child = row << 32 | group << _FANOUT_BITS
                # Three children a round, wanted or not, so that the branch is rarely mistaken.
                while True:
                    for _ in range(3):
                        below[passed] = first_child + trailing_zeros(met)
                        met, passed = met & (met - 1), passed + (met != 0)
                    if met == 0:
                        break
            waiting, visits, below = passed, below, visits
        for i in range(waiting):
            found_row[found + i], found_item[found + i] = (
                visits[i] >> 32,
                index.item[visits[i] & _LOW],
            )
        found += waiting
    return found
