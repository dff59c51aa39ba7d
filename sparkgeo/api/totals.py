"""`sg.aggregate`: totals by zone."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.api.result_columns import right_fields
from sparkgeo.api.results import with_origins
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError, require_choice
from sparkgeo.matching.overlap import SIZES, WEIGHTS
from sparkgeo.operators.totals import COUNT
from sparkgeo.plan.logical import Aggregate, JoinCondition, Measure, SpatialJoin
from sparkgeo.plan.network import Network
from sparkgeo.plan.options import FUNCTIONS, JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.planner.sides import resolve_sides
from sparkgeo.planner.strategy import plan_join
from sparkgeo.schema.geometry_type import demoted
from sparkgeo.schema.names import Names, as_names, avoid_clashes
from sparkgeo.spark.columns import restore
from sparkgeo.stages.totals import aggregated_rows


@checked
def aggregate(
    features: DataFrame,
    zones: DataFrame,
    aggs: Mapping[str, Names] | None = None,
    *,
    by: Names | None = None,
    weight: str | None = None,
    predicate: str = "intersects",
    distance: float | str | None = None,
    unit: str | None = None,
    network: Network | None = None,
    columns: Names | None = None,
    prefix: str | None = None,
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
    """Return every zone with its columns and geometry, `count`, and `<column>_<function>`.

    >>> sg.aggregate(trips, zones, {"fare_amount": ["sum", "mean"]})

    A zone that nothing matches has a count of 0 and null totals.

    Args:
        aggs: Maps feature columns to "sum", "mean", "min", "max" or "stddev", or to lists of them.
        by: Feature columns to add to the grouping.
        weight: "area" or "length" shares out each feature's values by its part in the zone.

    The other options are those of `sg.join`, with the features as its left side.
    """
    options = JoinOptions.among(locals())
    rule = JoinCondition.of(options)
    if weight is not None:
        require_choice("weight", weight, WEIGHTS)
    left, right = resolve_sides(features, zones, options)
    measures = resolve_measures(left, aggs, WEIGHTS.get(weight or ""))
    groups = {name: demoted(left.relation.fields[name]) for name in left.find("by", by)}
    totals = {COUNT: COUNT} | {measure.positional_name: measure.name for measure in measures}
    names = avoid_clashes([field.name for field in groups.values()], list(totals.values()))
    fields = right_fields(right, options, [*names, *totals.values()], True, active=True)
    left = left.using(values=list(dict.fromkeys([*groups, *(m.column for m in measures)])))
    weights = tuple({measure.weight for measure in measures if measure.weight})
    join = SpatialJoin(
        left,
        right.using(values=list(fields)),
        rule,
        "right",
        options,
        weights,
        index_right=True,
        gives_rows=False,
    )
    planned = plan_join(join)
    rows = aggregated_rows(Aggregate(join, tuple(groups), tuple(measures)), planned)
    for (column, field), name in zip(groups.items(), names, strict=True):
        fields[column] = T.StructField(name, field.dataType, metadata=field.metadata)
    return with_origins(restore(rows, fields, totals), planned)


def resolve_measures(
    features: Side, aggs: Mapping[str, Names] | None, weight: str | None = None
) -> list[Measure]:
    if aggs is not None and not isinstance(aggs, Mapping):
        raise InputError(f'aggs maps columns to functions, as in {{"fare": "sum"}}; got {aggs!r}.')
    measures = []
    for name, functions in (aggs or {}).items():
        [column] = features.find("aggs", name)
        field = features.relation.fields[column]
        for function in dict.fromkeys(as_names(f"aggs[{name!r}]", functions)):
            require_choice(f"aggs[{name!r}]", function, FUNCTIONS)
            needed = (
                T.AtomicType
                if function in ("min", "max")
                else T.NumericType | T.DayTimeIntervalType
            )
            if not isinstance(field.dataType, needed):
                raise InputError(
                    f"cannot take the {function} of {name!r}, which holds "
                    f"{field.dataType.simpleString()}. Cast it to a number first."
                )
            if weight and function == "stddev":
                raise InputError("stddev cannot be weighted. Drop it, or drop weight=.")
            by = SIZES[weight] if weight and function == "mean" else weight
            measures.append(Measure(column, field, function, by))
    return measures
