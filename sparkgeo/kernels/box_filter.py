"""A bit for each cell of a wrapping grid, set where any box touches it. A word is 8 by 8 cells."""

import math

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import helper, kernel

_FARTHEST_CELL = 2.0**52
_AHEAD = 16


@helper
def _word(side_bits: int, column: int, row: int) -> int:
    mask = (1 << side_bits) - 1
    return (row >> 3 & mask) << side_bits | (column >> 3 & mask)


@helper
def _cell(value: float, scale: float) -> int:
    """Far places share a cell, and NaN takes any."""
    return math.floor(max(-_FARTHEST_CELL, min(_FARTHEST_CELL, value * scale)))


@kernel
def set_boxes(boxes: Floats, scale: float, side_bits: int, words: Integers, most: int) -> int:
    """Return how many of `most` writes are left. If they are too few, return -1 and stop."""
    for at in range(len(boxes)):
        west, south = _cell(boxes[at, 0], scale), _cell(boxes[at, 1], scale)
        east, north = _cell(boxes[at, 2], scale), _cell(boxes[at, 3], scale)
        if ((east >> 3) - (west >> 3) + 1.0) * (north - south + 1.0) > most:
            return -1
        for row in range(south, north + 1):
            for first in range(west & ~7, east + 1, 8):
                run = (2 << min(east - first, 7)) - (1 << max(west - first, 0))
                words[_word(side_bits, first, row)] |= run << 8 * (row & 7)
                most -= 1
    return most


@kernel
def mark_set(
    xs: Floats, ys: Floats, scale: float, side_bits: int, words: Integers, is_set: Flags
) -> None:
    for at in range(len(is_set)):
        soon = min(at + _AHEAD, len(xs) - 1)
        prefetch(words, _word(side_bits, _cell(xs[soon], scale), _cell(ys[soon], scale)))
        column, row = _cell(xs[at], scale), _cell(ys[at], scale)
        is_set[at] = words[_word(side_bits, column, row)] >> (8 * (row & 7) + (column & 7)) & 1
