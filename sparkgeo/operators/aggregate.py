"""Partial aggregates by indexed row, which Spark then merges."""

from collections.abc import Iterator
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
from sparkgeo.matching.groups import codes_of, numbered
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Copies, Search
from sparkgeo.operators.join import KEY
from sparkgeo.operators.totals import GroupTotals, Measures


@dataclass(frozen=True)
class AggregateRows:
    """Emits KEY, the `by` columns, COUNT, and the states of each measured column.

    With `raw` columns, whose functions only Spark can compute, it emits a row for every pair.
    Indexed rows whose home is this task follow, with their KEY and values and no COUNT.
    """

    by: tuple[str, ...]
    measures: Measures
    raw: tuple[str, ...]
    schema: pa.Schema

    def __call__(self, search: Search, batches: Batches) -> Batches:
        copies = search.indexed_copies
        chunks = distinct_chunks(search, batches)
        if self.by or self.raw:
            for part, pairs in chunks:
                weights = search.query.overlaps and search.overlaps.columns(
                    search.query.overlaps, part, pairs
                )
                yield from self._by_chunk(part, pairs, copies, weights or {})
        else:
            totals = GroupTotals(self.measures, len(search.rows))
            for part, pairs in chunks:
                totals.add(pairs.indexed, pairs.probe, part)
            met = np.flatnonzero(totals.counts)
            yield assemble(self.schema, len(met), {KEY: copies.keys(met), **totals.result(met)})
        yield from zone_rows(search, self.schema)

    def _by_chunk(
        self, batch: pa.RecordBatch, pairs: Pairs, copies: Copies, weights: dict[str, pa.Array]
    ) -> Batches:
        groups: Integers = np.arange(len(pairs.probe))
        members = groups
        if not self.raw:
            keys = (pa.array(codes_of(batch[name])[pairs.probe]) for name in self.by)
            groups, members = numbered([pa.array(pairs.indexed), *keys], len(groups))
        totals = GroupTotals(self.measures, len(members))
        totals.add(groups, pairs.probe, batch)
        carried = {name: batch[name] for name in (*self.by, *self.raw)}
        sizes = total_row_sizes(list(carried.values()), len(batch))
        for part in bounded_slices(sizes[pairs.probe[members]]):
            chosen = members[part]
            columns = {name: column.take(pairs.probe[chosen]) for name, column in carried.items()}
            columns |= {name: column.take(chosen) for name, column in weights.items()}
            columns |= totals.result(part)
            yield assemble(
                self.schema, len(chosen), {KEY: copies.keys(pairs.indexed[chosen]), **columns}
            )


def distinct_chunks(search: Search, batches: Batches) -> Iterator[tuple[pa.RecordBatch, Pairs]]:
    """Yield the matches, but of indexed rows that share a KEY, only the first one's."""
    chunks = (chunk for batch in batches for chunk in search.chunks(batch))
    if not search.repeated_indexed.any():
        return chunks
    return ((part, pairs.keep(~search.repeated_indexed[pairs.indexed])) for part, pairs in chunks)


def zone_rows(search: Search, schema: pa.Schema) -> Batches:
    copies = search.indexed_copies
    if len(at_home := np.flatnonzero(copies.home)):
        zones = search.rows.select(search.query.indexed.values).append_column(
            KEY, copies.keys(np.arange(len(search.rows)))
        )
        for part in bounded_batches(zones.take(at_home)):
            yield assemble(
                schema, len(part), dict(zip(part.schema.names, part.columns, strict=True))
            )
