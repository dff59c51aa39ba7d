"""A join's condition at work: each row's range, and the test of each pair."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.arrays import Flags, Floats
from sparkgeo.expr.kernels import as_array
from sparkgeo.expr.ranges import Term
from sparkgeo.expr.tree import Expr, references
from sparkgeo.geometry.buffers import floats, present
from sparkgeo.matching.pairs import Pairs
from sparkgeo.schema.types import arrow_type


def _values(expr: Expr, rows: pa.RecordBatch) -> pa.Array:
    return as_array(expr.evaluate(rows), len(rows), arrow_type(expr.type))


def _is_true(condition: Expr, rows: pa.RecordBatch) -> Flags:
    return np.asarray(_values(condition, rows).fill_null(False))


@dataclass(frozen=True)
class Limit:
    """One end of a range: a sum of `terms`, or no limit where one of `escapes` is true.

    Unless it `needs_values`, a null may still match a row of the other side that escapes.
    """

    terms: tuple[Term, ...]
    escapes: tuple[Expr, ...]
    needs_values: bool

    def end(self, rows: pa.RecordBatch, way: int) -> Floats:
        """Return the low end (-1) or the high one (1), widened by what rounding may cost."""
        total, known = np.zeros(len(rows)), np.ones(len(rows), bool)
        with np.errstate(invalid="ignore", over="ignore"):
            for sign, term in self.terms:
                values = _values(term, rows)
                error = 1e-6 if values.type == pa.float32() else 1e-14
                if pa.types.is_temporal(values.type):
                    values = values.view(
                        pa.int32() if pa.types.is_date32(values.type) else pa.int64()
                    )
                numbers, known = floats(values), known & present(values)
                total += sign * numbers + way * error * np.abs(numbers)
        # To Spark, NaN is a number like any other.
        total[np.isnan(total)] = way * np.inf
        total[~known] = np.nan if self.needs_values else -way * np.inf
        for escape in self.escapes:
            total[_is_true(escape, rows)] = way * np.inf
        return total


@dataclass(frozen=True)
class RowSpan:
    """`required` are the parts of the condition that are about this side alone."""

    low: Limit | None
    high: Limit | None
    required: tuple[Expr, ...]
    width: float

    def __call__(self, rows: pa.RecordBatch) -> tuple[Floats, Floats]:
        low, high = (
            limit.end(rows, way) if limit else np.full(len(rows), way * np.inf)
            for limit, way in ((self.low, -1), (self.high, 1))
        )
        low[np.isnan(high)] = np.nan
        for condition in self.required:
            low[~_is_true(condition, rows)] = np.nan
        return low, high


@dataclass(frozen=True)
class PairTest:
    """`listed` names a left column that lists the right rows that it may match, and their ids."""

    conditions: tuple[Expr, ...]
    listed: tuple[str, str] | None = None

    def __call__(self, left: pa.RecordBatch, right: pa.RecordBatch, pairs: Pairs) -> Flags:
        holds = np.ones(len(pairs.probe), bool)
        if names := references(self.conditions):
            sides = (
                (left, pairs.probe) if n in left.schema.names else (right, pairs.indexed)
                for n in names
            )
            both = pa.record_batch(
                [rows[n].take(at) for n, (rows, at) in zip(names, sides, strict=True)], names
            )
        else:
            both = pa.record_batch({"pair": pairs.probe})
        for condition in self.conditions:
            holds &= _is_true(condition, both)
        if self.listed:
            lists, ids = (
                left[self.listed[0]],
                right[self.listed[1]].take(pairs.indexed).dictionary_encode(),
            )
            known = pc.index_in(lists.flatten(), ids.dictionary).fill_null(-1).to_numpy()
            allowed = pc.list_parent_indices(lists).to_numpy() * len(ids) + known
            holds &= np.isin(pairs.probe * len(ids) + ids.indices.to_numpy(), allowed[known >= 0])
        return holds
