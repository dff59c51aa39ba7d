"""Lists of matched (probe row, indexed row) pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.box_tree import BoxTree, search_runs
from sparkgeo.kernels.pairs import group_pairs


class Pairs(NamedTuple):
    probe: Integers
    indexed: Integers

    @classmethod
    def empty(cls, capacity: int = 0) -> "Pairs":
        return cls(np.empty(capacity, np.int64), np.empty(capacity, np.int64))

    @classmethod
    def all_to(cls, rows: Integers, indexed: int) -> "Pairs":
        return cls(rows, np.full(len(rows), indexed))

    @classmethod
    def concatenate(cls, parts: Sequence["Pairs"]) -> "Pairs":
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(cls.empty(), *parts, strict=True)))

    def keep(self, which: Flags | slice) -> "Pairs":
        # Positions are found once; a mask would be scanned, branching, for each array.
        chosen = which if isinstance(which, slice) else np.flatnonzero(which)
        return Pairs(self.probe[chosen], self.indexed[chosen])

    def of_rows(self, rows: Integers) -> "Pairs":
        """Renumber pairs that were found for a selection of the probe rows."""
        return Pairs(rows[self.probe], self.indexed.copy())

    def by_probe(self, rows: int) -> tuple[Integers, Integers]:
        """Return offsets and values: probe row i matched `values[offsets[i] : offsets[i + 1]]`."""
        offsets, values = np.zeros(rows + 2, np.int32), np.empty(len(self.probe), np.int32)
        group_pairs(self.probe, self.indexed, offsets, values)
        return offsets[:-1], values

    def sorted(self, rows: int) -> "Pairs":
        offsets, values = self.by_probe(rows)
        return Pairs(np.repeat(np.arange(rows), np.diff(offsets)), values.astype(np.int64))

    def in_order(self, rows: int) -> "Pairs":
        """As `sorted`, for pairs that often are already."""
        return self if (self.probe[1:] >= self.probe[:-1]).all() else self.sorted(rows)

    def distinct(self, indexed_rows: int) -> "Pairs":
        """Return each pair once, in order."""
        codes = np.sort(self.probe * indexed_rows + self.indexed)
        return Pairs(*np.divmod(codes[np.diff(codes, prepend=-1) > 0], indexed_rows))

    def first_only(self, rows: int) -> "Pairs":
        """Keep the lowest indexed row of each probe row."""
        none = np.iinfo(np.int64).max
        lowest = np.full(rows, none)
        np.minimum.at(lowest, self.probe, self.indexed)
        matched = np.flatnonzero(lowest != none)
        return Pairs(matched, lowest[matched])


def expand(offsets: Integers, values: Integers, lists: Integers) -> Pairs:
    """Pair each position in `lists` with every value of the list that it names."""
    lengths = np.diff(offsets)[lists]
    positions = np.repeat(np.arange(len(lists)), lengths)
    shift = offsets[lists] - (np.cumsum(lengths) - lengths)
    return Pairs(positions, values[np.arange(len(positions)) + shift[positions]].astype(np.int64))


def runs_met(tree: BoxTree, boxes: Floats, firsts: Integers, stops: Integers, run: int) -> Pairs:
    """Pair each box with each run of so many leaves in which it meets one of its own range."""
    found = Pairs.empty(2 * len(boxes))
    while (count := search_runs(tree, boxes, firsts, stops, run, *found)) > len(found.probe):
        found = Pairs.empty(count)
    return found.keep(slice(count))
