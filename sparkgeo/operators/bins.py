"""Counting rows in squares, in one pass and without knowing their extent.

A square's side is a power of two, so those of any task nest in the map's larger ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.batches import Batches
from sparkgeo.geometry.buffers import floats
from sparkgeo.geometry.layer import Points, box_sides
from sparkgeo.geometry.reader import GeometryReader

# `x` and `y` are a square's centre, or NaN for the rows with no place. `known` rows have a value.
BINS = pa.schema(
    {**dict.fromkeys(("x", "y", "rows", "known", "total"), pa.float64()), "category": pa.string()}
)
OTHER = "other"
_MOST_SQUARES, _AXIS_BITS, _CATEGORY_BITS = 1 << 16, 27, 8
_HALF = 1 << _AXIS_BITS - 1


class _Grid:
    """A key is a column, a row and a category. Squares grow until few enough are in use."""

    def __init__(self, x: Floats, y: Floats) -> None:
        some = np.sort([axis[:: len(x) // 999 + 1] for axis in (x, y)])
        low, high = some[:, some.shape[1] // 4], some[:, some.shape[1] * 3 // 4]
        self.origin = np.array([x[0], y[0]])
        self.side = 2.0 ** np.floor(
            np.log2(max((high - low).max() / 64, np.abs(self.origin).max() * 1e-12, 1e-7))
        )
        self._parts: list[tuple[Integers, Floats]] = []

    def _squares(self, axis: int, values: Floats) -> Floats:
        return np.floor(values * (1 / self.side)) - (
            np.floor(self.origin[axis] / self.side) - _HALF
        )

    def add(self, x: Floats, y: Floats, codes: Integers | None, values: Floats | None) -> Integers:
        """Return the rows that are too far away for this grid's keys."""
        columns, rows = self._squares(0, x), self._squares(1, y)
        far = np.empty(0, np.int64)
        if min(columns.min(), rows.min()) < 0 or max(columns.max(), rows.max()) >= 2 * _HALF:
            is_far = (np.minimum(columns, rows) < 0) | (np.maximum(columns, rows) >= 2 * _HALF)
            far, columns, rows = np.flatnonzero(is_far), columns[~is_far], rows[~is_far]
            codes = None if codes is None else codes[~is_far]
            values = None if values is None else values[~is_far]
        keys = (columns.astype(np.int64) << _AXIS_BITS | rows.astype(np.int64)) << _CATEGORY_BITS
        known = None if values is None else np.isfinite(values)
        weights = (
            [None] if values is None or known is None else [None, known, np.where(known, values, 0)]
        )
        self._parts.append(_summed(keys if codes is None else keys | codes, weights))
        if len(self._parts[-1][0]) > _MOST_SQUARES or len(self._parts) > 16:
            self.merged()
        return far

    def merged(self) -> tuple[Floats, Floats, Integers, Floats]:
        """Return the squares' centres, their categories and their sums."""
        keys, sums = (np.concatenate(each, axis=-1) for each in zip(*self._parts, strict=True))
        while True:
            keys, sums = _summed(keys, list(sums))
            squares, codes = np.divmod(keys, 1 << _CATEGORY_BITS)
            corner = np.floor(self.origin / self.side) - _HALF
            x, y = (np.array(np.divmod(squares, 2 * _HALF)) + corner[:, None] + 0.5) * self.side
            if len(keys) <= _MOST_SQUARES or len(np.unique(squares)) <= _MOST_SQUARES:
                self._parts = [(keys, sums)]
                return x, y, codes, sums
            self.side *= 2
            columns, rows = (self._squares(*each).astype(np.int64) for each in enumerate((x, y)))
            keys = (columns << _AXIS_BITS | rows) << _CATEGORY_BITS | codes


def _summed(keys: Integers, weights: Sequence[np.ndarray | None]) -> tuple[Integers, Floats]:
    encoded = pa.array(keys).dictionary_encode()
    groups, distinct = encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_numpy()
    return distinct, np.array([np.bincount(groups, each, len(distinct)) for each in weights], float)


@dataclass(frozen=True)
class BinRows:
    """Takes a geometry and perhaps a column of numbers or of categories, and emits BINS."""

    reader: GeometryReader
    categorical: bool

    def __call__(self, batches: Batches) -> Batches:
        grids, names, unplaced = list[_Grid](), dict[str | None, int]({OTHER: 0}), 0
        for batch in batches:
            decoded = self.reader.vertices(batch[0])
            west, south, east, north = box_sides(decoded)
            x, y = (
                (west, south)
                if isinstance(decoded, Points)
                else ((west + east) / 2, (south + north) / 2)
            )
            has_column, rows = batch.num_columns > 1, np.isfinite(x)
            codes = _codes(batch[1], names) if has_column and self.categorical else None
            values = floats(batch[1]) if has_column and not self.categorical else None
            unplaced, at = unplaced + len(x) - int(np.count_nonzero(rows)), 0
            left: Any = slice(None) if rows.all() else rows
            while len(x := x[left]):
                y, codes, values = (
                    y[left],
                    None if codes is None else codes[left],
                    None if values is None else values[left],
                )
                grids += [_Grid(x, y)] if at == len(grids) else []
                left, at = grids[at].add(x, y, codes, values), at + 1
        for x, y, found, sums in (grid.merged() for grid in grids):
            totals = sums if len(sums) > 1 else np.vstack([sums, np.zeros((2, len(x)))])
            yield pa.record_batch(
                [x, y, *totals, pa.array(list(names), pa.string()).take(found)], BINS
            )
        yield pa.RecordBatch.from_pylist([{"x": np.nan, "y": np.nan, "rows": unplaced}], BINS)


def _codes(column: pa.Array, names: dict[str | None, int]) -> Integers:
    """The categories that a task meets first have numbers, and the rest are OTHER."""
    encoded = column.dictionary_encode("encode")
    texts = [None if name is None else str(name) for name in encoded.dictionary.to_pylist()]
    for name in texts:
        if len(names) < 1 << _CATEGORY_BITS:
            names.setdefault(name, len(names))
    return np.array([names.get(name, 0) for name in texts], np.int64)[encoded.indices.to_numpy()]
