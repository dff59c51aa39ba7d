"""The checks on two sides' coordinates, and the columns that a join by distance needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError, MissingColumnError
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.metric import Metric
from sparkgeo.plan.side import Side
from sparkgeo.planner.crs import count_misplaced, misplacement, require_measurable
from sparkgeo.schema.types import spark_schema


def use_distance_column(left: Side, right: Side, name: str) -> None:
    """The column is the left side's if it has one of that name."""
    try:
        side, [column] = left, left.find("distance", name)
    except MissingColumnError as not_on_the_left:
        try:
            side, [column] = right, right.find("distance", name)
        except MissingColumnError:
            raise not_on_the_left from None
    if not isinstance(kind := side.table.fields[column].dataType, T.NumericType):
        raise InputError(f"distance={name!r} holds {kind.simpleString()}. Cast it to a number.")
    if isinstance(kind, T.DecimalType):
        column = side.table.derive(lambda c=column: F.col(c).cast("double"), T.DoubleType())  # type: ignore[misc]
    side.columns = replace(side.columns, distance=column)


def check_coordinates(metric: Metric | None, left: Side, right: Side) -> None:
    if metric:
        require_measurable(metric, left.geo_type.crs, right.geo_type.crs)
    for side in (left, right):
        if side.columns.reader.turn:
            _require_lon_lat(side)


def _require_lon_lat(side: Side) -> None:
    reader = side.columns.reader
    count = partial(count_misplaced, turn=reader.turn)
    first = count(Layer.of(reader.decode(side.first_geometries())))
    # A sorted table may begin with its strays, so only a count of every row can refuse it.
    if misplacement(*first) and (problem := misplacement(*tally(side, count))):
        raise InputError(f"{reader.label} {problem}")


def tally(side: Side, count: Callable[[Layer], Integers]) -> Integers:
    """Run a job that adds up `count` over all of a side's geometries. A stream has none yet."""
    reader = side.columns.reader
    totals = count(Layer.of(reader.decode(pa.array([], pa.binary()))))
    if side.table.df.isStreaming:
        return totals

    def by_task(batches: Batches) -> Batches:
        counts = sum((count(Layer.of(reader.decode(batch[0]))) for batch in batches), zeros)
        yield pa.record_batch({"at": np.flatnonzero(counts), "count": counts[counts != 0]})

    zeros, output = totals.copy(), spark_schema(dict.fromkeys(("at", "count"), T.LongType()))
    for at, found in side.table.map([side.columns.geometry], by_task, output).collect():
        totals[at] += found
    return totals
