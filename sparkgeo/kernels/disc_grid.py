"""Points within a set distance of other points, by one look into a grid.

Each disc is listed in every cell that its box touches. The grid wraps round, so it covers any
extent at a fixed size, and far discs that share a cell only fail the test.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.distance import places_apart
from sparkgeo.kernels.ellipsoid import Earth, in_space, longest_chord
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.space import dot, minus, vector_at

# With three cells across a disc, over 40% of those listed match, and each is listed 16 times.
_CELLS_ACROSS = 3
_MOST_ENTRIES, _MOST_SIDE_BITS = 4_000_000, 10
_FARTHEST_CELL = 2.0**52


class DiscGrid(NamedTuple):
    """Cell c lists the entries from `first[c]`. An entry is a disc's number and a row of its
    centre in space, a squared chord that surely matches, and one beyond which none does."""

    scale: tuple[float, float]
    bits: int
    first: Integers
    discs: Integers
    entries: Floats


def build_disc_grid(
    boxes: Floats, owners: Integers, centres: Floats, radii: Floats, on_ground: bool
) -> DiscGrid | None:
    """`boxes` cover the discs `owners`. Return None if the discs are too many or too unequal."""
    if not 0 < len(boxes) * _CELLS_ACROSS**2 < _MOST_ENTRIES:
        return None
    with np.errstate(all="ignore"):
        scale = _CELLS_ACROSS / np.median(boxes[:, 2:] - boxes[:, :2], axis=0)
        corners = np.floor(boxes * np.tile(scale, 2))
        spans = corners[:, 2:] - corners[:, :2] + 1
        if not (
            np.abs(corners).max() < _FARTHEST_CELL and spans.prod(axis=1).sum() < _MOST_ENTRIES
        ):
            return None
    low, spans = corners[:, :2].astype(np.int64), spans.astype(np.int64)
    counts = spans.prod(axis=1)
    bits = min(int(counts.sum()).bit_length() // 2 + 1, _MOST_SIDE_BITS)
    box = np.repeat(np.arange(len(boxes)), counts)
    up, across = np.divmod(np.arange(len(box)) - (np.cumsum(counts) - counts)[box], spans[box, 0])
    mask = (1 << bits) - 1
    cells = (low[box, 1] + up & mask) << bits | (low[box, 0] + across & mask)
    cells, discs = np.divmod(np.unique(cells * len(radii) + owners[box]), len(radii))
    first = np.searchsorted(cells, np.arange((1 << 2 * bits) + 1)).astype(np.int32)
    entries = np.empty((len(discs), 5))
    _fill_entries(centres, radii, discs, on_ground, entries)
    return DiscGrid(
        (float(scale[0]), float(scale[1])), bits, first, discs.astype(np.int32), entries
    )


@kernel
def _fill_entries(
    centres: Floats, radii: Floats, discs: Integers, on_ground: bool, entries: Floats
) -> None:
    for entry in range(len(discs)):
        radius = radii[discs[entry]]
        sure, most = radius * (1 - 2.0**-40), radius * (1 + 2.0**-40)
        if on_ground:
            sure, most = radius * (1 - (radius / 3e7) ** 2) - 1e-3, longest_chord(radius)
        entries[entry, 0], entries[entry, 1], entries[entry, 2] = vector_at(centres, discs[entry])
        entries[entry, 3], entries[entry, 4] = sure * abs(sure), most * most


@helper
def _cell(grid: DiscGrid, x: float, y: float) -> int:
    column, row, mask = x * grid.scale[0], y * grid.scale[1], (1 << grid.bits) - 1
    placed = (abs(column) < _FARTHEST_CELL) & (abs(row) < _FARTHEST_CELL)
    column, row = (column, row) if placed else (0.0, 0.0)
    return (math.floor(row) & mask) << grid.bits | (math.floor(column) & mask)


@kernel
def find_discs(
    earth: Earth,
    grid: DiscGrid,
    centres: Floats,
    radii: Floats,
    xs: Floats,
    ys: Floats,
    start: int,
    wanted: int,
    found_point: Integers,
    found_disc: Integers,
) -> tuple[int, int, int]:
    """As `find_neighbours` with no k. `centres` are the discs' x and y.

    It also returns after many tests that found little, so that the caller can turn to a tree.
    """
    row, count, tested, entries, last = start, 0, 0, grid.entries, len(xs) - 1
    while row <= last and count < wanted and tested < 4 * wanted:
        prefetch(grid.first, _cell(grid, xs[min(row + 8, last)], ys[min(row + 8, last)]))
        prefetch(entries, grid.first[_cell(grid, xs[min(row + 4, last)], ys[min(row + 4, last)])])
        x, y = xs[row], ys[row]
        cell = _cell(grid, x, y)
        first, stop = grid.first[cell], grid.first[cell + 1]
        if first < stop:
            p = in_space(x, y) if earth[0] else (x, y, 0.0)
            for entry in range(first, stop):
                q, disc = vector_at(entries, entry), grid.discs[entry]
                chord2 = dot(minus(p, q), minus(p, q))
                matches = chord2 <= entries[entry, 3]
                if matches != (chord2 <= entries[entry, 4]):
                    ends = x, y, centres[disc, 0], centres[disc, 1]
                    matches = places_apart(earth, ends, p, q, radii[disc]) <= radii[disc]
                found_point[count], found_disc[count] = row - start, disc
                count += matches
            tested += stop - first
        row += 1
    return row, count, tested
