"""Every Arrow type reaches Spark with its values."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from sparkgeo.errors import InputError
from sparkgeo.schema.arrow_types import spark_type, spark_values

NOON = dt.datetime(2024, 1, 15, 12, 0, 0, 1)
CASES = [
    (pa.uint8(), 255, "smallint", 255),
    (pa.uint16(), 65535, "int", 65535),
    (pa.uint32(), 2**32 - 1, "bigint", 2**32 - 1),
    (pa.uint64(), 2**64 - 1, "decimal(20,0)", 2**64 - 1),
    (pa.float16(), np.float16(1.5), "float", 1.5),
    (pa.null(), None, "string", None),
    (pa.time32("ms"), dt.time(8, 30), "string", "08:30:00"),
    (pa.time32("s"), dt.time(8, 30), "string", "08:30:00"),
    (pa.time64("ns"), dt.time(8, 30, 0, 250_000), "string", "08:30:00.25"),
    (pa.timestamp("ns"), NOON, "timestamp_ntz", NOON),
    (pa.timestamp("ns", "Asia/Kolkata"), NOON, "timestamp", NOON.replace(tzinfo=dt.UTC)),
    (pa.duration("ns"), dt.timedelta(1, 2), "interval day to second", dt.timedelta(1, 2)),
    (pa.date64(), NOON.date(), "date", NOON.date()),
    (pa.binary(2), b"ab", "binary", b"ab"),
    (pa.decimal256(10, 2), Decimal("1.25"), "decimal(10,2)", Decimal("1.25")),
    (pa.decimal256(50, 0), Decimal(10**45), "string", str(10**45)),
    (pa.dictionary(pa.int8(), pa.string()), "a", "string", "a"),
    (pa.list_(pa.uint8(), 2), [1, 200], "array<smallint>", [1, 200]),
    (pa.large_list(pa.time32("ms")), [dt.time(1), None], "array<string>", ["01:00:00", None]),
    (
        pa.struct({"a": pa.uint8(), "b": pa.null()}),
        {"a": 1},
        "struct<a:smallint,b:string>",
        {"a": 1, "b": None},
    ),
    (
        pa.map_(pa.uint8(), pa.time32("ms")),
        [(200, dt.time(1))],
        "map<smallint,string>",
        [(200, "01:00:00")],
    ),
]


@pytest.mark.parametrize(
    ("kind", "value", "in_spark", "held"), CASES, ids=[str(c[0]) for c in CASES]
)
def test_values_survive_in_the_spark_type(kind, value, in_spark, held):
    assert spark_type(kind).simpleString() == in_spark
    converted = spark_values(pa.array([value, None, value], kind)[1:], "c")
    converted.validate(full=True)
    assert converted.to_pylist() == [None, held]


def test_nanoseconds_are_not_rounded_away():
    with pytest.raises(InputError, match=r"'seen'.*microseconds"):
        spark_values(pa.array([1], pa.timestamp("ns")), "seen")
