"""The table of functions, from which their Python forms, SQL names and reference page all come."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.errors import InputError
from sparkgeo.functions.values import Geometries, GeometryLists

# What an `in_jvm` calls to have a geometry keep its CRS inside one of Spark's functions.
TAG = "sparkgeo_tag"

Compute = TypeVar("Compute", bound=Callable[..., Any])

_KINDS: dict[Any, str] = {
    Geometries: "geometry",
    Geometries | None: "geometry",
    Geometries | GeometryLists: "geometries",
    GeometryLists: "geometries",
    Floats: "double",
    Floats | None: "double",
    Integers: "bigint",
    Flags: "boolean",
    pa.Array: "any",
    pa.Array | None: "any",
}


class Parameter(NamedTuple):
    name: str
    kind: str
    default: Any

    @property
    def is_geometry(self) -> bool:
        return self.kind in ("geometry", "geometries")


@dataclass(frozen=True)
class Function:
    """`compute` gets only the rows that have no null argument, and gives one value for each.

    `in_jvm(call, *arguments)` spells the function with others, where that is better. `predicate`
    names the join that it stands for. An `aggregate` computes on each group's geometries.
    `keywords` has other names for parameters. `srid` is that of every result.
    """

    name: str
    compute: Callable[..., Any]
    result: str
    in_jvm: Callable[..., Any] | None = None
    predicate: str | None = None
    aggregate: bool = False
    alias_of: str | None = None
    keywords: dict[str, str] = field(default_factory=dict)
    srid: int = 0

    @cached_property
    def parameters(self) -> list[Parameter]:
        found = inspect.signature(self.compute).parameters.values()
        return [Parameter(p.name, _KINDS[p.annotation], p.default) for p in found]

    @property
    def signature(self) -> str:
        names = (
            p.name if p.default is inspect.Parameter.empty else f"[{p.name}]"
            for p in self.parameters
        )
        return f"{self.name}({', '.join(names)})"

    @property
    def is_public(self) -> bool:
        return not self.name.startswith("sparkgeo_")

    @property
    def compares(self) -> bool:
        """Whether it is a predicate or a distance, which `register` leaves out by default."""
        return bool(self.predicate) or self.name.startswith(("ST_Distance", "ST_Disjoint"))

    def require_count(self, count: int) -> None:
        needed = sum(p.default is inspect.Parameter.empty for p in self.parameters)
        if not needed <= count <= len(self.parameters):
            raise InputError(f"{self.name} was given {count} arguments. It is {self.signature}.")


# By lower-case name.
FUNCTIONS: dict[str, Function] = {}


def function(result: str, *aliases: str, **traits: Any) -> Callable[[Compute], Compute]:
    """Declare a function. Its name, parameters and docstring are those of the Python one."""

    def declare(compute: Compute) -> Compute:
        declared = Function(compute.__name__, compute, result, **traits)
        FUNCTIONS[declared.name.lower()] = declared
        for alias in aliases:
            FUNCTIONS[alias.lower()] = replace(declared, name=alias, alias_of=declared.name)
        return compute

    return declare


def numbers(values: Floats) -> pa.Array:
    """What has no value, such as the X of an empty point, is null."""
    return pa.array(values, from_pandas=True)
