"""Boxes with a third axis for a range, such as a time, in groups of equal keys."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.box_tree import BoxTree, hilbert_order, tree_over
from sparkgeo.kernels.intrinsics import stack_floats, stack_integers
from sparkgeo.kernels.jit import kernel
from sparkgeo.kernels.solids import box3_at
from sparkgeo.kernels.walk import DONE, WALK_FLOATS, WALK_INTEGERS, next_near, start_walk

# Stands for an open end, and leaves differences finite.
ENDLESS = 1e300
_CLASSES = 16


class SpanTree(NamedTuple):
    """Leaf i is a box of `item[i]`. Group g has the leaves from `first_leaf[g]`."""

    tree: BoxTree
    item: Integers
    first_leaf: Integers


def with_spans(boxes: Floats, low: Floats, high: Floats) -> Floats:
    return np.column_stack([boxes[:, :2], low, boxes[:, 2:], high])


def build_span_tree(
    boxes: Floats, owners: Integers, groups: Integers, count: int, query_size: tuple[float, float]
) -> SpanTree:
    """`query_size` is about how wide a query is in space and on the third axis."""
    order = hilbert_order(boxes[:, [0, 1, 3, 4]], np.arange(len(boxes)))
    slabs, slab_count = _slabs(boxes, len(boxes) / max(count, 1), query_size)
    keys = (groups * slab_count + slabs)[order]
    order = order[np.argsort(keys.astype(np.min_scalar_type(count * slab_count)), kind="stable")]
    first_leaf = np.searchsorted(groups[order], np.arange(count + 1))
    return SpanTree(tree_over(boxes, order), owners[order].astype(np.int32), first_leaf)


def _slabs(
    boxes: Floats, group_size: float, query_size: tuple[float, float]
) -> tuple[Integers, int]:
    """Cut the third axis so that a node is about as many queries long as it is wide.

    Long ranges would stretch every node, so they get fewer and longer slabs of their own.
    """
    low, high = boxes[:, 2], boxes[:, 5]
    places = np.where(np.abs(low) < ENDLESS, low, high)
    step = len(boxes) // 20_000 + 1
    some = boxes[::step][np.abs(places[::step]) < ENDLESS]
    if len(some) < 2:
        return np.zeros(len(boxes), np.int64), 1
    sample = np.sort(places[::step][np.abs(places[::step]) < ENDLESS])
    spreads = np.subtract(*np.quantile(np.column_stack([some[:, :2], sample]), [0.9, 0.1], axis=0))
    sizes = np.median(some[:, 3:] - some[:, :3], axis=0).clip(0) + np.array(query_size)[[0, 0, 1]]
    across = (spreads / np.maximum(sizes, 1e-290)).clip(1, group_size + 1)
    count = min((group_size * across[2] ** 2 / (across[0] * across[1])) ** (1 / 3), group_size / 8)
    count = int(max(min(count, 4000), 1))
    cuts = sample[np.arange(1, count) * len(sample) // count]
    first, last = np.searchsorted(cuts, low), np.searchsorted(cuts, high)
    classes = np.log2(np.abs(last - first) + 1).astype(np.int64).clip(0, _CLASSES - 1)
    is_open = (np.abs(low) >= ENDLESS) | (np.abs(high) >= ENDLESS)
    return classes * count + (
        np.where(np.abs(low) < ENDLESS, first, last) >> classes * ~is_open
    ), _CLASSES * count


@kernel
def search_spans(
    index: SpanTree,
    boxes: Floats,
    rows: Integers,
    groups: Integers,
    start: int,
    wanted: int,
    found_row: Integers,
    found_item: Integers,
) -> tuple[int, int]:
    """List the items of each box's group that it meets, from box `start` until `wanted` are found.

    Return the next box and the count. `rows` are in order, and a row's boxes are never parted.
    """
    state, gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    at, count = start, 0
    while at < len(rows) and (count < wanted or rows[at] == rows[at - 1]):
        first, stop = index.first_leaf[groups[at]], index.first_leaf[groups[at] + 1]
        if first < stop:
            box = box3_at(boxes, at)
            start_walk(index.tree, first, stop, box, 0.0, state, gaps)
            leaf = next_near(index.tree, box, 0.0, state, gaps)
            while leaf != DONE:
                found_row[count], found_item[count], count = rows[at], index.item[leaf], count + 1
                leaf = next_near(index.tree, box, 0.0, state, gaps)
        at += 1
    return at, count
