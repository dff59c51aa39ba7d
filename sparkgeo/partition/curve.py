"""An order of rows by group and along a Hilbert curve, cut into steps of equal size."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.geometry.layer import Layer, Points, box_sides
from sparkgeo.kernels.box_tree import MOST_CURVE_BITS, hilbert_keys

STEPS_PER_TASK = 32

_KEY_BITS = 2 * MOST_CURVE_BITS
LAST_KEY = (1 << _KEY_BITS) - 1


class Curve(NamedTuple):
    """A row's key is its place along the curve; its rank puts its group's before that."""

    square: tuple[float, float, float]
    sampled_groups: Integers

    def keys(self, x: Floats, y: Floats) -> Integers:
        """Rows that have no place come last."""
        keys = hilbert_keys(x, y, self.square, MOST_CURVE_BITS)
        keys[np.isnan(x)] = LAST_KEY
        return keys

    def keys_of(self, geometries: Points | Layer) -> Integers:
        west, south, east, north = box_sides(geometries)
        if isinstance(geometries, Points):
            return self.keys(west, south)
        return self.keys(west / 2 + east / 2, south / 2 + north / 2)

    def ranks(self, keys: Integers | int, groups: Integers) -> Integers:
        dropped = max(len(self.sampled_groups).bit_length() + _KEY_BITS - 63, 0)
        return (
            np.searchsorted(self.sampled_groups, groups) << (_KEY_BITS - dropped) | keys >> dropped
        )


class Steps(NamedTuple):
    """`cuts` are the ranks between steps. A rank that is a cut may go to either side of it."""

    curve: Curve
    cuts: Integers

    @property
    def tasks(self) -> int:
        return (len(self.cuts) + 1) // STEPS_PER_TASK

    @property
    def has_piles(self) -> bool:
        return bool((np.diff(self.cuts) == 0).any())

    def first(self, ranks: Integers) -> Integers:
        return np.searchsorted(self.cuts, ranks)

    def last(self, ranks: Integers) -> Integers:
        return np.searchsorted(self.cuts, ranks, side="right")

    def task_of(self, ranks: Integers, salts: Integers) -> Integers:
        if not self.has_piles:
            return np.searchsorted(self.cuts[STEPS_PER_TASK - 1 :: STEPS_PER_TASK], ranks)
        first = self.first(ranks)
        return (first + salts % (self.last(ranks) - first + 1)) // STEPS_PER_TASK
