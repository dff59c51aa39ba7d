"""Matching rows that each have very many matches, for callers that need only one of them."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.kernels.neighbours import Need
from sparkgeo.matching.matcher import PAIRS_PER_CHUNK, Chunk, Matcher
from sparkgeo.matching.pairs import Pairs

# Listing so many pairs costs about as much as reading or indexing a row again.
_PAIRS_PER_ROW = 200
_TIER_GROWTH = 8


class CrowdMatcher:
    """Lists all pairs until that proves wasteful, and then indexes only some of the rows.

    `matcher_of` indexes the rows at the given positions.
    """

    def __init__(
        self, matcher: Matcher, matcher_of: Callable[[Integers], Matcher], rows: int, need: Need
    ) -> None:
        self._matcher, self._matcher_of, self._need = matcher, matcher_of, need
        self._rows, self._matched = np.arange(rows), np.zeros(rows, bool)
        self._allowance = PAIRS_PER_CHUNK + _PAIRS_PER_ROW * rows
        self.invalid_rows = 0

    def match(self, column: pa.Array) -> Iterator[Chunk]:
        probes, done = self._matcher.read(column), 0
        self.invalid_rows += probes.invalid_rows if isinstance(probes, Layer) else 0
        while done < len(column):
            if self._allowance < 0 and self._need != Need.EACH_INDEXED:
                yield Chunk(
                    done, len(column), self._first_by_tiers(probes, np.arange(done, len(column)))
                )
                return
            if self._allowance < 0:
                self._drop_matched_rows()
            offset, rest = done, probes.take(np.arange(done, len(column))) if done else probes
            for start, stop, pairs in self._matcher.match_decoded(rest):
                if self._need == Need.EACH_INDEXED:
                    pairs = Pairs(pairs.probe, self._rows[pairs.indexed])
                    self._matched[pairs.indexed] = True
                done = offset + stop
                yield Chunk(offset + start, done, pairs)
                self._allowance += _PAIRS_PER_ROW * (stop - start) - len(pairs.probe)
                if self._allowance < 0:
                    break

    def _drop_matched_rows(self) -> None:
        self._rows = np.flatnonzero(~self._matched)
        self._matcher = self._matcher_of(self._rows)
        self._allowance = PAIRS_PER_CHUNK + _PAIRS_PER_ROW * len(self._rows)

    @cached_property
    def _tiers(self) -> list[tuple[Integers, Matcher]]:
        """In random order, the first tier that holds any of a row's matches holds only a few."""
        rows = self._rows
        rows = rows if self._need == Need.FIRST else np.random.default_rng(0).permutation(rows)
        cuts = _TIER_GROWTH ** np.arange(1, 11)
        return [(tier, self._matcher_of(tier)) for tier in np.split(rows, cuts[cuts < len(rows)])]

    def _first_by_tiers(self, probes: Points | Layer, chosen: Integers) -> Pairs:
        firsts = np.full(len(chosen), -1)
        for rows, matcher in self._tiers:
            waiting = np.flatnonzero(firsts < 0)
            for start, stop, pairs in matcher.match_decoded(probes.take(chosen[waiting])):
                found = pairs.first_only(stop - start)
                firsts[waiting[start + found.probe]] = rows[found.indexed]
        return Pairs(np.arange(len(chosen)), firsts).keep(firsts >= 0)
