"""Text as a type that the caller gave, with the values that do not fit it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from sparkgeo.arrays import Flags
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import present
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.schema.types import PLAIN_TYPES, arrow_type
from sparkgeo.sources.csv_types import GROUPED, PATTERNS, SPACERS, without_missing

_OFFSET = r"[ T].*(Z|[-+]\d\d(:?\d\d)?)$"
# Longer than any jump of the clocks.
_BEFORE_A_GAP = pa.scalar(3 * 3600, pa.duration("s"))


@dataclass(frozen=True)
class Parser:
    """`convert` raises for a column with any value that is not `wanted`."""

    type: pa.DataType
    wanted: str
    convert: Callable[[pa.Array], pa.Array]
    # All that converts looks like this, which is the quicker test of a column full of faults.
    pattern: str = ""

    def __call__(self, text: pa.Array) -> tuple[pa.Array, Flags]:
        """Return the values, and flag those that are null because they do not fit."""
        text = text if self.type == pa.string() else without_missing(text)
        try:
            return self.convert(text), np.zeros(len(text), bool)
        except (pa.ArrowInvalid, InputError):
            distinct = text.unique().drop_null()
            likely = distinct.filter(pc.match_substring_regex(distinct, self.pattern))
            fits = pc.is_in(text, pa.concat_arrays([distinct[:0], *self._fitting(likely)]))
            return self.convert(pc.if_else(fits, text, None)), present(text) & ~np.asarray(fits)

    def _fitting(self, values: pa.Array) -> list[pa.Array]:
        try:
            self.convert(values)
        except (pa.ArrowInvalid, InputError):
            half = len(values) // 2
            return self._fitting(values[:half]) + self._fitting(values[half:]) if half else []
        return [values]


def parser_of(field: T.StructField, decimal_mark: str, zone: str) -> Parser:
    """A time with no offset is in the session's `zone`, as in Spark."""
    kind = field.dataType
    if kind == T.StringType() or isinstance(kind, T.CharType | T.VarcharType):
        return Parser(pa.string(), "text", partial(pc.cast, target_type=pa.string()))
    if not isinstance(kind, PLAIN_TYPES) or kind == T.BinaryType():
        raise InputError(
            f"schema= gives column {field.name!r} the type {kind.simpleString()}, which CSV cannot "
            "hold. Read it as a string."
        )
    held, wanted = arrow_type(kind), f"of type {kind.simpleString()}"
    if isinstance(kind, T.NumericType):
        wanted += f" with decimal={decimal_mark!r}" * isinstance(kind, T.FractionalType)
        return Parser(held, wanted, partial(_number, held, decimal_mark), r"(?i)^[-+]?([\d.,]|inf)")
    if kind == T.TimestampType():
        return Parser(held, wanted, partial(_instant, zone), f"^{PATTERNS['date']}")
    pattern = "(?i)^(true|false|0|1)$" if kind == T.BooleanType() else f"^{PATTERNS['date']}"
    return Parser(held, wanted, partial(pc.cast, target_type=held), pattern)


def _number(kind: pa.DataType, mark: str, text: pa.Array) -> pa.Array:
    if mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(kind)
    others = f"{'.,'.replace(mark, '')}{SPACERS}"
    is_grouped = pc.match_substring_regex(text, f"^(?:{GROUPED(others, mark)})$")
    text = pc.if_else(is_grouped, pc.replace_substring_regex(text, f"[{others}]", ""), text)
    if (
        mark == ","
        and pc.any(pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")).as_py()
    ):
        raise pa.ArrowInvalid("a point before three digits may mark thousands")
    text = pc.replace_substring_regex(pc.replace_substring(text, mark, "."), r"^\+([\d.])", r"\1")
    if pa.types.is_integer(kind):  # pandas writes 7.0 in a column that has nulls
        text = pc.replace_substring_regex(text, r"(\d)\.0{1,2}$", r"\1")
    return text.cast(kind)


def _instant(zone: str, text: pa.Array) -> pa.Array:
    utc, has_offset = pa.timestamp("us", "UTC"), pc.match_substring_regex(text, _OFFSET)
    clocks = pc.if_else(has_offset, None, text).cast(pa.timestamp("us"))
    at = partial(pc.assume_timezone, timezone=zone, ambiguous="earliest")
    early, late = (at(clocks, nonexistent=way) for way in ("earliest", "latest"))
    if not early.equals(late):
        # A time that the clocks skipped keeps the offset from before they did.
        kept = pc.add(at(pc.subtract(clocks, _BEFORE_A_GAP), nonexistent="earliest"), _BEFORE_A_GAP)
        early = pc.if_else(pc.equal(early, late), early, kept)
    return pc.coalesce(pc.if_else(has_offset, text, None).cast(utc), early.cast(utc))


def _checked_geometry(text: pa.Array) -> pa.Array:
    GeometryReader("").decode(text)
    return text


GEOMETRY_TEXT = Parser(pa.string(), "a geometry", _checked_geometry)
