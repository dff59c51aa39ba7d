"""Planning visits: a left join that tells each match's zone by a number."""

from dataclasses import replace

from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.operators.join import KEY
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.physical import BroadcastJoin, Visits
from sparkgeo.planner.looks import pinned
from sparkgeo.planner.ordering import with_spark_column
from sparkgeo.planner.strategy import plan_join
from sparkgeo.stages.pipelines import frame

_NUMBER = "r_number"


def plan_visits(join: SpatialJoin, by: tuple[str, ...], time: str, max_gap_s: float) -> Visits:
    if join.left.relation.df.isStreaming:
        raise InputError("sg.visits takes a static DataFrame, as a stream's visits never end.")
    if join.options.strategy != "partitioned" and isinstance(
        planned := plan_join(join), BroadcastJoin
    ):
        return Visits(planned, planned.position, planned.rows.frame(), by, time, max_gap_s)
    numbered = with_spark_column(
        join.right.relation, _NUMBER, F.monotonically_increasing_id(), T.LongType()
    )
    right = join.right.over(pinned(numbered, [_NUMBER]))
    zones = frame(right.relation, [*right.columns.values, _NUMBER]).withColumnRenamed(_NUMBER, KEY)
    planned = plan_join(replace(join, right=right.using(values=[_NUMBER])))
    return Visits(planned, _NUMBER, zones, by, time, max_gap_s)
