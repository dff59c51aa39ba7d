"""From a logical join to the DataFrame that the user gets."""

from pyspark.sql import DataFrame

from sparkgeo.expr.tree import only_spark
from sparkgeo.operators.expressions import KeepTop
from sparkgeo.operators.totals import has_states
from sparkgeo.plan.logical import SpatialJoin
from sparkgeo.plan.nodes import Filter, Node
from sparkgeo.plan.physical import (
    BroadcastJoin,
    PhysicalJoin,
    files_under,
    joins_in,
    past_the_shuffle,
)
from sparkgeo.plan.pipeline import Pipeline
from sparkgeo.plan.relation import Relation
from sparkgeo.planner.relations import files_read, relation_of
from sparkgeo.planner.strategy import plan_join
from sparkgeo.schema.types import Fields, spark_schema
from sparkgeo.spark.columns import restore
from sparkgeo.spark.lineage.labels import labelled, made_from
from sparkgeo.stages import groups
from sparkgeo.stages.late_columns import rows_from_tasks
from sparkgeo.stages.pipelines import exchanged, launch, pipeline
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
    if not (has_work and _suits_tasks(planned)):
        return df
    rows = restore(rows_from_tasks(opened, relation.types(relation.names)), relation.fields)
    files = files_read(relation) if opened is not relation else frozenset()
    return labelled(rows, relation, relation.names, files, _takes_disk(relation))


def top_rows(df: DataFrame, keep: KeepTop) -> DataFrame | None:
    """Return the rows that `keep` leaves, if tasks make so many that sending all would be slow."""
    relation = relation_of(df)
    planned = pipeline(past_the_shuffle(relation), relation.names)
    is_few = planned.source and planned.source.is_sized and planned.source.rows < groups.FEWEST_ROWS
    is_number = any(has_states(df.schema[-1].dataType, function) for function in ("max", "sum"))
    if is_few or not (is_number and _suits_tasks(planned)):
        return None
    rows = launch(relation.spark, planned.then(keep), spark_schema(relation.types(relation.names)))
    node, files = Filter(relation, (only_spark("the step Sort"),)), files_read(relation)
    return labelled(restore(rows, relation.fields), node, relation.names, files, _takes_disk(node))


def _suits_tasks(planned: Pipeline) -> bool:
    is_spark_s = any(join.stored_cells or join.is_selective for join in planned.joins)
    return not (isinstance(planned.feed, Relation) or planned.freezes_a_table or is_spark_s)


def _takes_disk(node: Node) -> bool:
    return any(join.index.takes_disk for join in joins_in(node))
