"""A search inside one partition, where rows of either side may have copies in others."""

import hashlib
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Integers, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import binary_array
from sparkgeo.kernels.neighbours import Need
from sparkgeo.kernels.pairs import mark_owned
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.indexing import IndexedRows
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Copies, Query, Search
from sparkgeo.partition.blocks import PARTITIONS


class PartitionSearch(Search):
    """A pair belongs to the first partition that both its rows went to; a row, to its first."""

    def __init__(
        self, query: Query, indexed: IndexedRows, here: int, probe_copies_expected: bool
    ) -> None:
        super().__init__(query, indexed)
        self.here, self._probe_copies_expected = here, probe_copies_expected

    def admit(self, batch: pa.RecordBatch, pairs: Pairs, need: Need = Need.ALL) -> Pairs:
        ours, theirs = _lists(batch), _lists(self.rows)
        if ours[0][-1] > ours[0][0]:
            if not self._probe_copies_expected:
                raise InputError(
                    f"{self.query.probe.reader.label} holds lines or polygons. In a partitioned "
                    "join, tag takes only points, and a file that declares only points must hold "
                    "only points. Use sg.join, or correct the file's metadata."
                )
            # A pair that only shows a row to have a match counts wherever it is found.
            if need == Need.ALL:
                owned = np.empty(len(pairs.probe), bool)
                mark_owned(*ours, pairs.probe, *theirs, pairs.indexed, self.here, owned)
                pairs = pairs.keep(owned)
        return super().admit(batch, pairs)

    def probe_copies(self, batch: pa.RecordBatch) -> Copies:
        return self._copies(batch, self.query.probe)

    @cached_property
    def indexed_copies(self) -> Copies:
        return self._copies(self.rows, self.query.indexed)

    @cached_property
    def repeated_indexed(self) -> Flags:
        shared = np.flatnonzero(self.indexed_copies.shared)
        keys = self.indexed_copies.keys(shared).to_numpy(zero_copy_only=False)
        repeated = self.indexed_copies.shared.copy()
        repeated[shared[np.unique(keys, return_index=True)[1]]] = False
        return repeated

    def _copies(self, rows: pa.RecordBatch, columns: Columns) -> Copies:
        offsets, partitions = _lists(rows)
        shared, home = np.diff(offsets) > 0, np.ones(len(rows), bool)
        home[shared] = partitions[offsets[:-1][shared]] == self.here
        digests, known = np.empty((len(rows), 2), np.int64), np.zeros(len(rows), bool)

        def keys(chosen: Integers) -> pa.Array:
            new = np.unique(chosen[~known[chosen]])
            known[new], digests[new, 0], digests[new, 1] = True, self.here, new
            # Rows that agree in all of this have the same matches in every partition.
            new = new[shared[new]]
            deciding = rows.select([*columns.deciding, PARTITIONS]).take(new)
            digests[new] = np.frombuffer(_digests(deciding), np.int64).reshape(-1, 2)
            return binary_array(np.arange(len(chosen) + 1) * 16, digests[chosen].tobytes())

        return Copies(shared, home, keys)


def _lists(rows: pa.RecordBatch) -> tuple[Integers, Integers]:
    lists = rows[PARTITIONS]
    offsets = lists.offsets.to_numpy() if len(lists) else np.zeros(1, np.int32)
    return frozen(offsets), frozen(lists.values.to_numpy())


def _digests(rows: pa.RecordBatch) -> bytes:
    """Return 128 bits for each row. Column names tell the two sides apart."""
    storage = (c.view(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in rows.columns)
    columns = (c.view(pa.int32()) if pa.types.is_date32(c.type) else c for c in storage)
    values = zip(*(column.to_pylist() for column in columns), strict=True)
    side = rows.schema.names[0]
    return b"".join(hashlib.sha256(repr((side, row)).encode()).digest()[:16] for row in values)
