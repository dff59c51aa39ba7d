"""Lists of neighbours in order of probe row: cutting, ranking and merging them."""

from collections.abc import Iterator

import numpy as np

from sparkgeo.arrays import Integers
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.longitudes import wrap_points
from sparkgeo.kernels.neighbours import Neighbours

# Consecutive runs of probe rows, each with neighbours whose rows count from the run's start.
Chunks = Iterator[tuple[slice, Neighbours]]


def taken(found: Neighbours, which: Integers | slice) -> Neighbours:
    return Neighbours._make(array[which] for array in found)


def ranks(found: Neighbours, ties_share: bool) -> Integers:
    """Number each probe row's neighbours from 1."""
    places, new_row = (
        np.arange(len(found.probe), dtype=np.int32),
        np.diff(found.probe, prepend=-1) > 0,
    )
    if new_row.all():
        return np.ones_like(places)
    firsts = np.maximum.accumulate(places * new_row)
    if ties_share:
        places = np.maximum.accumulate(
            places * (new_row | (np.diff(found.distance, prepend=-1) != 0))
        )
    return places - firsts + 1


def merged(searches: list[Chunks], k: int, all_ties: bool, turn: float) -> Chunks:
    """Merge searches for the same rows at other longitudes. A pair keeps its least distance."""
    if len(searches) == 1:
        yield from searches[0]
        return
    heads, start = [next(each, None) for each in searches], 0
    while runs := list(filter(None, heads)):
        stop, parts = min(rows.stop for rows, _ in runs), []
        for rows, found in runs:
            part = taken(found, slice(*np.searchsorted(found.probe + rows.start, [start, stop])))
            parts.append(part._replace(probe=part.probe + rows.start - start))
        found = Neighbours._make(map(np.concatenate, zip(*parts, strict=True)))
        found = taken(found, np.lexsort([found.distance, found.indexed, found.probe]))
        is_new = np.diff(found.probe, prepend=-1) | np.diff(found.indexed, prepend=-1)
        found = taken(found, np.flatnonzero(is_new))
        if k:
            found = taken(found, np.lexsort([found.distance, found.probe]))
            found = taken(found, np.flatnonzero(ranks(found, all_ties) <= k))
            found = found._replace(x=wrap_points(Points(found.x, found.y), turn).x)
        yield slice(start, stop), found
        heads = [
            next(each, None) if head[0].stop == stop else head
            for each, head in zip(searches, runs, strict=True)
        ]
        start = stop
