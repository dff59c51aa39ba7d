"""Sending a relation's rows to the partitions that a route gives them."""

from collections.abc import Callable
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import PLAIN_TYPES
from sparkgeo.spark.shuffle import PLACED, placed
from sparkgeo.stages.pipelines import is_repeatable, run

# Takes the name of a column of salts, a task's number and its rows, and yields FRAGMENTS.
SaltedRoute = Callable[[str | None, int, Batches], Batches]

_SALT = "salt"


def routed_blocks(
    relation: Relation, names: list[str], route: SaltedRoute, partitions: int, salted: bool
) -> DataFrame:
    """A salt must survive a task's retry: it is a row's position in a source, or else its hash."""
    if not salted or is_repeatable(relation, names):
        return run(relation, names, placed(partial(route, None), partitions), PLACED)
    hashable, at_hand = (*PLAIN_TYPES, T.StringType), relation.positional.columns
    hashed = [
        n for n, f in relation.fields.items() if isinstance(f.dataType, hashable) and n in at_hand
    ]
    text = f"xxhash64({', '.join(['spark_partition_id()', *hashed])})"
    relation = relation.adding(**{_SALT: relation.in_sql(text, T.LongType(), hashed)})
    return run(relation, [*names, _SALT], placed(partial(route, _SALT), partitions), PLACED)
