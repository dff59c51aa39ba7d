"""The functions as they are called on DataFrames."""

import inspect
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.api.conditions import CALL, Called
from sparkgeo.errors import InputError
from sparkgeo.functions.calls import Builder, Tree, as_constant
from sparkgeo.functions.carriers import CARRIERS
from sparkgeo.functions.table import Function, Parameter
from sparkgeo.functions.udfs import scalar_udf
from sparkgeo.functions.values import tagged
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark.lineage.operands import COLUMN, WINDOW, operands_of
from sparkgeo.spark.session import SPARK_VERSION

# A function's result is geometry, whose values carry their own CRS.
RESULT_METADATA = (
    GeometryType(active=False, computed=True).on(T.StructField("", T.BinaryType())).metadata
)

_TREE = "_sparkgeo_tree"
_NOT_A_NAME = re.compile(
    r"[A-Za-z]+:\w+$|\+|\s*\{|(SRID=\d+;)?[A-Za-z ]+[(\[]|[A-Za-z ]+ EMPTY$|\w+=\S"
    r"|[TF012*]{9}$|8[0-9a-f]{14}$"
)


class _ColumnBuilder(Builder[Column]):
    @property
    def has_arrow(self) -> bool:  # type: ignore[override]
        return SPARK_VERSION >= (4, 1)

    def literal(self, value: Any) -> Column:
        return F.lit(value)

    def in_jvm(self, name: str, arguments: list[Column]) -> Column:
        return F.call_function(f"`{name}`", *arguments)

    def passed(self, value: Column, parameter: Parameter) -> Column:
        if parameter.is_geometry and self.has_arrow:
            return tagged(self.call, value, _sources(value))
        return super().passed(value, parameter)

    def in_python(self, tree: Tree[Column]) -> Column:
        return scalar_udf(tree.function, tree.call, self.has_arrow)(*tree.inputs or [F.lit(0)])


def _sources(value: Column, is_whole: bool = True, in_window: bool = False) -> list[Column]:
    """Return a struct of each column whose values one of Spark's expressions passes on."""
    name, operands = operands_of(value)
    if name == COLUMN:
        return [] if is_whole else [F.named_struct(F.lit("geometry"), value)]
    if name == WINDOW:
        return _sources(operands[0], False, in_window=True)
    if (carrier := CARRIERS.get(name)) is None:
        return []
    found = [each for operand in operands[carrier.arguments] for each in _sources(operand, False)]
    return list(map(F.first, found)) if carrier.aggregates and not in_window else found


def column_function(function: Function) -> Callable[..., Column]:
    signature = inspect.signature(function.compute)
    optional = (
        p if p.default is p.empty else p.replace(default=None)
        for p in signature.parameters.values()
    )
    signature = inspect.Signature([p.replace(annotation=p.empty) for p in optional])
    may_be_none = {name for name, p in signature.parameters.items() if p.default is None}

    def call(*given: Any, **named: Any) -> Column:
        try:
            named = {function.keywords.get(name, name): value for name, value in named.items()}
            bound = signature.bind(*given, **named)
        except TypeError as error:
            raise InputError(f"{function.name}: {error}. It is {function.signature}.") from None
        bound.apply_defaults()
        values = list(bound.args)
        while values[-1] is None and function.parameters[len(values) - 1].name in may_be_none:
            values.pop()
        builder = _ColumnBuilder()
        built = builder.call(function.name, *map(_argument, values, function.parameters))
        metadata = RESULT_METADATA if function.result == "geometry" else {}
        column = builder.finished(built).alias(function.name.lower(), metadata=metadata)
        # An outer call takes the tree, so that both run in one trip to Python.
        vars(column)[_TREE] = built
        vars(column)[CALL] = Called(function.name, function.predicate, tuple(values))
        return column

    call.__name__, call.__doc__ = function.name, function.compute.__doc__
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _argument(value: Any, parameter: Parameter) -> Any:
    """Text names a column, unless it is plainly WKT, GeoJSON or a CRS."""
    if isinstance(value, str):
        takes_text = parameter.is_geometry or parameter.is_cell or parameter.kind == "any"
        return value if takes_text and _NOT_A_NAME.match(value) else F.col(value)
    if isinstance(value, list | tuple):
        return F.array(*map(F.lit, map(as_constant, value)))
    value = float(value) if isinstance(value, Decimal) else as_constant(value)
    return vars(value).get(_TREE, value) if hasattr(value, "alias") else value
