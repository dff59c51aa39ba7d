"""Aggregates on Spark: partial states from the tasks, merged in SQL."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from sparkgeo.errors import InputError, require_choice
from sparkgeo.execution.strategy import Strategy
from sparkgeo.matching.overlap import SIZES
from sparkgeo.operators.aggregate import COUNT, AggregateRows, state_name
from sparkgeo.operators.join import KEY
from sparkgeo.operators.totals import state_types
from sparkgeo.plan.options import FUNCTIONS, Names, as_names
from sparkgeo.plan.side import Side
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.stages.broadcast import Broadcast


class Measure(NamedTuple):
    column: str
    field: T.StructField
    function: str
    # The column that shares out each value.
    weight: str | None = None

    @property
    def positional_name(self) -> str:
        return f"total_{self.column}_{self.function}"

    @property
    def name(self) -> str:
        return f"{self.field.name}_{self.function}"

    @property
    def has_states(self) -> bool:
        plain = isinstance(self.field.dataType, T.IntegralType | T.FloatType | T.DoubleType)
        return plain and not self.weight


def resolve_measures(
    features: Side, aggs: Mapping[str, Names] | None, weight: str | None = None
) -> list[Measure]:
    if aggs is not None and not isinstance(aggs, Mapping):
        raise InputError(f'aggs maps columns to functions, as in {{"fare": "sum"}}; got {aggs!r}.')
    measures = []
    for name, functions in (aggs or {}).items():
        [column] = features.find("aggs", name)
        field = features.table.fields[column]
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


def aggregated_rows(strategy: Strategy, by: list[str], measures: list[Measure]) -> DataFrame:
    """Return every indexed row with its totals, under positional names."""
    in_jvm = isinstance(strategy, Broadcast) and strategy.cell_join is not None
    merges = {COUNT: f"coalesce(sum({COUNT}), 0)"}
    merges |= {measure.positional_name: _merge_sql(measure, in_jvm) for measure in measures}
    totals = [F.expr(f"{sql} as {name}") for name, sql in merges.items()]
    if isinstance(strategy, Broadcast) and in_jvm:
        partials = strategy.keyed_rows(every_row=False).withColumn(COUNT, F.lit(1))
    else:
        partials = strategy.run(*_operator(strategy, by, measures))
    if not isinstance(strategy, Broadcast):
        return _merge_with_zones(
            partials, list(strategy.query.indexed.values), by, totals, list(merges)
        )
    zones, geometry = strategy.rows, strategy.indexed.geometry_column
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
    strategy: Strategy, by: list[str], measures: list[Measure]
) -> tuple[AggregateRows, T.StructType]:
    table = strategy.probe.table
    raw = list(dict.fromkeys(m.column for m in measures if not m.has_states))
    types = {KEY: strategy.key_type, **table.types([*by, *raw]), COUNT: T.LongType()}
    types |= dict.fromkeys(strategy.query.overlaps, T.DoubleType())
    totalled: dict[str, tuple[pa.DataType, tuple[str, ...]]] = {}
    for column in dict.fromkeys(m.column for m in measures if m.has_states):
        functions = tuple(m.function for m in measures if m.column == column)
        totalled[column] = table.schema([column]).types[0], functions
        for state, kind in state_types(*totalled[column]).items():
            types[state_name(column, state)] = from_arrow_type(kind)
    if not isinstance(strategy, Broadcast):
        types |= strategy.indexed.table.types(strategy.query.indexed.values)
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
    n, total, high, low, mean, squares = (
        state_name(column, state) for state in ("n", "sum", "high", "low", "mean", "squares")
    )
    if function == "sum" and isinstance(measure.field.dataType, T.IntegralType):
        high, low = (f"sum(cast({half} as decimal(20)))" for half in (high, low))
        return f"cast(cast({high} as decimal(26)) * 4294967296 + {low} as bigint)"
    if function == "mean":
        return f"sum({total}) / sum({n})"
    if function == "stddev":
        # Squares about each task's mean, plus the spread of those means about the overall one.
        parts = f"collect_list(if({n} > 0, named_struct('n', {n}, 'mean', {mean}), null))"
        offsets = f"aggregate({parts}, 0D, (s, p) -> s + p.n * (p.mean - min({mean})))"
        spread = f"aggregate({parts}, 0D, (s, p) -> s + p.n * pow(p.mean - overall, 2))"
        between = f"transform(array(min({mean}) + {offsets} / sum({n})), overall -> {spread})[0]"
        return f"sqrt((sum({squares}) + {between}) / nullif(sum({n}) - 1, 0))"
    return f"{function}({state_name(column, function)})"
