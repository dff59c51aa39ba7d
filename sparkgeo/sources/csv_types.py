"""The types of a delimited file's columns, judged from every value."""

import contextlib
import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("na", "n/a", "#n/a", "null", "none", "nan", "-", "\\n")
_MISSING = pa.array(MISSING)
# Whole numbers that begin with 0 or +, or are very long, are codes.
_WHOLE = r"-?(?:0|[1-9]\d{0,17})"
# Only beside a decimal mark is a grouping sure to be one: 101,202 may be a list.
SPACERS = " '\u00a0\u202f"
GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{}]\d{{3}})+[{}]\d+".format
# Among fractions, a longer whole number would be rounded.
_SHORT_WHOLE = r"-?(?:0|[1-9]\d{0,14}|[1-8]\d{15})"
PATTERNS = {
    "whole": _WHOLE,
    ".": rf"{_SHORT_WHOLE}|[-+]?(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?\d[eE][-+]\d+|"
    + GROUPED(f",{SPACERS}", "."),
    ",": rf"{_SHORT_WHOLE}|[-+]?\d*,\d+(?:[eE][-+]?\d+)?|[-+]?\d[eE][-+]\d+|"
    + GROUPED(f".{SPACERS}", ","),
    "flag": "(?i:true|false)",
    "date": r"\d{4}-\d\d-\d\d",
    "time": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?",
    "instant": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d(?::?\d\d)?)",
}
TYPES = {
    "whole": pa.int64(),
    ".": pa.float64(),
    ",": pa.float64(),
    "flag": pa.bool_(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    "text": pa.string(),
}
_MAY_BE_THOUSANDS = r"^[-+]?(?:[1-9]\d{0,2}[.,]\d{3}|\d+)$"
_CODE_NAMES = re.compile(r"(?i)(^|[ _])(zip|zcta|post(al)?_? ?code|fips|geoid)(_?code|\d*)$")


@dataclass(frozen=True)
class Evidence:
    """The kinds that all of a column's values fit, and whether its decimal mark is surely one."""

    kinds: frozenset[str] = frozenset(PATTERNS)
    values: int = 0
    missing: int = 0
    surely_decimal: bool = False
    not_a_number: str | None = None

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.kinds & other.kinds,
            self.values + other.values,
            self.missing + other.missing,
            self.surely_decimal or other.surely_decimal,
            self.not_a_number or other.not_a_number,
        )

    def seeing(self, column: pa.Array) -> "Evidence":
        if not self.kinds:
            return self
        values = without_missing(column).drop_null()
        distinct = values.unique() if len(values[:512].unique()) < 256 else values
        kinds = {k for k in self.kinds if _all_fit(distinct[:8], k) and _all_fit(distinct, k)}
        odd, sure = None, self.surely_decimal
        if kinds & {".", ","}:
            sure = sure or not _all_match(distinct, _MAY_BE_THOUSANDS)
        elif self.kinds & {".", ","}:
            numbers = pc.match_substring_regex(distinct, f"^(?:{PATTERNS['.']}|{PATTERNS[',']})$")
            odd = [*distinct.filter(pc.invert(numbers))[:1].to_pylist(), distinct[0].as_py()][0]
        missing = len(column) - column.null_count - len(values)
        return self + Evidence(frozenset(kinds), len(values), missing, sure, odd)


def _all_match(values: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(values, pattern).false_count


def _all_fit(values: pa.Array, kind: str) -> bool:
    if not _all_match(values, f"^(?:{PATTERNS[kind]})$"):
        return False
    with contextlib.suppress(pa.ArrowInvalid):
        return not pa.types.is_temporal(TYPES[kind]) or values.cast(TYPES[kind]) is not None
    return False


def without_missing(column: pa.Array) -> pa.Array:
    short = pc.less_equal(pc.binary_length(column), 4)
    if not pc.is_in(pc.ascii_lower(column.filter(short)), _MISSING).true_count:
        return column
    return pc.if_else(pc.is_in(pc.ascii_lower(column), _MISSING), None, column)


def choose_kinds(
    columns: dict[str, Evidence], delimiter: str, decimal: str | None
) -> dict[str, str]:
    """1,234 may be one or a thousand: other columns decide, or else it stays text."""
    sure = {
        geo_type
        for each in columns.values()
        if each.surely_decimal
        for geo_type in ".,"
        if each.kinds & {".", ","} == {geo_type}
    }
    usual = {decimal} if decimal else sure or {"," if delimiter == ";" else "."}

    def kind(name: str, found: Evidence) -> str:
        fitting = [k for k in PATTERNS if k in found.kinds and found.values]
        if not fitting or _CODE_NAMES.search(name):
            return "text"
        if fitting[0] in ".,":
            settled = (
                fitting[0] in usual or (found.surely_decimal and not decimal) or len(fitting) > 1
            )
            return fitting[0] if settled else "text"
        return fitting[0]

    return {name: kind(name, found) for name, found in columns.items()}


def typed(column: pa.Array, kind: str) -> pa.Array:
    if kind == "text":
        return column
    column = without_missing(column)
    if kind != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(TYPES[kind])
    ungrouped = pc.replace_substring_regex(column, f"[{'.,'.replace(kind, '')}{SPACERS}]", "")
    return pc.replace_substring(ungrouped, ",", ".").cast(TYPES[kind])


def as_dates_or_times(column: pa.Array) -> pa.Array:
    """Return text as dates or timestamps if every value is one, and any other column as it is."""
    if pa.types.is_string(column.type) and len(values := column.drop_null()):
        for kind in ("date", "time", "instant"):
            if _all_fit(values, kind):
                return column.cast(TYPES[kind])
    return column
