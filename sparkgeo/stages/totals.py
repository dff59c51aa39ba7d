"""Aggregates on Spark: partial states from the tasks, merged in SQL."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.operators.aggregate import AggregateRows
from sparkgeo.operators.join import KEY
from sparkgeo.operators.totals import COUNT
from sparkgeo.plan.logical import Aggregate, Measure
from sparkgeo.plan.physical import BroadcastJoin, PhysicalJoin
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.stages.joins import run_join
from sparkgeo.stages.match_lists import keyed_rows
from sparkgeo.stages.states import measures_of, state_columns, total_sql


def aggregated_rows(node: Aggregate, join: PhysicalJoin) -> DataFrame:
    """Return every indexed row with its totals, under positional names."""
    by, measures = list(node.by), node.measures
    in_jvm = isinstance(join, BroadcastJoin) and join.stored_cells is not None
    merges = {measure.positional_name: _merge_sql(measure, in_jvm) for measure in measures}
    if isinstance(join, BroadcastJoin) and in_jvm:
        partials = keyed_rows(join, every_row=False).withColumn(COUNT, F.lit(1))
    else:
        partials = run_join(join, *_operator(join, by, measures))
    return merged_by_zone(join, partials, by, merges, node.join.right.geometry_column)


def merged_by_zone(
    join: PhysicalJoin,
    partials: DataFrame,
    by: list[str],
    merges: dict[str, str],
    geometry: str | None,
) -> DataFrame:
    """Return every indexed row with COUNT and `merges`, which are aggregates of the partials."""
    merges = {COUNT: f"coalesce(sum({COUNT}), 0)"} | merges
    totals = [F.expr(f"{sql} as {name}") for name, sql in merges.items()]
    if not isinstance(join, BroadcastJoin):
        return _merge_with_zones(
            partials, list(join.query.indexed.values), by, totals, list(merges)
        )
    zones = join.rows
    if not by:
        every_zone = partials.unionByName(zones.keys(), allowMissingColumns=True)
        return zones.attach(every_zone.groupBy(KEY).agg(*totals), geometry)
    groups = partials.groupBy(KEY, *by).agg(*totals)
    return zones.attach(zones.keys(), geometry).join(groups, KEY, "left").fillna(0, [COUNT])


def _merge_with_zones(
    rows: DataFrame, zone_columns: list[str], by: list[str], totals: list[Column], names: list[str]
) -> DataFrame:
    """Bring zone rows and partial states together by KEY, from one evaluation of `rows`.

    Zones with one geometry may share a KEY, so each KEY has a list of them.
    """
    zone = F.when(F.col(COUNT).isNull(), F.struct(KEY, *zone_columns))
    merged = rows.groupBy(KEY, *by).agg(F.collect_list(zone).alias("zones"), *totals)
    if by:
        group = F.when(F.col(COUNT) > 0, F.struct(*by, *names))
        merged = merged.groupBy(KEY).agg(
            F.flatten(F.collect_list("zones")).alias("zones"), F.collect_list(group).alias("groups")
        )
        merged = merged.select("zones", F.inline_outer("groups")).fillna(0, [COUNT])
    return merged.select(F.inline("zones"), *by, *names)


def _operator(
    join: PhysicalJoin, by: list[str], measures: Sequence[Measure]
) -> tuple[AggregateRows, T.StructType]:
    probe = join.child
    raw = list(dict.fromkeys(m.column for m in measures if not m.has_states))
    totalled = measures_of(probe, [(m.column, m.function) for m in measures if m.has_states])
    types = {KEY: join.key_type, **probe.types([*by, *raw]), **state_columns(totalled)}
    types |= dict.fromkeys(join.query.overlaps, T.DoubleType())
    if not isinstance(join, BroadcastJoin):
        types |= join.indexed_types
    output = spark_schema(types)
    return AggregateRows(tuple(by), totalled, tuple(raw), arrow_schema(output)), output


def _merge_sql(measure: Measure, from_rows: bool) -> str:
    column, function = measure.column, measure.function
    if measure.weight and function in ("sum", "mean"):
        total, weights = (
            f"sum({column} * {measure.weight})",
            f"sum(if({column} is null, null, {measure.weight}))",
        )
        return total if function == "sum" else f"{total} / nullif({weights}, 0)"
    if from_rows or not measure.has_states:
        return f"{function}({column})"
    return total_sql(column, measure.field.dataType, function)
