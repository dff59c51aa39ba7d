"""Filters, projections and the first rows of an order, over batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.arrays import Floats
from sparkgeo.batches import Batches
from sparkgeo.expr.kernels import as_array
from sparkgeo.expr.tree import Expr
from sparkgeo.geometry.buffers import present
from sparkgeo.operators.totals import as_numbers


@dataclass(frozen=True)
class FilterRows:
    """Keeps the columns `names` of the rows that meet every condition."""

    conditions: tuple[Expr, ...]
    names: tuple[str, ...]

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            met = reduce(pc.and_, (each.evaluate(batch) for each in self.conditions))
            kept, rows = as_array(met, len(batch), pa.bool_()), batch.select(self.names)
            if kept.true_count:
                yield rows if kept.true_count == len(rows) else rows.filter(kept)


@dataclass(frozen=True)
class ProjectRows:
    columns: Mapping[str, Expr]
    schema: pa.Schema

    def __call__(self, batches: Batches) -> Batches:
        for batch in batches:
            values = ((self.columns[f.name].evaluate(batch), f.type) for f in self.schema)
            arrays = [as_array(each, len(batch), kind) for each, kind in values]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)


@dataclass(frozen=True)
class KeepTop:
    """Drops each row that `count` others surely precede, when sorted by the last column."""

    is_descending: bool
    nulls_first: bool
    count: int

    def __call__(self, batches: Batches) -> Batches:
        least = np.empty(0)
        for batch in batches:
            ranks = self._ranks(batch.columns[-1])
            is_full = len(least) == self.count
            least = np.append(least, ranks[ranks < least[-1]] if is_full else ranks)
            if len(least) >= self.count:
                least = np.partition(least, self.count - 1)[: self.count]
                batch = batch.take(np.flatnonzero(ranks <= least[-1]))
            if len(batch):
                yield batch

    def _ranks(self, keys: pa.Array) -> Floats:
        """A lower rank comes strictly first. Keys that differ may share one."""
        known, values = present(keys), as_numbers(keys.drop_null()).astype(np.float64)
        values[np.isnan(values)] = np.inf
        ranks = np.full(len(keys), -np.inf if self.nulls_first else np.inf)
        ranks[known] = -values if self.is_descending else values
        return ranks
