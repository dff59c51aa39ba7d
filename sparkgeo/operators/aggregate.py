"""Partial aggregates by indexed row, which Spark then merges."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.batches import (
    Batches,
    assemble,
    bounded_batches,
    bounded_slices,
    total_row_sizes,
)
from sparkgeo.kernels.pairs import count_by_group
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Copies, Search
from sparkgeo.operators.grouping import codes_of
from sparkgeo.operators.join import KEY
from sparkgeo.operators.totals import Totals

COUNT = "count"


def state_name(column: str, state: str) -> str:
    return f"{column}_{state}"


@dataclass(frozen=True)
class AggregateRows:
    """Emits KEY, the `by` columns, COUNT, and the states of each measured column.

    With `raw` columns, whose functions only Spark can compute, it emits a row for every pair.
    Indexed rows whose home is this task follow, with their KEY and values and no COUNT.
    """

    by: tuple[str, ...]
    measures: Mapping[str, tuple[pa.DataType, tuple[str, ...]]]
    raw: tuple[str, ...]
    schema: pa.Schema

    def __call__(self, search: Search, batches: Batches) -> Batches:
        copies = search.indexed_copies
        chunks = (chunk for batch in batches for chunk in search.chunks(batch))
        if search.repeated_indexed.any():
            chunks = ((part, p.keep(~search.repeated_indexed[p.indexed])) for part, p in chunks)
        if self.by or self.raw:
            for part, pairs in chunks:
                weights = search.query.overlaps and search.overlaps.columns(
                    search.query.overlaps, part, pairs
                )
                yield from self._by_chunk(part, pairs, copies, weights or {})
        else:
            counts, totals = self._start(len(search.rows))
            for part, pairs in chunks:
                self._add(counts, totals, pairs.indexed, pairs.probe, part)
            met = np.flatnonzero(counts)
            yield assemble(
                self.schema, len(met), {KEY: copies.keys(met), **_states(counts, totals, met)}
            )
        if len(at_home := np.flatnonzero(copies.home)):
            zones = search.rows.select(search.query.indexed.values).append_column(
                KEY, copies.keys(np.arange(len(search.rows)))
            )
            for part in bounded_batches(zones.take(at_home)):
                yield assemble(
                    self.schema, len(part), dict(zip(part.schema.names, part.columns, strict=True))
                )

    def _by_chunk(
        self, batch: pa.RecordBatch, pairs: Pairs, copies: Copies, weights: dict[str, pa.Array]
    ) -> Batches:
        groups = np.arange(len(pairs.probe)) if self.raw else self._groups(batch, pairs)
        members = np.empty(groups.max(initial=-1) + 1, np.int64)
        members[groups] = np.arange(len(groups))
        counts, totals = self._start(len(members))
        self._add(counts, totals, groups, pairs.probe, batch)
        carried = {name: batch[name] for name in (*self.by, *self.raw)}
        sizes = total_row_sizes(list(carried.values()), len(batch))
        for part in bounded_slices(sizes[pairs.probe[members]]):
            chosen = members[part]
            columns = {name: column.take(pairs.probe[chosen]) for name, column in carried.items()}
            columns |= {name: column.take(chosen) for name, column in weights.items()}
            columns |= _states(counts, totals, np.arange(part.start, part.stop))
            yield assemble(
                self.schema, len(chosen), {KEY: copies.keys(pairs.indexed[chosen]), **columns}
            )

    def _groups(self, batch: pa.RecordBatch, pairs: Pairs) -> Integers:
        """Number the distinct combinations of indexed row and `by` values."""
        groups = pairs.indexed
        for name in self.by:
            groups = codes_of(pa.array(groups * len(batch) + codes_of(batch[name])[pairs.probe]))
        return groups

    def _start(self, groups: int) -> tuple[Integers, dict[str, Totals]]:
        totals = {name: Totals(*measure, groups) for name, measure in self.measures.items()}
        return np.zeros(groups, np.int64), totals

    @staticmethod
    def _add(
        counts: Integers,
        totals: dict[str, Totals],
        groups: Integers,
        rows: Integers,
        batch: pa.RecordBatch,
    ) -> None:
        count_by_group(groups, counts)
        for name, total in totals.items():
            total.add(groups, rows, batch[name])


def _states(counts: Integers, totals: dict[str, Totals], groups: Integers) -> dict[str, pa.Array]:
    columns = {COUNT: pa.array(counts[groups])}
    for name, total in totals.items():
        columns |= {state_name(name, state): array for state, array in total.result(groups).items()}
    return columns
