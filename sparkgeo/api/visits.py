"""`sg.visits`: each stay of a mover in a zone."""

import datetime
import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.api.result_columns import right_fields
from sparkgeo.api.results import with_origins
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError
from sparkgeo.expr.binding import TEMPORAL
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.options import JoinOptions
from sparkgeo.planner.sides import resolve_sides
from sparkgeo.planner.visits import plan_visits
from sparkgeo.schema.geometry_type import demoted
from sparkgeo.schema.names import Names, avoid_clashes
from sparkgeo.schema.types import PLAIN_TYPES
from sparkgeo.spark.columns import restore
from sparkgeo.stages.visits import MEASURES, visit_rows

_SECONDS = {
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86_400,
    "week": 604_800,
}
_AMOUNT = re.compile(rf"(\d+(?:\.\d+)?)\s*({'|'.join(_SECONDS)})s?\s*", re.IGNORECASE)


@checked
def visits(
    fixes: DataFrame,
    zones: DataFrame,
    *,
    by: Names,
    time: str,
    max_gap: str | float | datetime.timedelta | None = None,
    predicate: str = "intersects",
    distance: float | str | None = None,
    unit: str | None = None,
    columns: Names | None = None,
    prefix: str | None = None,
    keep_geometry: bool = False,
    on: Names | None = None,
    condition: str | None = None,
    args: Mapping[str, Any] | None = None,
    left_on: Names | None = None,
    right_on: Names | None = None,
    left_crs: Any = None,
    right_crs: Any = None,
    invalid: str = "repair",
    strategy: str = "auto",
    partitions: int | None = None,
    mode: str = "auto",
    grid: str | None = None,
    resolution: int | None = None,
    cell_size: float | None = None,
) -> DataFrame:
    """Return a row for each longest run of one mover's consecutive fixes in one zone.

    >>> sg.visits(fixes, zones, by="van", time="ts", max_gap="10 minutes")

    It has the `by` columns, the zone's, `entered`, `exited`, `dwell_s` and `fixes`.

    Args:
        by: The columns that tell movers apart.
        time: A column of timestamps, dates or seconds.
        max_gap: A longer gap between two fixes ends a visit. Text, a timedelta or seconds.

    The other options are those of `sg.join`, with the fixes as its left side.
    """
    options, seconds = JoinOptions.among(locals()), _seconds(max_gap)
    left, right = resolve_sides(fixes, zones, options)
    movers = {name: demoted(left.relation.fields[name]) for name in left.find("by", by)}
    [moment] = left.find("time", [time])
    if not isinstance(kind := left.relation.fields[moment].dataType, T.NumericType | TEMPORAL):
        raise InputError(f"time={time!r} holds {kind.simpleString()}. Cast it to a timestamp.")
    for field in movers.values():
        if not (isinstance(field.dataType, PLAIN_TYPES) or field.dataType == T.StringType()):
            raise InputError(
                f"by={field.name!r} holds {field.dataType.simpleString()}. Use a plain id."
            )
    names = avoid_clashes([field.name for field in movers.values()], list(MEASURES))
    movers = {
        column: T.StructField(name, f.dataType, metadata=f.metadata)
        for (column, f), name in zip(movers.items(), names, strict=True)
    }
    brought = right_fields(right, options, [*names, *MEASURES], keep_geometry, active=True)
    left, right = (
        left.using(values=list(dict.fromkeys([*movers, moment]))),
        right.using(values=list(brought)),
    )
    join = SpatialJoin(
        left, right, JoinCondition.of(options), "left", options, index_right=True, gives_rows=False
    )
    node = plan_visits(join, tuple(movers), moment, seconds)
    rows = restore(visit_rows(node), movers | brought, {name: name for name in MEASURES})
    return with_origins(rows, node.join)


def _seconds(gap: Any) -> float:
    if gap is None:
        return math.inf
    seconds = gap.total_seconds() if isinstance(gap, datetime.timedelta) else gap
    if isinstance(gap, str) and gap.strip() and not _AMOUNT.sub("", gap).strip():
        seconds = sum(
            float(number) * _SECONDS[unit.lower()] for number, unit in _AMOUNT.findall(gap)
        )
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise InputError(f'max_gap={gap!r} is not a duration, such as "10 minutes" or 600.')
    return float(seconds)
