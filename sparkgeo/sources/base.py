"""Stored rows that tasks can read for themselves, exactly as Spark would give them."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.batches import Batches, Stage
from sparkgeo.expr.statistics import may_fail
from sparkgeo.expr.tree import Expr, first_opaque
from sparkgeo.grids.base import Grid
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.lineage.labels import made_from
from sparkgeo.spark.session import parallelism

# Gives the rows of some of a source's parts.
Reader = Callable[[range], Batches]

# Each step on a DataFrame costs some milliseconds, so this one is kept for the next launch.
_NO_ROWS = "_sparkgeo_no_rows"


class Covering(NamedTuple):
    """The paths to xmin, ymin, xmax and ymax. Unless `exact`, they may be null or rounded."""

    paths: tuple[tuple[str, ...], ...]
    exact: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(path[0] for path in self.paths))


@dataclass(frozen=True)
class Trusted:
    """The stored box and cells that are sure to belong to a geometry."""

    covering: Covering | None = None
    cells: Mapping[str, Grid] = field(default_factory=dict)
    # The kind of edge that the box is known to cover.
    edges: int = 0

    @property
    def columns(self) -> list[str]:
        return [*(self.covering.columns if self.covering else []), *self.cells]


class Source(abc.ABC):
    """Numbered parts, which give the same rows in the same order every time."""

    # Whether `rows` and `size` are known without reading.
    is_sized = True
    # Whether Spark has a reader of its own for these rows, or gets them from Python.
    spark_reads = False
    # Whether Spark would list the files again at each use, where this has them pinned.
    is_table = False

    @property
    @abc.abstractmethod
    def parts(self) -> int: ...

    @property
    def rows(self) -> int:
        return 0

    @property
    def files(self) -> frozenset[str]:
        """The table's files, and with a final slash the folders that were read whole."""
        return frozenset()

    def size(self, names: Sequence[str]) -> int:
        """Return about how many bytes these columns take in memory."""
        return 0

    @abc.abstractmethod
    def split(self, names: Sequence[str], cores: int) -> list[range]:
        """Share the parts among tasks."""

    @abc.abstractmethod
    def reader(self, schema: pa.Schema) -> Reader:
        """Return a reader of these columns."""

    def task_reader(self, spark: SparkSession, schema: pa.Schema) -> Reader:
        """Return a reader that is small enough for a task's closure."""
        shared = broadcast(spark, self.reader(schema))
        return lambda parts: shared.open()(parts)

    def obstacle(self, expr: Expr) -> str | None:
        """Return why only Spark can evaluate this expression over the stored columns, if so."""
        return f"{expr}, which may overflow or divide by zero" if may_fail(expr) else None

    def can_read(self, expr: Expr) -> bool:
        return not (first_opaque([expr]) or self.obstacle(expr))

    def where(self, conditions: Sequence[Expr]) -> "Source":
        """Leave out parts in which no row can meet the conditions."""
        return self


def map_source(
    spark: SparkSession,
    source: Source,
    schema: pa.Schema,
    stage: Stage,
    output: T.StructType,
    other_files: frozenset[str] = frozenset(),
    stands_for: DataFrame | None = None,
) -> DataFrame:
    """Run `stage` in tasks that each read their own parts. It may hold rows of `other_files`."""
    tasks = source.split(schema.names, parallelism(spark))
    reader = source.task_reader(spark, schema)

    def read(numbers: Batches) -> Batches:
        mine = [tasks[n] for batch in numbers for n in batch[0].to_pylist()]
        return stage(chain.from_iterable(map(reader, mine)))

    numbers = task_numbers(spark, len(tasks), [stands_for])
    return map_batches(made_from(numbers, source.files | other_files), read, output)


def task_numbers(spark: SparkSession, count: int, read: Sequence[DataFrame | None]) -> DataFrame:
    """Return a row in each of so many tasks, which read the files of these frames."""
    numbers = spark.range(0, count, 1, max(count, 1))
    for frame in (each for each in read if each is not None):
        # Spark refuses to overwrite a table that a query reads. It looks before it drops this.
        if _NO_ROWS not in vars(frame):
            vars(frame)[_NO_ROWS] = frame.where("false").selectExpr("0L")
        numbers = numbers.union(vars(frame)[_NO_ROWS])
    return numbers
