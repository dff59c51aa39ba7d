"""`sg.cluster`: DBSCAN. Its core points are found first, and each row then joins the nearest."""

from functools import partial
from numbers import Integral
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.api.result_columns import added_fields, left_fields
from sparkgeo.api.results import result_of
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError
from sparkgeo.geometry.metric import Metric
from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.density import Density, X, Y
from sparkgeo.operators.nearest import DISTANCE
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.options import JoinOptions, require_distance
from sparkgeo.planner.crs import require_lon_lat, require_measurable
from sparkgeo.planner.density import CLUSTER, core_points
from sparkgeo.planner.looks import first_shapes, pinned, tally
from sparkgeo.planner.sides import side_of
from sparkgeo.schema.names import Names


@checked
def cluster(
    points: DataFrame,
    *,
    distance: float,
    unit: str | None = None,
    min_points: int = 5,
    left_on: Names | None = None,
    left_crs: Any = None,
    strategy: str = "auto",
    partitions: int | None = None,
) -> DataFrame:
    """Return the rows with `cluster`, which is null for noise, and `is_core`.

    >>> sg.cluster(trips, distance=50, unit="m", min_points=6)

    A core point has `min_points` within `distance`, itself included. Core points that near each
    other share a cluster, and any other point joins that of its nearest core point in reach.
    Clusters are numbered from 0, in the order of their westernmost core points.

    The other options are those of `sg.join`, with the points as its left side.
    """
    require_distance("distance", distance, unit)
    options = JoinOptions.among(locals() | {"predicate": "dwithin"})
    if isinstance(min_points, bool) or not isinstance(min_points, Integral) or min_points < 1:
        raise InputError(f"min_points={min_points!r} is not a count from 1 up.")
    side, rule = (
        side_of(points, "left", left_on, left_crs),
        Proximity(Metric(unit or ""), float(distance), k=1),
    )
    if points.isStreaming:
        raise InputError(
            "sg.cluster takes a static DataFrame. For a stream, call it in foreachBatch."
        )
    require_measurable(rule.metric, side.crs, side.crs)
    fields = left_fields(side)
    side = side.over(pinned(side.relation, side.relation.names))
    # In the plane, coordinates count as they are written.
    side = side if rule.metric.on_ground else side.in_crs(None)
    if side.columns.reader.turn:
        require_lon_lat(side.columns.reader, partial(first_shapes, side), partial(tally, side))
    found = core_points(
        side, Density(rule.metric, rule.radius, int(min_points)), strategy, partitions
    )
    cores = side_of(found, "right", (X, Y), rule.metric.plane(side.crs))
    [label] = cores.find(CLUSTER, CLUSTER)
    added = added_fields({CLUSTER: T.LongType(), "is_core": T.DoubleType()}, side)
    join = SpatialJoin(
        side.using(values=side.relation.names),
        cores.using(values=[label], order=[label]),
        JoinCondition("dwithin", rule),
        "left",
        options,
        index_right=True,
    )
    rows, flag = (
        result_of(join, fields | {label: added[CLUSTER], DISTANCE: added["is_core"]}),
        added["is_core"].name,
    )
    return rows.withColumn(flag, F.coalesce(F.col(flag) == 0, F.lit(False)))
