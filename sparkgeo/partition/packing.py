"""From a sample of both sides to QR cells, and from cells to partitions of equal work."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.partition.routing import CellMap

# A task holds its indexed rows, with an index of two to three times their size, and streams the
# rest. A byte to index also takes about twice as long as a byte to stream.
INDEXED_BYTES_PER_TASK = 96 << 20
PROBE_BYTES_PER_TASK = 192 << 20
_CELLS_PER_PARTITION = 16
_DEEPEST = 30
_FARTHEST = 1e100


class Sample(NamedTuple):
    """Where sampled rows lie, and how many bytes of the side each stands for."""

    x: Floats
    y: Floats
    bytes: Floats


class _Cell(NamedTuple):
    box: tuple[float, float, float, float]
    members: Integers


def partition_count(probe_bytes: int, indexed_bytes: int, cores: int) -> int:
    tasks = probe_bytes / PROBE_BYTES_PER_TASK + indexed_bytes / INDEXED_BYTES_PER_TASK
    return cores * max(math.ceil(tasks / cores), 1)


def map_cells(
    probe: Sample, indexed: Sample, partitions: int, copy_probe_rows: bool, compact: bool = False
) -> CellMap:
    """Split dense cells, salt those that cannot be split, and pack them all along a Z curve.

    If `compact`, each partition is one stretch of the curve.
    """
    x, y = (np.concatenate(axis) for axis in zip(probe[:2], indexed[:2], strict=True))
    work = np.concatenate(
        [probe.bytes / PROBE_BYTES_PER_TASK, indexed.bytes / INDEXED_BYTES_PER_TASK]
    )
    usable = np.flatnonzero((np.abs(x) < _FARTHEST) & (np.abs(y) < _FARTHEST))
    share = work[usable].sum() / partitions / _CELLS_PER_PARTITION
    # Salting cannot divide one giant row.
    work = np.minimum(work, share)
    root = _Cell(_root_square(x[usable], y[usable]), usable)
    cells = list(_split(root, x, y, work, share, 0))

    totals = np.array([work[cell.members].sum() for cell in cells])
    probe_work = np.array([work[cell.members[cell.members < len(probe.x)]].sum() for cell in cells])
    slots = np.maximum(totals // max(2 * share, 1e-300), 1).astype(np.int64)
    # What a row costs depends on its surroundings, so each partition gets a share of each kind of
    # cell: those of mostly one side, those of mostly the other, the mixed and the salted.
    usual = probe_work.sum() / max(totals.sum(), 1e-300)
    kinds = np.digitize(probe_work / np.maximum(totals, 1e-300), [usual / 2, (1 + usual) / 2])
    kinds = np.where(slots > 1, -1, kinds) * (not compact)
    # An empty cell stays with the one before it.
    kinds = kinds[np.maximum.accumulate(np.where(totals > 0, np.arange(len(cells)), 0))]
    done = _progress(np.repeat(totals / slots, slots), np.repeat(kinds, slots))
    return CellMap(
        boxes=np.array([cell.box for cell in cells]),
        first_slot=np.concatenate([[0], np.cumsum(slots)]),
        partition=np.minimum(done * partitions, partitions - 1).astype(np.int64),
        spreads_probe=(2 * probe_work >= totals) | (slots == 1) | (not copy_probe_rows),
        partitions=partitions,
    )


def _progress(work: Floats, kinds: Integers) -> Floats:
    """Return how far along the work of its kind each slot lies, from 0 to 1."""
    done = np.zeros(len(work))
    for kind in np.unique(kinds):
        shares = work[kinds == kind]
        done[kinds == kind] = (np.cumsum(shares) - shares / 2) / max(shares.sum(), 1e-300)
    return done


def _root_square(x: Floats, y: Floats) -> tuple[float, float, float, float]:
    """Return two by two QR cells, of a power-of-two size, that hold all the points."""
    if not len(x):
        return 0.0, 0.0, 1.0, 1.0
    smallest = max(np.abs(x).max(), np.abs(y).max(), 1e-9) * 2.0**-16
    size = 2.0 ** math.ceil(math.log2(max(np.ptp(x), np.ptp(y), smallest)))
    west, south = math.floor(x.min() / size) * size, math.floor(y.min() / size) * size
    return west, south, west + 2 * size, south + 2 * size


def _split(
    cell: _Cell, x: Floats, y: Floats, work: Floats, most: float, depth: int
) -> Iterator[_Cell]:
    (west, south, east, north), members = cell
    if (
        work[members].sum() <= most
        or depth == _DEEPEST
        or not (np.ptp(x[members]) or np.ptp(y[members]))
    ):
        yield cell
        return
    xs, ys = (west, (west + east) / 2, east), (south, (south + north) / 2, north)
    quarter = (x[members] > xs[1]) + 2 * (y[members] > ys[1])
    for number in range(4):
        row, column = divmod(number, 2)
        box = xs[column], ys[row], xs[column + 1], ys[row + 1]
        yield from _split(_Cell(box, members[quarter == number]), x, y, work, most, depth + 1)
