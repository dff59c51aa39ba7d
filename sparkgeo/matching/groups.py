"""Telling which rows have equal values, as Spark would."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.arrays import Flags, Integers
from sparkgeo.kernels.pairs import number_keys

# If so many rows all differ, hashing the rest of a batch would hardly shorten it.
_TRIAL_ROWS = 4096


def equal_values(a: pa.Array, b: pa.Array) -> Flags:
    """Null equals nothing, and NaN equals NaN."""
    equal = pc.equal(a, b)
    if pa.types.is_floating(a.type):
        equal = pc.or_(equal, pc.and_(pc.is_nan(a), pc.is_nan(b)))
    return equal.fill_null(False).to_numpy(zero_copy_only=False)


def as_comparable(column: pa.Array) -> pa.Array:
    """Arrow cannot sort or compare nested values, so those become text that spells them out."""
    if not (pa.types.is_nested(column.type) or pa.types.is_null(column.type)):
        return column
    whole = {"window": 1 << 30, "container_window": 1 << 30, "element_size_limit": 1 << 30}
    return pa.array([column[i : i + 1].to_string(**whole) for i in range(len(column))], pa.string())


def rows_alike(a: pa.Array, b: pa.Array) -> Flags:
    """Return where two columns of any type hold the same, nulls included."""
    if a.equals(b):
        return np.ones(len(a), bool)
    both_null = pc.and_(a.is_null(), b.is_null()).to_numpy(zero_copy_only=False)
    if pa.types.is_struct(a.type):
        alike = map(rows_alike, a.flatten(), b.flatten())
        return np.logical_and.reduce(
            [pc.equal(a.is_null(), b.is_null()).to_numpy(zero_copy_only=False), *alike]
        )
    return both_null | equal_values(as_comparable(a), as_comparable(b))


def number_rows(columns: Sequence[pa.Array], rows: int) -> Integers:
    return Groups.of(columns, rows).codes


@dataclass(frozen=True)
class Groups:
    """Distinct combinations of values, numbered. A row with a null is in group -1."""

    codes: Integers
    count: int
    # For each column, its values and the combinations so far.
    known: list[tuple[pa.Array, pa.Array]]

    @classmethod
    def of(cls, columns: Sequence[pa.Array], rows: int) -> "Groups":
        codes: Integers = np.zeros(rows, np.int64)
        known = []
        for column in map(one_spelling, columns):
            values = pc.unique(column).drop_null()
            combined = _combined(codes, column, values)
            known.append((values, pa.array(np.unique(combined[combined >= 0]))))
            codes = _positions(pa.array(combined), known[-1][1])
        return cls(codes, len(known[-1][1]) if known else 1, known)

    def find(self, columns: Sequence[pa.Array], rows: int) -> Integers:
        """Return the group of each of other rows, or -1."""
        codes: Integers = np.zeros(rows, np.int64)
        for column, (values, seen) in zip(columns, self.known, strict=True):
            codes = _combined(codes, one_spelling(column), values)
            # The first column's values are its combinations.
            codes = codes if seen is self.known[0][1] else _positions(pa.array(codes), seen)
        return codes


def one_spelling(column: pa.Array) -> pa.Array:
    """Make -0.0 into 0.0."""
    return (
        pc.add(column, pa.scalar(0, column.type)) if pa.types.is_floating(column.type) else column
    )


def _positions(column: pa.Array, values: pa.Array) -> Integers:
    return pc.index_in(column, values).fill_null(-1).to_numpy().astype(np.int64)


def _combined(codes: Integers, column: pa.Array, values: pa.Array) -> Integers:
    positions = _positions(column, values)
    return np.where((codes < 0) | (positions < 0), -1, codes * len(values) + positions)


def numbered(
    keys: Sequence[pa.Array], rows: int, is_final: bool = False
) -> tuple[Integers, Integers]:
    """Return the number of each row's combination of values, and one row of each.

    Unless `is_final`, equal rows may get different numbers.
    """
    starts: Integers = np.arange(rows)
    if keys and rows > 1:
        # A join repeats its streamed rows, which is cheaper to see than to hash.
        changes = reduce(pc.or_, (pc.not_equal(key[1:], key[:-1]).fill_null(True) for key in keys))
        if 2 * changes.true_count < rows:
            starts = np.append(0, np.flatnonzero(changes.to_numpy(zero_copy_only=False)) + 1)
            keys = [key.take(starts) for key in keys]
    groups: Integers = np.arange(len(starts))
    first = min(len(starts), _TRIAL_ROWS)
    step = max(len(starts) // _TRIAL_ROWS, 1)
    trial = [key.take(np.arange(first) * step) for key in keys]
    if is_final or _codes(trial, first).max(initial=0) < _TRIAL_ROWS - 1:
        groups = _codes(keys, len(starts))
    members = np.empty(groups.max(initial=-1) + 1, np.int64)
    members[groups] = starts
    if len(starts) < rows:
        groups = np.repeat(groups, np.diff(starts, append=rows))
    return groups, members


def _codes(keys: Sequence[pa.Array], rows: int) -> Integers:
    if len(keys) == 1 and not _is_word(keys[0]):
        return codes_of(keys[0])
    words = [key.view(pa.int64()).to_numpy() if _is_word(key) else codes_of(key) for key in keys]
    return number_keys(np.column_stack(words)) if keys else np.zeros(rows, np.int64)


def _is_word(key: pa.Array) -> bool:
    return (pa.types.is_int64(key.type) or pa.types.is_timestamp(key.type)) and not key.null_count


def codes_of(values: pa.Array) -> Integers:
    """Equal codes mean equal values. Nested values all differ here."""
    if pa.types.is_nested(values.type) or pa.types.is_null(values.type):
        return np.arange(len(values))
    codes: Integers = values.dictionary_encode("encode").indices.to_numpy().astype(np.int64)
    return codes
