"""Nested calls as one tree, which a worker evaluates without going back to the JVM."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Integers
from sparkgeo.errors import InputError

# Importing these fills the table.
from sparkgeo.functions import accessors, constructions, constructors, editing, linear, relations  # noqa: F401
from sparkgeo.functions.geography import computed
from sparkgeo.functions.h3_forms import as_numbers, with_text_cells
from sparkgeo.functions.table import FUNCTIONS, TAG, Function, Parameter
from sparkgeo.functions.values import (
    SOURCE,
    Geometries,
    GeometryLists,
    require_one_plane,
    tagged,
    untagged,
)
from sparkgeo.geometry.buffers import present

Native = TypeVar("Native")

_ARROW_TYPES = {"double": pa.float64(), "bigint": pa.int64(), "boolean": pa.bool_()}


class Constant(NamedTuple):
    value: Any


class Call(NamedTuple):
    """An argument that is None stands for the next of the tree's inputs."""

    name: str
    arguments: tuple["Call | Constant | None", ...]


def evaluate(
    call: Call, inputs: Sequence[pa.Array], rows: int, sees_columns: bool = True
) -> pa.Array:
    """Unless it `sees_columns`, an input may have a CRS in metadata that did not come with it."""
    result = _evaluate(call, iter(inputs), rows, sees_columns)
    result = result.to_arrow() if isinstance(result, Geometries) else result
    return result if len(result) == rows else result.take(np.zeros(rows, np.int64))


def _evaluate(call: Call, inputs: Any, rows: int, sees_columns: bool) -> Geometries | pa.Array:
    """A call on constants alone gives one row."""
    function, values = FUNCTIONS[call.name], []
    for argument, parameter in zip(call.arguments, function.parameters, strict=False):
        if isinstance(argument, Call):
            given = _evaluate(argument, inputs, rows, sees_columns)
        else:
            given = next(inputs) if argument is None else pa.array([argument.value])
        values.append(_converted(given, parameter, function))
    left_out = function.parameters[len(values) :]
    values += [pa.array(p.default) for p in left_out if p.default is not None]
    count = rows if any(len(value) != 1 for value in values) else 1
    values = [v if len(v) == count else v.take(np.zeros(count, np.int64)) for v in values]
    known = np.logical_and.reduce(
        [present(v) if isinstance(v, pa.Array) else v.present for v in values]
    )
    if not known.any():
        return pa.nulls(count)
    values = values if known.all() else [value.take(np.flatnonzero(known)) for value in values]
    if len(values) > 1 and all(isinstance(value, Geometries) for value in values[:2]):
        require_one_plane(values[0], values[1], sees_columns)
    plain = (p.kind in _ARROW_TYPES for p in function.parameters)
    values = [
        v.to_numpy(zero_copy_only=False) if p else v for v, p in zip(values, plain, strict=False)
    ]
    try:
        result = computed(function, values)
    except shapely.errors.ShapelyError as error:
        raise InputError(f"{function.name} failed: {error}".strip()) from None
    result = pa.array(result) if isinstance(result, np.ndarray) else result
    if known.all():
        return result
    places = np.cumsum(known) - 1
    return result.take(
        np.where(known, places, -1)
        if isinstance(result, Geometries)
        else pa.array(places, mask=~known)
    )


def _readable(given: pa.Array) -> Geometries:
    """Return the geometries, with nulls for those that cannot be read."""

    def sound(rows: Integers) -> list[int]:
        try:
            _ = Geometries.read(given.take(rows)).distinct.decoded
        except InputError:
            return (
                [row for half in np.array_split(rows, 2) for row in sound(half)]
                if len(rows) > 1
                else []
            )
        return rows.tolist()

    rows = np.arange(len(given))
    return Geometries.read(given.take(pa.array(rows, mask=~np.isin(rows, sound(rows)))))


def _converted(given: Geometries | pa.Array, parameter: Parameter, function: Function) -> Any:
    if isinstance(given, GeometryLists):
        return given
    if isinstance(given, Geometries):
        if parameter.is_geometry:
            return given
        given = given.to_arrow()
    if parameter.kind == "geometries" and pa.types.is_list((found := untagged(given))[0].type):
        if found[1].keys() <= {SOURCE}:  # a marked column of lists is GeoArrow
            return GeometryLists.read(given)
    if parameter.is_geometry:
        return _readable(given) if function.lenient else Geometries.read(given)
    if parameter.is_cell and function.name.startswith("h3_"):
        given = as_numbers(given, function)
    kind = _ARROW_TYPES.get(parameter.kind, given.type)
    is_flag, is_number = pa.types.is_boolean(given.type), pa.types.is_primitive(given.type)
    if is_number and not pa.types.is_null(given.type) and is_flag != (kind == pa.bool_()):
        raise InputError(
            f"{function.name} needs {parameter.kind} for {parameter.name}, not {given.type}. "
            f"It is {function.signature}."
        )
    try:
        if pa.types.is_floating(given.type) and kind == pa.int64():
            # Cells that came as doubles have lost their last digits; this cast refuses them.
            return given.cast(pa.int32()).cast(kind)
        return given.cast(kind, safe=kind != pa.float64())
    except pa.ArrowException as error:
        raise InputError(
            f"{function.name} needs {parameter.kind} for {parameter.name}: {error}"
        ) from None


@dataclass(frozen=True)
class Tree(Generic[Native]):
    """A call, with the expressions that Spark computes for its inputs."""

    call: Call
    inputs: tuple[Native, ...]

    @property
    def function(self) -> Function:
        return FUNCTIONS[self.call.name]


class Builder(abc.ABC, Generic[Native]):
    """Spells calls as Spark expressions: Columns, or SQL."""

    has_arrow: bool

    @abc.abstractmethod
    def literal(self, value: Any) -> Native: ...

    @abc.abstractmethod
    def in_jvm(self, name: str, arguments: list[Native]) -> Native: ...

    @abc.abstractmethod
    def in_python(self, tree: Tree[Native]) -> Native: ...

    def passed(self, value: Native, parameter: Parameter) -> Native:
        """Return an input as Python must get it."""
        if parameter.is_geometry and self.has_arrow:
            return tagged(self.call, value)
        # pandas would make doubles of whole numbers that have a null among them.
        as_text = parameter.kind == "bigint" and not self.has_arrow
        return self.in_jvm("string", [value]) if as_text else value

    def finished(self, value: "Tree[Native] | Constant | Native") -> Native:
        if isinstance(value, Tree):
            return self.in_python(value)
        return self.literal(value.value) if isinstance(value, Constant) else value

    def call(self, name: str, *given: Any) -> "Tree[Native] | Native":
        """Call one of our functions or one of Spark's. Plain Python values are constants."""
        plain = (str, int, float, bytes, type(None))
        arguments = [Constant(value) if isinstance(value, plain) else value for value in given]
        if name == TAG:
            return self.passed(self.finished(arguments[0]), Parameter(name, "geometry", None))
        if (function := FUNCTIONS.get(name.lower())) is None:
            return self.in_jvm(name, list(map(self.finished, arguments)))
        function.require_count(len(arguments))
        function = FUNCTIONS[function.by_count.get(len(arguments), name).lower()]
        if function.gives_cells and _is_text(arguments[0]):
            return with_text_cells(self.call, function, arguments)
        if function.in_jvm:
            return function.in_jvm(self.call, *arguments)
        nodes: list[Call | Constant | None] = []
        inputs: list[Native] = []
        for argument, parameter in zip(arguments, function.parameters, strict=False):
            if isinstance(argument, Tree):
                nodes.append(argument.call)
                inputs += argument.inputs
            else:
                nodes.append(argument if isinstance(argument, Constant) else None)
                inputs += (
                    [] if isinstance(argument, Constant) else [self.passed(argument, parameter)]
                )
        return Tree(Call((function.alias_of or function.name).lower(), tuple(nodes)), tuple(inputs))


def _is_text(argument: Any) -> bool:
    if isinstance(argument, Tree):
        return argument.function.result in ("string", "array<string>")
    return isinstance(argument, Constant) and isinstance(argument.value, str)


def as_constant(value: Any) -> Any:
    """Return a Shapely geometry or a NumPy number as a plain value, and anything else as it is."""
    if isinstance(value, shapely.Geometry):
        return shapely.to_wkb(value, include_srid=True)
    return value.item() if isinstance(value, np.generic) else value
