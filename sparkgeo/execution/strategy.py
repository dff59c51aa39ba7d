"""What joins and aggregates need of a way to bring two sides together."""

import abc

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.matching.search import Operator, Query
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.side import Side


class Strategy(abc.ABC):
    key_type: T.DataType
    # Whether a probe row can reach more than one task.
    shares_probe_rows: bool

    def __init__(self, probe: Side, indexed: Side, query: Query, plan: Plan) -> None:
        self.probe, self.indexed, self.query, self.plan = probe, indexed, query, plan

    @abc.abstractmethod
    def run(self, operator: Operator, output: T.StructType) -> DataFrame:
        """Return the rows that `operator` emits, over all tasks."""
