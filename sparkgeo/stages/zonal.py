"""Zonal statistics on Spark: partial totals from the tasks, merged in SQL."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from sparkgeo.operators.join import KEY
from sparkgeo.operators.totals import COUNT
from sparkgeo.operators.zonal import AREA, COVER, STATES, VALUE, ZonalRows
from sparkgeo.plan.logical import ZonalStats
from sparkgeo.plan.physical import BroadcastJoin, PhysicalJoin
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.stages.joins import run_join
from sparkgeo.stages.states import stddev_sql
from sparkgeo.stages.totals import merged_by_zone

STATS = {
    "count": f"sum({COVER})",
    "sum": "sum(total)",
    "mean": f"sum(total) / sum({COVER})",
    "min": "min(least)",
    "max": "max(most)",
    "stddev": stddev_sql(COVER, "average", "squares", lost=0),
}


def zonal_rows(node: ZonalStats, join: PhysicalJoin) -> tuple[DataFrame, dict[str, str]]:
    """Return the zones under positional names, and the final name of each column that they gain."""
    types: dict[str, T.DataType] = dict.fromkeys(
        STATES if node.stats else (COVER, AREA), T.DoubleType()
    )
    merges = {name: STATS[name] for name in node.stats} or {
        "count": STATS["count"],
        AREA: f"sum({AREA})",
    }
    by = [] if node.stats else [VALUE]
    types |= dict.fromkeys(by, from_arrow_type(pa.from_numpy_dtype(node.raster.dtype)))
    types |= {KEY: join.key_type, COUNT: T.LongType()}
    output = spark_schema(
        types | ({} if isinstance(join, BroadcastJoin) else dict(join.indexed_types))
    )
    partials = run_join(join, ZonalRows(node.raster, bool(by), arrow_schema(output)), output)
    totals = {f"zonal_{name}": sql for name, sql in merges.items()}
    rows = merged_by_zone(join, partials, by, totals, node.join.right.geometry_column)
    zeros = [name for name in totals if name in ("zonal_count", f"zonal_{AREA}")]
    names = {name: name for name in by} | dict(zip(totals, merges, strict=True))
    return rows.fillna(0, zeros) if zeros else rows, names
