"""Running totals of one numeric column by group, in states that Spark merges exactly."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import types as T

from sparkgeo.arrays import Integers, frozen
from sparkgeo.geometry.buffers import low_words, present
from sparkgeo.kernels.pairs import count_by_group, sum_by_group, sum_halves_by_group

COUNT = "count"
# For each column, its type and the functions that are wanted of it.
Measures = Mapping[str, tuple[pa.DataType, tuple[str, ...]]]
_COMBINE: dict[str, np.ufunc] = {"min": np.fmin, "max": np.maximum}


def state_name(column: str, state: str) -> str:
    return f"{column}_{state}"


def has_states(kind: T.DataType, function: str) -> bool:
    """Return whether tasks can total such a column exactly as Spark would."""
    if function == "count" or isinstance(kind, T.IntegralType | T.FloatType | T.DoubleType):
        return True
    if function in ("min", "max"):
        return isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DayTimeIntervalType)
    # Its digits must fit 64 bits, and leave Spark room to divide them.
    is_short = isinstance(kind, T.DecimalType) and kind.precision <= 18 and 0 <= kind.scale <= 9
    return function != "stddev" and (is_short or kind == T.DayTimeIntervalType())


def state_types(kind: pa.DataType, functions: Collection[str]) -> dict[str, pa.DataType]:
    """Return the states that these functions of a column need."""
    states = {"n": pa.int64()}
    if {"sum", "mean"} & set(functions):
        states["sum"] = pa.float64()
        if not pa.types.is_floating(kind) and ("sum" in functions or not pa.types.is_integer(kind)):
            # Summed in 32-bit halves, so that an overflow is left for Spark to raise or wrap.
            states |= {"high": pa.int64(), "low": pa.int64()}
    if "stddev" in functions:
        states |= {"mean": pa.float64(), "squares": pa.float64()}
    return states | {name: kind for name in ("min", "max") if name in functions}


def as_numbers(column: pa.Array) -> NDArray[Any]:
    """Return a column with no nulls. Times count microseconds, and decimals their last digit."""
    if pa.types.is_decimal(column.type):
        return low_words(column)
    return (column.view(pa.int64()) if pa.types.is_temporal(column.type) else column).to_numpy()


class Totals:
    """Nulls are skipped, and NaN is the largest value, as in Spark."""

    def __init__(self, kind: pa.DataType, functions: Collection[str], groups: int) -> None:
        self.types = state_types(kind, functions)
        self.states: dict[str, NDArray[Any]] = {
            name: np.zeros(groups, _stored(state).to_pandas_dtype())
            for name, state in self.types.items()
        }
        self.first_values = np.zeros(groups if "mean" in self.states else 0)
        least, most = (-np.inf, np.nan)
        if pa.types.is_integer(_stored(kind)):
            least, most = -(1 << (kind.bit_width - 1)), (1 << (kind.bit_width - 1)) - 1
        for name, start in (("min", most), ("max", least)):
            if name in self.states:
                self.states[name][:] = start

    def add(self, groups: Integers, rows: Integers, column: pa.Array) -> None:
        """Add `column[rows[i]]` to the group `groups[i]`."""
        states = self.states
        if column.null_count:
            known = present(column)
            groups, rows = groups[known[rows]], (np.cumsum(known) - 1)[rows[known[rows]]]
        if len(states) == 1:
            count_by_group(groups, states["n"])
            return
        values = as_numbers(column.drop_null())
        numbers = frozen(values.astype(np.float64, copy=False))
        with np.errstate(all="ignore"):
            if "mean" in states:
                # Deviations from a value of the group keep their digits; raw squares would not.
                fresh = states["n"][groups] == 0
                self.first_values[groups[fresh]] = numbers[rows[fresh]]
                deviations = numbers[rows] - self.first_values[groups]
                np.add.at(states["mean"], groups, deviations)
                np.add.at(states["squares"], groups, deviations**2)
            if "sum" in states:
                sum_by_group(groups, rows, numbers, states["n"], states["sum"])
            else:
                count_by_group(groups, states["n"])
            if "high" in states:
                whole = values[rows].astype(np.int64, copy=False)
                sum_halves_by_group(groups, whole, states["high"], states["low"])
            for name in states.keys() & {"min", "max"}:
                _COMBINE[name].at(states[name], groups, values[rows])

    def merge(self, groups: Integers, given: Mapping[str, pa.Array]) -> None:
        """Add rows of states, as `result` gives them. Those of stddev are Spark's to merge."""
        groups = groups[present(given["n"])]
        with np.errstate(all="ignore"):
            for name, state in self.states.items():
                _COMBINE.get(name, np.add).at(state, groups, as_numbers(given[name].drop_null()))

    def result(self, groups: Integers | slice) -> dict[str, pa.Array]:
        """Return the groups' states, null where a group has no value."""
        states = {name: state[groups] for name, state in self.states.items()}
        if "mean" in states:
            with np.errstate(all="ignore"):
                shift = states["mean"] / states["n"]
                states["squares"] = np.maximum(states["squares"] - shift * states["mean"], 0)
                states["mean"] = self.first_values[groups] + shift
        if "high" in states:
            high, low = states["high"], states["low"]
            states |= {"high": high + (low >> 32), "low": low & 0xFFFFFFFF}
        empty = None if states["n"].all() else states["n"] == 0
        return {n: pa.array(states[n], mask=empty).view(kind) for n, kind in self.types.items()}


def _stored(kind: pa.DataType) -> pa.DataType:
    return pa.int64() if pa.types.is_temporal(kind) else kind


class GroupTotals:
    """A count of rows, and the totals of several columns, for each of so many groups."""

    def __init__(self, measures: Measures, groups: int) -> None:
        self.counts = np.zeros(groups, np.int64)
        self.totals = {name: Totals(*measure, groups) for name, measure in measures.items()}

    def add(self, groups: Integers, rows: Integers, batch: pa.RecordBatch) -> None:
        count_by_group(groups, self.counts)
        for name, total in self.totals.items():
            total.add(groups, rows, batch[name])

    def merge(self, groups: Integers, states: pa.RecordBatch) -> None:
        np.add.at(self.counts, groups, states[COUNT].to_numpy())
        for name, total in self.totals.items():
            total.merge(groups, {each: states[state_name(name, each)] for each in total.types})

    def result(self, groups: Integers | slice) -> dict[str, pa.Array]:
        columns = {COUNT: pa.array(self.counts[groups])}
        for name, total in self.totals.items():
            columns |= {state_name(name, n): array for n, array in total.result(groups).items()}
        return columns


def states_of(measures: Measures) -> dict[str, pa.DataType]:
    """Return the columns that `GroupTotals.result` gives."""
    found = ((name, state_types(*measure)) for name, measure in measures.items())
    named = {state_name(name, n): kind for name, types in found for n, kind in types.items()}
    return {COUNT: pa.int64(), **named}
