"""Keeping batches bounded in bytes, and assembling them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.geometry.buffers import one_array, row_sizes
from sparkgeo.geometry.reader import GeometryReader

Batches = Iterator[pa.RecordBatch]
Stage = Callable[[Batches], Batches]

BATCH_BYTES = 16 << 20


def total_row_sizes(columns: Sequence[pa.Array], rows: int) -> Integers:
    varying = list(filter(_varies, columns))
    return sum(map(row_sizes, varying), np.full(rows, 1 + 8 * (len(columns) - len(varying))))


def widest_row(columns: Sequence[pa.Array]) -> int:
    """Return a size that none of `total_row_sizes` exceeds."""
    return 1 + sum(int(row_sizes(c).max(initial=0)) if _varies(c) else 8 for c in columns)


def _varies(column: pa.Array) -> bool:
    return not (pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type))


def bounded_slices(sizes: Integers) -> Iterator[slice]:
    """Cut rows of these sizes into runs of about BATCH_BYTES, or of one larger row."""
    ends = np.cumsum(sizes)
    total = int(ends[-1]) if len(ends) else 0
    cuts = np.searchsorted(ends, np.arange(BATCH_BYTES, total, BATCH_BYTES), side="right")
    for start, stop in pairwise(np.unique([0, *cuts, len(ends)]).tolist()):
        yield slice(start, stop)


def bounded_batches(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    for rows in bounded_slices(total_row_sizes(batch.columns, len(batch))):
        yield batch[rows]


def one_batch(table: pa.Table, threads: int = 1) -> pa.RecordBatch:
    with ThreadPoolExecutor(threads) as pool:
        columns = list((pool.map if threads > 1 else map)(one_array, table.columns))
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give a batch these names and types, by position."""
    columns = zip(batch.columns, schema.types, strict=True)
    return pa.RecordBatch.from_arrays([c.cast(kind) for c, kind in columns], schema=schema)


def assemble(schema: pa.Schema, rows: int, columns: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Return a batch of the given columns, with nulls in the schema's others."""
    arrays = [columns[f.name] if f.name in columns else pa.nulls(rows, f.type) for f in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def regroup(batches: Iterable[pa.RecordBatch], least: int = BATCH_BYTES // 4) -> Batches:
    """Merge consecutive small batches, up to so many bytes or a little more."""
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.nbytes
        if size >= least:
            yield one_batch(pa.Table.from_batches(pending))
            pending, size = [], 0
    if pending:
        yield one_batch(pa.Table.from_batches(pending))


def chained(steps: Sequence[Stage], batches: Batches) -> Batches:
    return reduce(lambda rows, step: step(rows), steps, batches)


def arc_runs(reader: GeometryReader, column: pa.Array) -> list[slice]:
    """Cut a column into runs that stay small when spherical edges gain their vertices."""
    if not (reader.edges and len(column)):
        return [slice(0, len(column))]
    return list(bounded_slices(reader.drawn_bytes(column).clip(max=BATCH_BYTES)))
