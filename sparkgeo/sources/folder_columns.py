"""The columns that folders named key=value give, in types that keep every value as it is spelled.

Spark's own guess takes the ZIP code 01234 for 1234, and the code 12D for 12.0.
"""

import contextlib
import datetime
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial

from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.partition.folders import folder_values


def _is_whole(bits: int, text: str) -> bool:
    return str(int(text)) == text and -(1 << bits - 1) <= int(text) < 1 << bits - 1


def _is_double(text: str) -> bool:
    in_java_notation = re.fullmatch(r"-?[1-9]\.\d+E-?\d+", text)
    shortest = re.fullmatch(r"-?[\d.]+(e[-+]\d+)?", text) and repr(float(text)) == text
    return bool(in_java_notation or shortest or _is_whole(53, text))


def _is_timestamp(text: str) -> bool:
    spelled = re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{1,6})?", text)
    return bool(spelled and datetime.datetime.fromisoformat(text))


_SPELLINGS: dict[T.DataType, Callable[[str], bool]] = {
    T.IntegerType(): partial(_is_whole, 32),
    T.LongType(): partial(_is_whole, 64),
    T.DoubleType(): _is_double,
    T.DateType(): lambda text: datetime.date.fromisoformat(text).isoformat() == text,
    T.TimestampType(): _is_timestamp,
    T.StringType(): lambda text: True,
    # Any text is a string, so these are chosen only where the files declare them.
    T.ByteType(): partial(_is_whole, 8),
    T.ShortType(): partial(_is_whole, 16),
    T.BooleanType(): lambda text: text in ("true", "false"),
}


def folder_columns(
    names: Collection[str], declared: Mapping[str, str], label: str
) -> dict[str, T.DataType]:
    """`names` are the files' paths below the table, and `declared` any SQL types that are known."""
    found = list({name.rpartition("/")[0]: folder_values(name) for name in names}.values())
    layouts = sorted(set(map(tuple, found)))
    if len(layouts) > 1:
        first, second = ("/".join(layout) or "nothing" for layout in layouts[:2])
        raise InputError(
            f"some files of {label} are partitioned by {first} and others by {second}. "
            "Read them apart."
        )
    return {
        name: _type_of(
            {text for each in found if (text := each[name]) is not None}, declared.get(name)
        )
        for name in layouts[0]
    }


def _type_of(values: set[str], declared: str | None) -> T.DataType:
    preferred = [kind for kind in _SPELLINGS if kind.simpleString() == declared]
    for kind in [*preferred, *(_SPELLINGS if values else ())]:
        with contextlib.suppress(ValueError):
            if all(map(_SPELLINGS[kind], values)):
                return kind
    return T.StringType()


def spark_misreads(names: Collection[str]) -> bool:
    """Spark refuses an empty value, and takes the UTF-8 escapes of other writers for Latin-1."""
    one_each = {name.rpartition("/")[0]: name for name in names}.values()
    return any(
        "" in (values := folder_values(name)).values() or values != folder_values(name, "latin-1")
        for name in one_each
    )
