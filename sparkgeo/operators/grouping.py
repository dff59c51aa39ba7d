"""Gathering each group's values into lists, which Spark's own collect_list does by sorting rows."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.geometry.buffers import present
from sparkgeo.matching.pairs import Pairs

WEIGHT = "sparkgeo_rows"

# Makes one value of each list, which may stand for it in a longer list.
Combine = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Grouping:
    """`values` are listed without their nulls. WEIGHT counts the rows that a row stands for."""

    keys: tuple[str, ...]
    values: Mapping[str, Combine | None]

    def partial(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return rows that give the same groups: one for each, if all the values combine."""
        rows = rows.append_column(WEIGHT, pa.array(np.ones(len(rows), np.int64)))
        if not all(self.values.values()):
            return rows
        groups = self.final(rows)
        combined = {name: each(groups[name]) for name, each in self.values.items() if each}
        return pa.record_batch([combined.get(n, groups[n]) for n in rows.schema.names], rows.schema)

    def final(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        groups: Integers = np.zeros(len(rows), np.int64)
        for name in self.keys:
            groups = codes_of(pa.array(groups * len(rows) + codes_of(rows[name])))
        members, count = Pairs(groups, np.arange(len(rows))), int(groups.max()) + 1
        some = np.empty(count, np.int64)
        some[groups] = members.indexed
        columns = {name: rows[name].take(some) for name in self.keys}
        for name in self.values:
            offsets, order = members.keep(present(rows[name])).by_probe(count)
            columns[name] = pa.ListArray.from_arrays(offsets, rows[name].take(order))
        weights = np.bincount(groups, rows[WEIGHT].to_numpy()).astype(np.int64)
        return pa.record_batch(columns | {WEIGHT: weights})

    def buckets(self, rows: pa.RecordBatch, count: int) -> Integers:
        """Return for each row a number below `count` that depends only on its keys."""
        mixed = np.zeros(len(rows), np.uint64)
        for name in self.keys:
            encoded = rows[name].dictionary_encode("encode")
            hashes = _hashes(encoded.dictionary)[encoded.indices.to_numpy()]
            mixed = (mixed ^ mixed >> 29 ^ hashes) * np.uint64(0x9E3779B97F4A7C15)
        return np.asarray((mixed >> 32) % count, np.int64)


def _hashes(values: pa.Array) -> np.ndarray:
    if pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
        return np.asarray(values.cast(pa.int64()).fill_null(0).to_numpy().view(np.uint64))
    text = values if pa.types.is_binary(values.type) else values.cast(pa.string())
    distinct = text.cast(pa.binary()).fill_null(b"").to_numpy(zero_copy_only=False)
    return np.fromiter(map(zlib.crc32, distinct), np.uint64, len(distinct))


def codes_of(values: pa.Array) -> Integers:
    """Equal codes mean equal values. Nested values all differ here."""
    if pa.types.is_nested(values.type) or pa.types.is_null(values.type):
        return np.arange(len(values))
    codes: Integers = values.dictionary_encode("encode").indices.to_numpy().astype(np.int64)
    return codes
