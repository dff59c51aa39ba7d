"""Opening a command's inputs."""

import contextlib
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from sparkgeo.api.reading import read
from sparkgeo.errors import InputError, MissingColumnError
from sparkgeo.schema.names import as_names

_GEOMETRY_OPTIONS = ("x", "y", "geometry", "crs")


_FIRST_INPUT_OPTIONS = ("where", "schema", "bad_rows", "version")


class Input(NamedTuple):
    """`on` and `crs` are what a join takes as `left_on` and `left_crs`, or as the right's."""

    df: DataFrame
    on: list[str] | None = None
    crs: str | None = None


def _shared(given: dict[str, Any]) -> dict[str, Any]:
    options = {name: given.get(name) for name in ("edges", "delimiter", "decimal")}
    return options | {"encoding": given.get("text_encoding"), "args": given["params"]}


def read_one(spark: SparkSession, given: dict[str, Any]) -> DataFrame:
    names = [*_GEOMETRY_OPTIONS, *_FIRST_INPUT_OPTIONS, "columns", "layer"]
    # With no shape, the box is what `filter` tests against.
    names += ["bbox"] if given["command"] != "filter" or "shape" in given else []
    return read(
        spark,
        given["input"],
        **_shared(given),
        **{name: given[name] for name in names if name in given},
    )


def read_inputs(spark: SparkSession, given: dict[str, Any]) -> tuple[Input, ...]:
    def read_side(side: str, choice: dict[str, Any]) -> Input:
        options = {"layer": given.get(f"{side}_layer"), **_shared(given), **choice}
        if side == "left":
            options |= {name: given.get(name) for name in (*_FIRST_INPUT_OPTIONS, "bbox")}
        else:
            options["version"] = given.get("right_version")
        named, crs = as_names(f"--{side}-on", given.get(f"{side}_on")), given.get(f"{side}_crs")
        if len(named) > 2:
            raise InputError(f"--{side}-on takes one column, or X,Y.")
        if named:
            with contextlib.suppress(InputError):
                return Input(read(spark, given[side], **options), named, crs)
            # The input has no usable geometry of its own, so the named columns become that.
            options |= {"geometry": None, "x": None, "y": None}
            options |= {"geometry": named[0]} if len(named) == 1 else {"x": named[0], "y": named[1]}
        return Input(read(spark, given[side], **options | {"crs": crs or options.get("crs")}))

    choice = {name: given[name] for name in _GEOMETRY_OPTIONS if name in given}
    if "right" not in given:
        return (read_side("left", choice),)
    try:
        left = read_side("left", choice)
    except MissingColumnError as not_on_the_left:
        try:
            right = read_side("right", choice)
        except MissingColumnError:
            raise not_on_the_left from None
        return read_side("left", {}), right
    return left, read_side("right", {})
