"""Joins as the planner leaves them: with a side to index, and all that their tasks need."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from sparkgeo.arrays import Integers
from sparkgeo.expr.tree import Expr, references
from sparkgeo.kernels.box_tree import BoxTree
from sparkgeo.matching.indexing import IndexedRows
from sparkgeo.matching.overlap import overlap_type
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.search import Query
from sparkgeo.operators.join import JoinType
from sparkgeo.operators.nearest import CLOSEST, DISTANCE, RANK
from sparkgeo.partition.lending import Homes
from sparkgeo.partition.routing import CellMap
from sparkgeo.partition.runtime_filter import RuntimeFilter
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.nodes import Exchange, HashJoin, Node, Scan, Unary, descend, with_leaf
from sparkgeo.plan.relation import Relation
from sparkgeo.spark.broadcast import BroadcastValue
from sparkgeo.spark.driver_rows import DriverRows


def measure_types(near: Proximity) -> dict[str, T.DataType]:
    """Return the columns that a nearest-neighbour join adds."""
    types: dict[str, T.DataType] = {DISTANCE: T.DoubleType(), RANK: T.IntegerType()}
    return types | {CLOSEST: T.BinaryType()} if near.closest_points else types


@dataclass(frozen=True, eq=False)
class PhysicalJoin(Unary):
    """`child` is the probe side, whose rows stream past an index of the other's."""

    child: Relation
    indexed_types: Mapping[str, T.DataType]
    query: Query
    kept: JoinType
    plan: Plan

    key_type: ClassVar[T.DataType] = T.BinaryType()

    @property
    def shares_probe_rows(self) -> bool:
        """Whether a probe row can reach more than one task."""
        return False

    @cached_property
    def measures(self) -> dict[str, T.DataType]:
        """The columns that are computed for each pair."""
        query = self.query
        types = {name: from_arrow_type(overlap_type(name)) for name in query.overlaps}
        return types | measure_types(query.near) if query.near and query.is_nearest else types

    @property
    def own_types(self) -> dict[str, T.DataType]:
        """The columns of the result that are not the probe side's."""
        return {**self.indexed_types, **self.measures}

    def lower(self, expr: Expr) -> Expr | None:
        return None if self.own_types.keys() & set(references([expr])) else expr


@dataclass(frozen=True)
class StoredCells:
    """What each cell matches, for probe rows that carry their cell in `column`."""

    column: str
    cells: DriverRows
    has_borders: bool
    # A stored cell outside this range counts as none.
    on_map: tuple[int, int] | None


@dataclass(frozen=True, eq=False)
class BroadcastJoin(PhysicalJoin):
    """The index is built on the driver and mapped by every task."""

    index: BroadcastValue[IndexedRows]
    rows: DriverRows
    values_bytes: int
    # Of the indexed values, for the planner to look at without a job.
    first_rows: pa.RecordBatch
    # Of the indexed rows, unless they are points.
    vertex_counts: Integers
    # Spark does not see the indexed side being read, and an overwrite must know.
    indexed_files: frozenset[str]
    stored_cells: StoredCells | None = None
    # Whether the probe side's prefilter leaves so little that Spark's own scan is the faster.
    is_selective: bool = False
    # About how many of a large table's rows a filter leaves.
    share: float | None = None

    key_type: ClassVar[T.DataType] = T.LongType()

    @cached_property
    def position(self) -> str:
        """The name of a column that has each match's place among `rows`, unique in a chain."""
        return f"indexed_row{len(joins_in(self))}"

    @property
    def own_types(self) -> dict[str, T.DataType]:
        return super().own_types | {self.position: T.LongType()}


@dataclass(frozen=True, eq=False)
class PartitionedJoin(PhysicalJoin):
    """Both sides are routed by cell, and each task indexes its share of one."""

    indexed: Relation
    cells: CellMap
    plane: str | None
    probes_are_points: bool
    # For sorted tables, in place of a shuffle: the partition of each probe row group, and those
    # that read each indexed one.
    readers: tuple[Integers, Pairs] | None = None
    places: BroadcastValue[RuntimeFilter] | None = None

    @property
    def shares_probe_rows(self) -> bool:
        query, lanes = self.query, self.cells.lanes
        spread = bool(self.cells.spreads_probe.all()) and not (lanes and not lanes.by_key)
        has_one_cell = self.probes_are_points and spread and not query.probe.distance
        return not (has_one_cell or query.first_only or self.cells.in_place)


@dataclass(frozen=True, eq=False)
class PartitionedNearest(PhysicalJoin):
    """Nearest neighbours with neither side collected. partition/lending.py has the method."""

    indexed: Relation
    probe_homes: Homes
    indexed_homes: Homes
    visits: BroadcastValue[tuple[Query, IndexedRows, BoxTree]]


@dataclass(frozen=True, eq=False)
class Visits(Node):
    """The join's column `zone` is the KEY of a row of `zones`, or null for a fix in none."""

    join: PhysicalJoin
    zone: str
    zones: DataFrame
    by: tuple[str, ...]
    time: str
    max_gap_s: float


def joins_in(node: Node) -> list[BroadcastJoin]:
    return [each for each in descend(node) if isinstance(each, BroadcastJoin)]


def files_under(node: Node) -> frozenset[str]:
    """Return the files that this node's rows are made from, as far as the plan itself shows."""
    scans = (each.source.files for each in descend(node) if isinstance(each, Scan))
    sides = (
        files_under(each.indexed) for each in descend(node) if isinstance(each, PartitionedJoin)
    )
    tables = (files_under(each.table) for each in descend(node) if isinstance(each, HashJoin))
    return frozenset().union(
        *scans, *sides, *tables, *(join.indexed_files for join in joins_in(node))
    )


def past_the_shuffle(relation: Relation) -> Relation:
    """Return a relation whose steps run in the tasks that read its shuffle, if it has one."""
    *_, leaf = descend(relation)
    if isinstance(leaf, Exchange) and not joins_in(relation):
        return with_leaf(relation, replace(leaf, is_open=True))
    return relation
