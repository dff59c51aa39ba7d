"""From the states that tasks total to the values that Spark's own aggregates give."""

from collections.abc import Sequence

from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from sparkgeo.operators.totals import Measures, state_name, states_of
from sparkgeo.plan.relation import Relation

# Up to so many digits, Spark takes the mean of decimals in doubles.
_DOUBLE_DIGITS = 11


def measures_of(relation: Relation, wanted: Sequence[tuple[str, str]]) -> Measures:
    """`wanted` are pairs of a column and a function."""
    return {
        name: (relation.schema([name]).types[0], tuple(f for other, f in wanted if other == name))
        for name, _ in wanted
    }


def state_columns(measures: Measures) -> dict[str, T.DataType]:
    types = states_of(measures).items()
    return {name: from_arrow_type(kind, prefer_timestamp_ntz=True) for name, kind in types}


def merged_state(name: str) -> str:
    """Return the aggregate that merges a column of states."""
    state = name.rpartition("_")[2]
    if state in ("high", "low"):
        return f"sum(cast({name} as decimal(20)))"
    return f"{state}({name})" if state in ("min", "max") else f"sum({name})"


def total_sql(column: str, kind: T.DataType, function: str, is_merged: bool = False) -> str:
    """Return an aggregate of a column's states, or if they are merged, a plain expression."""
    n, total, high, low, extreme = (
        name if is_merged else merged_state(name)
        for name in (state_name(column, state) for state in ("n", "sum", "high", "low", function))
    )
    whole = f"(cast({high} as decimal(26)) * 4294967296 + {low})"
    if function == "count":
        return f"coalesce({n}, 0L)"
    if function in ("min", "max"):
        return f"cast({extreme} as {kind.simpleString()})"
    if function == "stddev":
        n, mean, squares = (state_name(column, state) for state in ("n", "mean", "squares"))
        return stddev_sql(n, mean, squares)
    if isinstance(kind, T.DecimalType):
        digits, scale = kind.precision, kind.scale
        if function == "sum":
            return _scaled(whole, digits + 10, scale)
        if digits <= _DOUBLE_DIGITS:
            return f"cast({total} / {n} / 1e{scale} as decimal({digits + 4}, {scale + 4}))"
        # Four more digits, rounded half up. Spark's division would round them twice.
        twice = f"(cast({whole} as decimal(28)) * 20000 + if({whole} < 0, -{n}, {n}))"
        return _scaled(f"({twice} - {twice} % (2 * {n})) / (2 * {n})", digits + 4, scale + 4)
    if isinstance(kind, T.DayTimeIntervalType):
        total = f"(interval '0 00:00:00.000001' day to second * {whole})"
    elif function == "sum" and isinstance(kind, T.IntegralType):
        total = f"cast({whole} as bigint)"
    return total if function == "sum" else f"({total} / nullif({n}, 0))"


def _scaled(digits: str, precision: int, scale: int) -> str:
    value = f"cast({digits} as decimal({precision})) * {10.0**-scale:.{scale}f}BD"
    return f"cast({value} as decimal({precision}, {scale}))"


def stddev_sql(n: str, mean: str, squares: str, lost: int = 1) -> str:
    """Squares about each task's mean, plus the spread of those means about the overall one."""
    parts = f"collect_list(if({n} > 0, named_struct('n', {n}, 'mean', {mean}), null))"
    offsets = f"aggregate({parts}, 0D, (s, p) -> s + p.n * (p.mean - min({mean})))"
    spread = f"aggregate({parts}, 0D, (s, p) -> s + p.n * pow(p.mean - overall, 2))"
    between = f"transform(array(min({mean}) + {offsets} / sum({n})), overall -> {spread})[0]"
    return f"sqrt((sum({squares}) + {between}) / nullif(sum({n}) - {lost}, 0))"
