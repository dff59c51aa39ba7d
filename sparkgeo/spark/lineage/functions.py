"""Our own functions, by the names under which they appear in Spark's plans."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import types as T

from sparkgeo.expr.binding import UnsupportedError, require
from sparkgeo.expr.tree import Call, Expr, FunctionCall, Literal, first_opaque

# The fields of the struct in which a geometry reaches a function: itself, and a null whose type
# carries its column's metadata.
TAGGED = ["sparkgeo_geometry", "sparkgeo_crs"]
# One that has been forgotten is left for Spark to call.
_REMEMBERED = 1024


class _Known(NamedTuple):
    name: str
    result: T.DataType
    compute: Callable[..., pa.Array]


_known: OrderedDict[str, _Known] = OrderedDict()
_lock = threading.Lock()


def make_known(alias: str, name: str, result: T.DataType, compute: Callable[..., pa.Array]) -> None:
    with _lock:
        _known[alias] = _Known(name, result, compute)
        _known.move_to_end(alias)
        if len(_known) > _REMEMBERED:
            _known.popitem(last=False)


def is_known(alias: str) -> bool:
    return alias in _known


def call_of(alias: str, args: Sequence[Expr]) -> Expr:
    if (known := _known.get(alias)) is None or first_opaque(args):
        raise UnsupportedError
    return FunctionCall(known.result, known.name, known.compute, args=tuple(args))


def tagged(value: Expr, witness: T.DataType) -> Expr:
    require(not first_opaque([value]))
    kind = T.StructType(list(map(T.StructField, TAGGED, (value.type, witness))))
    return Call(kind, "struct", args=(value, Literal(witness, None)))
