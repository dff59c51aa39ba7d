"""A join's condition written as a call, as in `st.ST_Within(a.geometry, b.geometry)`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkgeo.errors import InputError
from sparkgeo.matching.predicates import PREDICATES, PUBLIC_PREDICATES
from sparkgeo.planner.sides import side_of
from sparkgeo.schema.types import quoted
from sparkgeo.spark.columns import require_frame

# The attribute in which a function's Column keeps its `Called`.
CALL = "_sparkgeo_call"
# Begins the name of a column that is added for the test, and left out of the result.
COMPUTED = "sparkgeo_tested_"
_SIDES = ("left", "right")


class Called(NamedTuple):
    name: str
    predicate: str | None
    arguments: tuple[Any, ...]


def with_named_predicate(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the arguments of `sg.join`, with a call spelled as a predicate and its options."""
    if not isinstance(arguments["predicate"], Column):
        return arguments
    call = vars(arguments["predicate"]).get(CALL)
    if call is None or call.predicate not in PUBLIC_PREDICATES:
        raise InputError(
            "predicate= takes one call such as st.ST_Within(a.geometry, b.geometry). Put equal "
            "columns in on=, and other conditions in condition=. "
            "For ST_KNN, use sg.nearest."
        )
    for name in ("left_on", "right_on", "distance", "unit"):
        if arguments[name] is not None:
            raise InputError(f"{name}= cannot go with a call of {call.name}. Leave it out.")
    for side in _SIDES:
        require_frame(arguments[side], f"the {side} side")
    named, (a, b, *rest) = dict(arguments, predicate=call.predicate), call.arguments
    if _is_turned(call, arguments["left"], arguments["right"]):
        a, b, named["predicate"] = b, a, PREDICATES[call.predicate].converse
        if named["predicate"] not in PUBLIC_PREDICATES:
            raise InputError(f"{call.name} needs the left side's geometry first. Swap the sides.")
    for side, value in zip(_SIDES, (a, b), strict=True):
        named[side], named[f"{side}_on"] = _as_geometry(named[side], value)
    if rest:
        distance, in_metres = (*rest, False)[:2]
        if not isinstance(in_metres, bool):
            raise InputError(f"in a join, the last argument of {call.name} is True or False.")
        if not isinstance(distance, Real):
            side = "left" if _is_of(arguments["left"], distance) else "right"
            if not _is_of(arguments[side], distance):
                raise InputError(f"the distance of {call.name} must come from one side.")
            name = f"{COMPUTED}{side}_distance"
            named[side], distance = named[side].withColumn(name, _column(distance)), name
        in_metres = in_metres or any(is_geography(named[s], named[f"{s}_on"]) for s in _SIDES)
        named |= {"distance": distance, "unit": "m" if in_metres else "crs"}
    return named


def is_geography(frame: DataFrame, on: Any) -> bool:
    return bool(side_of(frame, on=on).geo_type.spherical)


def _column(value: Any) -> Column:
    return F.col(value) if isinstance(value, str) else value


def _is_of(frame: DataFrame, value: Any) -> bool:
    try:
        return isinstance(value, Column | str) and bool(frame.select(value).schema)
    except AnalysisException:
        return False


def _is_turned(call: Called, left: DataFrame, right: DataFrame) -> bool:
    """Return whether the first geometry is the right side's. Names are taken left first."""
    a, b = call.arguments[:2]
    straight, turned = (_is_of(left, x) and _is_of(right, y) for x, y in ((a, b), (b, a)))
    if not (straight or turned):
        raise InputError(
            f"{call.name} needs a geometry from each side of the join. For a constant one, use "
            "sg.filter."
        )
    if straight and turned and not (isinstance(a, str) and isinstance(b, str)):
        symmetric = PREDICATES[call.predicate or ""].converse == call.predicate
        if not (symmetric and left.select(a).sameSemantics(left.select(b))):
            raise InputError(
                f"both geometries of {call.name} could be of either side. Give the sides aliases, "
                'and name them as in F.col("a.geometry").'
            )
    return not straight


def _own_name(frame: DataFrame, value: Any) -> str | None:
    """Return the name of the frame's column that this is, if it is no more than that."""
    if not isinstance(value, Column | str):
        return None
    [name] = (picked := frame.select(value)).columns
    is_own = frame.columns.count(name) == 1 and picked.sameSemantics(frame.select(quoted(name)))
    return name if is_own else None


def _as_geometry(frame: DataFrame, value: Any) -> tuple[DataFrame, Any]:
    """Return a frame that has this geometry, and its name there or those of its x and y."""
    call = vars(value).get(CALL) if isinstance(value, Column) else None
    shape = call and (call.name, len(call.arguments))
    parts = (
        call.arguments if call and shape in (("ST_Point", 2), ("ST_GeomFromWKB", 1)) else [value]
    )
    if all(names := [_own_name(frame, part) for part in parts]):
        return frame, names
    return frame.select("*", _column(value).alias(name := f"{COMPUTED}geometry")), name
