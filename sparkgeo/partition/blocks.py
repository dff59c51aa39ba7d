"""Rows cross the shuffle as Arrow blocks, so the JVM moves a few long values, not every row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Bytes, Integers
from sparkgeo.batches import Batches, regroup
from sparkgeo.geometry.buffers import binary_array, binary_parts
from sparkgeo.matching.pairs import Pairs

# The partitions that a row went to, in order; empty if it went to one alone.
PARTITIONS = "partitions"
PARTITIONS_TYPE = pa.list_(pa.int32())

# Spark 3.5 bounds a batch only by its 10,000 rows, so a block travels in short fragments.
_FRAGMENT_BYTES = 16 << 10
# Sorting by `order` puts a partition's indexed rows first, and keeps each block in one piece.
FRAGMENTS = pa.schema(
    {"partition": pa.int32(), "order": pa.int64(), "ends_block": pa.bool_(), "bytes": pa.binary()}
)
_FEW_PARTITIONS, _TILE_ROWS = 24, 8192
_PROBE_BIT, _TASK_SHIFT = 62, 34


class Block(NamedTuple):
    partition: int
    is_probe: bool
    rows: pa.RecordBatch


def block_schema(columns: pa.Schema) -> pa.Schema:
    return columns.append(pa.field(PARTITIONS, PARTITIONS_TYPE))


def salted(
    batches: Batches, salt: str | None, task: int
) -> Iterator[tuple[pa.RecordBatch, Integers]]:
    """Yield batches with their rows' salts: a column, or else their position in the task."""
    position = task
    for batch in regroup(batches):
        yield batch, batch[salt].to_numpy() if salt else np.arange(position, position + len(batch))
        position += len(batch)


def with_partitions(rows: pa.RecordBatch, routed: Pairs) -> pa.RecordBatch:
    """`routed` holds each row's distinct partitions, in order."""
    is_repeat = routed.probe[1:] == routed.probe[:-1]
    if is_repeat.any():
        shared = routed.keep(np.append(is_repeat, False) | np.append(False, is_repeat))
        lists = shared.by_probe(len(rows))
    else:
        lists = np.zeros(len(rows) + 1, np.int32), np.empty(0, np.int32)
    return rows.append_column(PARTITIONS, pa.ListArray.from_arrays(*lists))


class BlockWriter:
    """Serves one task of one side."""

    def __init__(self, task: int, is_probe: bool, partitions: int) -> None:
        self._order, self._partitions = is_probe << _PROBE_BIT | task << _TASK_SHIFT, partitions

    def fragments(self, rows: pa.RecordBatch, routed: Pairs) -> Batches:
        return self.blocks(with_partitions(rows, routed), routed)

    def blocks(self, rows: pa.RecordBatch, routed: Pairs) -> Batches:
        """As `fragments`, for rows that need not know where else they went."""
        if self._partitions > _FEW_PARTITIONS and len(routed.probe) == len(rows) > _TILE_ROWS:
            # Sorting each tile first spares the cache a pass over all rows for each partition.
            tiles = (routed.probe // _TILE_ROWS) * self._partitions + routed.indexed
            if (count := int(tiles.max()) + 1) < len(rows):
                order = Pairs(tiles, np.arange(len(rows))).by_probe(count)[1]
                rows = rows.take(routed.probe[order])
                routed = Pairs(np.arange(len(rows)), routed.indexed[order])
        offsets, members = Pairs(routed.indexed, routed.probe).by_probe(self._partitions)
        for partition in np.flatnonzero(np.diff(offsets)):
            block = rows.take(members[offsets[partition] : offsets[partition + 1]]).serialize()
            cuts = np.append(np.arange(0, block.size, _FRAGMENT_BYTES), block.size)
            numbers = np.arange(len(cuts) - 1)
            columns = [
                np.full(len(numbers), partition),
                self._order + numbers,
                numbers == numbers[-1],
            ]
            yield pa.record_batch([*columns, binary_array(cuts, block)], FRAGMENTS)
            self._order += len(numbers)


def read_blocks(fragments: Batches, probe: pa.Schema, indexed: pa.Schema) -> Iterator[Block]:
    pieces: list[Bytes] = []
    for batch in fragments:
        offsets, data = binary_parts(batch["bytes"])
        start = 0
        for last in np.flatnonzero(batch["ends_block"].to_numpy(zero_copy_only=False)).tolist():
            whole = pa.py_buffer(
                np.concatenate([*pieces, data[offsets[start] : offsets[last + 1]]])
            )
            is_probe = bool(batch["order"][last].as_py() >> _PROBE_BIT)
            rows = pa.ipc.read_record_batch(whole, probe if is_probe else indexed)
            yield Block(batch["partition"][last].as_py(), is_probe, rows)
            pieces, start = [], last + 1
        pieces.append(data[offsets[start] : offsets[-1]])
