"""Result rows from matched pairs. Every `how` is written here, once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Integers
from sparkgeo.batches import (
    BATCH_BYTES,
    Batches,
    assemble,
    bounded_slices,
    total_row_sizes,
    widest_row,
)
from sparkgeo.kernels.neighbours import Need
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Copies, Search

# A row that several tasks see cannot be settled by one. Its home task emits it under KEY, and
# each task in which it matched emits a row with the same KEY, MATCHED set and no values.
KEY, MATCHED = "key", "matched"

LoneRows = Literal["matched", "unmatched"] | None


class JoinType(NamedTuple):
    """Whether pairs are kept, and which rows of each side are kept alone."""

    pairs: bool
    probe: LoneRows
    indexed: LoneRows

    def swapped(self) -> "JoinType":
        return JoinType(self.pairs, self.indexed, self.probe)

    @property
    def need(self) -> Need:
        if self.pairs or (self.probe and self.indexed):
            return Need.ALL
        return Need.EACH_PROBE if self.probe else Need.EACH_INDEXED


# With the left side as the probe.
JOIN_TYPES = {
    "inner": JoinType(True, None, None),
    "left": JoinType(True, "unmatched", None),
    "right": JoinType(True, None, "unmatched"),
    "full": JoinType(True, "unmatched", "unmatched"),
    "semi": JoinType(False, "matched", None),
    "anti": JoinType(False, "unmatched", None),
}


def _positions(rows: Integers) -> pa.Array:
    return pa.array(rows, mask=rows < 0 if rows.min() < 0 else None)


class Values:
    """The columns of one side that the result holds. Row -1 stands for nulls."""

    def __init__(self, batch: pa.RecordBatch, names: tuple[str, ...], schema: pa.Schema) -> None:
        self.columns = {name: batch[name] for name in names if name in schema.names}
        self._count = len(batch)
        self.widest = widest_row(list(self.columns.values()))

    @cached_property
    def sizes(self) -> Integers:
        return np.append(total_row_sizes(list(self.columns.values()), self._count), 1)

    def take(self, rows: Integers) -> dict[str, pa.Array]:
        if len(rows) == self._count and np.array_equal(rows, np.arange(len(rows))):
            return self.columns  # as in every tag
        positions = _positions(rows)
        return {name: column.take(positions) for name, column in self.columns.items()}


@dataclass(frozen=True)
class JoinRows:
    keep: JoinType
    schema: pa.Schema
    # A column of the indexed rows' positions, for Spark to fetch their values by.
    position: str | None = None

    def __call__(self, search: Search, batches: Batches) -> Batches:
        keep, query = self.keep, search.query
        indexed = Values(search.rows, query.indexed.values, self.schema)
        indexed_matched = np.zeros(len(search.rows), bool)
        for batch in batches:
            for part, pairs in search.chunks(batch, keep.need):
                if keep.indexed:
                    indexed_matched[pairs.indexed] = True
                if keep.pairs or keep.probe:
                    probe = Values(part, query.probe.values, self.schema)
                    yield from self._probe_rows(search, part, probe, indexed, pairs)
        if keep.indexed:
            copies = search.indexed_copies
            settled = _settled(keep.indexed, indexed_matched, copies)
            yield from self._rows((indexed, np.flatnonzero(settled)))
            yield from self._unsettled(indexed, indexed_matched, copies)

    def _probe_rows(
        self, search: Search, batch: pa.RecordBatch, probe: Values, indexed: Values, pairs: Pairs
    ) -> Batches:
        """Yield a chunk's pairs and lone rows together, in the order of the probe rows."""
        rows, copies = len(batch), search.probe_copies(batch)
        if self.keep.probe:
            matched = np.zeros(rows, bool)
            matched[pairs.probe] = True
            alone = np.flatnonzero(_settled(self.keep.probe, matched, copies))
            lone_pairs = Pairs(alone, np.full(len(alone), -1))
            pairs = Pairs.concatenate([pairs, lone_pairs]) if self.keep.pairs else lone_pairs
            yield from self._unsettled(probe, matched, copies)
        pairs = pairs.in_order(rows)
        wanted = [name for name in search.query.overlaps if name in self.schema.names]
        more = search.overlaps.columns(wanted, batch, pairs) if wanted else {}
        yield from self._rows((probe, pairs.probe), (indexed, pairs.indexed), **more)

    def _unsettled(self, values: Values, matched: Flags, copies: Copies) -> Batches:
        if len(flagged := np.flatnonzero(copies.shared & matched)):
            flags = {KEY: copies.keys(flagged), MATCHED: pa.repeat(True, len(flagged))}
            yield assemble(self.schema, len(flagged), flags)
        if len(waiting := np.flatnonzero(copies.shared & copies.home)):
            yield from self._rows((values, waiting), **{KEY: copies.keys(waiting)})

    def _rows(self, *sides: tuple[Values, Integers], **more: pa.Array) -> Batches:
        if self.position and self.position in self.schema.names and sides[1:] and len(sides[1][1]):
            more[self.position] = _positions(sides[1][1].copy())
        return joined_batches(self.schema, *sides, **more)


def joined_batches(schema: pa.Schema, *sides: tuple[Values, Integers], **more: pa.Array) -> Batches:
    """Yield the given rows of each side beside each other, in bounded batches."""
    count = len(sides[0][1])
    parts = [slice(0, count)] if count else []
    most = count * sum(values.widest for values, _ in sides) + sum(a.nbytes for a in more.values())
    if most > BATCH_BYTES:
        sizes = sum(values.sizes[rows] for values, rows in sides)
        parts = list(bounded_slices(sizes + total_row_sizes(list(more.values()), count)))
    for part in parts:
        columns = {name: array[part] for name, array in more.items()}
        for values, rows in sides:
            columns |= values.take(rows[part])
        yield assemble(schema, part.stop - part.start, columns)


def _settled(wanted: LoneRows, matched: Flags, copies: Copies) -> Flags:
    return ~copies.shared & (matched if wanted == "matched" else ~matched)


def match_lists(search: Search, batch: pa.RecordBatch, need: Need = Need.ALL) -> Iterator[pa.Array]:
    """Yield, for each probe row in turn, the list of the indexed rows that it matches."""
    for part, pairs in search.chunks(batch, need):
        yield pa.ListArray.from_arrays(*pairs.by_probe(len(part)))


def some_match_lists(search: Search, batch: pa.RecordBatch) -> Iterator[pa.Array]:
    """As `match_lists`, for a caller that asks only whether each list is empty."""
    return match_lists(search, batch, Need.EACH_PROBE)
