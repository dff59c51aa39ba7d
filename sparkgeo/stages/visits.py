"""Visits on Spark: matched fixes are shuffled by mover, and each task finds its movers' stays."""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.matching.groups import one_spelling
from sparkgeo.operators.join import KEY
from sparkgeo.operators.visits import ENTERED, FIXES, TIME, ZONE, Stays
from sparkgeo.plan.nodes import SparkRows
from sparkgeo.plan.physical import BroadcastJoin, Visits
from sparkgeo.plan.pipeline import pipeline_of
from sparkgeo.plan.relation import Relation
from sparkgeo.stages.groups import by_key
from sparkgeo.stages.late_columns import fits_in_jvm
from sparkgeo.stages.pipelines import exchanged
from sparkgeo.stages.rows import joined_rows

MEASURES = (ENTERED, "exited", "dwell_s", FIXES)


def visit_rows(node: Visits) -> DataFrame:
    """Return the `by` columns and the zones' under positional names, and MEASURES."""
    join, fixes = node.join, node.join.child
    types = fixes.types([*node.by, node.time]) | {node.zone: T.LongType()}
    if isinstance(join, BroadcastJoin):
        planned = pipeline_of(join, types)
    else:
        rows, fields = (
            joined_rows(join).select(*types),
            {n: T.StructField(n, k) for n, k in types.items()},
        )
        planned = pipeline_of(Relation(SparkRows("a partitioned join"), rows, "", fields), types)
    given, keys, time, zone = types[node.time], node.by, node.time, node.zone
    kind = T.DoubleType() if isinstance(given, T.FractionalType) else given
    per_second = (
        1 / 86_400 if kind == T.DateType() else 1 if isinstance(kind, T.NumericType) else 1e6
    )

    def timed(batches: Batches) -> Batches:
        for batch in batches:
            times = batch[time].cast(pa.float64()) if kind == T.DoubleType() else batch[time]
            known = pc.is_finite(times) if kind == T.DoubleType() else times.is_valid()
            movers = (one_spelling(batch[key]) for key in keys)
            rows = pa.record_batch([*movers, times, batch[zone]], [*keys, TIME, ZONE])
            yield rows if known.true_count == len(rows) else rows.filter(known)

    sent = fixes.types(keys) | {TIME: kind, ZONE: T.LongType()}
    gap = node.max_gap_s * per_second
    stays = Stays(keys, gap if kind == T.DoubleType() else gap * (1 + 1e-15))
    output = sent | {ENTERED: kind, FIXES: T.LongType()}
    found = exchanged(by_key(fixes.spark, planned.then(timed), sent, keys, stays, output))
    if isinstance(kind, T.NumericType):
        dwell = f"double({TIME}) - double({ENTERED})"
    elif kind == T.TimestampType():
        dwell = f"(unix_micros({TIME}) - unix_micros({ENTERED})) / 1e6"
    else:
        dwell = f"double(cast(cast({TIME} - {ENTERED} as interval second) as decimal(20, 6)))"
    ends = {ENTERED: F.col(ENTERED).cast(given), "exited": F.col(TIME).cast(given)}
    found = found.withColumns({**ends, "dwell_s": F.expr(dwell), KEY: F.col(ZONE)})
    is_small = isinstance(join, BroadcastJoin) and fits_in_jvm(join)
    return found.join(F.broadcast(node.zones) if is_small else node.zones, KEY)
