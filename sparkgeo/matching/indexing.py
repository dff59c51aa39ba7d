"""Turns the rows of one side into an index that the other side is matched against."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.arrays import Integers
from sparkgeo.geometry.layer import Layer
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.groups import as_comparable
from sparkgeo.matching.index import Index
from sparkgeo.matching.keyed import KeyedIndex
from sparkgeo.matching.near_index import NearIndex


@dataclass(frozen=True)
class IndexedRows:
    rows: pa.RecordBatch
    index: Index
    near: NearIndex | None = None
    keyed: KeyedIndex | None = None


def index_rows(rows: pa.RecordBatch, columns: Columns, threads: int = 1) -> IndexedRows:
    if columns.order:
        rows = rows.take(_content_order(rows, columns.order))
    layer = Layer.of(columns.reader.read(rows[columns.geometry], threads))
    return IndexedRows(rows, Index(layer, columns.crs))


def _content_order(rows: pa.RecordBatch, names: tuple[str, ...]) -> Integers:
    """Sort by the columns in turn, nulls last, looking no further once no two rows tie."""
    rank = np.zeros(len(rows), np.int64)
    for name in names:
        if rank.max(initial=0) >= len(rows):
            break
        column = as_comparable(rows[name])
        combined = rank * (len(rows) + 1) + pc.rank(column, tiebreaker="dense").to_numpy().astype(
            np.int64
        )
        rank = np.unique(combined, return_inverse=True)[1] + 1
    return np.argsort(rank, kind="stable")
