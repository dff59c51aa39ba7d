"""Filters and projections over batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.batches import Batches
from sparkgeo.expr.kernels import as_array
from sparkgeo.expr.tree import Expr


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
