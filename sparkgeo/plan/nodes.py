"""Nodes that make each row from one row of their child, and so can share a pass over it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Stage
from sparkgeo.expr.tree import Column, Expr, references
from sparkgeo.sources.base import Source, Trusted

Tree = TypeVar("Tree", bound="Node")


@dataclass(frozen=True, eq=False)
class Node:
    def lower(self, expr: Expr) -> Expr | None:
        """Return an expression over the child's columns, or None if it needs this node's own."""
        return None


@dataclass(frozen=True, eq=False)
class Scan(Node):
    source: Source


@dataclass(frozen=True, eq=False)
class SparkRows(Node):
    """Rows that only Spark can compute. `step` says what makes it so."""

    step: str


@dataclass(frozen=True, eq=False)
class Exchange(SparkRows):
    """The columns `types` that `stage` makes of shuffled blocks.

    To go on in the stage's own task repeats it at each use, so that is done only if `is_open`.
    """

    blocks: DataFrame
    stage: Stage
    types: Mapping[str, T.DataType]
    is_open: bool = False


@dataclass(frozen=True, eq=False)
class Unary(Node):
    child: Node

    def lower(self, expr: Expr) -> Expr | None:
        return expr


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Project(Unary):
    """Defines `columns` from the child's. Any other name still means the child's column."""

    columns: Mapping[str, Expr]

    def lower(self, expr: Expr) -> Expr:
        return expr.substitute(self.columns)


@dataclass(frozen=True, eq=False)
class Vouch(Unary):
    """Says which stored boxes and cells belong to which of the child's geometry columns."""

    trusted: Mapping[str, Trusted]


@dataclass(frozen=True, eq=False)
class HashJoin(Unary):
    """Adds `own_types` from the rows of a small `table` whose keys equal the child's."""

    table: Node
    own_types: Mapping[str, T.DataType]
    keys: tuple[tuple[Column, Column], ...]
    keeps_unmatched: bool

    def lower(self, expr: Expr) -> Expr | None:
        return None if self.own_types.keys() & set(references([expr])) else expr


def trace(node: Node, expr: Expr | None) -> Iterator[tuple[Node, Expr]]:
    """Follow an expression down to the node that makes its columns, in each node's own terms."""
    while expr is not None:
        yield node, expr
        if not isinstance(node, Unary) or not references([expr]):
            return
        node, expr = node.child, node.lower(expr)


def origin(node: Node, expr: Expr) -> tuple[Node, Expr]:
    *_, last = trace(node, expr)
    return last


def descend(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Unary):
        yield from descend(node.child)


def with_leaf(node: Tree, leaf: Node) -> Tree:
    assert isinstance(node, Unary)
    below = with_leaf(node.child, leaf) if isinstance(node.child, Unary) else leaf
    return replace(node, child=below)
