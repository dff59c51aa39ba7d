"""Points within a set distance of other points, by one look into a grid of their discs."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.box_grid import BoxGrid, build_box_grid, cell_ahead, cell_at
from sparkgeo.kernels.distance import places_apart
from sparkgeo.kernels.ellipsoid import Earth, in_space, longest_chord
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import kernel
from sparkgeo.kernels.space import dot, minus, vector_at

# With three cells across a disc, over 40% of those listed match, and each is listed 16 times.
_CELLS_ACROSS = 3
_MOST_ENTRIES = 4_000_000


class DiscGrid(NamedTuple):
    """For each entry of `cells`, a row of its disc's centre in space, a squared chord that surely
    matches, and one beyond which none does."""

    cells: BoxGrid
    entries: Floats


def build_disc_grid(
    boxes: Floats, owners: Integers, centres: Floats, radii: Floats, on_ground: bool
) -> DiscGrid | None:
    """`boxes` cover the discs `owners`. Return None if the discs are too many or too unequal."""
    if (cells := build_box_grid(boxes, owners, _CELLS_ACROSS, _MOST_ENTRIES)) is None:
        return None
    entries = np.empty((len(cells.item), 5))
    _fill_entries(centres, radii, cells.item, on_ground, entries)
    return DiscGrid(cells, entries)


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
    row, count, tested, (cells, entries) = start, 0, 0, grid
    while row < len(xs) and count < wanted and tested < 4 * wanted:
        prefetch(cells.first, cell_ahead(cells, xs, ys, row, 8))
        prefetch(entries, cells.first[cell_ahead(cells, xs, ys, row, 4)])
        x, y = xs[row], ys[row]
        cell = cell_at(cells, x, y)
        first, stop = cells.first[cell], cells.first[cell + 1]
        if first < stop:
            p = in_space(x, y) if earth[0] else (x, y, 0.0)
            for entry in range(first, stop):
                q, disc = vector_at(entries, entry), cells.item[entry]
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
