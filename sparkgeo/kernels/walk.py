"""Visiting the leaves of a tree in space, best branch first, under a limit that may shrink."""

from typing import Any

from sparkgeo.arrays import Integers
from sparkgeo.kernels.box_tree import BoxTree
from sparkgeo.kernels.intrinsics import boxes_near, trailing_zeros
from sparkgeo.kernels.jit import helper

Box3 = tuple[float, float, float, float, float, float]

DONE = -1
# A walk's integers are these four, then each level's group and the bits of its waiting children.
_LEVEL, _TOP, _FIRST, _LAST, _LEVELS = range(5)
_MOST_LEVELS = 12
WALK_INTEGERS, WALK_FLOATS = _LEVELS + 2 * _MOST_LEVELS, 8 * _MOST_LEVELS


@helper
def start_walk(
    tree: BoxTree, first: int, stop: int, box: Box3, limit: float, state: Any, gaps: Any
) -> None:
    """Begin a walk over the leaves from `first` up to `stop`, of which there must be some."""
    level = 0
    while first >> 3 * (level + 1) != (stop - 1) >> 3 * (level + 1):
        level += 1
    state[_LEVEL], state[_TOP], state[_FIRST], state[_LAST] = level, level, first, stop - 1
    _enter(tree, level, first >> 3 * (level + 1), box, limit * limit, state, gaps)


@helper
def next_near(tree: BoxTree, box: Box3, limit: float, state: Any, gaps: Any) -> int:
    """Return another leaf whose box is within `limit` of this one, or DONE."""
    level, limit = state[_LEVEL], limit * limit
    while level <= state[_TOP]:
        waiting = others = state[_LEVELS + 2 * level + 1]
        lane, least = DONE, limit
        while others:
            other = trailing_zeros(others)
            nearer = gaps[8 * level + other] <= least
            lane, least = other if nearer else lane, gaps[8 * level + other] if nearer else least
            others &= others - 1
        if lane == DONE:
            level += 1
            continue
        state[_LEVELS + 2 * level + 1] = waiting & ~(1 << lane)
        node: int = 8 * state[_LEVELS + 2 * level] + lane
        if level == 0:
            state[_LEVEL] = 0
            return node
        level -= 1
        _enter(tree, level, node, box, limit, state, gaps)
    return DONE


@helper
def next_lowest(
    tree: BoxTree, lowest: Integers, below: int, box: Box3, limit: float, state: Any, gaps: Any
) -> int:
    """As `next_near` with a fixed limit, but go by the boxes' `lowest`, if it is under `below`."""
    level = state[_LEVEL]
    while level <= state[_TOP]:
        waiting = others = state[_LEVELS + 2 * level + 1]
        group, lane, least = state[_LEVELS + 2 * level], DONE, below
        while others:
            other = trailing_zeros(others)
            item = lowest[tree.first_group[level] + group, other]
            lane, least = other if item < least else lane, min(item, least)
            others &= others - 1
        if lane == DONE:
            level += 1
            continue
        state[_LEVELS + 2 * level + 1] = waiting & ~(1 << lane)
        node: int = 8 * group + lane
        if level == 0:
            state[_LEVEL] = 0
            return node
        level -= 1
        _enter(tree, level, node, box, limit * limit, state, gaps)
    return DONE


@helper
def _enter(
    tree: BoxTree, level: int, group: int, box: Box3, limit: float, state: Any, gaps: Any
) -> None:
    near = boxes_near(tree.groups, tree.first_group[level] + group, box, limit, gaps, 8 * level)
    low, high = (state[_FIRST] >> 3 * level) - 8 * group, (state[_LAST] >> 3 * level) - 8 * group
    state[_LEVELS + 2 * level] = group
    state[_LEVELS + 2 * level + 1] = near & (0xFF << max(low, 0)) & (0xFF >> (7 - min(high, 7)))
