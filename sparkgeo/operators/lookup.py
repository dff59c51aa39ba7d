"""A join by equal keys to a small table, which each task reads for itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.batches import Batches, bounded_slices, one_batch
from sparkgeo.matching.groups import Groups
from sparkgeo.matching.pairs import Pairs, expand
from sparkgeo.operators.join import Values, joined_batches


@dataclass(frozen=True)
class LookUp:
    """`keys` pairs a column of the streamed rows with one of the table's."""

    read_table: Callable[[], Batches]
    table_schema: pa.Schema
    keys: tuple[tuple[str, str], ...]
    keeps_unmatched: bool
    schema: pa.Schema

    def __call__(self, batches: Batches) -> Batches:
        table = one_batch(pa.Table.from_batches(self.read_table(), self.table_schema))
        groups = Groups.of([table[name] for _, name in self.keys], len(table))
        members = Pairs(groups.codes, np.arange(len(table))).keep(groups.codes >= 0)
        # One more group, for the rows that match nothing.
        alone = Pairs.all_to(np.full(int(self.keeps_unmatched), groups.count), -1)
        offsets, rows = Pairs.concatenate([members, alone]).by_probe(groups.count + 1)
        theirs = Values(table, tuple(table.schema.names), self.schema)
        for batch in batches:
            found = groups.find([batch[name] for name, _ in self.keys], len(batch))
            found = np.where(found < 0, groups.count, found)
            for part in bounded_slices(16 * np.diff(offsets)[found].astype(np.int64)):
                ours = Values(batch[part], tuple(batch.schema.names), self.schema)
                pairs = expand(offsets, rows, found[part])
                yield from joined_batches(self.schema, (ours, pairs.probe), (theirs, pairs.indexed))
