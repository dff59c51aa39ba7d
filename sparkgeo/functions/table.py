"""The table of functions, from which their Python forms, SQL names and reference page all come."""

import difflib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.errors import InputError
from sparkgeo.functions.values import Geometries, GeometryLists, shared_srids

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
    Integers | None: "bigint",
    GeometryLists | None: "geometries",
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

    @property
    def is_cell(self) -> bool:
        return self.name in ("cell", "cells", "parent", "other_cell")


@dataclass(frozen=True)
class Function:
    """`compute` gets only the rows that have no null argument, and gives one value for each.

    `in_jvm(call, *arguments)` spells the function with others, where that is better. `predicate`
    names the join that it stands for. An `aggregate` computes on each group's geometries.
    `keywords` has other names for parameters. `srid` is that of every result. `by_count` names
    the function that takes over when there are so many arguments. A `lenient` function takes a
    geometry that cannot be read as null.

    `on_sphere` says what it makes of a geography: it sees the "vertices" as they are, or the
    "arcs" drawn in the plane, or those and gives a "geography". Otherwise it takes only points.
    `in_metres` then computes in its place.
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
    by_count: dict[int, str] = field(default_factory=dict)
    lenient: bool = False
    on_sphere: str | None = None
    in_metres: Callable[..., Any] | None = None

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
        own = self.alias_of or self.name
        return (
            bool(self.predicate) or own.startswith(("ST_Dist", "ST_Disjoint")) or own == "ST_Relate"
        )

    @property
    def gives_cells(self) -> bool:
        """Whether it makes H3 cells of others, and so gives text for text."""
        takes_cells = self.name.startswith("h3_") and self.parameters[0].is_cell
        return takes_cells and "bigint" in self.result and "distance" not in self.name.split("_")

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


def from_shapely(
    name: str, result: str, meaning: str, work: Callable[..., Any], *aliases: str, **traits: Any
) -> None:
    """Declare a function of one geometry, or of two if `pairs`, that is a call on their shapes."""

    def finished(found: Any, srids: Integers) -> Any:
        if result == "geometry":
            return Geometries.of(np.asarray(found, object), srids)
        return pa.array(found, from_pandas=True) if isinstance(found, np.ndarray) else found

    def of_one(geometry: Geometries) -> Any:
        # A shape that jumps across the map keeps its vertices only where they are what matters.
        whole = geometry if traits.get("on_sphere") == "vertices" else geometry.unbroken
        return finished(work(whole.shapes), geometry.srids)

    def of_two(a: Geometries, b: Geometries) -> Any:
        return finished(work(*a.beside(b)), shared_srids(a.srids, b.srids))

    compute: Callable[..., Any] = of_two if traits.pop("pairs", False) else of_one
    compute.__name__, compute.__doc__ = name, meaning
    compute.__module__ = sys._getframe(1).f_globals["__name__"]  # its section of the reference
    function(result, *aliases, **traits)(compute)


def numbers(values: Floats) -> pa.Array:
    """What has no value, such as the X of an empty point, is null."""
    return pa.array(values, from_pandas=True)


def no_such_function(name: str) -> str:
    public = {key: each.name for key, each in FUNCTIONS.items() if each.is_public}
    close = [public[key] for key in difflib.get_close_matches(name.lower(), public, 3, 0.7)]
    guess = f"Did you mean {' or '.join(close)}? " if close else ""
    return f"there is no function {name}. {guess}docs/functions.md lists them all."
