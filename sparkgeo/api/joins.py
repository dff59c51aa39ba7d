"""The public joins. Each checks its arguments and plans at once; the result itself is lazy."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.api.filter import filtered
from sparkgeo.api.geometry_columns import require_frame
from sparkgeo.errors import InputError, require_choice
from sparkgeo.execution.strategy import Strategy
from sparkgeo.execution.zone_order import OrderBy, use_order
from sparkgeo.geometry.metric import Metric
from sparkgeo.matching.overlap import OVERLAP_COLUMNS, WEIGHTS
from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.aggregate import COUNT
from sparkgeo.operators.join import JOIN_TYPES, JoinType
from sparkgeo.operators.nearest import CLOSEST
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.options import JoinOptions, Names, require_distance
from sparkgeo.plan.profile import Profile
from sparkgeo.plan.result_columns import (
    Fields,
    added_fields,
    left_fields,
    measure_types,
    restore,
    right_fields,
)
from sparkgeo.planner.strategy import plan_join, resolve_sides
from sparkgeo.planning.goal import Goal
from sparkgeo.schema.geometry_type import GeometryType, demoted
from sparkgeo.schema.names import avoid_clashes
from sparkgeo.sources.base import PIPELINES, SOURCES
from sparkgeo.stages.profiling import profile_join
from sparkgeo.stages.rows import joined_rows, pipeline
from sparkgeo.stages.totals import aggregated_rows, resolve_measures

MOST_NEIGHBOURS = 100_000

_NEAREST_OPTIONS = (
    *("on", "left_on", "right_on", "left_crs", "right_crs"),
    *("columns", "prefix", "invalid", "strategy", "partitions"),
)
_FILTER_OPTIONS = ("distance", "unit", "left_on", "left_crs", "invalid")


def join(
    left: DataFrame,
    right: DataFrame,
    predicate: str = "intersects",
    *,
    how: str = "inner",
    keep_geometry: bool = False,
    overlap: bool = False,
    **options: Any,
) -> DataFrame:
    """Return one row for each pair of rows for which `predicate(left, right)` holds.

    The result has the left columns, then the right's; a right name that clashes gains `_right`.
    The right geometry is dropped unless `keep_geometry`. A point on a shared border matches both
    zones under "intersects" and neither under "within". Null and empty geometries match nothing.
    `overlap` adds `overlap_m2`, `left_share` and `right_share`.

    `options` are `distance` and `unit` (for "dwithin"), `on`, `left_on`, `right_on`, `left_crs`,
    `right_crs`, `columns`, `prefix`, `invalid`, `mode`, `grid`, `resolution`, `cell_size`,
    `strategy` and `partitions`; see docs/api.md.
    """
    strategy, fields = _plan(left, right, predicate, how, keep_geometry, overlap, **options)
    return _result(strategy, JOIN_TYPES[how], fields)


def _result(strategy: Strategy, keep: JoinType, fields: Fields) -> DataFrame:
    result = restore(joined_rows(strategy, keep), fields)
    if tasks := pipeline(strategy, keep, list(fields)):
        PIPELINES[result] = tasks
    return result


def filter(
    df: DataFrame, geometry: Any, predicate: str = "intersects", *, crs: Any = None, **options: Any
) -> DataFrame:
    """Return the rows for which `predicate(row, geometry)` holds.

    `geometry` is WKT, a Shapely geometry or a box (xmin, ymin, xmax, ymax), in the rows' own CRS
    unless `crs` says otherwise. `options` are `distance`, `unit`, `left_on`, `left_crs` and
    `invalid`, as in `join`.
    """
    for name in options.keys() - set(_FILTER_OPTIONS):
        require_choice("sg.filter's option", name, _FILTER_OPTIONS)
    return filtered(df, geometry, crs, JoinOptions.of(predicate=predicate, **options))


def explain(
    left: DataFrame, right: DataFrame, predicate: str = "intersects", **options: Any
) -> Plan:
    """Return the plan that `join` would take with these arguments. Print it to read it."""
    return _plan(left, right, predicate, **options)[0].plan


def profile(
    left: DataFrame, right: DataFrame, predicate: str = "intersects", **options: Any
) -> Profile:
    """Run the join that these arguments describe, and return what it did instead of its rows."""
    return profile_join(_plan(left, right, predicate, **options)[0])


def _plan(
    left_df: DataFrame,
    right_df: DataFrame,
    predicate: str,
    how: str = "inner",
    keep_geometry: bool = False,
    overlap: bool = False,
    **given: Any,
) -> tuple[Strategy, Fields]:
    require_choice("how", how, JOIN_TYPES)
    options = JoinOptions.of(predicate=predicate, **given)
    left, right = resolve_sides(left_df, right_df, options)
    overlaps = OVERLAP_COLUMNS if overlap else ()
    if overlap and not (left.geo_type.crs and JOIN_TYPES[how].pairs):
        raise InputError(
            "overlap=True measures pairs in square metres, so it needs a known CRS, and a join "
            "other than semi or anti."
        )
    added = added_fields(dict.fromkeys(overlaps, T.DoubleType()), left)
    taken = [*left.user_names, *(field.name for field in added.values())]
    brought = right_fields(right, options, taken, keep_geometry)
    brought = brought if JOIN_TYPES[how].pairs else {}
    left.use(values=left.table.names)
    right.use(values=list(brought))
    keep = JOIN_TYPES[how]
    whole = (
        side
        for side, alone in zip(("left", "right"), keep[1:], strict=True)
        if alone == "unmatched"
    )
    return plan_join(left, right, options, Goal(tuple(whole), overlaps=overlaps)), left_fields(
        left
    ) | brought | added


def tag(
    left: DataFrame,
    zones: DataFrame,
    *,
    order_by: OrderBy = None,
    fallback_distance: float | None = None,
    keep_geometry: bool = False,
    **options: Any,
) -> DataFrame:
    """Give each left row the columns of exactly one zone, or nulls: rows out equal rows in.

    A row on a border or in an overlap takes the first zone by `order_by`, and then by the zones'
    own columns from left to right. A row in a gap takes the nearest zone within
    `fallback_distance`, which needs `unit`. `options` are those of `join`, with `predicate`.
    """
    settings = JoinOptions.of(**options)
    near = None
    if fallback_distance is not None:
        require_distance("fallback_distance", fallback_distance, settings.unit)
        if settings.predicate == "dwithin" or settings.mode == "approximate":
            raise InputError('fallback_distance= cannot go with "dwithin" or mode="approximate".')
        near = Proximity(Metric(settings.unit or ""), float(fallback_distance), k=1)
    rows, right = resolve_sides(left, zones, settings)
    brought = right_fields(right, settings, rows.user_names, keep_geometry)
    rows.use(values=rows.table.names)
    right.use(values=list(brought))
    use_order(right, order_by)
    strategy = plan_join(
        rows, right, settings, Goal(("left",), index_right=True, first_only=True, near=near)
    )
    return _result(strategy, JOIN_TYPES["left"], left_fields(rows) | brought)


def nearest(
    left: DataFrame,
    right: DataFrame | None = None,
    k: int = 1,
    *,
    unit: str | None = None,
    max_distance: float | None = None,
    ties: str = "first",
    order_by: OrderBy = None,
    how: str = "left",
    closest_point: bool = False,
    keep_geometry: bool = False,
    **options: Any,
) -> DataFrame:
    """Return each left row with its `k` nearest right rows, and their `distance` and `rank`.

    `unit` is "m" where the CRS is known, and must be stated with `max_distance`. `ties="first"`
    settles equal distances as `tag` does; `ties="all"` keeps all that tie with the k-th. With no
    `right`, a row's neighbours are the table's other rows. `closest_point` adds the nearest
    place on each neighbour. `options` are those of `join`, less its predicate and modes.
    """
    require_choice("how", how, ("left", "inner"))
    require_choice("ties", ties, ("first", "all"))
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= MOST_NEIGHBOURS:
        raise InputError(f"k={k!r} is not a count from 1 to {MOST_NEIGHBOURS:,}.")
    if max_distance is not None:
        require_distance("max_distance", max_distance, unit)
    for name in options.keys() - set(_NEAREST_OPTIONS):
        require_choice("sg.nearest's option", name, _NEAREST_OPTIONS)
    if right is None:
        require_frame(left, "the left side")
        # Both sides must be the same rows, which only files are sure to give twice.
        left = left if left in SOURCES else left.localCheckpoint()
        options = {f"right_{n}": options.get(f"left_{n}") for n in ("on", "crs")} | options
    settings = JoinOptions.of(predicate="dwithin", distance=0, unit=unit or "crs", **options)
    rows, others = resolve_sides(left, left if right is None else right, settings)
    near = Proximity(
        Metric(unit or ("m" if rows.geo_type.crs else "crs")),
        math.inf if max_distance is None else float(max_distance),
        int(k),
        ties == "all",
        tuple(zip(rows.table.names, others.table.names, strict=True)) if right is None else (),
        closest_point,
    )
    measured = added_fields(measure_types(near), rows)
    names = [field.name for field in measured.values()]
    if closest_point:
        measured[CLOSEST] = GeometryType(rows.geo_type.crs, active=False, points=True).on(
            measured[CLOSEST]
        )
    brought = right_fields(others, settings, [*rows.user_names, *names], keep_geometry)
    rows.use(values=rows.table.names)
    others.use(values=list(brought))
    use_order(others, order_by)
    goal = Goal(("left",) if how == "left" else (), index_right=True, near=near)
    strategy = plan_join(rows, others, settings, goal)
    return _result(strategy, JOIN_TYPES[how], left_fields(rows) | brought | measured)


def aggregate(
    features: DataFrame,
    zones: DataFrame,
    aggs: Mapping[str, Names] | None = None,
    *,
    by: Names | None = None,
    weight: str | None = None,
    **options: Any,
) -> DataFrame:
    """Return every zone with its columns and geometry, `count`, and `<column>_<function>`.

    `aggs` maps feature columns to "sum", "mean", "min", "max" or "stddev", or to lists of them.
    `by` adds feature columns to the grouping. A zone that nothing matches has a count of 0 and
    null totals. `weight` ("area" or "length") shares out each feature's values by its part in
    the zone. `options` are those of `join`, with `predicate`.
    """
    settings = JoinOptions.of(**options)
    if weight is not None:
        require_choice("weight", weight, WEIGHTS)
    left, right = resolve_sides(features, zones, settings)
    measures = resolve_measures(left, aggs, WEIGHTS.get(weight or ""))
    groups = list(dict.fromkeys(left.find("by", by)))
    totals = {COUNT: COUNT} | {measure.positional_name: measure.name for measure in measures}
    grouped = [demoted(left.table.fields[name]) for name in groups]
    names = avoid_clashes([field.name for field in grouped], list(totals.values()))
    fields = right_fields(right, settings, [*names, *totals.values()], True, active=True)
    left.use(values=list(dict.fromkeys([*groups, *(measure.column for measure in measures)])))
    right.use(values=list(fields))
    weights = tuple({measure.weight for measure in measures if measure.weight})
    strategy = plan_join(
        left, right, settings, Goal(("right",), index_right=True, overlaps=weights)
    )
    rows = aggregated_rows(strategy, groups, measures)
    for column, name, field in zip(groups, names, grouped, strict=True):
        fields[column] = T.StructField(name, field.dataType, metadata=field.metadata)
    return restore(rows, fields, totals)
