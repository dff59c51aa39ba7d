"""From a logical join to the DataFrame that the user gets."""

from pyspark.sql import DataFrame

from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.nodes import Node
from sparkgeo.plan.physical import (
    BroadcastJoin,
    PhysicalJoin,
    files_under,
    joins_in,
    past_the_shuffle,
)
from sparkgeo.plan.relation import Relation
from sparkgeo.planner.relations import files_read, relation_of
from sparkgeo.planner.strategy import plan_join
from sparkgeo.schema.types import Fields
from sparkgeo.spark.columns import restore
from sparkgeo.spark.lineage.labels import labelled, made_from
from sparkgeo.stages.late_columns import rows_from_tasks
from sparkgeo.stages.pipelines import exchanged, pipeline
from sparkgeo.stages.rows import joined_rows, settled_exchange


def result_of(join: SpatialJoin, fields: Fields) -> DataFrame:
    """A later call goes on in the same pass, if each probe row can be settled as it goes by."""
    planned = plan_join(join)
    if exchange := settled_exchange(planned):
        result = restore(exchanged(exchange), fields)
        return labelled(result, exchange, list(fields), files_under(planned))
    result = restore(joined_rows(planned), fields)
    if isinstance(planned, BroadcastJoin) and not planned.kept.indexed:
        return labelled(result, planned, list(fields), files_under(planned), _takes_disk(planned))
    return with_origins(result, planned)


def with_origins(result: DataFrame, join: PhysicalJoin) -> DataFrame:
    return made_from(result, files_under(join))


def narrowed(df: DataFrame, always: bool = False) -> DataFrame:
    """Have tasks run this frame's joins and functions, and send Spark only its columns."""
    relation = relation_of(df)
    opened = past_the_shuffle(relation)
    planned = pipeline(opened, relation.names)
    has_work = always or planned.joins or planned.calls_functions or opened is not relation
    if isinstance(planned.feed, Relation) or planned.freezes_a_table or not has_work:
        return df
    if any(join.stored_cells or join.is_selective for join in planned.joins):
        return df
    rows = restore(rows_from_tasks(opened, relation.types(relation.names)), relation.fields)
    files = files_read(relation) if opened is not relation else frozenset()
    return labelled(rows, relation, relation.names, files, _takes_disk(relation))


def _takes_disk(node: Node) -> bool:
    return any(join.index.takes_disk for join in joins_in(node))
