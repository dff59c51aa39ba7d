"""From a logical join to the DataFrame that the user gets."""

from pyspark.sql import DataFrame

from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.nodes import Node
from sparkgeo.plan.physical import BroadcastJoin, PhysicalJoin, files_under, joins_in
from sparkgeo.planner.relations import relation_of
from sparkgeo.planner.strategy import plan_join
from sparkgeo.schema.types import Fields
from sparkgeo.spark.columns import restore
from sparkgeo.spark.lineage.labels import labelled, made_from
from sparkgeo.stages.late_columns import rows_from_tasks
from sparkgeo.stages.pipelines import pipeline
from sparkgeo.stages.rows import joined_rows


def result_of(join: SpatialJoin, fields: Fields) -> DataFrame:
    """A later call goes on in the same pass, if each probe row can be settled as it goes by."""
    planned = plan_join(join)
    result = restore(joined_rows(planned), fields)
    if isinstance(planned, BroadcastJoin) and not planned.kept.indexed:
        return labelled(result, planned, list(fields), files_under(planned), _takes_disk(planned))
    return with_origins(result, planned)


def with_origins(result: DataFrame, join: PhysicalJoin) -> DataFrame:
    return made_from(result, files_under(join))


def narrowed(df: DataFrame) -> DataFrame:
    """Have tasks run this frame's joins and functions, and send Spark only its columns."""
    relation = relation_of(df)
    planned = pipeline(relation, relation.names)
    is_live = planned.source and planned.source.is_table  # only a join pins a table's files
    if not (planned.source and (planned.joins or (planned.calls_functions and not is_live))):
        return df
    if any(join.stored_cells or join.is_selective for join in planned.joins):
        return df
    rows = restore(rows_from_tasks(relation, relation.types(relation.names)), relation.fields)
    return labelled(rows, relation, relation.names, takes_disk=_takes_disk(relation))


def _takes_disk(node: Node) -> bool:
    return any(join.index.takes_disk for join in joins_in(node))
