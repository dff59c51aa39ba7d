"""The public joins. Each checks its arguments and plans at once; the result itself is lazy."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparkgeo.api.conditions import COMPUTED, with_named_predicate
from sparkgeo.api.result_columns import added_fields, left_fields, right_fields
from sparkgeo.api.results import result_of
from sparkgeo.api.signatures import called_like, checked
from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.metric import Metric
from sparkgeo.matching.overlap import OVERLAP_COLUMNS
from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.join import JOIN_TYPES
from sparkgeo.operators.nearest import CLOSEST
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.network import Network
from sparkgeo.plan.options import JoinOptions, require_distance
from sparkgeo.plan.physical import measure_types
from sparkgeo.plan.profile import Profile
from sparkgeo.planner.ordering import OrderBy, in_order
from sparkgeo.planner.relations import files_read, relation_of
from sparkgeo.planner.sides import resolve_sides
from sparkgeo.planner.strategy import plan_join
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.names import Names
from sparkgeo.schema.types import Fields
from sparkgeo.spark.checkpoints import checkpointed
from sparkgeo.spark.columns import require_frame
from sparkgeo.spark.lineage.labels import made_from
from sparkgeo.stages.pipelines import is_repeatable
from sparkgeo.stages.profiling import profile_join

MOST_NEIGHBOURS = 100_000


@checked
def join(
    left: DataFrame,
    right: DataFrame,
    predicate: str | Column = "intersects",
    *,
    how: str = "inner",
    distance: float | str | None = None,
    unit: str | None = None,
    network: Network | None = None,
    columns: Names | None = None,
    prefix: str | None = None,
    keep_geometry: bool = False,
    overlap: bool = False,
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
    """Return one row for each pair of rows for which `predicate(left, right)` holds.

    >>> sg.join(trips, zones, "within", how="left", columns=["zone"])

    The result has the left columns, then the right's; a right name that clashes gains `_right`.
    A point on a shared border matches both zones under "intersects" and neither under "within".
    Null and empty geometries match nothing.

    Args:
        predicate: "intersects", "within", "contains", "covered_by", "covers",
            "contains_properly", "touches", "crosses", "overlaps", "equals" or "dwithin". Or a
            call on a geometry of each side, such as `st.ST_Within(left.geometry, right.geometry)`.
        how: "inner", "left", "right", "full", "semi" or "anti".
        distance: For "dwithin": a number, or the name of a column of either side.
        unit: "m", "km", "ft" or "mi" on the ground, or "crs" for the coordinates' own units.
        network: From `sg.network`. Distance is then along it, and `unit` may be "cost".
        columns: The right columns to bring. By default, all but the geometry.
        prefix: Goes before the name of each of those.
        keep_geometry: Brings the right geometry too.
        overlap: Adds `overlap_m2`, `left_share` and `right_share`.
        on: Columns that must also be equal on both sides.
        condition: SQL over `l.` and `r.` that is part of the match, as in an ON clause.
        args: Values for `:name` in it.
        left_on, right_on: The geometry to use: a column, a field of a struct, or an (x, y) pair.
        left_crs, right_crs: The CRS of that geometry, in place of the column's own.
        invalid: What to do with an invalid geometry: "repair", "error" or "skip".
        strategy: "auto", "broadcast" or "partitioned". It changes speed, never rows.
        partitions: The number of tasks of a partitioned join.
        mode: "auto", "exact", "hybrid" or "approximate". Only the last changes rows.
        grid, resolution, cell_size: The cells of those modes: "h3" at a resolution, or "qr"
            squares of a size.
    """
    return result_of(*_spatial_join(locals()))


@called_like(join)
def explain(arguments: dict[str, Any]) -> Plan:
    """Return the plan that `sg.join` would take: what is read where, and what is pushed down.

    >>> print(sg.explain(trips.where("fare_amount > 10"), zones, "within"))
    """
    return plan_join(_spatial_join(arguments)[0]).plan


@called_like(join)
def profile(arguments: dict[str, Any]) -> Profile:
    """Run the `sg.join` of these arguments, and return what it did instead of its rows.

    >>> sg.profile(trips, zones, "within").false_positive_rate
    """
    return profile_join(plan_join(replace(_spatial_join(arguments)[0], gives_rows=False)))


def _spatial_join(arguments: Mapping[str, Any]) -> tuple[SpatialJoin, Fields]:
    require_choice("how", how := arguments["how"], JOIN_TYPES)
    arguments = with_named_predicate(arguments)
    options = JoinOptions.among(arguments)
    condition = JoinCondition.of(options)
    left, right = resolve_sides(arguments["left"], arguments["right"], options)
    overlaps = OVERLAP_COLUMNS if arguments["overlap"] else ()
    if overlaps and not (left.crs and JOIN_TYPES[how].pairs):
        raise InputError(
            "overlap=True measures pairs in square metres, so it needs a known CRS, and a join "
            "other than semi or anti."
        )
    added = added_fields(dict.fromkeys(overlaps, T.DoubleType()), left)
    taken = [*left.relation.user_names, *(field.name for field in added.values())]
    brought = right_fields(right, options, taken, arguments["keep_geometry"])
    brought = brought if JOIN_TYPES[how].pairs else {}
    kept, brought = (
        {name: field for name, field in fields.items() if COMPUTED not in field.name}
        for fields in (left_fields(left), brought)
    )
    left, right = left.using(values=list(kept)), right.using(values=list(brought))
    node = SpatialJoin(left, right, condition, how, options, overlaps)
    return node, kept | brought | added


@checked
def tag(
    left: DataFrame,
    zones: DataFrame,
    *,
    predicate: str = "intersects",
    order_by: OrderBy = None,
    fallback_distance: float | None = None,
    distance: float | str | None = None,
    unit: str | None = None,
    network: Network | None = None,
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
    """Give each left row the columns of exactly one zone, or nulls: rows out equal rows in.

    >>> sg.tag(trips, zones, columns=["zone"], prefix="pickup_")

    Args:
        order_by: Which zone a row on a border or in an overlap takes: the first by these names
            or sort expressions, and then by the zones' own columns from left to right.
        fallback_distance: A row in a gap takes the nearest zone within this, in `unit`.

    The other options are those of `sg.join`.
    """
    options = JoinOptions.among(locals())
    if fallback_distance is None:
        rule = JoinCondition.of(options)._replace(first_only=True)
    else:
        require_distance("fallback_distance", fallback_distance, unit)
        if predicate == "dwithin" or mode == "approximate":
            raise InputError('fallback_distance= cannot go with "dwithin" or mode="approximate".')
        near = Proximity(Metric(unit or ""), float(fallback_distance), k=1)
        rule = JoinCondition(predicate, near, first_only=True)
    rows, right = resolve_sides(left, zones, options)
    brought = right_fields(right, options, rows.relation.user_names, keep_geometry)
    rows, right = rows.using(values=rows.relation.names), right.using(values=list(brought))
    node = SpatialJoin(rows, in_order(right, order_by), rule, "left", options, index_right=True)
    return result_of(node, left_fields(rows) | brought)


@checked
def nearest(
    left: DataFrame,
    right: DataFrame | None = None,
    k: int = 1,
    *,
    unit: str | None = None,
    network: Network | None = None,
    max_distance: float | None = None,
    ties: str = "first",
    order_by: OrderBy = None,
    how: str = "left",
    closest_point: bool = False,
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
) -> DataFrame:
    """Return each left row with its `k` nearest right rows, and their `distance` and `rank`.

    >>> sg.nearest(trips, zones, k=3, max_distance=500, unit="m")

    Args:
        right: Without it, a row's neighbours are the table's other rows.
        unit: "m" by default where the CRS is known, or with a `network`, "cost". It must be
            stated with `max_distance`.
        ties: "first" settles equal distances by `order_by`, as `sg.tag` does. "all" keeps all
            that tie with the k-th.
        how: "left" keeps a row that has no neighbour, and "inner" drops it.
        closest_point: Adds the nearest place on each neighbour.

    The other options are those of `sg.join`.
    """
    usual = "crs" if network is None else "cost"
    given = dict(locals(), predicate="dwithin", distance=0, unit=unit or usual)
    require_choice("how", how, ("left", "inner"))
    require_choice("ties", ties, ("first", "all"))
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= MOST_NEIGHBOURS:
        raise InputError(f"k={k!r} is not a count from 1 to {MOST_NEIGHBOURS:,}.")
    if max_distance is not None:
        require_distance("max_distance", max_distance, unit)
    if right is None:
        require_frame(left, "the left side")
        # Both sides must be the same rows, which only a source is sure to give twice.
        whole = relation_of(left)
        if not is_repeatable(whole, whole.names):
            left = made_from(checkpointed(left), files_read(whole))
        given |= {"right_on": right_on or left_on, "right_crs": right_crs or left_crs}
    options = JoinOptions.among(given)
    rows, others = resolve_sides(left, left if right is None else right, options)
    same_row = zip(rows.relation.names, others.relation.names, strict=True) if right is None else ()
    near = Proximity(
        Metric(unit or ("m" if rows.crs and not network else usual)),
        math.inf if max_distance is None else float(max_distance),
        int(k),
        ties == "all",
        tuple(same_row),
        closest_point,
    )
    measured = added_fields(measure_types(near), rows)
    if closest_point:
        measured[CLOSEST] = GeometryType(rows.crs, active=False, points=True).on(measured[CLOSEST])
    taken = [*rows.relation.user_names, *(field.name for field in measured.values())]
    brought = right_fields(others, options, taken, keep_geometry)
    rows, others = rows.using(values=rows.relation.names), others.using(values=list(brought))
    rule = JoinCondition("dwithin", near)
    node = SpatialJoin(rows, in_order(others, order_by), rule, how, options, index_right=True)
    return result_of(node, left_fields(rows) | brought | measured)
