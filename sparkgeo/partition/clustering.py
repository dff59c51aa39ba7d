"""Sorting a table by folder and along a Hilbert curve: route rows to files, then sort each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches, one_batch
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.matching.pairs import Pairs
from sparkgeo.partition.blocks import BlockWriter, block_schema, read_blocks, salted
from sparkgeo.partition.curve import Steps
from sparkgeo.partition.folders import folders_of
from sparkgeo.partition.survey import folder_hashes

FILE_BYTES = 160 << 20
# Should the sample have misled, a task sorts no more than this at a time.
_MOST_SORTED_BYTES = 2 * FILE_BYTES

_CURVE = "curve"


@dataclass(frozen=True)
class Cluster:
    geometry: str | None
    reader: GeometryReader
    folders: Mapping[str, str]
    steps: Steps

    def route(self, names: list[str], salt: str | None, task: int, batches: Batches) -> Batches:
        """Yield FRAGMENTS."""
        writer = BlockWriter(task, True, self.steps.tasks)
        for batch, salts in salted(batches, salt, task):
            ranks = self._keys(batch)
            keyed = batch.select(names).append_column(_CURVE, pa.array(ranks))
            if self.folders:
                ranks = self.steps.curve.ranks(ranks, folder_hashes(batch, self.folders))
            routed = Pairs(np.arange(len(batch)), self.steps.task_of(ranks, salts))
            yield from writer.fragments(keyed, routed)

    def sorted_runs(
        self, schema: pa.Schema, fragments: Batches
    ) -> Iterator[tuple[str, pa.RecordBatch, Integers]]:
        """Yield, for each file to write, its folder, some rows, and which to take in what order."""
        keyed = block_schema(schema.append(pa.field(_CURVE, pa.int64())))
        blocks = read_blocks(fragments, keyed, keyed)
        for _, members in groupby(blocks, key=lambda block: block.partition):
            while held := _up_to(_MOST_SORTED_BYTES, (block.rows for block in members)):
                rows = one_batch(pa.Table.from_batches(held))
                held.clear()
                order = np.argsort(rows[_CURVE].to_numpy())
                codes, folders = folders_of(rows, self.folders)
                offsets, grouped = Pairs(codes[order], order).by_probe(len(folders))
                for at, folder in enumerate(folders):
                    yield folder, rows.select(schema.names), grouped[offsets[at] : offsets[at + 1]]

    def _keys(self, batch: pa.RecordBatch) -> Integers:
        if self.geometry is None:
            return np.zeros(len(batch), np.int64)
        return self.steps.curve.keys_of(self.reader.vertices(batch[self.geometry]))


def _up_to(limit: int, batches: Batches) -> list[pa.RecordBatch]:
    taken, size = [], 0
    while size < limit and (batch := next(batches, None)) is not None:
        taken.append(batch)
        size += batch.nbytes
    return taken
