"""GROUP BY in tasks: totals, and lists, which Spark's own collect_list makes by sorting rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches, bounded_batches
from sparkgeo.geometry.buffers import binary_parts, present
from sparkgeo.kernels.pairs import mix_bytes
from sparkgeo.matching.groups import numbered
from sparkgeo.matching.indexing import IndexedRows
from sparkgeo.matching.pairs import Pairs
from sparkgeo.operators.totals import GroupTotals, Measures

# Makes one value of each list, which may stand for it in a longer list.
Combine = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Grouping:
    """`lists` are gathered without their nulls. Both steps give keys, lists and then states."""

    keys: tuple[str, ...]
    lists: Mapping[str, Combine | None]
    measures: Measures

    @property
    def combines(self) -> bool:
        """If not, rows must come to `final` as they are."""
        return all(self.lists.values())

    def partial(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return one value for each group's list."""
        groups, columns = self._grouped(rows, is_final=False)
        columns |= {name: each(columns[name]) for name, each in self.lists.items() if each}
        totals = GroupTotals(self.measures, int(groups.max()) + 1)
        totals.add(groups, np.arange(len(rows)), rows)
        return pa.record_batch(columns | totals.result(slice(None)))

    def final(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        groups, columns = self._grouped(rows, is_final=True)
        totals = GroupTotals(self.measures, int(groups.max()) + 1)
        if self.combines:
            totals.merge(groups, rows)
        else:
            totals.add(groups, np.arange(len(rows)), rows)
        return pa.record_batch(columns | totals.result(slice(None)))

    def _grouped(
        self, rows: pa.RecordBatch, is_final: bool
    ) -> tuple[Integers, dict[str, pa.Array]]:
        groups, members = numbered([rows[name] for name in self.keys], len(rows), is_final)
        columns = {name: rows[name].take(members) for name in self.keys}
        for name in self.lists:
            known = Pairs(groups, np.arange(len(rows))).keep(present(rows[name]))
            offsets, order = known.by_probe(len(members))
            columns[name] = pa.ListArray.from_arrays(offsets, rows[name].take(order))
        return groups, columns


@dataclass(frozen=True)
class TotalsByMatch:
    """Partial totals where the keys are columns of a join's indexed side, and need no hashing.

    `keys` maps each to its name there. `position` is null in rows that matched nothing.
    """

    position: str
    open_index: Callable[[], IndexedRows]
    keys: Mapping[str, str]
    measures: Measures

    def __call__(self, batches: Batches) -> Batches:
        indexed = self.open_index().rows
        totals = GroupTotals(self.measures, len(indexed) + 1)
        for batch in batches:
            places = batch[self.position]
            places = places.fill_null(len(indexed)) if places.null_count else places
            totals.add(places.to_numpy(), np.arange(len(batch)), batch)
        met = np.flatnonzero(totals.counts)
        rows = pa.array(met, mask=met == len(indexed))
        keys = {name: indexed[own].take(rows) for name, own in self.keys.items()}
        return bounded_batches(pa.record_batch(keys | totals.result(met)))


def key_hashes(keys: Sequence[pa.Array], rows: int) -> Integers:
    """Return a number for each row that is the same for equal keys, in any process."""
    mixed = np.zeros(rows, np.int64)
    for key in keys:
        if pa.types.is_integer(key.type) or pa.types.is_timestamp(key.type):
            mixed ^= key.cast(pa.int64()).fill_null(0).to_numpy()
        else:
            text = key if pa.types.is_binary(key.type) else key.cast(pa.string())
            mix_bytes(*binary_parts(text.cast(pa.binary()).fill_null(b"")), mixed)
        mixed = (mixed ^ mixed >> 29) * -0x61C8864680B583EB
    return mixed
